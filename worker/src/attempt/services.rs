//! What the gateway does for one attempt: relaying its agent's calls, and brokering its database.

use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow};
use laneway_forge::GITHUB_TOKENS;
use laneway_model::credentials::secret_variables;
use laneway_model::lease::fence_of;
use laneway_model::network::HostRule;
use laneway_proto::{Briefing, GrantedSecret, Protocol};
use laneway_runtime::token::Secret;
use tracing::Span;

use super::Context;
use super::places::Places;
use crate::agents::{self, Agent};
use crate::attempt::LaneGrant;
use crate::gateway::{Broker, GatewayAccess, Relay, RelayConfig, Service, protocol};
use crate::lane_socket;
use crate::network::Network;
use crate::permits::Permits;

pub struct Services {
    /// There is no relay for a command, or for an agent on its own login.
    pub relay: Option<(Arc<Relay>, GatewayAccess)>,
    pub broker: Option<(Arc<Broker>, GatewayAccess)>,
    pub forge_token: Option<Secret>,
    /// The address at which `laneway lane` finds the worker from within isolation.
    pub socket: Option<String>,
    /// The keys and URLs that these services use, which are masked.
    pub secrets: Vec<Secret>,
    /// The attempt's span in its batch's trace.
    pub span: Span,
}

impl Services {
    pub async fn open(
        context: &Context,
        grant: &LaneGrant,
        permits: &Arc<Permits>,
        span: &Span,
    ) -> Result<Self> {
        let mut this = Self {
            relay: None,
            broker: None,
            forge_token: None,
            socket: None,
            secrets: Vec::new(),
            span: span.clone(),
        };

        if grant.lane.is_isolated() {
            this.socket = Some(
                context
                    .lane_socket
                    .address(fence_of(&grant.attempt))
                    .await?,
            );
        }
        if let Some((agent, briefing)) = agent_of(grant)?
            && let Some(key) = key(context, agent, briefing)?
        {
            let protocol = protocol::of(protocol_of(agent, briefing));
            let usual = agent
                .subscription_url
                .filter(|_| briefing.subscription)
                .unwrap_or(protocol.defaults().0);
            let url = base_url(agent, briefing).unwrap_or(usual.into());
            let task = grant.lane.agent().filter(|_| agent.speaks_acp());
            let Briefing {
                subscription,
                capped,
                prices,
                ..
            } = briefing.clone();
            let config = RelayConfig {
                fence: fence_of(&grant.attempt),
                protocol,
                effort: task.and_then(|task| task.effort.clone()),
                url,
                key: key.clone(),
                subscription,
                capped,
                prices,
                span: span.clone(),
            };
            let relay = Relay::new(
                config,
                context.gateway.client().await?,
                context.spend_requests.clone(),
                permits.clone(),
            );
            this.relay = Some((
                relay.clone(),
                context.gateway.open(Service::Relay(relay)).await?,
            ));
            this.secrets.push(key);
        }

        if let Some(database) = &grant.database {
            let granted = database.url.clone().unwrap_or_default();
            let url = resolve(&granted, "database", context)?;
            let broker = Broker::new(
                &granted.name,
                &database.spec.clone().unwrap_or_default(),
                &url,
            )?;
            this.secrets.extend(
                [url].into_iter().chain(
                    broker
                        .password()
                        .filter(|word| word.len() >= 12)
                        .map(Secret::new),
                ),
            );
            this.broker = Some((
                broker.clone(),
                context.gateway.open(Service::Broker(broker)).await?,
            ));
        }

        this.forge_token = forge_token(context, grant.forge_token(), &grant.withheld)?;
        this.secrets.extend(this.forge_token.clone());
        Ok(this)
    }

    /// Opens the ways out of the lane's own network, if it has one.
    pub fn open_network(&self, grant: &LaneGrant, places: &Places) -> Result<Option<Network>> {
        let Some(hosts) = &grant.lane.needs.network else {
            return Ok(None);
        };
        let mut hosts = hosts.clone();
        if let Some((agent, briefing)) = agent_of(grant)?.filter(|_| self.relay.is_none()) {
            let own = base_url(agent, briefing).and_then(|url| url::Url::parse(&url).ok());
            let own = own.and_then(|url| {
                Some(format!(
                    "{}:{}",
                    url.host_str()?,
                    url.port_or_known_default()?
                ))
            });
            hosts.extend(
                agent
                    .login_hosts
                    .iter()
                    .map(|host| (*host).into())
                    .chain(own),
            );
        }
        let rules = hosts
            .iter()
            .map(|host| HostRule::parse(host).map_err(|cause| anyhow!("`{host}` {cause}")));

        let relay = self.relay.iter().map(|(_, access)| access.port);
        let broker = self.broker.iter().map(|(_, access)| access.port);
        let socket = self.socket.as_deref().and_then(lane_socket::port_of);
        Network::open(
            &places.network(),
            rules.collect::<Result<_>>()?,
            relay.chain(broker).chain(socket),
        )
        .map(Some)
    }
}

/// Returns the fleet's secret, else this worker's variable of that name.
pub fn forge_token(
    context: &Context,
    granted: Option<&GrantedSecret>,
    withheld: &[String],
) -> Result<Option<Secret>> {
    if let Some(secret) = granted.filter(|granted| granted.from.is_some()) {
        return resolve(secret, "secret", context).map(Some);
    }

    let own = forge_variables(granted, withheld).find_map(agents::variable);
    Ok(own.map(|token| Secret::new(&token)))
}

/// Returns the worker's variables that may hold the forge's token. A batch cannot name a variable
/// that is kept from lanes.
pub fn forge_variables<'a>(
    granted: Option<&'a GrantedSecret>,
    withheld: &'a [String],
) -> impl Iterator<Item = &'a str> {
    let name = granted.map(|token| &*token.name);
    let [usual, other] = GITHUB_TOKENS;
    let is_free = |name: &&str| {
        let mut kept = secret_variables()
            .chain(agents::key_variables().map(String::from))
            .chain(withheld.to_vec());
        !kept.any(|kept| kept == *name)
    };
    name.into_iter()
        .chain((name == Some(usual)).then_some(other))
        .filter(is_free)
}

pub fn agent_of(grant: &LaneGrant) -> Result<Option<(&'static Agent, &Briefing)>> {
    let Some(task) = grant.lane.agent() else {
        return Ok(None);
    };
    let is_of_the_fleet = grant.briefing.as_ref().is_some_and(|it| it.acp.is_some());
    let agent = agents::find(&task.name)
        .or(is_of_the_fleet.then(|| agents::find_any(&task.name)))
        .with_context(|| {
            format!(
                "neither its worker nor the fleet file knows the agent `{}`",
                task.name
            )
        })?;
    Ok(Some((
        agent,
        grant
            .briefing
            .as_deref()
            .context("the grant is not whole")?,
    )))
}

pub fn base_url(agent: &Agent, briefing: &Briefing) -> Option<String> {
    let is_usual = protocol_of(agent, briefing) == agent.protocol && briefing.acp.is_none();
    Some(briefing.base_url.clone())
        .filter(|url| !url.is_empty())
        .or_else(|| agents::variable(agent.url_variable).filter(|_| is_usual))
}

pub fn protocol_of(agent: &Agent, briefing: &Briefing) -> Protocol {
    Some(briefing.protocol())
        .filter(|it| *it != Protocol::Usual)
        .unwrap_or(agent.protocol)
}

fn key(context: &Context, agent: &Agent, briefing: &Briefing) -> Result<Option<Secret>> {
    match &briefing.key {
        Some(granted) => resolve(granted, "key of the account", context).map(Some),
        None if briefing.subscription => Ok(agent.own_token()),
        None => agent
            .own_key()
            .map(Some)
            .with_context(|| format!("its worker has no {}", agent.key_variables[0])),
    }
}

/// Returns the leader's value of a secret, else this worker's. The worker of a `run` has that
/// shell's environment, so there its own value goes first.
pub fn resolve(secret: &GrantedSecret, kind: &str, context: &Context) -> Result<Secret> {
    let name = &secret.name;
    let from = secret
        .from
        .as_ref()
        .with_context(|| format!("the fleet file has no {kind} `{name}` for this lane"))?;
    let granted = (!secret.value.is_empty()).then(|| Secret::new(&secret.value));
    let value = match granted {
        Some(granted) if !context.is_local => Ok(granted),
        Some(granted) => Secret::resolve(from).or(Ok(granted)),
        None => Secret::resolve(from),
    };
    value.with_context(|| format!("neither the coordinator nor the worker has the {kind} `{name}`"))
}
