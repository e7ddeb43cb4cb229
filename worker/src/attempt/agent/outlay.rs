//! What an agent has used over its turns. The relay's books count if it saw any call; else the agent's own word does.

use std::collections::BTreeMap;
use std::time::Duration;

use laneway_proto::{Price, Report, Tokens};
use laneway_shared::money::Usd;
use laneway_shared::prices;

use crate::agents::Reading;
use crate::gateway::{Books, Relay};

/// For the relay to see that a dead agent has hung up.
const LANDING: Duration = Duration::from_secs(2);

pub struct Outlay<'a> {
    relay: Option<&'a Relay>,
    prices: &'a BTreeMap<String, Price>,
    /// By the agent's word, in the turns that are over.
    tokens: Tokens,
    cost: Usd,
    windows: BTreeMap<String, laneway_proto::Reading>,
    was_killed_untold: bool,
}

impl<'a> Outlay<'a> {
    pub fn new(relay: Option<&'a Relay>, prices: &'a BTreeMap<String, Price>) -> Self {
        Self {
            relay,
            prices,
            tokens: Tokens::default(),
            cost: Usd::ZERO,
            windows: BTreeMap::new(),
            was_killed_untold: false,
        }
    }

    pub fn books(&self) -> Option<Books> {
        self.relay.map(|relay| relay.books().clone()).filter(|books| books.calls > 0)
    }

    pub fn responses(&self) -> u32 {
        self.books().map_or(0, |books| books.responses)
    }

    pub fn lacked(&self) -> Option<Usd> {
        self.books()?.lacked
    }

    /// These are sums over many calls, so the price for one long call does not apply.
    fn told(&self, reading: &Reading) -> (Tokens, Usd) {
        let priced = |(model, tokens): (&String, &Tokens)| {
            Some(prices::cost(&Price { long_above: 0, ..prices::find(self.prices, model)? }, *tokens, 0))
        };
        let cost = reading
            .cost
            .unwrap_or_else(|| reading.usage.iter().filter_map(priced).fold(Usd::ZERO, |sum, cost| sum + cost));
        (self.tokens + reading.tokens.unwrap_or_else(|| reading.tokens_so_far()), (self.cost + cost).min(Usd::ABSURD))
    }

    pub fn so_far(&self, reading: &Reading) -> (Tokens, Usd) {
        self.books().map_or_else(|| self.told(reading), |books| (books.tokens, Usd::ZERO))
    }

    pub async fn add(&mut self, reading: &Reading, was_killed: bool) {
        (self.tokens, self.cost) = self.told(reading);
        self.windows.extend(reading.windows.clone());
        self.was_killed_untold |= was_killed && reading.cost.is_none();
        if let Some(relay) = self.relay {
            _ = tokio::time::timeout(LANDING, relay.landed()).await;
        }
    }

    pub fn enter(&self, report: &mut Report) {
        let (tokens, unmetered, unknown) = match self.books() {
            Some(books) if books.has_unpriced => (books.tokens, self.cost - books.cost, self.was_killed_untold),
            Some(books) => (books.tokens, Usd::ZERO, false),
            None => (self.tokens, self.cost, self.was_killed_untold),
        };
        (report.tokens, report.cost_unknown) = (Some(tokens), unknown);
        report.presumed = self.books().map_or(0, |books| books.presumed.0);
        let said = report.said.get_or_insert_default();
        said.cost = Some(said.cost.unwrap_or(0) + unmetered.0).filter(|cost| *cost > 0);
        said.windows.extend(self.windows.clone());
    }
}
