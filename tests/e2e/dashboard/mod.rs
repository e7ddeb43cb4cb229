//! The dashboard, in a real Chromium.

mod inbox;
mod reading;
mod steering;

use serde_json::json;

use crate::support::browser::{Browser, ENTER, TAB};
use crate::support::fleet::{Fleet, Store, with_dashboards};
use crate::support::http::{self, Reply, fetch};
use crate::support::site::Site;
use crate::support::{alike, free_address, holding, until, workflow};

const HOSTILE: &str =
    "</pre><img src=x onerror='document.title=1'><script>window.hacked=1</script>&amp;";

fn one_coordinator() -> (Fleet, String) {
    let (fleet, mut urls) = with_dashboards(Site::new(), Store::Embedded, 1);
    (fleet, urls.remove(0))
}

fn signed_in(url: &str, token: &str) -> Browser {
    let browser = Browser::start();
    browser.go(&format!("{url}/#token={token}"));
    browser.until_shown("#page h1", "Inbox");
    browser
}

/// Opens a page, and waits until it shows these words.
fn open(browser: &Browser, page: &str, words: &str) {
    browser.eval(&format!("location.hash = '#/{page}'"));
    browser.until_shown("#page", words);
}

#[test]
fn it_is_live_follows_a_log_through_a_failover_and_shows_hostile_text_as_text() {
    let (mut fleet, urls) = with_dashboards(Site::new(), Store::Etcd(1), 2);
    fleet.site.set("HOSTILE", HOSTILE);
    let talk = r#"printf '\033[31m%s\033[0m é\n' "$HOSTILE"; until [ -e $SITE/gate ]; do sleep 0.1; done; echo goodbye"#;
    fleet.submit(
        "b",
        &json!({ "lanes": { "talk": { "title": HOSTILE, "run": talk }, "next": { "run": "true", "needs": "talk" } } })
            .to_string(),
    );
    // A standby serves it too.
    assert!(
        fetch(&format!("{}/view/fleet", urls[1]), "viewer-secret", None)
            .1
            .contains("b@1")
    );
    let browser = signed_in(&urls[0], "viewer-secret");
    assert!(
        !browser
            .eval("location.href")
            .as_str()
            .unwrap()
            .contains("secret")
    );
    open(&browser, "fleet", "no worker");
    browser.click("td a");
    browser.until_shown("#lane-talk", "waiting");
    browser.eval("window.isTheSamePage = true");
    fleet.add_worker("w", "");
    browser.until_shown("#lane-talk", "running");
    browser.until_shown("#lane-talk", HOSTILE);
    browser.until_shown(".timeline title", "talk: running");
    browser.click("#lane-talk a");
    browser.until_shown(".log", &format!("{HOSTILE} é"));
    assert_eq!(browser.text("#title"), HOSTILE);
    assert_eq!(
        browser.eval(
            "[window.isTheSamePage, window.hacked, document.querySelector('main img, main script')]"
        ),
        json!([true, null, null])
    );

    fleet.coordinators[0].kill();
    fleet.coordinators[1].until_it_says("adopted");
    fleet.open_gate();
    browser.until_shown(".log", "goodbye");
    browser.until_shown(".title", "succeeded");
    assert_eq!(browser.eval("location.origin"), urls[1]);
    assert_eq!(browser.text(".log"), format!("{HOSTILE} é\ngoodbye\n"));
}

#[test]
fn without_a_token_it_shows_nothing_and_neither_a_viewer_nor_another_site_can_change_anything() {
    let (fleet, url) = one_coordinator();
    fleet.submit("private", &holding(1));
    for view in [
        "inbox", "diff", "fleet", "batch", "pictures", "lane", "log", "insights",
    ] {
        for token in ["", "wrong", "worker-secret"] {
            let (status, text) = fetch(
                &format!("{url}/view/{view}?batch=private&lane=l0&attempt=1&offset=0"),
                token,
                None,
            );
            assert!(
                status == 401 && !text.contains("private"),
                "{view}: {status} {text}"
            );
        }
    }
    let cancel = "verb=cancel&batch=private";
    assert_eq!(
        ["", "viewer-secret"].map(|token| fetch(&format!("{url}/act"), token, Some(cancel)).0),
        [401, 403]
    );

    let browser = Browser::start();
    browser.go(&format!("{url}/#/lane?batch=private&lane=l0"));
    browser.write("#token", &format!("wrong{ENTER}"));
    browser.until_shown("#trouble", "does not know that token");
    assert_eq!(browser.text("#page"), "");
    browser.write("#token", &format!("viewer-secret{ENTER}"));
    browser.until_shown("#why", "no worker");
    assert_eq!(browser.text("#page button"), "");
    browser.click("#leave");
    browser.write("#token", &format!("admin-secret{ENTER}"));
    browser.until_shown("#page button", "Cancel");

    // In the same tab, so that whatever the browser keeps for the dashboard is there to be misused.
    let page = format!(
        "<iframe src='{url}/'></iframe><form method=post action='{url}/act'><input name=verb value=cancel><input name=batch value=private><button>"
    );
    let other = http::serve(move |_| Reply {
        status: 200,
        headers: "content-type: text/html\r\n".into(),
        body: page.clone().into(),
    });
    browser.go(&other);
    let send = |options: &str| {
        browser.eval(&format!("fetch('{url}/act', {{ method: 'POST', body: new URLSearchParams('{cancel}'), {options} }}).then(it => it.type, () => 'blocked')"))
    };
    assert_eq!(
        [
            send("mode: 'no-cors', credentials: 'include'"),
            send("headers: { authorization: 'Bearer admin-secret' }")
        ],
        ["opaque", "blocked"]
    );
    browser.call("/frame", json!({ "id": 0 }));
    assert_eq!(browser.text(".brand"), "");
    browser.call("/frame", json!({ "id": null }));
    browser.click("button");
    browser.until_shown("body", "This needs a token");
    assert_eq!(fleet.states("private"), ["waiting"]);
}

#[test]
fn an_admin_retries_by_keyboard_answers_an_agent_and_cancels_on_a_phone_in_the_dark() {
    let (mut fleet, url) = one_coordinator();
    let script = r#"cat >> $SITE/heard; replay ok; grep -q 'even cent' $SITE/heard || echo '{"outcome": "needs_human", "detail": "Which way?"}' > $LANEWAY_RESULT"#;
    fleet.site.fake_agent("claude", script);
    fleet.site.set("ANTHROPIC_API_KEY", "made-up-key");
    fleet.add_worker("w", "--slots 3");
    fleet.submit("b", "lanes: { once: { run: 'test $LANEWAY_ATTEMPT = 2' }, asks: { agent: claude, isolate: none, prompt: x }, long: { run: . $HOLD } }");
    let browser = signed_in(&url, "admin-secret");
    let press = |words: &str| {
        until(&format!("the keyboard reaches `{words}`"), || {
            browser.press(TAB);
            browser.eval("document.activeElement.innerText") == words
        });
        browser.press(ENTER);
    };
    ["Fleet", "b@1", "once", "Retry"]
        .into_iter()
        .for_each(press);
    browser.until_shown(".title", "succeeded");
    assert_eq!(fleet.endings("b once"), ["failed", "succeeded"]);

    let ground = || browser.eval("getComputedStyle(document.body).backgroundColor");
    let light = ground();
    browser.prefer("dark");
    assert_ne!(ground(), light);
    browser.be_a_phone();
    let pages = [
        ("fleet", "Workers"),
        ("insights", "0 to "),
        ("batch?batch=b", "critical path"),
        ("lane?batch=b&lane=asks", "Which way?"),
    ];
    for (page, words) in pages {
        browser.go(&format!("{url}/#/{page}"));
        browser.until_shown("#page", words);
        assert_eq!(
            browser.eval("document.documentElement.scrollWidth"),
            360,
            "{page}"
        );
    }
    let account = fleet.run("logs b asks").stdout;
    browser.until_shown(".log", account.trim());
    browser.write("#answer textarea", "To the even cent.");
    browser.click("#answer button");
    browser.until_shown(".title", "succeeded");

    browser.go(&format!("{url}/#/lane?batch=b&lane=long"));
    browser.until_shown("h1", "long");
    browser.click(".cancel button");
    browser.call("/alert/accept", json!({}));
    browser.until_shown(".title", "cancelled");
}

#[test]
fn an_owner_sees_and_changes_only_what_is_theirs() {
    let (fleet, url) = one_coordinator();
    fleet.write("token", "shop-secret");
    fleet.apply("owners: { shop: { token: { file: token } } }");
    fleet.submit("theirs", &holding(1));
    fleet.submit("ours", &format!("owner: shop\n{}", holding(1)));
    let ask = |path: &str, form| fetch(&format!("{url}/{path}"), "shop-secret", form);
    assert!(
        ask("view/fleet", None).1.contains("ours@1")
            && !ask("view/fleet", None).1.contains("theirs")
    );
    let asked = [
        ("view/pictures?batch=theirs", None),
        ("metrics", None),
        ("act", Some("verb=cancel&batch=theirs")),
        ("act", Some("verb=cancel&batch=ours")),
    ];
    assert_eq!(
        asked.map(|(path, form)| ask(path, form).0),
        [404, 403, 404, 200]
    );
    assert_eq!(
        [fleet.states("theirs"), fleet.states("ours")],
        [["waiting"], ["cancelled"]]
    );
}

#[test]
fn the_pages_of_100_000_lanes_and_of_a_long_log_stay_small() {
    let (mut fleet, url) = one_coordinator();
    let view = |path: &str| fetch(&format!("{url}/view/{path}"), "viewer-secret", None).1;
    let lanes: String = (0..100_000)
        .map(|lane| {
            format!(
                "  l{lane}: {{ needs: {} }}\n",
                if lane < 10 {
                    "loud".into()
                } else {
                    format!("l{}", lane / 10)
                }
            )
        })
        .collect();
    let loud = "loud: { run: seq 1000000, runs_on: [] }";
    fleet.submit(
        "b",
        &format!("defaults: {{ run: 'true', runs_on: nowhere }}\nlanes:\n  {loud}\n{lanes}"),
    );
    fleet.add_worker("w", "");
    fleet.until_reason("b l0", "no_worker");
    let (page, pictures, log) = (
        view("batch?batch=b&page=2001"),
        view("pictures?batch=b"),
        view("log?batch=b&lane=loud&attempt=1&offset=0"),
    );
    assert!(
        page.contains("l99999")
            && view("batch?batch=b").contains("Page 1 of 2001")
            && pictures.contains("l* ×90000")
    );
    assert!(log.contains("bytes are not shown here") && log.contains(r"\n1000000\n"));
    assert!(page.len() + pictures.len() < 50_000 && log.len() < 400_000);
}

#[test]
fn run_serves_it_with_a_token_of_its_own_and_the_report_has_the_same_timeline() {
    let site = Site::with(
        "b.yaml",
        "lanes: { a: { run: . $HOLD }, b: { run: 'true', needs: a }, aside: { run: 'true' } }",
    );
    site.run("run b.yaml --http 0.0.0.0:0")
        .exits(2)
        .says("would reach --http 0.0.0.0:0 unencrypted");
    let address = free_address();
    let mut run = site.start(&format!("run b.yaml --slots 1 --http {address}"));
    run.until_it_says("(the token is in ");
    let token = site.read(
        run.stderr()
            .split_once("token is in ")
            .unwrap()
            .1
            .split(')')
            .next()
            .unwrap(),
    );
    let pictures = |token: &str| {
        fetch(
            &format!("http://{address}/view/pictures?batch=b"),
            token.trim(),
            None,
        )
    };
    until("the timeline shows the wait", || {
        pictures(&token).1.contains(r#"<rect class="why-slots""#)
    });
    assert_eq!(pictures("").0, 401);
    site.open_gate();
    assert!(!run.finish().exits(0).stderr.contains(token.trim()));
    let report = site.run("report b --format html").exits(0).stdout;
    for part in [
        r#"<rect class="why-slots""#,
        r#"<rect class="is-succeeded critical""#,
        "<title>aside: succeeded",
        ".why-slots",
    ] {
        assert!(report.contains(part), "{part}");
    }
}

#[test]
fn it_has_the_coordinators_tls() {
    let (mut fleet, port) = (
        Fleet::planned(Site::new(), None, 1, "--tls-self-signed"),
        free_address().port(),
    );
    fleet.start_coordinator(0, &format!("--http 127.0.0.1:{port}"));
    fleet.coordinators[0].until_it_says(&format!("dashboard: https://127.0.0.1:{port}/"));
    let ask = format!(
        "curl -fsS -H 'authorization: Bearer viewer-secret' https://127.0.0.1:{port}/view/fleet"
    );
    fleet.coordinators[0].until_it_says("leading");
    fleet.shell(&ask).exits(60);
    fleet
        .shell(&format!(
            "{ask} --cacert $(grep -rl 'BEGIN CERTIFICATE' state)"
        ))
        .exits(0)
        .says("No lane waits");
}

#[test]
#[ignore = "needs LANEWAY_DATA"]
fn a_real_graph_is_drawn_by_its_families_with_its_critical_path() {
    let (mut fleet, url) = one_coordinator();
    let file = workflow("montage-chameleon-2mass-05d-001.json.gz");
    fleet.write(
        "m.json",
        fleet
            .json(&format!(
                "import wfformat {} --time-scale 0.0001",
                file.display()
            ))
            .to_string(),
    );
    fleet.add_worker("w", "--slots 8");
    fleet.run("submit m.json --name m --wait").exits(0);
    fleet.submit("many", &alike(2600, "run: [/bin/true]"));
    fleet.run("wait many").exits(0);
    let pictures = |batch| {
        fetch(
            &format!("{url}/view/pictures?batch={batch}"),
            "viewer-secret",
            None,
        )
        .1
    };
    let montage = pictures("m");
    assert!(montage.contains("mDiffFit_ID* ×1242"), "{montage}");
    // One lane at each of its eight depths.
    assert_eq!(montage.matches("frame critical").count(), 8);
    assert_eq!(
        montage.matches(r#"rx="2""#).count() - montage.matches(r#"class="frame"#).count(),
        1738 + 8
    );
    assert!(pictures("many").contains("other attempt"));
}

#[test]
fn the_demo_is_a_night_with_made_up_agents_a_hold_and_a_failover() {
    let site = Site::new();
    let mut demo = site.start("demo --length 6s --stay --json");
    demo.until_it_says("stays up");
    let said = demo.stderr();
    assert!(
        said.contains("are made up") && said.contains("the leader is dead"),
        "{said}"
    );
    assert!(
        said.contains("ejected    upgrade") && said.contains("upgrade (attempt 2)"),
        "{said}"
    );
    let (url, token) = said
        .split_whitespace()
        .rfind(|word| word.contains("#token="))
        .unwrap()
        .split_once("/#token=")
        .unwrap();
    let view = |path: &str| fetch(&format!("{url}/view/{path}"), token, None).1;
    assert!(
        view("fleet").contains("five hour")
            && view("log?batch=night&lane=api&attempt=2&offset=0").contains("made-up agent")
    );
    demo.ctrl_c();
    let report = demo.finish().exits(0).json();
    assert_eq!(
        report["counts"],
        json!({ "succeeded": 18, "needs_human": 1, "skipped": 1 })
    );
    let lanes = report["lanes"].as_array().unwrap().iter();
    assert_eq!(lanes.filter(|lane| lane["merged"] == true).count(), 18);
    assert_eq!((site.processes(), site.files("tmp")), (vec![], vec![]));
}
