//! The fleet file, and `apply`.

use serde_json::json;

use crate::support::fleet::{Fleet, Store};
use crate::support::site::Site;
use crate::support::{ROOT, column};

const GOOD: &str = "accounts:\n  team: { kind: api, group: all, budget: { day_usd: 100 } }\nbudget: { day_usd: 250 }\n";

#[test]
fn a_wrong_fleet_file_is_refused_whole_with_its_line_and_the_old_one_stays() {
    let fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.apply(GOOD);
    let before = json!([fleet.json("accounts"), fleet.json("budget")]);
    let cases = [
        (
            "  b: { kind: api, concurency: 2 }",
            "did you mean `concurrency`?",
        ),
        ("  b: { kind: api, agnet: claude }", "unknown field `agnet`"),
        ("  b: {}", "has no `kind`"),
        ("  b: { kind: subscripton }", "did you mean `subscription`?"),
        ("  new: { kind: api }", "duplicate"),
        ("  b: { kind: api, concurrency: 0 }", "1 or more"),
        (
            "  b: { kind: api, group: new }",
            "of a group and of an account",
        ),
        ("  b: { kind: api, max_used: 50 }", "is for a subscription"),
        (
            "  b: { kind: subscription, max_used: 101 }",
            "from 0 to 100",
        ),
        (
            "  b: { kind: subscription, lane_share: 90 }",
            "no lane could ever start",
        ),
        (
            "  b: { kind: api, key: sk-hunter2 }",
            "never holds a secret",
        ),
        (
            "  b: { kind: api, key: { env: sk-hunter2 } }",
            "not its value",
        ),
        ("budget: { day_usd: -1 }", "is negative"),
        ("budget: { timezone: Mars/Olympus }", "is not a time zone"),
        ("owners: { o: { accounts: [nwe] } }", "did you mean `new`?"),
        ("owners: { o: { secrets: [S] } }", "not among the secrets"),
        ("owners: { o: { weight: 0 } }", "from 0.001"),
        (
            "owners: { o: { token: { env: LANEWAY_TOKEN } } }",
            "Laneway's own",
        ),
        ("pools: { p: [{ db: x }] }", "neither `id` nor `url`"),
        ("pools: { p: x }", "must be a list"),
        ("secrets: { A-B: { env: X } }", "a variable's name"),
        ("settings: { aging: 1m }", "did you mean `ageing`?"),
        ("settings: { ageing: 0 }", "cannot be 0"),
        ("provider: {}", "unknown field `provider`"),
        ("\tb: {}", "tab"),
    ];
    for (line, cause) in cases {
        fleet.write(
            "wrong.yaml",
            format!("accounts:\n  new: {{ kind: api }}\n{line}\n"),
        );
        let ran = fleet
            .run("apply wrong.yaml")
            .exits(2)
            .says("wrong.yaml:3:")
            .says(cause);
        assert!(!ran.stderr.contains("hunter2"), "{}", ran.stderr);
    }
    fleet.write("wrong.yaml", "");
    assert_eq!(
        fleet.run("apply wrong.yaml --json").exits(2).json()["error"]["code"],
        "invalid_file"
    );
    fleet.write("token", "admin-secret\n");
    fleet.write("wrong.yaml", "owners: { o: { token: { file: token } } }");
    fleet
        .run("apply wrong.yaml")
        .exits(2)
        .says("the same token as the admin role");
    assert_eq!(
        json!([fleet.json("accounts"), fleet.json("budget")]),
        before
    );
}

#[test]
fn a_dry_run_tells_the_changes_and_the_ordinary_forms_of_a_file_make_none() {
    let site = Site::with("fleet.yaml", GOOD);
    site.run("apply fleet.yaml --dry-run")
        .exits(0)
        .says("added    account team")
        .says("nothing was changed");
    assert_eq!(site.json("accounts"), json!([]));
    assert_eq!(
        column(&site.json("apply fleet.yaml")["changes"], "name"),
        ["team", "day_usd"]
    );
    let utf16: Vec<u8> = format!("\u{feff}{GOOD}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let json = r#"{"budget": {"day_usd": 250.0}, "accounts": {"team": {"kind": "api", "group": ["all"], "budget": {"day_usd": "$100"}}}}"#;
    for form in [
        format!("\u{feff}{}", GOOD.replace('\n', "\r\n")).into_bytes(),
        utf16,
        json.into(),
    ] {
        site.write("fleet.yaml", form);
        site.run("apply fleet.yaml")
            .exits(0)
            .says("already has this file");
    }
}

#[test]
fn a_coordinators_fleet_file_only_seeds_an_empty_store() {
    let mut fleet = Fleet::on(Site::with("seed.yaml", GOOD), None, 1, "--fleet seed.yaml");
    assert_eq!(column(&fleet.json("accounts"), "name"), ["team"]);
    fleet.apply("{}");
    fleet.start_coordinator(0, "");
    fleet.coordinators[0].until_it_says("--fleet is not used");
    assert_eq!(fleet.json("accounts"), json!([]));
    fleet
        .run("coordinator --listen 127.0.0.1:0 --fleet missing.yaml")
        .exits(2)
        .says("missing.yaml");
}

#[test]
fn a_batch_that_names_what_the_fleet_lacks_runs_nothing() {
    let site = Site::with("fleet.yaml", GOOD);
    for (field, cause) in [
        ("account: taem", "did you mean `team`?"),
        ("pools: p", "the pool `p`"),
        ("secrets: S", "the secret `S`"),
    ] {
        site.write(
            "b.yaml",
            format!("lanes: {{ fine: {{ run: touch ran }}, x: {{ run: 'true', {field} }} }}"),
        );
        site.run("check b.yaml").exits(0);
        site.run("run b.yaml").exits(2).says("run --fleet");
        ["check", "plan", "run"].iter().for_each(|verb| {
            _ = site
                .run(&format!("{verb} b.yaml --fleet fleet.yaml"))
                .exits(2)
                .says(cause)
        });
    }
    assert!(!site.path("ran").exists());
}

#[test]
fn the_docs_have_every_field_and_setting_and_the_examples_run() {
    let (site, docs) = (
        Site::new(),
        std::fs::read_to_string(format!("{ROOT}/docs/fleet-file.md")).unwrap(),
    );
    let schema = site.json("schema --fleet");
    for part in [
        &schema,
        &schema["$defs"]["Account"],
        &schema["$defs"]["Owner"],
        &schema["$defs"]["Settings"],
    ] {
        part["properties"]
            .as_object()
            .unwrap()
            .keys()
            .for_each(|field| assert!(docs.contains(&format!("`{field}`")), "{field}"));
    }
    let budget = format!("run {ROOT}/examples/budget.yaml --fleet {ROOT}/examples/fleet.yaml");
    site.run(&budget)
        .exits(3)
        .says("laneway set budget@1 budget.usd=");
    site.run("set budget budget.usd=5").exits(0);
    site.run(&budget).exits(0);
    site.run(&format!("run {ROOT}/examples/protocol.yaml"))
        .exits(0)
        .says("1 split");
}
