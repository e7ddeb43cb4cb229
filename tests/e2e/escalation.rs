//! `escalate`, and what `insights agents` makes of it.

use serde_json::json;

use crate::support::column;
use crate::support::remote::ended;
use crate::support::site::Site;

/// The model `weak` only gets the easy tasks right.
const AGENT: &str = r#"case "$LANEWAY_LANE $ARGS" in
easy*) echo right > $LANEWAY_LANE.txt ;;
*weak*) echo wrong > $LANEWAY_LANE.txt; touch begun ;;
*) echo "$PROMPT" > $SITE/handover; echo "$ARGS" > $SITE/args; test -e begun && echo right > $LANEWAY_LANE.txt ;;
esac"#;

#[test]
fn the_next_agent_gets_the_work_and_what_failed_and_insights_tell_the_two_apart() {
    let mut site = Site::with_remote();
    site.agent_in_a_repo(AGENT);
    let verify = "if grep -s wrong *.txt; then printf SAW-%s IT; false; fi";
    let lanes = site.land(&format!(
        "defaults: {{ agent: claude, model: weak, prompt: Do it., isolate: none, land: merge, verify: '{verify}', escalate: [{{ model: strong, effort: high }}] }}
lanes: {{ easy: {{}}, hard: {{}}, hopeless: {{ escalate: [] }} }}"
    ));

    ended(&lanes["hard"], "succeeded", "");
    ended(&lanes["hopeless"], "failed", "`verify`");
    assert_eq!(
        column(&lanes["hard"]["attempts"], "model"),
        ["weak", "strong"]
    );
    assert_eq!(site.files_of("main"), "begun easy.txt hard.txt");
    let (handover, args) = (site.read("handover"), site.read("args"));
    assert!(
        ["Do it.", "Another agent has worked", "SAW-IT"]
            .iter()
            .all(|it| handover.contains(it)),
        "{handover}"
    );
    assert!(
        args.contains("high") && !args.contains("--resume"),
        "{args}"
    );

    let agents = site.json("insights agents --min-runs 2")["agents"].take();
    let fields = [
        "model",
        "runs",
        "merged",
        "first_try",
        "turned_down",
        "too_few_runs",
    ];
    let rows = [0, 1].map(|at| json!(fields.map(|field| &agents[at][field])));
    assert_eq!(
        rows,
        [
            json!(["weak", 3, 1, 1, 0, false]),
            json!(["strong", 1, 1, 1, 0, true])
        ]
    );
    assert!(agents[0]["usd_per_merge"].as_f64() > agents[1]["usd_per_merge"].as_f64());
    site.run("insights agents")
        .says("33%")
        .says("too few runs to tell");
}

#[test]
fn a_change_that_a_person_sends_back_counts_against_its_agent() {
    let mut site = Site::with_remote();
    site.agent_in_a_repo("echo $LANEWAY_ATTEMPT > $LANEWAY_LANE.txt");
    site.land(
        "defaults: { agent: claude, prompt: x, isolate: none }\nlanes: { kept: {}, returned: {} }",
    );
    site.run("retry b returned --message Again.").exits(0);
    site.run("run b.yaml").exits(0);

    let agent = site.json("insights agents")["agents"][0].take();
    let fields = [
        "delivered",
        "first_try",
        "turned_down",
        "merged",
        "usd_per_merge",
    ];
    assert_eq!(
        json!(fields.map(|field| &agent[field])),
        json!([2, 2, 1, 0, null])
    );
}
