//! What people have set for the whole fleet: the fleet file, pauses, and the receipts of those
//! changes.

use std::sync::Arc;

use laneway_model::ids::BatchId;
use laneway_model::if_set;
use laneway_model::lane::Priority;
use laneway_model::time::Now;
use laneway_proto::{ControlRecord, Receipt};

use crate::action::Action;
use crate::codec::keys::Key;
use crate::effects::Effects;
use crate::state::{Fleet, FleetPolicy, State};

/// A client sends a change again within seconds, so a few receipts are enough.
const KEPT_RECEIPTS: usize = 64;

/// How many lanes the change with this idempotency key affected, if it has been made.
pub fn find_receipt(receipts: &[Receipt], key: &str) -> Option<u32> {
    receipts
        .iter()
        .find(|receipt| receipt.key == key)
        .map(|receipt| receipt.lanes)
}

pub fn add_receipt(receipts: &mut Vec<Receipt>, key: &str, lanes: u32) {
    if !key.is_empty() {
        receipts.push(Receipt {
            key: key.into(),
            lanes,
        });
        receipts.drain(..receipts.len().saturating_sub(KEPT_RECEIPTS));
    }
}

impl State {
    pub(crate) fn controls(&self) -> &ControlRecord {
        &self.controls
    }

    pub(crate) fn has_fleet(&self) -> bool {
        self.has_fleet
    }

    /// Changes and stores the controls, and tells each batch what now applies to it.
    pub(crate) fn edit_controls(
        &mut self,
        now: Now,
        out: &mut Effects,
        edit: impl FnOnce(&mut ControlRecord),
    ) {
        edit(&mut self.controls);
        out.put(Key::Controls, &self.controls);

        let policies: Vec<_> = self
            .batches
            .values()
            .map(|batch| self.fleet_policy(batch.owner()))
            .collect();
        for (batch, policy) in self.batches.values_mut().zip(policies) {
            batch.set_policy(policy, now.wall);
        }
        self.scheduling.request_pass();
    }

    /// Running lanes keep what they were granted.
    pub(crate) fn set_fleet(&mut self, fleet: Arc<Fleet>, now: Now, out: &mut Effects) {
        out.put(Key::Fleet, &**fleet.spec());
        out.act(Action::NewFleet(fleet.spec().clone()));
        if fleet.spec().timezone != self.fleet.spec().timezone {
            self.ledger.forget_the_date();
        }

        self.fleet = fleet;
        self.has_fleet = true;
        self.sandboxes.forget_troubles();
        self.turn_the_day(now);
        self.edit_controls(now, out, |controls| controls.fleet_changed_at = now.wall.0);
    }

    pub(crate) fn fleet_policy(&self, owner: &str) -> FleetPolicy {
        let top_priority = self
            .fleet
            .owner(owner)
            .map_or(0, |owner| owner.top_priority);
        FleetPolicy {
            top_priority: Priority(top_priority.min(Priority::LAST.0.into()) as u8),
            ageing: self.settings().ageing,
            is_owner_paused: self.controls.paused_owners.contains_key(owner),
            owner_has_token: self.fleet.has_token(owner),
            is_all_paused: self.controls.all_paused,
        }
    }

    /// The label that marks this fleet's sandboxes. It is `None` until the fleet has had a sandbox.
    pub(crate) fn fleet_label(&self) -> Option<&str> {
        if_set(self.controls.fleet_id.as_str())
    }

    /// Takes the label from this batch's random id, unless the fleet already has one.
    pub(crate) fn ensure_fleet_label(&mut self, batch: BatchId, out: &mut Effects) -> &str {
        if self.fleet_label().is_none() {
            self.controls.fleet_id = self.batch(batch).header().uid.chars().take(12).collect();
            out.put(Key::Controls, &self.controls);
        }
        &self.controls.fleet_id
    }
}
