//! What a worker and its watchdog say to each other, over a socket pair. Both are always the same
//! build.

use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub struct Launch {
    #[prost(uint64, tag = 1)]
    pub fence: u64,
    /// From this time on the boot clock, the lane is frozen.
    #[prost(uint64, tag = 2)]
    pub until: u64,
    #[prost(string, repeated, tag = 3)]
    pub argv: Vec<String>,
    /// Each `NAME=value` overrules the watchdog's own environment. A bare `NAME` removes that
    /// variable.
    #[prost(bytes = "vec", repeated, tag = 4)]
    pub env: Vec<Vec<u8>>,
    #[prost(bytes = "vec", tag = 5)]
    pub dir: Vec<u8>,
    /// The files for the lane's input and for its errors. With empty paths it has no input, and its
    /// errors go with its output.
    #[prost(bytes = "vec", tag = 6)]
    pub stdin: Vec<u8>,
    #[prost(bytes = "vec", tag = 7)]
    pub stderr: Vec<u8>,
}

#[derive(Debug)]
pub enum Order {
    /// The pipe for the lane's output comes along with it.
    Start(Launch),
    Renew {
        fence: u64,
        until: u64,
    },
    Terminate(u64),
    Interrupt(u64),
    Kill(u64),
}

/// How a lane ended. The watchdog tells this only once all the lane's processes are dead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    /// This variant and the next two hold an `errno`.
    NoProgram(i32),
    NoFolder(i32),
    NoProcess(i32),
    /// The lease had run out by the time that the order came, so nothing was started.
    Expired,
    /// The watchdog died, and the worker killed the lane.
    Unguarded,
}

pub const EXIT_BYTES: usize = 13;

impl Order {
    pub fn encode(&self) -> Vec<u8> {
        let (kind, body) = match self {
            Self::Start(launch) => (0, launch.encode_to_vec()),
            Self::Renew { fence, until } => {
                (1, [fence.to_ne_bytes(), until.to_ne_bytes()].concat())
            }
            Self::Terminate(fence) => (2, fence.to_ne_bytes().into()),
            Self::Interrupt(fence) => (4, fence.to_ne_bytes().into()),
            Self::Kill(fence) => (3, fence.to_ne_bytes().into()),
        };
        [&[kind][..], &(body.len() as u32).to_ne_bytes(), &body].concat()
    }

    /// Returns the first order and the bytes after it, once all of that order has come.
    pub fn decode(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (kind, rest) = bytes.split_first()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (body, rest) = rest.split_at_checked(u32::from_ne_bytes(*length) as usize)?;
        let number = |at: usize| u64::from_ne_bytes(body.as_chunks().0[at]);
        let order = match kind {
            0 => Self::Start(Launch::decode(body).expect("this build encoded it")),
            1 => Self::Renew {
                fence: number(0),
                until: number(1),
            },
            2 => Self::Terminate(number(0)),
            4 => Self::Interrupt(number(0)),
            _ => Self::Kill(number(0)),
        };
        Some((order, rest))
    }
}

impl Exit {
    /// Encodes the exit without allocating, since a child calls this between fork and exec.
    pub fn encode(self, fence: u64) -> [u8; EXIT_BYTES] {
        let (kind, number) = match self {
            Self::Code(code) => (0, code),
            Self::Signal(signal) => (1, signal),
            Self::NoProgram(errno) => (2, errno),
            Self::NoFolder(errno) => (3, errno),
            Self::NoProcess(errno) => (4, errno),
            Self::Expired => (5, 0),
            Self::Unguarded => (6, 0),
        };
        let mut bytes = [kind; EXIT_BYTES];
        bytes[1..5].copy_from_slice(&number.to_ne_bytes());
        bytes[5..].copy_from_slice(&fence.to_ne_bytes());
        bytes
    }

    pub fn decode([kind, a, b, c, d, fence @ ..]: [u8; EXIT_BYTES]) -> (u64, Self) {
        let number = i32::from_ne_bytes([a, b, c, d]);
        let exit = match kind {
            0 => Self::Code(number),
            1 => Self::Signal(number),
            2 => Self::NoProgram(number),
            3 => Self::NoFolder(number),
            4 => Self::NoProcess(number),
            5 => Self::Expired,
            _ => Self::Unguarded,
        };
        (u64::from_ne_bytes(fence), exit)
    }
}
