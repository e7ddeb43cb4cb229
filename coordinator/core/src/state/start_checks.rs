//! The latest checks of whether a start commit fails `verify` on its own. They are not stored, so a
//! failover may repeat one.

use std::collections::VecDeque;

use laneway_model::ids::Fence;
use laneway_proto::Health;

use crate::state::State;

const KEPT_CHECKS: usize = 1024;

#[derive(Clone, Copy)]
pub enum StartCheckState {
    /// The attempt with this fence is making the check.
    Running(Fence),
    Found(Health),
}

/// The check that was used longest ago comes first.
#[derive(Default)]
pub struct StartChecks(VecDeque<(blake3::Hash, StartCheckState)>);

impl StartChecks {
    pub fn take(&mut self, key: blake3::Hash) -> Option<StartCheckState> {
        let at = self.0.iter().position(|(other, _)| *other == key)?;
        self.0.remove(at).map(|(_, check)| check)
    }

    pub fn put(&mut self, key: blake3::Hash, check: StartCheckState) {
        self.0.push_back((key, check));
        if self.0.len() > KEPT_CHECKS {
            self.0.pop_front();
        }
    }

    /// A person may have mended something that is in no commit, such as a service that the tests
    /// use.
    pub fn forget_results(&mut self) {
        self.0
            .retain(|(_, check)| matches!(check, StartCheckState::Running(_)));
    }
}

impl State {
    pub(crate) fn start_checks_mut(&mut self) -> &mut StartChecks {
        &mut self.start_checks
    }
}
