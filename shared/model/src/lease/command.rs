//! What the lease logic tells its worker to do.

use laneway_proto::{Ending, Grant, from_worker};

use super::Ticket;
use super::spool::Spooled;
use crate::ids::Fence;
use crate::time::Boot;

#[derive(Debug, PartialEq)]
pub enum Command {
    /// Append this to the spool.
    Spool(Vec<u8>),
    Send(from_worker::Message),
    /// Run the attempt in the folder with this number. It may execute only before `until`, and is
    /// frozen after that.
    Start {
        grant: Box<Grant>,
        dir_number: u32,
        until: Boot,
    },
    /// Move `until`, which thaws a frozen attempt.
    Renew {
        fence: Fence,
        until: Boot,
    },
    End {
        fence: Fence,
        why: Why,
    },
    /// Upload the log and the checkpoint, then call [`super::Holder::shipped`].
    Ship(Box<Spooled>),
    /// Tell the lane whether it may spend. A yes that spent anything must wait until the spool is
    /// synced, so that a power cut cannot lose the charge.
    Answer(Ticket, Result<(), String>),
    /// Close the stream and open another.
    Redial,
    Exit,
}

/// Why a worker ends an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Why {
    /// The leader has told it to stop. The lease goes on meanwhile, so the attempt gets time to
    /// clean up.
    Stopped,
    /// The worker was told to leave at once. The attempt gets time to clean up.
    Evicted,
    /// The lease is gone, and another attempt may be running. This attempt must never execute
    /// again.
    Disowned,
    /// The attempt was frozen for longer than `--orphan-after`.
    Orphaned,
}

impl Why {
    pub fn is_graceful(self) -> bool {
        matches!(self, Self::Stopped | Self::Evicted)
    }

    pub fn ending(self) -> (Ending, &'static str) {
        match self {
            Self::Stopped => (Ending::Stopped, "stopped"),
            Self::Evicted => (Ending::Lost, "its worker was shut down"),
            Self::Disowned => (
                Ending::Lost,
                "its lease ran out while its worker was out of touch",
            ),
            Self::Orphaned => (Ending::Lost, "frozen for longer than --orphan-after"),
        }
    }
}
