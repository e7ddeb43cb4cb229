//! Giving out a lease, and asking for its attempt to stop.

use laneway_model::ids::{BatchId, Fence};
use laneway_model::isolation::is_isolated;
use laneway_model::time::{Now, micros};
use laneway_proto::{AttemptRef, Grant, GrantedDatabase, GrantedSecret, LeaseRecord, OnLost, StopCause, to_worker};

use super::batch::Batch;
use super::lane::Tenancy;
use super::leases::Lease;
use super::place::Placement;
use super::queue::Rank;
use super::workers::{Worker, relist};
use super::{Effects, Note, State, agents, checkout, lineage, sandboxes, trace};
use crate::store::keys::Key;

pub fn grant(state: &mut State, now: Now, id: BatchId, rank: Rank, mut placement: Placement, out: &mut Effects) {
    let (fence, booking) = (Fence(state.numbers.take(out)), placement.sandbox.take());
    if booking.is_some() {
        placement.worker = sandboxes::name(state, id, fence, out).into();
    }
    let worker = state.workers.by_name.get(&placement.worker).filter(|_| booking.is_none());
    let record = LeaseRecord {
        ttl_us: micros(state.config.lease_ttl),
        started_at: now.wall.0,
        ..lease_record(fence, &state.batches[&id], rank.lane, worker, placement)
    };
    if record.reserved > 0 {
        state.ledger.begin_today(out);
    }
    let reason = state.batch_mut(id).queue.line(rank.line).logged;
    trace::waited(state, now, (&state.batches[&id], rank.lane), reason, out);
    state.last_served.insert(record.owner.clone(), fence);
    state.kept_clear.retain(|_, kept_for| *kept_for != (id, rank.line));
    open(state, now, record, out);
    match booking {
        // Its worker gets the grant when it joins.
        Some(booking) => sandboxes::create(state, now, &state.leases[fence].record.clone(), booking, out),
        None => send_grant(state, fence, out),
    }
    let (lease, batch) = (&state.leases[fence], &state.batches[&id]);
    out.note(match lease.record.oversized {
        true => Note { warning: true, ..lease.note(batch, "granted, to run alone: it is larger than every worker") },
        false => lease.note(batch, "granted"),
    });
    out.end_transition();
}

/// All of a lease but its times. A sandbox has no worker yet.
pub fn lease_record(
    fence: Fence,
    batch: &Batch,
    lane: u32,
    worker: Option<&Worker>,
    placement: Placement,
) -> LeaseRecord {
    LeaseRecord {
        fence: fence.0,
        batch: batch.header.id,
        lane,
        worker: placement.worker.to_string(),
        home: worker.map(|worker| worker.home.clone()).unwrap_or_default(),
        incarnation: worker.map_or(0, |worker| worker.incarnation),
        process: worker.map_or(0, |worker| worker.process),
        placed: placement.placed.into(),
        cpus: placement.cpus,
        memory: placement.memory,
        oversized: placement.oversized,
        epoch: batch.epoch(),
        lock: worker.map_or("", Worker::lock).to_owned(),
        on_lost: batch.plan.spec(lane).on_lost,
        owner: batch.owner().into(),
        account: placement.account,
        notional: placement.notional,
        reserved: placement.reserved.0,
        claims: placement.claims.held,
        variables: placement.claims.variables,
        prefix: batch.plan.shape(lane).prefix.to_string(),
        ..Default::default()
    }
}

pub fn open(state: &mut State, now: Now, record: LeaseRecord, out: &mut Effects) {
    let lease = Lease::new(record, now.boot);
    out.put(Key::Lease(lease.fence()), &lease.record);
    let tenancy = Tenancy::of(&lease.record);
    state.batch_mut(lease.batch()).set_lease(lease.record.lane, Some(tenancy), now.wall);
    state.prefixes.started(&lease.record, &state.fleet.settings);
    let worker = lease.worker.clone();
    state.leases.insert(lease);
    relist(state, &worker);
}

/// The lease must have been renewed since the worker's last pulse came, because the worker counts from that pulse.
pub fn send_grant(state: &State, fence: Fence, out: &mut Effects) {
    let lease = &state.leases[fence];
    let (batch, worker) = (&state.batches[&lease.batch()], &state.workers.by_name[&lease.worker]);
    let lane = lease.record.lane;
    let mut spec = batch.plan.spec(lane);
    (spec.needs, spec.growth, spec.dir) = (Vec::new(), None, batch.dir_of(&spec));
    let lineage = lineage::of(batch, lane, &spec, worker).map(Box::new);
    if batch.lane(lane).record.as_ref().is_some_and(|record| record.probed) {
        spec.done_if.clear();
    }
    let secret = |name: &String| {
        let from = state.fleet.secret(batch.owner(), &lease.record.account, name).cloned();
        GrantedSecret { name: name.clone(), from, value: String::new() }
    };
    let database = (!spec.database.is_empty()).then(|| {
        let database = state.fleet.database(batch.owner(), &spec.database).cloned();
        let from = database.as_ref().and_then(|database| database.url.clone());
        GrantedDatabase {
            spec: database,
            url: Some(GrantedSecret { name: spec.database.clone(), from, value: String::new() }),
        }
    });
    let grant = Grant {
        checkout: checkout::checkout(state, batch, lane, &spec).map(Box::new),
        briefing: agents::briefing(state, batch, lease).map(Box::new),
        database,
        lineage,
        withheld_files: if is_isolated(&spec) { state.fleet.withheld_files.clone() } else { Vec::new() },
        account: lease.record.account.clone(),
        reserved: if lease.record.notional { u64::MAX } else { lease.record.reserved },
        variables: lease.record.variables.clone(),
        secrets: spec.secrets.iter().map(secret).collect(),
        withheld: state.fleet.withheld.clone(),
        attempt: Some(AttemptRef { fence: fence.0, batch: batch.header.id, batch_uid: batch.header.uid.clone(), lane }),
        batch_name: batch.name.to_string(),
        number: batch.lane(lane).next_number(),
        spec: Some(spec),
        ttl_us: lease.record.ttl_us,
        since: worker.pulse.sent,
        unfrozen: lease.is_local() || lease.record.on_lost() == OnLost::Wait,
    };
    out.send(
        worker.session.expect("only a connected worker is granted a lane"),
        to_worker::Message::Grant(grant.into()),
    );
}

/// The attempt keeps its lease until its worker reports it dead, or the lease runs out.
pub fn stop(state: &mut State, fence: Fence, cause: StopCause, out: &mut Effects) {
    let lease = state.leases.get_mut(fence).expect("the caller found it");
    if lease.record.stop() == StopCause::None || cause == StopCause::Cancelled {
        lease.record.set_stop(cause);
        out.put(Key::Lease(fence), &lease.record);
        send_stop(state, fence, out);
    }
}

/// A worker that is away hears it after its next Hello.
pub fn send_stop(state: &State, fence: Fence, out: &mut Effects) {
    let lease = &state.leases[fence];
    if let Some(session) = state.workers.session_of(&lease.worker, &lease.record.home) {
        out.send(session, to_worker::Message::Stop(fence.0));
    }
}
