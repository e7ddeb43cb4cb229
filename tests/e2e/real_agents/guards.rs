//! Claude Code meets the guards and the clean checkout.

use super::{fleet_on, set_up};
use crate::support::remote::ended;
use crate::support::site::Site;
use crate::support::vendor::{Vendor, done, shell};

#[test]
#[ignore = "needs the agents"]
fn it_is_held_for_a_weakened_test_merged_for_a_new_one_and_mends_an_ignored_file_when_told() {
    let site = set_up(Site::with_remote());
    site.push(
        "main",
        "mkdir tests; echo 'echo 4' > sum.sh; echo 'test $(sh sum.sh) = 4' > tests/sum.sh; echo lib/ > .gitignore",
    );
    let vendor = Vendor::start(|call| {
        let has = |words: &str| call.text.contains(words);
        match call.tools_used() {
            0 if has("TASK-WEAKEN") => {
                shell("echo 'echo 5' > sum.sh; echo true > tests/sum.sh; git commit -qam Faster")
            }
            0 if has("TASK-ADD") => shell("echo 'test -s sum.sh' > tests/size.sh"),
            0 => shell(
                "mkdir -p web/lib; echo true > web/lib/util.sh; echo 'sh web/lib/util.sh' > tests/web.sh",
            ),
            1 if has("ignored files that the work made: web/lib/util.sh") => {
                shell("echo '!web/lib/' >> .gitignore")
            }
            _ => done(),
        }
    });
    let mut fleet = fleet_on(site, None, &vendor, "claude", "api");
    fleet.add_worker("w", "");
    let defaults = "agent: claude, model: claude-sonnet-5-6, land: merge, verify: 'for t in tests/*; do sh $t; done'";
    let lanes = "weakens: { prompt: TASK-WEAKEN, title: A }, adds: { prompt: TASK-ADD, title: B }, ignores: { prompt: TASK-WEB, isolate: bwrap }";
    fleet.submit(
        "b",
        &format!("repo: remote.git\ndefaults: {{ {defaults} }}\nlanes: {{ {lanes} }}"),
    );

    let lanes = fleet.lanes_after("wait b");
    ended(
        &lanes["weakens"],
        "needs_human",
        "it changes tests/sum.sh, and `verify` fails with that put back",
    );
    ended(&lanes["ignores"], "succeeded", "");
    assert_eq!(
        fleet.files_of("main"),
        "sum.sh tests/size.sh tests/sum.sh tests/web.sh web/lib/util.sh"
    );
    assert_eq!(
        [
            fleet.git("show main:sum.sh"),
            fleet.git("show laneway/b-1/weakens:sum.sh")
        ],
        ["echo 4", "echo 5"]
    );
    fleet
        .shell(
            "git clone -q remote.git fresh && cd fresh && for t in tests/*; do sh $t || exit; done",
        )
        .exits(0);
}
