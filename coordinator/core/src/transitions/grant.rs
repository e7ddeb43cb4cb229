//! Gives out a lease.

use std::sync::Arc;
use std::time::Duration;

use laneway_model::ids::{Fence, LaneIndex};
use laneway_model::lane::Role;
use laneway_model::money::Usd;
use laneway_model::text::count;
use laneway_model::time::{Now, Wall};
use laneway_proto::{JobKind, JobRecord, OnLost, Placed, to_worker};

use crate::action::Note;
use crate::effects::Effects;
use crate::rules::grant_message;
use crate::rules::placement::{Placement, Site};
use crate::state::{Batch, Claims, LaneKey, Lease, Payer, QueueLine, Room, State, Worker};
use crate::transitions::sandboxes::create;
use crate::transitions::trace;

pub fn grant(
    state: &mut State,
    now: Now,
    (id, line): QueueLine,
    lane: LaneIndex,
    placement: Placement,
    out: &mut Effects,
) {
    let ready = state.batch(id).ready(lane, line);
    let (role, prefix) = (ready.shape.role, ready.prefix());
    let (mut lease, site) = placed_lease(state, now, (id, lane), role, placement, out);
    lease.prefix = prefix;

    let batch = state.batch(id);
    let note = if lease.room.is_oversized {
        batch
            .lease_note(
                &lease,
                "granted, to run alone: it is larger than every worker",
            )
            .warning()
    } else {
        let agent = batch.plan().shape_in(lane, role).agent.as_ref();
        match agent.filter(|_| role != Role::default()).map(|it| &it.name) {
            Some(name) if role.is_a_reviewer() => {
                batch.lease_note(&lease, format!("granted, for a review by {name}"))
            }
            Some(name) => batch.lease_note(&lease, format!("granted, to {name}")),
            None => batch.lease_note(&lease, "granted"),
        }
    };
    trace::waited(
        state,
        batch,
        lane,
        batch.queue().line(line).logged(),
        now,
        out,
    );

    if lease.payer.reserved() > Usd::ZERO {
        state.begin_today(out);
    }

    state.note_served((id, line), lease.fence);
    open(state, now, (lease, site), note, out);
}

/// Gives out the lease of a merge queue's job, in the name of its last change's lane.
pub fn grant_job(
    state: &mut State,
    now: Now,
    lane: LaneKey,
    job: JobRecord,
    placement: Placement,
    out: &mut Effects,
) {
    let (lease, site) = placed_lease(state, now, lane, Role::default(), placement, out);

    let changes = count(job.changes.len(), "change");
    let text = match job.kind() {
        JobKind::Check => format!("the merge queue checks {changes}"),
        JobKind::CheckBase => "the merge queue checks the base".into(),
        JobKind::Land => format!("the merge queue lands {changes}"),
    };
    let note = state.batch(lane.0).lease_note(&lease, text);

    let lease = Lease {
        on_lost: OnLost::Retry,
        prefix: None,
        job: Some(job.into()),
        ..lease
    };
    open(state, now, (lease, site), note, out);
}

fn placed_lease(
    state: &mut State,
    now: Now,
    (id, lane): LaneKey,
    role: Role,
    placement: Placement,
    out: &mut Effects,
) -> (Lease, Site) {
    let fence = Fence(state.take_number(out));
    let worker_name = match &placement.site {
        Site::Worker(name) => name.clone(),
        Site::Sandbox { .. } => {
            format!("laneway-{}-{fence}", state.ensure_fleet_label(id, out)).into()
        }
    };
    let worker = matches!(placement.site, Site::Worker(_))
        .then(|| state.workers().get(&worker_name))
        .flatten();

    let lease = Lease {
        room: placement.room,
        placed: placement.placed,
        account: placement.funding.account,
        payer: placement.funding.payer,
        claims: placement.claims,
        ttl: state.config().lease_ttl,
        ..bare_lease(
            fence,
            state.batch(id),
            (lane, role),
            worker_name,
            worker,
            now.wall,
        )
    };
    (lease, placement.site)
}

fn open(state: &mut State, now: Now, (lease, site): (Lease, Site), note: Note, out: &mut Effects) {
    let fence = lease.fence;
    state.open_lease(lease, now, out);

    match site {
        Site::Worker(_) => send(state, fence, out),
        // The sandbox's worker gets the grant when it joins.
        Site::Sandbox { provider, length } => {
            create::create(state, now, fence, &provider, length, out)
        }
    }

    out.note(note);
    out.end_transition();
}

/// A lease that holds nothing yet. `worker` is `None` for a sandbox that is yet to be made.
pub fn bare_lease(
    fence: Fence,
    batch: &Batch,
    (lane, role): (LaneIndex, Role),
    worker_name: Arc<str>,
    worker: Option<&Worker>,
    started_at: Wall,
) -> Lease {
    Lease {
        fence,
        batch: batch.id(),
        lane,
        worker: worker_name,
        holder: worker.map(|worker| worker.identity.clone()),
        run_lock: worker.and_then(Worker::run_lock).map(String::from),
        ttl: Duration::ZERO,
        started_at,
        room: Room::default(),
        epoch: batch.epoch(),
        stop: None,
        on_lost: batch.plan().spec(lane).in_role(role).policy.on_lost,
        placed: Placed::LocalAsAsked,
        owner: batch.owner().into(),
        series: batch.series().into(),
        account: None,
        payer: Payer::Metered {
            reserved: Usd::ZERO,
            spent: Usd::ZERO,
        },
        claims: Claims::default(),
        prefix: batch.plan().shape_in(lane, role).needs.prefix.clone(),
        role,
        reviewer_key: match role {
            Role::Reviewer(index) => batch.plan().reviewers(lane).nth(index).unwrap_or(0),
            Role::Author { .. } => 0,
        },
        wanted: Usd::ZERO,
        booking_day: None,
        job: None,
        ask: None,
        activity: None,
    }
}

/// The lease's worker must be connected.
pub fn send(state: &State, fence: Fence, out: &mut Effects) {
    let lease = state.lease(fence);
    let worker = state
        .workers()
        .get(&lease.worker)
        .expect("only a known worker is granted a lane");
    let grant = grant_message::build(state, lease, worker);
    out.send(
        worker
            .session
            .expect("only a connected worker is granted a lane"),
        to_worker::Message::Grant(grant.into()),
    );
}
