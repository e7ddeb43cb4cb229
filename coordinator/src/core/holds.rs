//! Holds, which stop admissions on one account for all batches.

use std::collections::BTreeSet;
use std::time::Duration;

use laneway_model::text::did_you_mean;
use laneway_model::time::{Now, Wall};
use laneway_proto::{AccountRecord, HoldRecord, HoldRequest, HoldView, Holds};

use super::{Effects, Note, Refusal, State, accounts, controls};
use crate::store::keys::Key;

pub const MANUAL: &str = "manual";
pub const USAGE_LIMIT: &str = "usage_limit";

/// It never shortens one.
pub fn extend(state: &mut State, now: Now, account: &str, until: Wall, source: &str, out: &mut Effects) {
    let standing = state.accounts.hold(account, now.wall).map(|hold| Wall(hold.until));
    if until <= standing.unwrap_or(now.wall) {
        return;
    }
    // Lanes that meet one limit each name a slightly later time.
    if standing.is_none_or(|standing| until - standing > Duration::from_secs(60)) {
        let text = format!("the account {account} is held until {} ({source})", until.to_the_second());
        out.note(Note { warning: true, text, ..Note::default() });
    }
    let hold = HoldRecord { until: until.0, source: source.into(), since: now.wall.0 };
    out.put(Key::Hold(account), &hold);
    state.accounts.holds.insert(account.into(), hold);
}

/// An account that is out of use counts as held for good.
pub fn view(state: &State, account: &str, now: Wall) -> Option<HoldView> {
    let (until, source) = match &state.accounts.record(account).out {
        out if out.is_empty() => state.accounts.hold(account, now).map(|hold| (hold.until, &hold.source))?,
        out => (0, out),
    };
    Some(HoldView { account: account.into(), until, source: source.clone() })
}

pub fn change(state: &mut State, now: Now, request: &HoldRequest, out: &mut Effects) -> Result<Holds, Refusal> {
    let own = accounts::own_in_use(state);
    let listed = state.fleet.spec.accounts.iter().chain(&own).map(|account| &account.name);
    let known: BTreeSet<String> =
        listed.chain(state.accounts.holds.keys()).chain(state.accounts.records.keys()).cloned().collect();
    let members =
        state.fleet.spec.accounts.iter().chain(&own).filter(|account| account.groups.contains(&request.account));
    let members: Vec<String> = members.map(|account| account.name.clone()).collect();
    let names = match &request.account {
        _ if !members.is_empty() => members,
        name if known.contains(name) => vec![name.clone()],
        name if name.is_empty() && request.for_us.is_none() => known.into_iter().collect(),
        name => {
            let hint = did_you_mean(name, known.iter().map(String::as_str));
            return Err(Refusal::NotFound(format!("there is no account `{name}`{hint}")));
        }
    };
    let views = |state: &State| names.iter().filter_map(|name| view(state, name, now.wall)).collect();
    let cleared = views(state);
    if controls::receipt(state, &request.key).is_none() {
        state.must_be_writable()?;
        for name in &names {
            out.end_transition();
            match request.for_us {
                Some(length) => extend(state, now, name, now.wall + Duration::from_micros(length), MANUAL, out),
                None => clear(state, name, request.windows, out),
            }
        }
        controls::save(state, &request.key, 0, out);
        state.worth_a_pass = true;
    }
    Ok(Holds { holds: if request.for_us.is_some() { views(state) } else { cleared }, now: now.wall.0 })
}

fn clear(state: &mut State, account: &str, windows: bool, out: &mut Effects) {
    if state.accounts.holds.remove(account).is_some() {
        out.delete(Key::Hold(account));
    }
    if let Some(record) = state.accounts.records.get_mut(account) {
        let windows = if windows { Default::default() } else { std::mem::take(&mut record.windows) };
        *record = AccountRecord { windows, ..AccountRecord::default() };
        out.put(Key::Account(account), record);
    }
}
