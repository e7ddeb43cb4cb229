//! Reads what a Linux machine has, within the limits of the cgroup that the worker runs in.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Memory, host_name};

/// Returns an id that all processes with the same loopback interface share: one boot of one
/// machine, and one network namespace.
pub fn loopback_id() -> String {
    let boot =
        fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| host_name());
    format!(
        "{}/{}",
        boot.trim(),
        fs::read_link("/proc/self/ns/net")
            .unwrap_or_default()
            .display()
    )
}

pub fn memory() -> Memory {
    let info = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let kilobytes = |name| field(&info, name).map_or(u64::MAX >> 4, |kilobytes| kilobytes << 10);
    let machine = Memory {
        total: kilobytes("MemTotal:"),
        available: kilobytes("MemAvailable:"),
    };
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    within_cgroups(machine, &groups, Path::new("/sys/fs/cgroup"))
}

/// Counts the processes of this container that the kernel has killed for want of memory. Outside a
/// container the count is 0.
pub fn memory_kills() -> u64 {
    let counters = ["memory.events", "memory/memory.oom_control"]
        .map(|file| fs::read_to_string(Path::new("/sys/fs/cgroup").join(file)));
    counters
        .iter()
        .flatten()
        .filter_map(|text| field(text, "oom_kill"))
        .sum()
}

/// Returns the tightest limits among the machine and every cgroup above this process, of version 1
/// or 2.
fn within_cgroups(machine: Memory, groups: &str, root: &Path) -> Memory {
    let place = |line: &str| -> Option<(PathBuf, [&str; 3])> {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        match controllers {
            "" => Some((
                root.join(path),
                ["memory.max", "memory.current", "inactive_file"],
            )),
            "memory" => Some((
                root.join("memory").join(path),
                [
                    "memory.limit_in_bytes",
                    "memory.usage_in_bytes",
                    "total_inactive_file",
                ],
            )),
            _ => None,
        }
    };

    let mut tightest = machine;
    for (group, [limit, usage, reclaimable]) in groups.lines().filter_map(place) {
        for group in group
            .ancestors()
            .take_while(|group| group.starts_with(root))
        {
            let read = |name| fs::read_to_string(group.join(name)).unwrap_or_default();
            let Some(limit) = read(limit)
                .trim()
                .parse()
                .ok()
                .filter(|limit| *limit < machine.total)
            else {
                continue;
            };
            let used = read(usage)
                .trim()
                .parse()
                .unwrap_or(0u64)
                .saturating_sub(field(&read("memory.stat"), reclaimable).unwrap_or(0));
            tightest.total = tightest.total.min(limit);
            tightest.available = tightest.available.min(limit.saturating_sub(used));
        }
    }
    tightest
}

fn field(text: &str, name: &str) -> Option<u64> {
    text.lines()
        .map(str::split_whitespace)
        .find_map(|mut words| words.next().filter(|word| *word == name).and(words.next()))?
        .parse()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_cgroup_above_the_worker_counts() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("pod/worker")).unwrap();
        let files = [
            ("pod/worker/memory.max", "max"),
            ("pod/memory.max", "1000"),
            ("pod/memory.current", "900"),
            ("pod/memory.stat", "anon 1\ninactive_file 300"),
        ];
        files
            .iter()
            .for_each(|(name, text)| fs::write(root.path().join(name), text).unwrap());

        let machine = Memory {
            total: 8000,
            available: 5000,
        };
        assert_eq!(
            within_cgroups(machine, "0::/pod/worker\n", root.path()),
            Memory {
                total: 1000,
                available: 400
            }
        );
        assert_eq!(within_cgroups(machine, "0::/other\n", root.path()), machine);
    }
}
