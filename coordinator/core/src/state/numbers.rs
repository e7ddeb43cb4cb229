//! The one sequence from which fences, batch ids and revisions are drawn.

use laneway_model::ids::Fence;
use laneway_proto::NumbersRecord;

use crate::codec::keys::Key;
use crate::effects::Effects;
use crate::state::State;

/// Only a ceiling is stored, which is raised by this much at a time, so that most grants write
/// nothing for it.
const STRIDE: u64 = 1000;
/// No fleet gets this far. The limit keeps a broken worker from using up the numbers that JSON can
/// carry.
const LARGEST: u64 = 1 << 52;

pub struct Numbers {
    next: u64,
    ceiling: u64,
}

impl Numbers {
    pub fn from_ceiling(ceiling: u64) -> Self {
        Self {
            next: ceiling,
            ceiling,
        }
    }
}

impl State {
    /// Every fence that has been given out is below this.
    pub(crate) fn next_fence(&self) -> Fence {
        Fence(self.numbers.next)
    }

    pub(crate) fn take_number(&mut self, out: &mut Effects) -> u64 {
        let numbers = &mut self.numbers;
        if numbers.next >= numbers.ceiling {
            numbers.ceiling = numbers.next + STRIDE;
            out.put(
                Key::Numbers,
                &NumbersRecord {
                    ceiling: numbers.ceiling,
                },
            );
        }
        numbers.next += 1;
        numbers.next - 1
    }

    /// A worker may hold fences from before the store was wiped or restored, and none of those may
    /// be given out again.
    pub(crate) fn skip_past(&mut self, fence: Fence) {
        if fence.0 < LARGEST {
            self.numbers.next = self.numbers.next.max(fence.0 + 1);
        }
    }
}
