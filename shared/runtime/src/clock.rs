//! Reads the machine's two clocks.

use std::time::SystemTime;

use laneway_model::time::{Boot, Now, Wall};
use rustix::time::{ClockId, clock_gettime};

#[cfg(target_os = "linux")]
const BOOT_CLOCK: ClockId = ClockId::Boottime;
/// Unlike the clock of this name on Linux, this clock goes on while the machine sleeps.
#[cfg(target_os = "macos")]
const BOOT_CLOCK: ClockId = ClockId::Monotonic;

pub fn now() -> Now {
    Now {
        boot: boot(),
        wall: wall(),
    }
}

pub fn boot() -> Boot {
    let time = clock_gettime(BOOT_CLOCK);
    Boot(time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000)
}

pub fn wall() -> Wall {
    Wall(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
