//! Builds the state from what the store holds.

use std::collections::BTreeSet;
use std::time::Duration;

use laneway_model::time::Now;
use laneway_proto::{BatchRecord, HistoryRecord, Record};

use crate::action::Note;
use crate::codec::keys::{self, Key};
use crate::codec::records::{Damage, Records};
use crate::config::Config;
use crate::effects::{Effects, Write};
use crate::state::{Lease, Plan, State, full_name};
use crate::transitions::given_fleet;

pub struct Loaded {
    pub state: State,
    pub effects: Effects,
    /// The prefixes of chunks that no header names, which a submit or an amendment that was cut
    /// short has left. No header will ever name them.
    pub litter: Vec<String>,
}

pub fn load(
    config: Config,
    term: u64,
    is_writable: bool,
    records: Vec<Record>,
    now: Now,
) -> Result<Loaded, Damage> {
    let mut records = Records::decode(records)?;
    let mut state = State::new(
        config,
        term,
        is_writable,
        std::mem::take(&mut records.fleet_facts),
        now,
    );
    let mut effects = Effects::default();

    for (id, record) in std::mem::take(&mut records.archived) {
        if record.batch.is_none() {
            return Err(Damage::new(Key::History(id), "it names no batch"));
        }
        state.add_archived(record, None);
    }
    for (id, header) in std::mem::take(&mut records.headers) {
        let leases = records.leases.remove(&id).unwrap_or_default();
        let stored = match records.take_layers(&header) {
            Ok(beneath) => records.take_batch(header, beneath)?,
            // A leader that did not know these leases would have their attempts killed.
            Err(damage) if !leases.is_empty() => return Err(damage),
            Err(damage) => {
                records.take_chunks(id);
                records.lanes.remove(&id);
                set_aside(&mut state, header, &damage, &mut effects);
                continue;
            }
        };
        check_leases(&stored.plan, &leases)?;
        state.add_batch(stored, leases, now);
    }
    if let Some(lease) = records.leases.values().flatten().next() {
        return Err(Damage::new(Key::Lease(lease.fence), "its batch is missing"));
    }
    for record in std::mem::take(&mut records.sandboxes) {
        // A creation that an earlier leader had begun may yet take effect.
        let doubt = if record.handle.is_empty() {
            state.settings().sandbox_doubt
        } else {
            Duration::ZERO
        };
        state.add_sandbox(record, Some(now.boot + doubt));
    }

    // Lane records with no header come from a reopening that was cut short in format 1. The archive
    // still has them.
    for &id in records.lanes.keys() {
        if !state.archived().contains_key(&id) && records.has_chunks(id) {
            return Err(Damage::new(
                Key::Batch(id),
                "it is missing, though its lanes have run",
            ));
        }
        if is_writable {
            effects.write(Write::DeletePrefix(keys::lanes_prefix(id)));
            effects.end_transition();
        }
    }
    state.relist_changes();
    given_fleet::consider(&mut state, now, &mut effects);

    let revisions: BTreeSet<_> = records
        .chunks
        .keys()
        .map(|(id, revision, _)| (*id, *revision))
        .collect();
    let litter = revisions
        .into_iter()
        .map(|(id, revision)| keys::revision_prefix(id, revision))
        .collect();
    Ok(Loaded {
        state,
        effects,
        litter,
    })
}

/// A batch whose layers cannot be read, and of which nothing runs, must not stop the others. Its
/// records stay as they are, and every request about it is refused.
fn set_aside(state: &mut State, header: BatchRecord, damage: &Damage, out: &mut Effects) {
    let message = format!(
        "{} is set aside until a coordinator starts again, because {damage}",
        full_name(&header)
    );
    out.note(Note::new(&message).warning());
    let record = HistoryRecord {
        batch: Some(header),
        ..HistoryRecord::default()
    };
    state.add_archived(record, Some(message));
}

fn check_leases(plan: &Plan, leases: &[Lease]) -> Result<(), Damage> {
    let mut leased = BTreeSet::new();
    match leases.iter().find(|lease| {
        !plan.contains(lease.lane) || (lease.job.is_none() && !leased.insert(lease.lane))
    }) {
        Some(lease) => Err(Damage::new(
            Key::Lease(lease.fence),
            "its lane is unknown, or leased twice",
        )),
        None => Ok(()),
    }
}
