//! Logs: whole, once, in order, and within the limit.

use crate::support::fleet::{Fleet, Store};
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::until;

/// Prints numbered lines until the gate opens, and keeps a copy.
pub const COUNTER: &str = "
lanes:
  count:
    run: |
      n=0
      until [ -e $SITE/gate ]; do seq $n $((n + 4999)); n=$((n + 5000)); sleep 0.02; done | tee $SITE/printed
";

pub fn until_more(follower: &Process) {
    let before = follower.stdout().len();
    until("more of the log has come", || {
        follower.stdout().len() > before + 300_000
    });
}

#[test]
fn f8_a_stream_that_drops_while_a_lane_prints_leaves_no_hole_and_no_repeat() {
    let (mut fleet, relay) = Fleet::behind_a_relay(Store::Embedded, "");
    fleet.add_worker("w", &format!("--coordinator {}", relay.url()));
    fleet.submit("b", COUNTER);
    let mut follower = fleet.start("logs b count -f");
    for round in 0..8 {
        until_more(&follower);
        if round % 4 == 3 {
            fleet.start_coordinator(0, "")
        } else {
            relay.reset()
        }
    }
    fleet.open_gate();
    assert!(follower.finish().exits(0).stdout == fleet.read("printed"));
    assert!(fleet.run("logs b count").stdout == fleet.read("printed"));
    assert_eq!(fleet.endings("b count"), ["succeeded"]);
}

#[test]
fn a_log_keeps_its_first_and_last_128_mib() {
    let site = Site::with(
        "b.yaml",
        "lanes: { loud: { run: seq 100000000 130000000 } }",
    );
    site.run("run b.yaml").exits(0);
    let kept = 128 << 20;
    let mark = format!(
        "\\n[laneway: {} bytes left out; a log keeps its first and last 128 MiB]\\n",
        300_000_010 - 2 * kept
    );
    let expected = format!(
        "{{ seq 100000000 130000000 | head -c {kept}; printf '{mark}'; seq 100000000 130000000 | tail -c {kept}; }} | cksum"
    );
    assert_eq!(
        site.shell("$LANEWAY logs b loud | cksum").stdout,
        site.shell(&expected).stdout
    );
    assert!(site.files("state/blobs/batches").len() <= 257);
}

#[test]
fn following_goes_on_through_a_retry_and_bytes_stay_bytes_except_on_a_terminal() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.submit("b", r#"lanes: { a: { retries: 1, run: 'printf "$LANEWAY_ATTEMPT \377\033]0;title\007\n"; . $HOLD; [ $LANEWAY_ATTEMPT = 2 ]' } }"#);
    fleet.run("logs b a").exits(0).says("has not run");
    let mut follower = fleet.start("logs b a -f");
    fleet.add_worker("w", "");
    follower.until_it_says("1 ");
    fleet.open_gate();
    assert_eq!(
        follower.finish().exits(0).stdout,
        "1 \u{fffd}\x1b]0;title\x07\n2 \u{fffd}\x1b]0;title\x07\n"
    );
    fleet
        .shell("$LANEWAY logs b a | od -An -tx1")
        .says("32 20 ff 1b");
    fleet
        .shell("script -qec '$LANEWAY logs b a' /dev/null")
        .says(r"\u{1b}]0;title\u{7}");
    assert_eq!(fleet.json("logs b a")["attempt"], 2);
}
