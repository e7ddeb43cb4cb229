//! All that a worker is told with a lease.

use laneway_model::ids::LaneIndex;
use laneway_model::lane::{Lane, Provenance, Task, Workspace};
use laneway_model::money::Usd;
use laneway_model::repo::show_command;
use laneway_model::time::micros;
use laneway_proto::{
    AccountSpec, AttemptRef, Briefing, Grant, GrantedDatabase, GrantedSecret, OnLost,
    ReviewRequest, SecretRef,
};

use crate::rules::{account_room, budget, checkout, job_message, lineage, replies};
use crate::state::{Batch, Lease, Payer, State, Worker};

/// The worker counts the lease from its last pulse, so the lease must have been renewed since that
/// pulse came.
pub fn build(state: &State, lease: &Lease, worker: &Worker) -> Grant {
    let batch = state.batch(lease.batch);
    let fleet = state.fleet();
    let own = batch.plan().spec(lease.lane);
    let review = lease.role.is_a_reviewer().then(|| review_request(&own));
    let mut lane = own.in_role(lease.role);

    if lease.job.is_some() {
        lane = job_message::without_its_task(lane);
    }

    let secret = |name: &String| {
        granted(
            name,
            fleet
                .secret(batch.owner(), lease.account.as_deref(), name)
                .cloned(),
        )
    };
    let database = lane.work.database.as_ref().map(|name| {
        let spec = fleet.database(batch.owner(), name).cloned();
        GrantedDatabase {
            url: Some(granted(
                name,
                spec.as_ref().and_then(|spec| spec.url.clone()),
            )),
            spec,
        }
    });

    Grant {
        attempt: Some(attempt_ref(batch, lease)),
        batch_name: batch.name().to_string(),
        // A job goes by the number of the attempt that made its last change.
        number: batch.lane(lease.lane).next_number() - u32::from(lease.job.is_some()),
        ttl_us: micros(lease.ttl),
        since: worker.pulse.sent,
        unfrozen: lease.is_local() || lease.on_lost == OnLost::Wait,
        account: lease.account.clone().unwrap_or_default(),
        reserved: match lease.payer {
            Payer::Metered { reserved, .. } => reserved.0,
            Payer::Subscription { .. } => u64::MAX,
        },
        variables: variables(batch, lease, &lane),
        secrets: lane.work.secrets.iter().map(secret).collect(),
        withheld: fleet.withheld_variables().to_vec(),
        withheld_files: if lane.is_isolated() {
            fleet.withheld_files().to_vec()
        } else {
            Vec::new()
        },
        briefing: lane
            .agent()
            .map(|task| Box::new(briefing(state, lease, &task.name))),
        database,
        checkout: match review {
            Some(_) => checkout::for_a_reviewer(state, batch, lease.lane).map(Box::new),
            None => checkout::of(state, batch, lease.lane, &lane).map(Box::new),
        },
        lineage: lineage::of(state, batch, lease.lane, &lane, worker)
            .filter(|_| lease.job.is_none() && review.is_none())
            .map(Box::new),
        job: lease
            .job
            .as_ref()
            .map(|job| job_message::build(state, job, worker).into()),
        spec: Some(for_a_worker(batch, lease.lane, lane).into()),
        review,
    }
}

fn review_request(lane: &Lane) -> ReviewRequest {
    ReviewRequest {
        task: match &lane.work.task {
            Task::Agent(agent) => agent.prompt.clone(),
            Task::Command(argv) => format!(
                "{}\n\nThe change is what this command made:\n\n{}",
                lane.title,
                show_command(argv)
            ),
        },
    }
}

/// Those of its pool items; the id of an issue that has no number; and for a command, what people
/// have said to it.
fn variables(
    batch: &Batch,
    lease: &Lease,
    lane: &Lane,
) -> std::collections::BTreeMap<String, String> {
    let status = batch.lane(lease.lane);
    let is_a_command = lane.agent().is_none() && lease.job.is_none();
    let reply = replies::for_attempt(status, status.next_number()).filter(|_| is_a_command);

    let mut variables = lease.claims.variables.clone();
    variables.extend(
        reply
            .as_ref()
            .and_then(replies::as_text)
            .map(|text| ("LANEWAY_MESSAGE".into(), text)),
    );
    variables.extend(
        lane.provenance
            .issue
            .clone()
            .map(|id| ("LANEWAY_ISSUE".into(), id)),
    );
    variables
}

pub fn attempt_ref(batch: &Batch, lease: &Lease) -> AttemptRef {
    AttemptRef {
        fence: lease.fence.0,
        batch: batch.id().0,
        batch_uid: batch.header().uid.clone(),
        // A job must never touch the checkpoints of the lane that lends it a name.
        lane: if lease.job.is_some() {
            u32::MAX
        } else {
            lease.lane.0
        },
    }
}

/// The shell fills in the value.
fn granted(name: &str, from: Option<SecretRef>) -> GrantedSecret {
    GrantedSecret {
        name: name.into(),
        from,
        value: String::new(),
    }
}

/// A worker needs no graph, and must be told the batch's folder.
fn for_a_worker(batch: &Batch, at: LaneIndex, mut lane: Lane) -> Lane {
    if let Some(dir) = batch.dir_of(&lane) {
        lane.landing.workspace = Workspace::Dir(dir.into());
    }
    if batch.lane(at).was_probed() {
        lane.work.done_if = None;
    }
    lane.dependencies.clear();
    lane.provenance = Provenance {
        joined: None,
        depth: 0,
        part_of: None,
        issue: None,
        root: None,
        found_dependencies: Vec::new(),
        ..lane.provenance
    };
    lane
}

/// If the account has been removed since the lease was granted, the agent gets a key that cannot be
/// read, and not the worker's own.
fn briefing(state: &State, lease: &Lease, agent: &str) -> Briefing {
    let batch = state.batch(lease.batch);
    let status = batch.lane(lease.lane);
    let is_the_author = !lease.role.is_a_reviewer();
    let name = lease.account.as_deref().unwrap_or_default();
    let account = state.fleet().account(name);
    let is_a_subscription = lease.payer.is_a_subscription();
    let has_a_cap = batch.plan().shape_of(lease.lane).needs.cost_max.is_some()
        || budget::scopes(state, batch, Some(name)).next().is_some();

    Briefing {
        subscription: is_a_subscription,
        protocol: laneway_model::agents::protocol_on(
            state.fleet().spec(),
            account.as_deref(),
            agent,
        )
        .into(),
        acp: state.fleet().spec().agents.get(agent).cloned(),
        base_url: account
            .as_ref()
            .map(|account| account.base_url.clone())
            .unwrap_or_default(),
        key: match &account {
            Some(account) => account.key.clone().map(|key| granted(name, Some(key))),
            None => Some(granted(name, None)),
        },
        prices: state.fleet().spec().prices.clone(),
        capped: has_a_cap && !is_a_subscription,
        reply: replies::for_attempt(status, status.next_number()).filter(|_| is_the_author),
        messages: if is_the_author {
            status.messages().to_vec()
        } else {
            Vec::new()
        },
        step: lease.role.to_wire().map_or(0, |role| role.step),
        handover: batch
            .facts(lease.lane)
            .and_then(|facts| facts.handover.as_deref().cloned())
            .filter(|_| is_the_author),
        verify_turns: state.settings().verify_turns,
        limit: if is_a_subscription {
            account
                .and_then(|account| own_limit(state, lease, &account))
                .map(|limit| limit.0)
        } else {
            None
        },
        bills: state.accounts().record(name).bills,
    }
}

/// What is left under the caps. Until the account is known to bill, several lanes run on it, and
/// each gets a share.
fn own_limit(state: &State, lease: &Lease, account: &AccountSpec) -> Option<Usd> {
    let batch = state.batch(lease.batch);
    let sharers = if account_room::bills(state, account) {
        1
    } else {
        account_room::concurrency(state, account).max(1)
    };
    let shared = budget::scopes(state, batch, Some(&account.name))
        .map(|scope| Usd(scope.free().0 / u64::from(sharers)));
    let own = batch
        .cost_max(lease.lane)
        .map(|max| max - batch.lane(lease.lane).spent());
    shared.chain(own).min()
}
