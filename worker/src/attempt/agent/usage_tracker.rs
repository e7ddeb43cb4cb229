//! Tracks what an agent has used over its turns. The relay's totals count if the relay saw any
//! call. Otherwise the agent's own figures do.

use std::collections::BTreeMap;
use std::time::Duration;

use laneway_model::money::Usd;
use laneway_model::prices;
use laneway_proto::{Briefing, Price, Report, Tokens};

use crate::agents::{AgentPhase, Reading};
use crate::gateway::{Relay, RelayTotals};

/// How long the relay gets to notice that a dead agent has hung up.
const HANG_UP_WAIT: Duration = Duration::from_secs(2);

pub struct UsageTracker<'a> {
    relay: Option<&'a Relay>,
    prices: &'a BTreeMap<String, Price>,
    /// The agent's own figures for the turns that are over.
    tokens: Tokens,
    cost: Usd,
    windows: BTreeMap<String, laneway_proto::Reading>,
    was_killed_unreported: bool,
    /// The most that a subscription under a cap may spend, if its calls are billed.
    limit: Option<Usd>,
    is_expected_to_bill: bool,
    /// Whether a subscription's calls are billed. It is known once the model has answered.
    billed: Option<bool>,
    is_a_subscription: bool,
}

impl<'a> UsageTracker<'a> {
    pub fn new(relay: Option<&'a Relay>, briefing: &'a Briefing) -> Self {
        Self {
            relay,
            prices: &briefing.prices,
            limit: briefing.limit.map(Usd),
            is_expected_to_bill: briefing.bills,
            billed: None,
            is_a_subscription: briefing.subscription,
            tokens: Tokens::default(),
            cost: Usd::ZERO,
            windows: BTreeMap::new(),
            was_killed_unreported: false,
        }
    }

    pub fn cost(&self) -> Usd {
        self.totals()
            .map_or(self.cost, |totals| totals.cost.max(self.cost))
    }

    pub fn totals(&self) -> Option<RelayTotals> {
        self.relay
            .map(|relay| relay.totals().clone())
            .filter(|totals| totals.calls > 0)
    }

    pub fn responses(&self) -> u32 {
        self.totals().map_or(0, |totals| totals.responses)
    }

    /// An agent with a driver of its own tells of its failures better than the relay, unless it sleeps.
    pub fn is_halted(&self, speaks_acp: bool) -> bool {
        let test = if speaks_acp {
            RelayTotals::is_halted
        } else {
            RelayTotals::is_asleep
        };
        self.relay.is_some_and(|relay| test(&relay.totals()))
    }

    pub fn lacked(&self) -> Option<Usd> {
        self.totals()?.lacked
    }

    /// Returns the agent's own figures. They are sums over many calls, so the price for one long
    /// call does not apply.
    fn reported(&self, reading: &Reading) -> (Tokens, Usd) {
        let priced = |(model, tokens): (&String, &Tokens)| {
            Some(prices::cost(
                &Price {
                    long_above: 0,
                    ..prices::find(self.prices, model)?
                },
                *tokens,
                0,
            ))
        };
        let cost = reading.cost.unwrap_or_else(|| {
            reading
                .usage
                .iter()
                .filter_map(priced)
                .fold(Usd::ZERO, |sum, cost| sum + cost)
        });
        (
            self.tokens + reading.tokens.unwrap_or_else(|| reading.tokens_so_far()),
            (self.cost + cost).min(Usd::ABSURD),
        )
    }

    pub fn so_far(&self, reading: &Reading) -> (Tokens, Usd) {
        self.totals().map_or_else(
            || self.reported(reading),
            |totals| (totals.tokens, Usd::ZERO),
        )
    }

    fn spent(&self, reading: &Reading) -> Usd {
        self.totals()
            .map_or_else(|| self.reported(reading).1, |totals| totals.cost)
    }

    /// Returns the limit for the agent's next run, if its calls are taken to be billed.
    pub fn left(&self) -> Option<Usd> {
        if !self.billed.unwrap_or(self.is_expected_to_bill) {
            return None;
        }
        Some(self.limit? - self.spent(&Reading::default()))
    }

    /// True if the run is billed, and has either spent its limit or could keep to a limit and was
    /// given none.
    pub fn must_stop(&self, reading: &Reading, takes_a_limit: bool) -> bool {
        let Some(limit) = self.limit else {
            return false;
        };
        if !reading.is_billed || reading.phase == AgentPhase::Done {
            return false;
        }

        let lacks_its_limit = takes_a_limit && self.left().is_none();
        reading.has_used_a_tool
            && (lacks_its_limit || (!takes_a_limit && self.spent(reading) >= limit))
    }

    pub async fn add(&mut self, reading: &Reading, was_killed: bool) {
        (self.tokens, self.cost) = self.reported(reading);
        self.windows.extend(reading.windows.clone());
        if self.is_a_subscription && (reading.responded || reading.is_billed) {
            self.billed = Some(reading.is_billed || self.billed == Some(true));
        }
        self.was_killed_unreported |= was_killed && reading.cost.is_none();
        if let Some(relay) = self.relay {
            _ = tokio::time::timeout(HANG_UP_WAIT, relay.until_idle()).await;
        }
    }

    pub fn enter(&self, report: &mut Report) {
        let (tokens, unmetered, unknown) = match self.totals() {
            Some(totals) if totals.has_unpriced => (
                totals.tokens,
                self.cost - totals.cost,
                self.was_killed_unreported,
            ),
            Some(totals) => (totals.tokens, Usd::ZERO, false),
            None => (self.tokens, self.cost, self.was_killed_unreported),
        };

        report.tokens = Some(tokens);
        report.cost_unknown = unknown;
        report.billed = self.billed;
        report.presumed = self.totals().map_or(0, |totals| totals.presumed.0);
        let said = report.said.get_or_insert_default();
        said.cost = Some(said.cost.unwrap_or(0) + unmetered.0).filter(|cost| *cost > 0);
        said.windows.extend(self.windows.clone());
    }
}
