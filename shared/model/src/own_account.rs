//! `login` and `env`: the accounts that agent lanes use when the fleet file has none for agents.
//!
//! Each agent has its own pair, so that one vendor's limit does not hold the other's lanes. Their
//! full names are like `login@claude`, which no fleet file can use, and the short name is their
//! group.

use laneway_proto::AccountSpec;

pub const LOGIN: &str = "login";
pub const ENV: &str = "env";

pub fn both(agent: &str) -> [AccountSpec; 2] {
    [LOGIN, ENV].map(|kind| AccountSpec {
        name: format!("{kind}@{agent}"),
        subscription: kind == LOGIN,
        groups: vec![kind.into()],
        agents: vec![agent.into()],
        ..AccountSpec::default()
    })
}

pub fn named(name: &str) -> Option<AccountSpec> {
    both(name.split_once('@')?.1)
        .into_iter()
        .find(|account| account.name == name)
}

pub fn is_own(name: &str) -> bool {
    name.contains('@')
}

/// The name that a batch file uses for the account: `login` for `login@claude`. Any other name
/// stays as it is.
pub fn short(name: &str) -> &str {
    name.split_once('@').map_or(name, |(kind, _)| kind)
}
