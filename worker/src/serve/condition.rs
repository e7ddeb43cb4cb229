//! What the worker tells the leader of its machine: its programs, its memory and its disk.

use std::time::Duration;

use laneway_model::isolation::BWRAP;
use laneway_model::lease::fence_of;
use laneway_model::time::Boot;
use laneway_model::words;
use laneway_proto::{Activity, Offer, Unfit, from_worker};

use super::{Done, Options, Worker};
use crate::isolation::support;
use crate::{agents, machine};

/// With less free memory, a lane with `place: auto` and no `memory` is better off in a sandbox.
const ROOMY: u64 = 4 << 30;
/// The pause between two runs of `--before-admit` on a disk that stays full.
const MAKE_ROOM_EVERY: Duration = Duration::from_secs(30);

pub fn offers(options: &Options) -> Vec<Offer> {
    let means = if options.expires.is_some() {
        vec!["sandbox"]
    } else if options.batch.is_some() {
        // `run` has tried the mechanisms that its lanes need, and trying the others would only
        // delay its start.
        vec![BWRAP, "landlock"]
    } else {
        let found = [
            (BWRAP, support().bwrap.is_ok()),
            ("landlock", support().landlock.is_ok()),
        ];
        found
            .into_iter()
            .filter(|(_, works)| *works)
            .map(|(name, _)| name)
            .collect()
    };

    let means = means.into_iter().map(|name| Offer {
        program: name.into(),
        isolates: true,
        limits_the_network: name == BWRAP
            && (options.batch.is_some() || support().own_network().is_ok()),
        ..Offer::default()
    });
    agents::offers().into_iter().chain(means).collect()
}

impl Worker {
    pub(super) fn look_at_memory(&mut self, now: Boot) {
        self.last_look = now;
        let free = machine::memory().available;
        self.holder
            .set_memory(now, free < self.options.min_free_memory, free < ROOMY);
    }

    /// Tells the leader whether the disk is fit for lanes. A sandbox always counts as fit, since it
    /// has its one lane already.
    pub(super) fn look_at_disk(&mut self, now: Boot) {
        let unfit = if self.context.is_a_sandbox {
            Unfit::No
        } else {
            self.context.disk.fitness()
        };
        match (std::mem::replace(&mut self.unfit, unfit), unfit) {
            (before, now) if before == now => {}
            (_, Unfit::No) => tracing::info!("taking lanes again"),
            (_, Unfit::DiskFull | Unfit::Folders) => {
                tracing::warn!("taking no lanes while {}", words::unfit(unfit))
            }
        }

        self.holder.set_fitness(now, unfit);

        if unfit == Unfit::DiskFull && !std::mem::replace(&mut self.is_making_room, true) {
            let context = self.context.clone();
            self.tasks.spawn(async move {
                context.disk.make_room(None).await;
                tokio::time::sleep(MAKE_ROOM_EVERY).await;
                Done::MadeRoom
            });
        }
    }

    /// While the blob store fails, shows for each attempt that its result will wait.
    pub(super) fn tell_of_outage(&mut self) {
        let outage = self
            .context
            .bulk
            .outage
            .lock()
            .expect("no holder panics")
            .clone();
        if std::mem::replace(&mut self.has_told_of_outage, outage.is_some()) && outage.is_none() {
            // No current activity has a fence, so this makes each look new, and it is sent again.
            self.attempts
                .values_mut()
                .for_each(|attempt| attempt.shown.fence = 1);
        }

        let Some(cause) = outage else { return };
        if !self.holder.is_connected() {
            return;
        }

        for spooled in self.holder.spooled() {
            let fence = fence_of(&spooled.accepted.attempt);
            let activity = self
                .context
                .running_attempts
                .get(fence)
                .map(|permits| permits.activity())
                .unwrap_or_default();
            let doing = format!("its result waits, since {cause}");
            self.link.send(from_worker::Message::Activity(Activity {
                fence: fence.0,
                doing,
                ..activity
            }));
        }
    }
}
