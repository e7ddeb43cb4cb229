//! Converts leases and holds to and from their records, in which an empty text or a zero stands for
//! "not set".

use std::time::Duration;

use laneway_model::ids::{BatchId, Fence, LaneIndex};
use laneway_model::if_set;
use laneway_model::lane::Role;
use laneway_model::money::Usd;
use laneway_model::time::{Day, Wall, micros};
use laneway_proto::{HoldRecord, LeaseRecord, StopCause};

use crate::state::{Claims, Hold, HoldSource, Holder, Lease, Payer, Room, Stop};

impl From<LeaseRecord> for Lease {
    fn from(record: LeaseRecord) -> Self {
        let stop = match record.stop() {
            StopCause::None => None,
            StopCause::Cancelled => Some(Stop::Cancelled),
            StopCause::Paused => Some(Stop::Paused),
            StopCause::Drained => Some(Stop::Drained),
            StopCause::Budget => Some(Stop::Budget),
            StopCause::Minutes => Some(Stop::Minutes),
            StopCause::Expiry => Some(Stop::Expiry),
        };
        let spent = Usd(record.spent);
        let payer = if record.notional {
            Payer::Subscription { spent }
        } else {
            Payer::Metered {
                reserved: Usd(record.reserved),
                spent,
            }
        };

        Self {
            fence: Fence(record.fence),
            batch: BatchId(record.batch),
            lane: LaneIndex(record.lane),
            worker: record.worker.as_str().into(),
            on_lost: record.on_lost(),
            placed: record.placed(),
            holder: if_set(record.home).map(|home| Holder {
                home,
                incarnation: record.incarnation,
                process: if_set(record.process),
            }),
            run_lock: if_set(record.lock),
            ttl: Duration::from_micros(record.ttl_us),
            started_at: Wall(record.started_at),
            room: Room {
                cpus: record.cpus,
                memory: record.memory,
                is_oversized: record.oversized,
                is_for_an_agent: record.is_an_agent,
            },
            epoch: record.epoch,
            stop,
            owner: record.owner,
            series: record.series,
            account: if_set(record.account),
            payer,
            claims: Claims {
                held: record.claims,
                variables: record.variables,
            },
            prefix: if_set(record.prefix),
            role: Role::from_wire(record.role),
            reviewer_key: record.reviewer_key,
            wanted: Usd(record.wants),
            booking_day: if_set(Day(record.day)),
            job: record.job,
            ask: None,
            activity: None,
        }
    }
}

impl From<&Lease> for LeaseRecord {
    fn from(lease: &Lease) -> Self {
        // A worker tells each new leader what it asks for and what it is doing.
        let Lease {
            fence,
            batch,
            lane,
            worker,
            holder,
            run_lock,
            ttl,
            started_at,
            room,
            epoch,
            stop,
            on_lost,
            placed,
            owner,
            series,
            account,
            payer,
            claims,
            prefix,
            role,
            reviewer_key,
            wanted,
            booking_day,
            job,
            ask: _,
            activity: _,
        } = lease;
        let holder = holder.clone().unwrap_or_default();
        let stop = match stop {
            None => StopCause::None,
            Some(Stop::Cancelled) => StopCause::Cancelled,
            Some(Stop::Paused) => StopCause::Paused,
            Some(Stop::Drained) => StopCause::Drained,
            Some(Stop::Budget) => StopCause::Budget,
            Some(Stop::Minutes) => StopCause::Minutes,
            Some(Stop::Expiry) => StopCause::Expiry,
        };

        Self {
            fence: fence.0,
            role: role.to_wire(),
            reviewer_key: *reviewer_key,
            is_an_agent: room.is_for_an_agent,
            batch: batch.0,
            lane: lane.0,
            worker: worker.to_string(),
            home: holder.home,
            incarnation: holder.incarnation,
            process: holder.process.unwrap_or_default(),
            ttl_us: micros(*ttl),
            started_at: started_at.0,
            cpus: room.cpus,
            memory: room.memory,
            oversized: room.is_oversized,
            epoch: *epoch,
            stop: stop.into(),
            lock: run_lock.clone().unwrap_or_default(),
            on_lost: (*on_lost).into(),
            owner: owner.clone(),
            series: series.clone(),
            account: account.clone().unwrap_or_default(),
            notional: payer.is_a_subscription(),
            reserved: payer.reserved().0,
            spent: payer.spent().0,
            claims: claims.held.clone(),
            variables: claims.variables.clone(),
            prefix: prefix.clone().unwrap_or_default(),
            wants: wanted.0,
            day: booking_day.unwrap_or_default().0,
            placed: (*placed).into(),
            job: job.clone(),
        }
    }
}

impl From<HoldRecord> for Hold {
    fn from(record: HoldRecord) -> Self {
        let is_manual = record.source == HoldSource::Manual.word();
        let source = if is_manual {
            HoldSource::Manual
        } else {
            HoldSource::UsageLimit
        };
        Self {
            since: Wall(record.since),
            until: Wall(record.until),
            source,
        }
    }
}

impl From<Hold> for HoldRecord {
    fn from(
        Hold {
            since,
            until,
            source,
        }: Hold,
    ) -> Self {
        Self {
            since: since.0,
            until: until.0,
            source: source.word().into(),
        }
    }
}
