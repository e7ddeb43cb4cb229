//! Recomputes every running sum and index from the facts, for the tests and the simulator.

use laneway_model::ids::Fence;
use laneway_model::time::Now;

use crate::state::leases::LeaseSums;
use crate::state::{CLOCK_JUMP, Phase, Scope, Sign, State, Timer};

impl State {
    /// Panics if anything that is kept up step by step differs from what the facts give. It takes
    /// time in proportion to the whole state.
    pub fn check(&self, now: Now) {
        let leases = || self.leases.from(Fence(0));

        let mut sums = LeaseSums::default();
        leases().for_each(|lease| sums.count(lease, Sign::Plus));
        self.sandboxes
            .all()
            .for_each(|sandbox| sums.count_sandbox(sandbox, Sign::Plus));
        assert_eq!(self.leases.sums, sums, "the sums over leases and sandboxes");

        self.check_workers();
        self.check_timers();
        self.check_merge_queues();
        self.prefixes.check(leases());

        // After the wall clock has jumped back, it is the next tick that derives the phases again.
        let is_the_clock_sound = self.clock.last_tick().wall - now.wall <= CLOCK_JUMP;
        for batch in self.batches.values() {
            if is_the_clock_sound {
                batch.check(now.wall);
            }

            let jobs = leases().filter(|lease| lease.batch == batch.id() && lease.job.is_some());
            assert_eq!(
                batch.jobs() as usize,
                jobs.count(),
                "the jobs of {}",
                batch.name()
            );

            let held = self.leases.held_in(Scope::Batch(batch.id()));
            assert_eq!(
                batch.leased().len(),
                held.running as usize,
                "the leases of {}",
                batch.name()
            );
            assert_eq!(
                batch.unpaid_sandboxes(),
                held.sandboxes,
                "the sandboxes of {}",
                batch.name()
            );
        }
        for lease in leases().filter(|lease| lease.job.is_none()) {
            let tenant = self.batch(lease.batch).lane(lease.lane).fence();
            assert_eq!(tenant, Some(lease.fence), "the lane of a lease");
        }
    }

    fn check_timers(&self) {
        for timer in self.timers.all() {
            match timer {
                Timer::Worker(name) => assert!(
                    self.workers.get(name).is_some(),
                    "{timer:?} has outlived its worker"
                ),
                Timer::Lease(fence) => assert!(
                    self.leases.contains(*fence),
                    "{timer:?} has outlived its lease"
                ),
                Timer::WallClock
                | Timer::Review
                | Timer::Watch
                | Timer::SampleWaits
                | Timer::SaveWaits
                | Timer::Tidy => {}
            }
        }
        for lease in self.leases.from(Fence(0)) {
            let is_overdue = self.batch(lease.batch).lane(lease.lane).phase() == Phase::Overdue;
            assert!(
                is_overdue || self.expiry(lease.fence).is_some(),
                "the lease {} would never run out",
                lease.fence
            );
        }
    }
}
