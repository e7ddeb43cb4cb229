//! Keeps the machine from sleeping while a batch runs.

use std::convert::Infallible;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

/// Holds a systemd inhibitor lock for as long as it is polled. Where there is none to be had, the run goes on without.
pub async fn keep() -> Infallible {
    // No machine falls asleep in the time of a run this short.
    tokio::time::sleep(Duration::from_secs(1)).await;
    // The lock lasts until `cat` sees the end of its input, so it cannot outlive this process however that ends.
    let mut inhibit = Command::new("systemd-inhibit");
    inhibit.args(["--what=idle:sleep", "--who=Laneway", "--why=Lanes are running", "cat"]);
    inhibit.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    if let Ok(mut holder) = inhibit.spawn() {
        let _input = holder.stdin.take();
        let ended = holder.wait().await;
        tracing::debug!("nothing keeps the machine awake: systemd-inhibit ended with {ended:?}");
    }
    std::future::pending().await
}
