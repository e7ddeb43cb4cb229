//! Reads what a Mac has, from `sysctl`.

use std::ffi::CStr;
use std::ptr::null_mut;

use super::{Memory, host_name};

fn sysctl<const BYTES: usize>(name: &CStr) -> Option<[u8; BYTES]> {
    let mut value = [0; BYTES];
    let mut size = BYTES;
    // SAFETY: the call writes at most `size` bytes.
    let status = unsafe {
        libc::sysctlbyname(
            name.as_ptr(),
            value.as_mut_ptr().cast(),
            &mut size,
            null_mut(),
            0,
        )
    };
    (status == 0).then_some(value)
}

/// Returns an id that all processes with the same loopback interface share: one boot of one
/// machine.
pub fn loopback_id() -> String {
    let boot = sysctl::<64>(c"kern.bootsessionuuid");
    boot.and_then(|text| {
        Some(
            CStr::from_bytes_until_nul(&text)
                .ok()?
                .to_str()
                .ok()?
                .into(),
        )
    })
    .unwrap_or_else(host_name)
}

pub fn memory() -> Memory {
    let total = sysctl(c"hw.memsize").map_or(u64::MAX >> 4, u64::from_ne_bytes);
    // This is the kernel's own measure, which `memory_pressure` prints as the free percentage.
    let percent = sysctl(c"kern.memorystatus_level")
        .map_or(100, u32::from_ne_bytes)
        .min(100);
    Memory {
        total,
        available: total / 100 * u64::from(percent),
    }
}

/// Always returns 0, since only a container counts these kills, and a Mac's own processes are in
/// none.
pub fn memory_kills() -> u64 {
    0
}
