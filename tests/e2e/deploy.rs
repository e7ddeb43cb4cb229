//! The systemd units, as far as they can be tried with no systemd running.

use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::{LANEWAY, ROOT, free_address};

#[test]
fn the_units_are_sound_and_their_commands_make_a_fleet() {
    let (mut site, address) = (Site::new(), free_address());
    [
        ("LANEWAY_TOKEN", "admin"),
        ("LANEWAY_WORKER_TOKEN", "worker"),
        ("LANEWAY_COORDINATOR", &format!("http://{address}")),
    ]
    .into_iter()
    .for_each(|(name, value)| site.set(name, value));
    let _running = [
        ("coordinator", format!("--listen {address}")),
        ("worker", "--slots 2".into()),
    ]
    .map(|(role, flags)| {
        let unit = std::fs::read_to_string(format!("{ROOT}/deploy/systemd/laneway-{role}.service"))
            .unwrap();
        let unit = unit.replace("ExecStart=laneway", &format!("ExecStart={LANEWAY}"));
        site.write("unit.service", &unit);
        assert_eq!(
            site.shell("systemd-analyze verify ./unit.service")
                .exits(0)
                .stderr,
            ""
        );
        let start = unit
            .lines()
            .find_map(|line| line.strip_prefix("ExecStart="))
            .unwrap();
        Process::start(
            site.program("sh")
                .args(["-c", &format!("exec {start}")])
                .env("LANEWAY_FLAGS", flags),
        )
    });
    site.run(&format!(
        "submit {ROOT}/examples/hello.yaml --wait --patience 100s"
    ))
    .exits(0);
}
