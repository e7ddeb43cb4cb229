//! Prints accounts and budgets as tables.

use laneway_model::money::Usd;
use laneway_model::time::Wall;
use laneway_model::units::{Percent, minutes, show_duration};
use laneway_proto::{AccountView, BudgetView, Cost, FleetView, WindowView, WorkerView};

use super::{hold_end, table};
use crate::out::say;

pub fn agents(worker: &WorkerView) -> Vec<&str> {
    worker
        .offers
        .iter()
        .map(|offer| &*offer.program)
        .filter(|program| laneway_worker::agents::find(program).is_some())
        .collect()
}

pub fn accounts(view: &FleetView) {
    let window = |window: &WindowView| match window.resets_at {
        0 => format!("{} has reset", window.name),
        at => format!(
            "{} {} for {}",
            window.name,
            Percent(window.used),
            show_duration(Wall(at) - Wall(view.now))
        ),
    };
    let row = |account: &AccountView| {
        let hold = view.holds.iter().find(|hold| hold.account == account.name);
        let cut = (account.concurrency_now < account.concurrency)
            .then(|| format!(" (of {})", account.concurrency));
        let room = format!(
            "{} of {}",
            Percent(account.lane_share),
            Percent(account.max_used)
        );
        [
            account.name.clone(),
            if account.subscription {
                "subscription"
            } else {
                "api"
            }
            .into(),
            account.agent.clone(),
            account.groups.join(" "),
            account.state.clone(),
            format!(
                "{}/{}{}",
                account.running,
                account.concurrency_now,
                cut.unwrap_or_default()
            ),
            super::cost(account.today).unwrap_or_default(),
            if account.subscription {
                room
            } else {
                String::new()
            },
            account
                .windows
                .iter()
                .map(window)
                .collect::<Vec<_>>()
                .join(", "),
            hold.map(|hold| format!("{}, until {}", hold.source, hold_end(hold, view.now)))
                .unwrap_or_default(),
        ]
    };

    let header = [
        "ACCOUNT",
        "KIND",
        "AGENT",
        "GROUP",
        "STATE",
        "LANES",
        "TODAY",
        "LANE SHARE",
        "WINDOWS",
        "HOLD",
    ];
    table(header, view.accounts.iter().map(row));
}

/// The money that is left under the budget's cap, if it has a cap.
pub fn left(budget: &BudgetView) -> Option<Usd> {
    budget
        .cap
        .map(|cap| Usd(cap) - Usd::of(budget.spent.unwrap_or_default()) - Usd(budget.reserved))
}

pub fn budgets(view: &FleetView) {
    let if_any = |micros: u64| {
        if micros == 0 {
            String::new()
        } else {
            Usd(micros).to_string()
        }
    };
    let row = |budget: &BudgetView| {
        let spent: Cost = budget.spent.unwrap_or_default();
        [
            format!("{} {}", budget.scope, budget.name),
            Usd::of(spent).to_string(),
            Usd(budget.reserved).to_string(),
            budget.cap.map_or("none".into(), |cap| Usd(cap).to_string()),
            left(budget)
                .map(|left| left.to_string())
                .unwrap_or_default(),
            if_any(spent.unmetered),
            if_any(spent.presumed),
            if_any(spent.notional),
        ]
    };

    table(
        [
            "SCOPE",
            "SPENT",
            "RESERVED",
            "CAP",
            "LEFT",
            "UNMETERED",
            "PRESUMED",
            "NOTIONAL",
        ],
        view.budgets.iter().map(row),
    );
    let of_sandboxes = |budget: &BudgetView| {
        let caps = [
            budget
                .sandbox_cap_us
                .map(|cap| format!("{} min", minutes(cap))),
            budget.sandbox_cap.map(|cap| Usd(cap).to_string()),
        ];
        let cells = [
            super::sandbox_use(budget.spent),
            super::sandbox_use(budget.sandbox_reserved),
            Some(caps.into_iter().flatten().collect::<Vec<_>>().join(", ")),
        ];
        let [used, reserved, cap] = cells.map(Option::unwrap_or_default);
        [&used, &reserved, &cap]
            .iter()
            .any(|cell| !cell.is_empty())
            .then(|| {
                [
                    format!("{} {}", budget.scope, budget.name),
                    used,
                    reserved,
                    cap,
                ]
            })
    };

    if view
        .budgets
        .iter()
        .any(|budget| of_sandboxes(budget).is_some())
    {
        say!("");
    }

    table(
        ["SANDBOXES OF", "USED", "RESERVED", "CAP"],
        view.budgets.iter().filter_map(of_sandboxes),
    );
    if let Some(day) = view.budgets.first() {
        let left = show_duration(Wall(day.resets_at) - Wall(view.now));
        say!("The day ({}) ends in {left}.", view.timezone);
    }
}
