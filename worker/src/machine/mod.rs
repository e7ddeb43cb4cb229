//! Finds out what this machine has: its name, CPUs, memory and programs.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs", allow(unsafe_code))]
mod system;

pub use system::{loopback_id, memory, memory_kills};

pub fn host_name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}

pub fn cpus() -> u32 {
    std::thread::available_parallelism().map_or(1, |count| count.get() as u32)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    pub total: u64,
    /// The bytes that could be had without swapping.
    pub available: u64,
}

/// Looks for a program on the `PATH` of this process.
pub fn find_program(name: &str) -> Option<std::path::PathBuf> {
    let runs = |path: &std::path::PathBuf| {
        path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
    };
    let found = std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(name))
        .find(runs)?;
    std::path::absolute(found).ok()
}
