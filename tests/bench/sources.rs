//! Open batches: how soon they react, what they cost a quiet forge, and how they age.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::measure::{megabytes, seconds};
use crate::support::fleet::{Fleet, Store, with_dashboards};
use crate::support::person::{on_gitea, on_github};
use crate::support::site::Site;
use crate::support::until;

/// On real Gitea, from the person's request until the agent's program runs.
pub fn reaction() {
    for has_a_webhook in [false, true] {
        let mut site = Site::with_remote();
        let (gitea, person) = on_gitea(&mut site);
        site.agent_in_a_repo("echo >> $SITE/starts; echo turn >> file-$LANEWAY_LANE");
        site.set("LANEWAY_WEBHOOK_SECRET", "made-up");
        let (mut fleet, urls) = with_dashboards(site, Store::Etcd(1), 1);
        fleet.add_worker("w", "");
        person.make_label("laneway");

        let poll = if has_a_webhook { "1h" } else { "5s" };
        let config = json!({ "url": format!("{}/webhook", urls[0]), "content_type": "json", "secret": "made-up" });
        let hook = json!({ "type": "gitea", "active": has_a_webhook, "events": ["issues", "pull_request"], "config": config });
        gitea.call("ADMIN", "POST /repos/admin/shop/hooks", hook);
        let source = format!("source: {{ label: laneway, poll: {poll}, max_open: 20 }}");
        fleet.submit(
            "b",
            &format!(
                "{}\n{source}\ndefaults: {{ isolate: none, land: pr }}",
                person.repo
            ),
        );

        let time = |act: &dyn Fn()| {
            std::thread::sleep(Duration::from_millis(fastrand::u64(2000..7000)));
            let (starts, began) = (fleet.read("starts"), Instant::now());
            act();
            until("the agent has started", || fleet.read("starts") != starts);
            began.elapsed()
        };
        let round = |_| {
            let issue = person.open_issue("Do it.");
            let label = time(&|| person.label(issue, "laneway"));
            let pull = person.pull(&issue.to_string());
            (
                label,
                time(&|| person.object(&pull, "Again.", (&format!("file-{issue}"), "Here."))),
            )
        };
        let (labels, reviews): (Vec<_>, Vec<_>) = (0..11).map(round).unzip();
        println!(
            "  poll: {poll}; from a label: {} s; from a review: {} s",
            seconds(&labels),
            seconds(&reviews)
        );
    }
}

/// On the stand-in for GitHub, with every default. All 1,000 issues have the label.
pub fn quiet() {
    let mut site = Site::with_remote();
    let (github, person) = on_github(&mut site);
    for number in 1..=1000 {
        github.add_issue(
            number,
            "Mend it",
            "Soon.",
            json!({ "labels": [{ "name": "laneway" }], "updated_at": "2026-12-01T00:00:00Z" }),
        );
    }
    let mut fleet = Fleet::on(site, None, 1, "");
    fleet.add_worker("w", "--slots 2");
    let batch = "source: { label: laneway, max_open: 50 }\ndefaults: { run: touch $LANEWAY_LANE, land: pr }";
    fleet.submit("b", &format!("{}\n{batch}", person.repo));
    for pulls in [25, 50] {
        until("the pull requests are open", || {
            github.state().pulls.len() >= pulls
        });
    }
    std::thread::sleep(Duration::from_secs(120));

    let count = || {
        let state = github.state();
        (state.counted, state.requests.len())
    };
    let before = count();
    std::thread::sleep(Duration::from_secs(600));
    let after = count();
    println!("  to take the backlog in: {} counted requests", before.0);
    println!(
        "  in 10 quiet minutes: {} counted, of {} in all",
        after.0 - before.0,
        after.1 - before.1
    );
}

/// Issues come 250 at a time from a program, and are closed once their lanes have succeeded.
pub fn years() {
    const AT_ONCE: u64 = 250;
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.add_worker("w", "--slots 4");
    fleet.write("list.json", "[]");
    fleet.submit(
        "b",
        "source: { command: cat list.json, poll: 100ms }\ndefaults: { run: ['true'] }",
    );

    for passed in (AT_ONCE..=100_000).step_by(AT_ONCE as usize) {
        let issue = |id| json!({ "id": format!("ENG-{id}"), "title": "Mend it", "body": "Soon. ".repeat(200) });
        fleet.write(
            "next.json",
            Value::from_iter((passed - AT_ONCE..passed).map(issue)).to_string(),
        );
        std::fs::rename(fleet.path("next.json"), fleet.path("list.json")).unwrap();
        until("they have succeeded", || {
            std::thread::sleep(Duration::from_millis(100));
            let batch = fleet.json("status")["batches"][0].take();
            batch["counts"]["succeeded"].as_u64().unwrap_or(0) + batch["retired"].as_u64().unwrap()
                == passed
        });

        if [1000, 10_000, 100_000].contains(&passed) {
            let sizes = fleet.shell("du -ck --apparent-size state/store | tail -1; du -sm --apparent-size state/blobs").stdout;
            let sizes = Vec::from_iter(sizes.lines().filter_map(|line| line.split('\t').next()));
            println!(
                "  after {passed}: the leader has {:.1} MB, the store {} KB, and the blob store {} MB",
                megabytes(fleet.coordinators[0].pid(), "VmRSS"),
                sizes[0],
                sizes[1]
            );
        }
    }
}
