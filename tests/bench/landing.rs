//! What sealing, the guards and the clean checkout cost, and what `keep` saves.

use serde_json::Value;

use crate::measure::time;
use crate::support::site::Site;
use crate::{ROUNDS, spread};

fn phases(lane: &Value, names: &[&str]) -> f64 {
    assert_eq!(lane["state"], "succeeded", "{lane:#}");
    names
        .iter()
        .map(|name| lane["attempts"][0]["phases"][name].as_f64().unwrap())
        .sum()
}

fn print(names: [&str; 2], rounds: Vec<(f64, f64)>) {
    let (ours, theirs) = rounds.iter().copied().unzip();
    println!(
        "  {}: {} s\n  {}: {} s",
        names[0],
        spread(ours),
        names[1],
        spread(theirs)
    );
    println!(
        "  Laneway's time over the peer's: {}",
        spread(rounds.iter().map(|(ours, theirs)| ours / theirs).collect())
    );
}

/// 10,000 files of about 4 KB, in 100 folders. An isolated agent edits ten of them and adds one, so
/// all the guards run.
pub fn seal() {
    let mut site = Site::with_remote();
    for file in 0..10_000 {
        let lines: String = (0..100)
            .map(|line| format!("let value_{line} = compute({file}, {});\n", file * line))
            .collect();
        site.write(&format!("checkout/src/{}/{file}.rs", file % 100), lines);
    }
    site.push("main", "true");
    site.shell("git -C checkout gc -q && git -C remote.git gc -q")
        .exits(0);
    site.agent_in_a_repo("");
    let work = "for n in $(seq 0 9); do echo $LANEWAY_BATCH >> src/$n/$n.rs; done; touch $LANEWAY_BATCH; replay ok";
    site.fake_agent("claude", work);

    let round = |round| {
        let lanes = site
            .land("lanes: { a: { agent: claude, prompt: Work., land: merge, verify: 'true' } }");
        let theirs = time(
            &site,
            &format!("git -C checkout worktree add -q --detach ../tree{round}"),
        );
        site.shell(&format!("rm -r tree{round}")).exits(0);
        (
            phases(&lanes["a"], &["seal", "checkout"]),
            theirs.as_secs_f64(),
        )
    };
    print(
        [
            "sealing, the guards and the clean checkout",
            "git worktree add",
        ],
        (0..ROUNDS * 2).map(round).collect(),
    );
}

/// The crate is this project's own `shared/model`, with a line added to it each time.
pub fn keep() {
    let mut site = Site::with_remote();
    site.use_cargo();
    site.push(
        "main",
        &format!("git -C {} archive HEAD | tar -x", crate::support::ROOT),
    );
    let test = "cargo test -q --offline -p laneway-model --lib units";
    let edit = "echo \"pub const N$(date +%s%N): u8 = 1;\" >> shared/model/src/limits.rs";
    let batch = serde_json::json!({ "a": { "land": "merge", "keep": ["target"], "run": edit, "verify": test } });
    site.write("b.yaml", format!("repo: remote.git\nlanes: {batch}"));
    time(
        &site,
        &format!("$LANEWAY run b.yaml && cd checkout && {test}"),
    );

    let round = |_| {
        let ours = phases(
            &site.lanes_after("run b.yaml --new")["a"],
            &["checkout", "verify"],
        );
        (
            ours,
            time(&site, &format!("cd checkout && {edit} && {test}")).as_secs_f64(),
        )
    };
    print(
        [
            "a later check, with its checkout",
            "an incremental cargo test",
        ],
        (0..ROUNDS).map(round).collect(),
    );
}
