//! What the end-to-end tests and the benchmarks stand on: real processes in a folder of their own,
//! on loopback.
#![allow(dead_code, reason = "the tests and the benchmarks each use a part")]

pub mod browser;
pub mod cloud;
pub mod cluster;
pub mod collector;
pub mod etcd;
pub mod fleet;
pub mod gitea;
pub mod github;
pub mod hosted;
pub mod http;
pub mod output_schema;
pub mod person;
pub mod postgres;
pub mod process;
pub mod proxy;
pub mod record;
pub mod remote;
pub mod site;
pub mod tap;
pub mod vendor;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use serde_json::Value;

pub const LANEWAY: &str = env!("CARGO_BIN_EXE_laneway");
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// Nothing is timed: this only ends a test that would otherwise hang.
pub const DEADLINE: Duration = Duration::from_secs(120);

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(
            started.elapsed() < DEADLINE,
            "it never came about that {what}"
        );
        std::thread::sleep(
            (started.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(100)),
        );
    }
}

/// A free port for a server that must keep its address across a restart. Each is on a loopback
/// address of its own, so that nothing else takes the port meanwhile.
pub fn free_address() -> SocketAddr {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let number = TAKEN.fetch_add(1, Ordering::Relaxed);
    let ip = Ipv4Addr::new(
        127,
        1 + (std::process::id() % 250) as u8,
        (number / 250) as u8,
        1 + (number % 250) as u8,
    );
    TcpListener::bind((ip, 0)).unwrap().local_addr().unwrap()
}

pub fn data(path: &str) -> PathBuf {
    let data = std::env::var_os("LANEWAY_DATA");
    PathBuf::from(data.expect("LANEWAY_DATA names the folder that holds workflows/ and backlogs/"))
        .join(path)
}

pub fn workflow(name: &str) -> PathBuf {
    data("workflows").join(name)
}

/// One field of each item of a JSON list.
pub fn column(list: &Value, field: &str) -> Vec<String> {
    let text = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), String::from)
    };
    list.as_array()
        .unwrap_or_else(|| panic!("not a list: {list}"))
        .iter()
        .map(|item| text(&item[field]))
        .collect()
}

/// A batch whose lanes run `hold.sh`.
pub fn holding(lanes: usize) -> String {
    let lanes: String = (0..lanes).map(|lane| format!("  l{lane}:\n")).collect();
    format!("defaults: {{ run: . $HOLD }}\nlanes:\n{lanes}")
}

/// A batch of lanes l0, l1 and so on, with these defaults, which are the inside of a flow mapping.
pub fn alike(lanes: usize, defaults: &str) -> String {
    holding(lanes).replace("run: . $HOLD", defaults)
}

/// Dollars in JSON, as millionths.
pub fn micro_dollars(dollars: &Value) -> u64 {
    (dollars
        .as_f64()
        .unwrap_or_else(|| panic!("not dollars: {dollars}"))
        * 1e6)
        .round() as u64
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
        .block_on(work)
}

/// An entry for a fleet file's `agents`.
pub fn made_up_agent() -> Value {
    serde_json::json!({
        "command": ["python3", "${{ home }}/mine.py", "${{ model }}"], "protocol": "chat", "files": { "mine.py": include_str!("acp_agent.py") },
        "env": { "MINE_URL": "${{ url }}/v1", "MINE_KEY": "${{ key }}" },
    })
}
