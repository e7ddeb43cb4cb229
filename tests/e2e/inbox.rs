//! The inbox, `dismiss`, `batches`, `delete` and `cache clear`.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::fleet::{Fleet, Store, with_dashboards};
use crate::support::http::{self, Reply, fetch};
use crate::support::remote::OBEYS;
use crate::support::site::Site;
use crate::support::{column, until};

/// Has a lane of each kind that needs a person.
pub const TROUBLES: &str = r#"
repo: remote.git
lanes:
  asks:
    title: Round the totals
    run: |
      test -n "$LANEWAY_MESSAGE" || echo '{"outcome": "needs_human", "detail": "Up or down?"}' > $LANEWAY_RESULT
      echo "$LANEWAY_MESSAGE" > $SITE/answer
  fails: { run: test -e $SITE/mended }
  held: { agent: claude, isolate: none, prompt: 'DO mkdir -p .github/workflows; echo "on: push" > .github/workflows/ci.yml', land: merge, verify: 'true' }
  capped: { run: '$LANEWAY lane spend 2', cost: { max: 1 } }
  skipped: { run: 'true', needs: fails }
"#;

/// Has the agent for [`TROUBLES`].
pub fn site() -> Site {
    let mut site = Site::with_remote();
    site.agent_in_a_repo(OBEYS);
    site
}

fn kinds(fleet: &Fleet) -> Vec<String> {
    let mut kinds = column(&fleet.json("inbox")["items"], "kind");
    kinds.sort();
    kinds
}

#[test]
fn each_items_own_command_clears_it_and_all_counts_agree() {
    let notices = Arc::new(Mutex::new(Vec::<Value>::new()));
    let seen = notices.clone();
    let hook = http::serve(move |request| {
        seen.lock()
            .unwrap()
            .push(serde_json::from_slice(&request.body).unwrap());
        Reply {
            status: 200,
            headers: String::new(),
            body: Vec::new(),
        }
    });
    let (mut fleet, urls) = with_dashboards(site(), Store::Embedded, 1);
    fleet.add_worker("w", "");
    fleet.run("inbox").exits(0).says("nothing needs a person");
    fleet.submit("b", &format!("notify: {{ url: '{hook}' }}{TROUBLES}"));
    fleet.run("wait b").exits(3);

    assert_eq!(kinds(&fleet), ["failed", "held", "parked", "question"]);
    fleet
        .run("inbox")
        .says("b@1: asks (Round the totals) asks")
        .says("Up or down?")
        .says("laneway diff b@1 held");
    let page = |path: &str| fetch(&format!("{}/{path}", urls[0]), "viewer-secret", None).1;
    assert_eq!(
        [
            &fleet.json("inbox")["total"],
            &fleet.json("status b")["inbox"]
        ],
        [4, 4]
    );
    assert!(
        page("view/fleet").contains("<b>4</b> for a person")
            && page("metrics").contains("\nlaneway_inbox_items 4\n")
    );
    assert_eq!(
        fleet
            .run("report b --format html")
            .stdout
            .matches("<article>")
            .count(),
        4
    );
    until("the webhook has the same count", || {
        notices
            .lock()
            .unwrap()
            .iter()
            .any(|it| it["state"] == "parked" && it["inbox"] == 4)
    });
    fleet.run("inbox --limit 1").says("the oldest 1 of 4 items");
    fleet
        .run("dismiss b held")
        .exits(2)
        .says("laneway approve b@1 held");

    fleet.write("mended", "");
    for item in fleet.json("inbox")["items"].as_array().unwrap() {
        let command = item["actions"][0]["command"].as_str().unwrap();
        fleet
            .shell(&command.replacen("laneway", "$LANEWAY", 1))
            .exits(0);
    }
    fleet.run("wait b").exits(0);
    assert_eq!(
        (fleet.read("answer"), fleet.json("inbox")["total"].take()),
        ("YOUR ANSWER\n".into(), json!(0))
    );
    assert_eq!(fleet.files_of("main"), ".github/workflows/ci.yml");
}

#[test]
fn finished_batches_stay_in_it_until_they_are_dismissed_and_an_owner_sees_only_theirs() {
    let mut fleet = Fleet::new(Store::Etcd(1), 1, "--fold-after 0s");
    fleet.add_worker("w", "");
    fleet.write("token", "shop-secret");
    fleet.apply("owners: { shop: { token: { file: token } } }");
    for (name, owner) in [("ours", "shop"), ("theirs", "bank"), ("ours", "shop")] {
        fleet.submit(name, &format!("owner: {owner}\nlanes: {{ a: {{ run: 'false' }}, b: {{ run: 'false', needs: c }}, c: {{ run: 'true' }} }}"));
        fleet.run(&format!("wait {name}")).exits(1);
    }
    until("all are archived", || {
        fleet.coordinators[0]
            .stderr()
            .matches("folded into history")
            .count()
            == 3
    });
    let batches = |words: &str| column(&fleet.json(words)["items"], "batch").join(" ");
    assert_eq!(
        batches("inbox"),
        "ours@1 ours@1 theirs@1 theirs@1 ours@2 ours@2"
    );
    assert_eq!(batches("inbox theirs"), "theirs@1 theirs@1");

    let as_shop = |words: &str| fleet.shell(&format!("LANEWAY_TOKEN=shop-secret $LANEWAY {words}"));
    assert_eq!(as_shop("inbox --json").json()["total"], 4);
    as_shop("delete theirs@1").exits(2);
    as_shop("cache clear").exits(4);
    assert_eq!(
        fleet.json("dismiss ours@1 a"),
        json!({ "dismissed": 1, "left": 1 })
    );
    as_shop("dismiss --all").exits(0).says("dismissed 3 items");
    assert_eq!(batches("inbox"), "theirs@1 theirs@1");
    assert!(!fleet.run("report ours").stdout.contains("Needs a person"));
    assert_eq!(fleet.states("ours"), ["failed", "failed", "succeeded"]);
}

#[test]
fn batches_has_filters_and_delete_takes_the_logs_with_nothing_running() {
    let site = Site::with("good.yaml", "lanes: { a: { run: echo fine } }");
    site.write(
        "bad.yaml",
        "owner: shop\nlanes: { a: { run: 'echo private-$(echo words); false' } }",
    );
    site.run("batches").says("there are no batches");
    for file in ["good", "bad", "good"] {
        site.run(&format!("run {file}.yaml"));
    }
    let listed = |words: &str| column(&site.json(&format!("batches {words}")), "batch").join(" ");
    assert_eq!(listed(""), "good@1 bad@1 good@2");
    assert_eq!(
        [
            "good",
            "--state failed",
            "--owner shop",
            "shop/bad",
            "--state ok --limit 1"
        ]
        .map(listed),
        ["good@1 good@2", "bad@1", "bad@1", "bad@1", "good@2"]
    );
    assert_eq!(
        [
            "--since 1h --state finished",
            "--since 2999-01-01T00:00:00Z",
            "--state running"
        ]
        .map(|it| listed(it).len()),
        [19, 0, 0]
    );

    site.shell("grep -rq private-words state/blobs").exits(0);
    site.run("delete bad")
        .exits(2)
        .says("the latest is `bad@1`");
    assert_eq!(site.json("delete bad@1"), json!({ "deleted": "bad@1" }));
    site.shell("grep -rq private-words state/blobs").exits(1);
    assert_eq!(
        (listed(""), site.json("inbox")["total"].take()),
        ("good@1 good@2".into(), json!(0))
    );
    site.run("logs bad@1 a").exits(2);
    site.run("logs good@1 a").says("fine");
}

#[test]
fn after_cache_clear_no_worker_has_a_hit_not_even_from_its_own_disk() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.add_worker("w", "--state-dir elsewhere");
    let runs = || {
        fleet.submit(
            "b",
            &format!(
                "lanes: {{ a: {{ cache: true, inputs: [], run: 'echo >> {}' }} }}",
                fleet.path("ran").display()
            ),
        );
        fleet.run("wait b").exits(0);
        fleet.read("ran").len()
    };
    assert_eq!([runs(), runs()], [1, 1]);

    assert_ne!(fleet.json("cache clear")["fleet_bytes"], 0);
    assert!(
        fleet.files("state/blobs/cache").is_empty() && !fleet.files("elsewhere/cache").is_empty()
    );
    assert_eq!([runs(), runs()], [2, 2]);
}
