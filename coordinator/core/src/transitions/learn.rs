//! Notes what an ending teaches about its account: readings, limits, and whether it bills.

use laneway_model::time::Now;
use laneway_proto::Ending;

use crate::action::Note;
use crate::effects::Effects;
use crate::rules::deferral::{self, Wait};
use crate::rules::verdict::Verdict;
use crate::rules::{account_room, windows};
use crate::state::{HoldSource, Outcome, State};
use crate::transitions::hold;

pub fn learn(state: &mut State, now: Now, verdict: &Verdict, out: &mut Effects) {
    let fleet = state.fleet().clone();
    let Some(account) = verdict
        .lease
        .account
        .as_deref()
        .and_then(|name| fleet.account(name))
    else {
        return;
    };
    let name = &account.name;
    let limit = account_room::concurrency(state, &account);
    let mut record = state.accounts().record(name).clone();
    windows::read(&mut record, verdict, fleet.settings());

    if let Outcome::Deferred(deferral) = &verdict.result.outcome {
        match deferral::wait_for(deferral, verdict, fleet.settings()) {
            Wait::UsageLimit { until, .. } => {
                hold::extend(state, now, name, until, HoldSource::UsageLimit, out)
            }
            Wait::AccountOut if record.out.is_empty() => {
                record.out.clone_from(&deferral.code);
                out.note(
                    Note::new(format!(
                        "the account {name} is out of use ({}) until `laneway holds clear`",
                        record.out
                    ))
                    .warning(),
                );
            }
            // The attempts that were running at the last cut belong to the same burst, and do not
            // cut again.
            Wait::RateLimit { .. } if verdict.lease.fence.0 >= record.throttled_below => {
                record.throttle = (limit / 2).max(1);
                record.throttled_below = state.next_fence().0;
                out.note(
                    Note::new(format!(
                        "a rate limit cuts the concurrency of the account {name} to {}",
                        record.throttle
                    ))
                    .warning(),
                );
            }
            Wait::AccountOut
            | Wait::RateLimit { .. }
            | Wait::HostBusy { .. }
            | Wait::Money(_)
            | Wait::Resume { .. }
            | Wait::Outage { .. }
            | Wait::Other { .. } => {}
        }
    } else if record.throttle > 0
        && matches!(verdict.attempt.ending(), Ending::Succeeded | Ending::Split)
    {
        record.throttle = if limit + 1 >= fleet.concurrency(&account) {
            0
        } else {
            limit + 1
        };
    }

    if account.subscription
        && let Some(is_billed) = verdict.result.spending.is_billed
    {
        if is_billed && !record.bills {
            out.note(
                Note::new(format!("the account {name} bills a key or paid overage, which now counts toward the caps"))
                    .warning(),
            );
        }
        record.bills = is_billed;
    }
    state.save_account(name, record, out);
}
