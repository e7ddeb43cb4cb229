//! Keeps the machine from sleeping while a batch runs.

use std::convert::Infallible;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

/// A program that keeps the machine awake while the command in its arguments runs.
const HOLDER: &[&str] = if cfg!(target_os = "macos") {
    &["caffeinate", "-i", "-s"]
} else {
    &[
        "systemd-inhibit",
        "--what=idle:sleep",
        "--who=Laneway",
        "--why=Lanes are running",
    ]
};

/// Holds a lock against sleep for as long as it is polled. Where the machine offers no such lock,
/// the run goes on without.
pub async fn keep() -> Infallible {
    // A run of under a second needs no lock, and is spared the process.
    tokio::time::sleep(Duration::from_secs(1)).await;

    // The lock lasts until `cat` sees the end of its input, so it cannot outlive this process
    // however that ends.
    let mut inhibit = Command::new(HOLDER[0]);
    inhibit.args(&HOLDER[1..]).arg("cat");
    inhibit
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0);

    if let Ok(mut holder) = inhibit.spawn() {
        let _input = holder.stdin.take();
        let ended = holder.wait().await;
        tracing::debug!(
            "nothing keeps the machine awake: {} ended with {ended:?}",
            HOLDER[0]
        );
    }

    std::future::pending().await
}
