//! Sets and clears holds, which stop admissions on one account for all batches.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use laneway_model::text::did_you_mean;
use laneway_model::time::{Now, Wall};
use laneway_proto::{AccountRecord, HoldRequest, Holds};

use crate::action::{Note, Refusal};
use crate::effects::Effects;
use crate::rules::account_room;
use crate::state::{Hold, HoldSource, State, add_receipt, find_receipt};
use crate::views::survey;

/// A hold is never shortened.
pub fn extend(
    state: &mut State,
    now: Now,
    account: &str,
    until: Wall,
    source: HoldSource,
    out: &mut Effects,
) {
    let standing = state
        .accounts()
        .hold(account, now.wall)
        .map(|hold| hold.until);
    if until <= standing.unwrap_or(now.wall) {
        return;
    }
    // Lanes that meet one limit each name a slightly later time, which is not worth a line in the
    // log.
    if standing.is_none_or(|standing| until - standing > Duration::from_secs(60)) {
        out.note(
            Note::new(format!(
                "the account {account} is held until {} ({})",
                until.to_the_second(),
                source.word()
            ))
            .warning(),
        );
    }
    state.set_hold(
        account,
        Hold {
            since: now.wall,
            until,
            source,
        },
        out,
    );
}

/// A request with a length sets holds, and answers with them. Any other request clears holds, and
/// answers with what they were.
pub fn change(
    state: &mut State,
    now: Now,
    request: &HoldRequest,
    out: &mut Effects,
) -> Result<Holds, Refusal> {
    let names = named_accounts(state, request)?;
    let length = request.for_us.map(Duration::from_micros);
    let views = |state: &State| {
        names
            .iter()
            .filter_map(|name| survey::hold(state, name, now.wall))
            .collect()
    };
    let before = views(state);

    if find_receipt(&state.controls().receipts, &request.key).is_none() {
        state.must_be_writable()?;
        for name in &names {
            out.end_transition();
            match length {
                Some(length) => {
                    extend(state, now, name, now.wall + length, HoldSource::Manual, out)
                }
                None => clear(state, name, request.windows, out),
            }
        }
        state.edit_controls(now, out, |controls| {
            add_receipt(&mut controls.receipts, &request.key, 0)
        });
    }
    Ok(Holds {
        holds: if length.is_some() {
            views(state)
        } else {
            before
        },
        now: now.wall.0,
    })
}

/// The members of a group, or one account, or all accounts for a request to clear that names none.
fn named_accounts(state: &State, request: &HoldRequest) -> Result<Vec<String>, Refusal> {
    let name = request.account.as_str();
    let own = account_room::own_accounts_in_use(state);
    let accounts = || state.fleet().spec().accounts.iter().chain(&own);
    let members: Vec<String> = accounts()
        .filter(|account| account.groups.contains(&request.account))
        .map(|account| account.name.clone())
        .collect();
    let known: BTreeSet<&str> = accounts()
        .map(|account| &*account.name)
        .chain(state.accounts().names())
        .collect();

    if !members.is_empty() {
        Ok(members)
    } else if known.contains(name) {
        Ok(vec![name.into()])
    } else if name.is_empty() && request.for_us.is_none() {
        Ok(known.into_iter().map(String::from).collect())
    } else {
        Err(Refusal::NotFound(format!(
            "there is no account `{name}`{}",
            did_you_mean(name, known)
        )))
    }
}

fn clear(state: &mut State, account: &str, clears_windows: bool, out: &mut Effects) {
    state.remove_hold(account, out);
    let windows = if clears_windows {
        BTreeMap::new()
    } else {
        state.accounts().record(account).windows.clone()
    };
    state.save_account(
        account,
        AccountRecord {
            windows,
            ..AccountRecord::default()
        },
        out,
    );
}
