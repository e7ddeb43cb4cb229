//! The JSON that commands print. Scripts are written against it, so it only ever grows.

use laneway_model::lane::Role;
use laneway_model::money::Usd;
use laneway_model::states::{Counts, LANE_STATES, Word};
use laneway_model::time::Wall;
use laneway_model::units::{Percent, minutes};
use laneway_model::{if_set, inbox, own_account, placed};
use laneway_proto::{
    AccountView, Attempt, BatchState, BatchView, BudgetView, CandidateView, ChangeRecord,
    CheckRecord, Cost, FleetView, HoldView, InboxItem, JobKind, LaneView, LeaseView, QueueView,
    QueuedChange, Reason, Review, ReviewFinding, SandboxView, Tokens, WindowView, WorkerView,
};
use serde_json::{Map, Value, json};

fn time(micros: i64) -> Option<String> {
    (micros != 0).then(|| Wall(micros).to_string())
}

fn text(text: &str) -> Option<&str> {
    if_set(text)
}

fn hash(hash: &[u8]) -> Option<String> {
    (!hash.is_empty()).then(|| laneway_model::text::hex(hash))
}

/// An amount in dollars. A whole amount has no fraction, so that any language reads it as an
/// integer.
pub fn dollars(amount: Usd) -> Value {
    amount
        .whole_dollars()
        .map_or_else(|| amount.dollars().into(), Value::from)
}

fn percent(thousandths: u32) -> Value {
    if thousandths.is_multiple_of(1000) {
        (thousandths / 1000).into()
    } else {
        Percent(thousandths).number().into()
    }
}

fn in_minutes(micros: u64) -> Value {
    if micros.is_multiple_of(60_000_000) {
        (micros / 60_000_000).into()
    } else {
        minutes(micros).into()
    }
}

pub fn seconds(micros: u64) -> f64 {
    (micros / 1000) as f64 / 1000.0
}

/// Adds the real money under the name `total`, the parts of it that were not metered, and the use
/// of subscriptions.
fn with_cost(mut object: Value, total: &str, cost: Option<Cost>) -> Value {
    let cost = cost.unwrap_or_default();
    let parts = [
        ("unmetered_usd", cost.unmetered),
        ("presumed_usd", cost.presumed),
        ("notional_usd", cost.notional),
        ("sandbox_usd", cost.sandbox),
    ];

    object["sandbox_minutes"] = in_minutes(cost.sandbox_us);
    for (name, part) in [(total, Usd::of(cost).0)].into_iter().chain(parts) {
        object[name] = dollars(Usd(part));
    }
    object
}

fn reason(reason: &Reason) -> Value {
    json!({ "code": reason.code, "message": reason.message, "until": time(reason.until) })
}

fn tokens(tokens: &Tokens) -> Value {
    json!({ "input": tokens.input, "output": tokens.output, "cache_read": tokens.cache_read, "cache_write": tokens.cache_write })
}

fn attempt(attempt: &Attempt) -> Value {
    let object = json!({
        "number": attempt.number,
        "worker": attempt.worker,
        "account": text(own_account::short(&attempt.account)),
        "agent": text(&attempt.agent),
        "tokens": attempt.tokens.as_deref().map(tokens),
        "ending": if_set(attempt.ending()).map(Word::word),
        "exit_code": attempt.exit_code,
        "started_at": time(attempt.started_at),
        "ended_at": time(attempt.ended_at),
        "code": text(&attempt.code),
        "fence": attempt.fence,
        "detail": text(&attempt.detail),
        "log_bytes": attempt.log_bytes,
        "oversized": attempt.oversized,
        "where": placed::place(attempt.placed()),
        "reason": placed::reason(attempt.placed()),
        "saved": saved(attempt),
        "model": attempt.run.as_ref().and_then(|run| text(&run.model)),
        "role": if Role::of(attempt).is_a_reviewer() { "reviewer" } else { "author" },
        "cache_key": attempt.reuse.as_ref().and_then(|reuse| hash(&reuse.key)),
        "output_hash": attempt.reuse.as_ref().and_then(|reuse| hash(&reuse.fingerprint)),
        "cached_from": attempt.origin().map(|origin| &origin.batch),
        "phases": attempt.phases.iter().map(|(phase, time)| (phase.clone(), seconds(*time).into())).collect::<Map<_, _>>(),
    });
    with_cost(object, "cost_usd", attempt.cost)
}

fn saved(attempt: &Attempt) -> Option<Value> {
    let saved = attempt.saved.as_ref()?;
    let worker = text(&saved.place).map(|_| &attempt.worker);
    Some(
        json!({ "branch": text(&saved.branch), "path": text(&saved.place), "worker": worker, "stored": saved.stored() != laneway_proto::Stored::No }),
    )
}

fn change(change: &ChangeRecord) -> Value {
    json!({
        "state": change.state().word(),
        "start": change.start,
        "head": change.head,
        "verified": text(&change.verified),
        "files": change.files,
        "additions": change.additions,
        "deletions": change.deletions,
        "held_for": change.held_for,
        "approved": change.approved,
        "findings": change.findings,
        "reviews": change.review.iter().flat_map(|it| &it.reviews).map(review).collect::<Value>(),
        "earlier_findings": change.review.iter().flat_map(|it| &it.earlier).map(finding).collect::<Value>(),
        "proof": change.proof.as_ref().map(|it| json!({ "result": it.result().word(), "tests": it.tests })),
    })
}

fn review(review: &Review) -> Value {
    json!({
        "agent": review.agent,
        "model": text(&review.model),
        "attempt": review.attempt,
        "verdict": review.verdict().word(),
        "summary": review.summary,
        "findings": review.findings.iter().map(finding).collect::<Value>(),
    })
}

fn finding(finding: &ReviewFinding) -> Value {
    json!({
        "severity": laneway_model::review::severity(finding),
        "kind": finding.kind,
        "file": text(&finding.file),
        "line": if_set(finding.line),
        "text": finding.text,
    })
}

pub fn lane(lane: &LaneView) -> Value {
    let landed = super::landed(lane);
    let object = json!({
        "id": lane.id,
        "title": text(&lane.title),
        "state": lane.state().word(),
        "reason": lane.reason.as_ref().map(reason),
        "detail": text(&lane.detail),
        "reserved_usd": dollars(Usd(lane.reserved)),
        "doing": text(&lane.doing),
        "output": serde_json::from_str::<Value>(&lane.output).ok(),
        "cached": lane.attempts.last().is_some_and(|last| last.origin().is_some()),
        "issue": (lane.issue > 0).then_some(lane.issue),
        "branch": landed.map(|landed| &landed.branch),
        "base": landed.map(|landed| &landed.base),
        "commit": landed.map(|landed| &landed.commit),
        "merged": landed.is_some_and(|landed| landed.merged),
        "change": lane.change.as_deref().map(change),
        "saved": super::last_to_save(lane).and_then(saved),
        "refused_hosts": lane.refused_hosts,
        "dismissed": lane.is_dismissed,
        "pr": super::pr(lane),
        "pr_url": landed.and_then(|landed| text(&landed.pr_url)),
        "attempts": lane.attempts.iter().map(attempt).collect::<Value>(),
        "checks": lane.checks.iter().filter_map(check).collect::<Value>(),
    });
    with_cost(object, "cost_usd", lane.cost)
}

/// The batch, without its lanes.
pub fn batch(batch: &BatchView) -> Value {
    let counts = Counts::from_wire(&batch.counts);
    let present = LANE_STATES.into_iter().filter(|&state| counts[state] > 0);
    let waiting = |group: &laneway_proto::Waiting| json!({ "lanes": group.lanes, "parked": group.parked, "reason": group.reason.as_ref().map(reason) });
    let settings = batch.settings.clone().unwrap_or_default();
    let object = json!({
        "batch": batch.batch,
        "owner": text(&settings.owner),
        "state": batch.state().word(),
        "ok": batch.state() == BatchState::Finished && counts.all_satisfied(),
        "counts": present.map(|state| (state.word().into(), counts[state].into())).collect::<Map<_, _>>(),
        "cached": batch.cached,
        "inbox": batch.inbox,
        "paused": batch.is_paused,
        "trace_id": text(&batch.trace_id),
        "reserved_usd": dollars(Usd(batch.reserved)),
        "budget_usd": settings.budget.map(Usd).map(dollars),
        "day_budget_usd": settings.day_budget.map(Usd).map(dollars),
        "next_run_at": time(batch.next_run_at),
        "source": batch.source.as_deref().map(source),
        "retired": batch.retired.as_ref().map_or(0, |it| Counts::from_wire(&it.counts).total()),
        "parallel": (settings.parallel > 0).then_some(settings.parallel),
        "deadline": time(settings.deadline),
        "submitted_at": time(batch.submitted_at),
        "finished_at": time(batch.finished_at),
        "seconds_left": batch.left_us.map(|left| left.div_ceil(1_000_000)),
        "ref": settings.repo.as_ref().and_then(|repo| text(&repo.pinned).or(text(&repo.r#ref))),
        "drift": batch.flags.iter().map(|flag| json!({ "package": flag.package, "base": flag.base, "message": flag.why, "waived": flag.waived })).collect::<Value>(),
        "sandbox_cap": text(&batch.sandbox_cap),
        "waiting": batch.waiting.iter().map(waiting).collect::<Value>(),
    });
    with_cost(object, "cost_usd", batch.cost)
}

pub fn inbox_item(item: &InboxItem) -> Value {
    let action =
        |action: inbox::Action| json!({ "action": action.word(), "command": action.command(item) });
    json!({
        "batch": item.batch,
        "lane": text(&item.lane),
        "title": text(&item.title),
        "kind": item.kind().word(),
        "since": time(item.since),
        "cause": item.cause,
        "reason": item.reason.as_ref().map(reason),
        "lanes": if item.lane.is_empty() { item.lanes } else { 1 },
        "url": text(&item.link),
        "actions": inbox::actions(item).into_iter().map(action).collect::<Value>(),
    })
}

fn source(source: &laneway_proto::SourceView) -> Value {
    json!({
        "polled_at": time(source.polled_at),
        "idle": source.is_idle,
        "trouble": source.trouble.as_ref().map(reason),
        "open_pull_requests": source.open_pulls,
        "left_out": source.left_out.iter().map(|it| json!({ "issue": it.issue, "message": it.cause })).collect::<Value>(),
    })
}

pub fn worker(worker: &WorkerView) -> Value {
    let capacity = worker.capacity.unwrap_or_default();
    let used = worker.used.unwrap_or_default();
    json!({
        "name": worker.name,
        "state": worker.state,
        "slots": capacity.slots,
        "command_slots": if_set(capacity.commands).unwrap_or(capacity.slots),
        "running": used.slots,
        "cpus": capacity.cpus as f64 / 1000.0,
        "cpus_reserved": used.cpus as f64 / 1000.0,
        "memory": capacity.memory,
        "memory_reserved": used.memory,
        "labels": worker.labels,
        "agents": super::fleet::agents(worker),
    })
}

fn check(check: &CheckRecord) -> Option<Value> {
    let attempt = check.attempt.as_ref()?;

    Some(json!({
        "fence": attempt.fence,
        "changes": check.changes,
        "worker": attempt.worker,
        "ending": if_set(attempt.ending()).map(Word::word),
        "detail": text(&attempt.detail),
        "flaky": check.is_flaky,
        "started_at": time(attempt.started_at),
        "ended_at": time(attempt.ended_at),
    }))
}

pub fn queue(queue: &QueueView) -> Value {
    let change = |change: &QueuedChange| {
        json!({
            "batch": change.batch,
            "lane": change.lane,
            "place": if_set(change.place),
            "pr": if_set(change.pr),
            "since": time(change.since),
            "reason": change.reason.as_ref().map(reason),
        })
    };

    let candidate = |job: &CandidateView| {
        json!({
            "fence": job.fence,
            "kind": match job.kind() {
                JobKind::Check | JobKind::CheckBase => "check",
                JobKind::Land => "land",
            },
            "changes": job.changes,
            "batch": job.batch,
            "lane": job.lane,
            "worker": job.worker,
            "state": job.state,
            "doing": text(&job.doing),
            "started_at": time(job.started_at),
        })
    };

    json!({
        "repo": queue.repo,
        "base": queue.base,
        "queued": queue.queued,
        "yet_to_join": queue.outside,
        "changes": queue.changes.iter().map(change).collect::<Value>(),
        "candidates": queue.candidates.iter().map(candidate).collect::<Value>(),
    })
}

pub fn lease(lease: &LeaseView) -> Value {
    json!({
        "fence": lease.fence,
        "batch": lease.batch,
        "lane": lease.lane,
        "attempt": lease.attempt,
        "worker": lease.worker,
        "state": lease.state,
        "started_at": time(lease.started_at),
        "expires_at": time(lease.expires_at),
        "account": text(own_account::short(&lease.account)),
        "cost_usd": dollars(Usd(lease.spent)),
        "reserved_usd": dollars(Usd(lease.reserved)),
    })
}

pub fn sandbox(sandbox: &SandboxView) -> Value {
    let cost = sandbox.cost.unwrap_or_default();
    json!({
        "name": sandbox.name,
        "provider": sandbox.provider,
        "id": text(&sandbox.id),
        "state": sandbox.state,
        "batch": text(&sandbox.batch),
        "lane": text(&sandbox.lane),
        "created_at": time(sandbox.created_at),
        "expires_at": time(sandbox.expires_at),
        "sandbox_minutes": in_minutes(cost.sandbox_us),
        "sandbox_usd": dollars(Usd(cost.sandbox)),
        "note": text(&sandbox.note),
    })
}

pub fn hold(hold: &HoldView) -> Value {
    let mut object = json!({ "account": own_account::short(&hold.account), "until": time(hold.until), "source": hold.source });
    if let Some(account) = own_account::named(&hold.account) {
        object["agent"] = account.agents.join(", ").into();
    }
    object
}

pub fn accounts(fleet: &FleetView) -> Value {
    let window = |window: &WindowView| {
        let used = percent(window.used);
        let share = percent(window.lane_share);
        (
            window.name.clone(),
            json!({ "used": used, "resets_at": time(window.resets_at), "lane_share": share }),
        )
    };

    let account = |account: &AccountView| {
        let object = json!({
            "name": own_account::short(&account.name),
            "agent": text(&account.agent),
            "kind": if account.subscription { "subscription" } else { "api" },
            "groups": account.groups,
            "state": account.state,
            "running": account.running,
            "concurrency": account.concurrency_now,
            "max_concurrency": account.concurrency,
            "max_used": account.subscription.then(|| percent(account.max_used)),
            "lane_share": account.subscription.then(|| percent(account.lane_share)),
            "windows": account.windows.iter().map(window).collect::<Map<_, _>>(),
            "hold": fleet.holds.iter().find(|hold| hold.account == account.name).map(hold),
        });
        with_cost(object, "spent_usd", account.today)
    };
    fleet.accounts.iter().map(account).collect()
}

pub fn budget(budget: &BudgetView) -> Value {
    let object = json!({
        "scope": budget.scope,
        "name": text(&budget.name),
        "cap_usd": budget.cap.map(Usd).map(dollars),
        "reserved_usd": dollars(Usd(budget.reserved)),
        "left_usd": super::fleet::left(budget).map(dollars),
        "resets_at": time(budget.resets_at),
        "cap_sandbox_usd": budget.sandbox_cap.map(Usd).map(dollars),
        "cap_sandbox_minutes": budget.sandbox_cap_us.map(in_minutes),
        "reserved_sandbox_minutes": in_minutes(budget.sandbox_reserved.unwrap_or_default().sandbox_us),
    });
    with_cost(object, "spent_usd", budget.spent)
}

/// A list whose items are made one at a time as it is written, since a batch may have a million
/// lanes.
pub struct Each<'a, T>(pub &'a [T], pub &'a dyn Fn(&T) -> Value);

impl<T> serde::Serialize for Each<'_, T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(self.1))
    }
}
