//! Finding one's way: searching, paging, the keyboard, insights, long logs and signing in.

use rustix::process::Signal;
use serde_json::json;

use super::{one_coordinator, open, signed_in};
use crate::support::browser::{Browser, END, ENTER, RIGHT, TAB};
use crate::support::{alike, until};

#[test]
fn a_large_batch_can_be_searched_paged_and_used_by_keyboard() {
    let (mut fleet, url) = one_coordinator();
    fleet.add_worker("w", "--slots 4");
    let shards =
        String::from_iter((0..130).map(|at| format!("  shard-{at}: {{ needs: build }}\n")));
    fleet.submit("b", &format!("defaults: {{ run: [/bin/true] }}\nlanes:\n  build: {{}}\n{shards}  shard-999: {{ needs: shard-7 }}"));
    fleet.run("wait b").exits(0);
    let browser = signed_in(&url, "viewer-secret");
    let rows = || browser.eval("document.querySelectorAll('#lanes tbody tr').length");
    let tab_to = |selector: &str| {
        until(&format!("the keyboard reaches `{selector}`"), || {
            browser.press(TAB);
            browser.eval(&format!("document.activeElement.matches('{selector}')")) == true
        })
    };

    // The node of the 130 shards, which leaves out the one that lies deeper.
    open(&browser, "batch?batch=b", "critical path");
    tab_to(".graph a");
    [RIGHT, ENTER]
        .into_iter()
        .for_each(|key| browser.press(key));
    browser.until_shown("#narrowed", "130 lanes in this node");
    browser.click("#next");
    browser.until_shown("#page-number", "Page 2 of 3");
    browser.until_shown("#lane-shard-50", "succeeded");

    browser.eval("document.querySelector('#lane-shard-90 a').scrollIntoView()");
    let place = browser.eval("scrollY");
    browser.click("#lane-shard-90 a");
    browser.until_shown("h1", "shard-90");
    browser.call("/back", json!({}));
    browser.until_shown("#page-number", "Page 2 of 3");
    assert!(place.as_f64() > Some(1000.0) && browser.eval("scrollY") == place);
    browser.click("#previous");
    browser.until_shown("#page-number", "Page 1 of 3");

    browser.write("[name=find]", &format!("RD-12{ENTER}"));
    browser.until_shown("#narrowed", "11 lanes");
    assert_eq!(rows(), 11);
    browser.click("#narrowed a");
    browser.until_shown("#page-number", "Page 1 of 3");
    assert_eq!(
        browser.eval("document.querySelector('[name=find]').value"),
        ""
    );

    // The first row of the timeline is the critical path, which begins with `build`.
    tab_to(".timeline a");
    browser.press(ENTER);
    browser.until_shown("h1", "build");
    browser.call("/back", json!({}));
    tab_to(".timeline a");
    [END, ENTER].into_iter().for_each(|key| browser.press(key));
    browser.until_shown("h1", "shard-");

    open(&browser, "lane?batch=b&lane=ard-9", "No such lane");
    browser.click("#page p:last-child a");
    browser.until_shown("#narrowed", "12 lanes");
}

#[test]
fn on_a_phone_every_label_of_the_timeline_can_be_read() {
    let (mut fleet, url) = one_coordinator();
    fleet.add_worker("worker-with-a-name", "--slots 1");
    let short =
        String::from_iter((0..14).map(|at| format!("  package-{at}: {{ run: sleep 0.1 }}\n")));
    fleet.submit(
        "b",
        &format!("lanes:\n  the-long-one: {{ run: sleep 1 }}\n{short}"),
    );
    fleet.run("wait b").exits(0);
    let browser = signed_in(&url, "viewer-secret");
    browser.be_a_phone();
    open(&browser, "batch?batch=b", "critical path");

    let labels = "[...document.querySelectorAll('.timeline a svg')].filter(it => getComputedStyle(it).display != 'none')";
    let fit = format!(
        "{labels}.map(it => it.width.baseVal.value >= it.firstChild.getComputedTextLength())"
    );
    assert!(
        matches!(browser.eval(&fit).as_array(), Some(all) if !all.is_empty() && all.iter().all(|it| it == true))
    );
    assert_eq!(browser.eval("[...document.querySelectorAll('.timeline > span')].every(it => it.scrollWidth <= it.clientWidth)"), true);
}

#[test]
fn insights_keep_owners_apart_and_show_the_filter_that_applies_with_dates_and_links() {
    let (mut fleet, url) = one_coordinator();
    fleet.add_worker("w", "");
    fleet.write("token", "shop-secret");
    fleet.apply("owners: { shop: { token: { file: token } } }");
    let fail = |owner: &str, branch: &str, usd: u32| {
        fleet.write(
            "ci.yaml",
            format!(
                "owner: {owner}\n{}",
                alike(1, &format!("run: '$LANEWAY lane spend {usd}; false'"))
            ),
        );
        fleet
            .run(&format!("submit ci.yaml --branch {branch} --wait"))
            .exits(1);
    };
    fail("shop", "one", 2);
    fail("bank", "two", 5);

    let browser = signed_in(&url, "viewer-secret");
    browser.emulate(
        "setTimezoneOverride",
        json!({ "timezoneId": "Asia/Kolkata" }),
    );
    open(
        &browser,
        "insights?show=regressions",
        "No task fails on enough branches: 2 runs",
    );
    browser.write("[name=batch]", &format!("shop/ci{ENTER}"));
    browser.until_shown("#tasks", "1 run in");
    browser.click("header a[href='#/insights']");
    browser.until_shown("#plots", "0 to 2");
    assert_eq!(
        browser.eval("document.querySelector('[name=batch]').value"),
        ""
    );
    let today = browser.eval("new Date().toLocaleDateString([], { dateStyle: 'medium' })");
    browser.until_shown(".dates", today.as_str().unwrap());

    fail("shop", "two", 1);
    open(&browser, "insights?show=regressions", "shop/ci");
    let local = "(it => it.innerText == new Date(it.dateTime).toLocaleString([], { dateStyle: 'medium', timeStyle: 'medium' }))";
    assert_eq!(
        browser.eval(&format!("{local}(document.querySelector('td time'))")),
        true
    );
    browser.click("td a");
    browser.until_shown(".crumbs", "ci@3");

    open(&browser, "fleet", "$8.00");
    browser.go(&format!("{url}/#token=shop-secret&at=%23/fleet"));
    browser.until_shown(".tiles", "$3.00");
}

#[test]
fn the_end_of_a_last_line_of_600_kb_is_shown() {
    let (mut fleet, url) = one_coordinator();
    fleet.add_worker("w", "");
    fleet.submit(
        "b",
        "lanes: { a: { run: 'echo start; yes é | head -n 300000 | tr -d \"\\n\"; echo THE-END' } }",
    );
    fleet.run("wait b").exits(0);

    let browser = signed_in(&url, "viewer-secret");
    open(&browser, "lane?batch=b&lane=a", "ééTHE-END");
    assert!(!browser.text(".log").contains('\u{fffd}'));
}

#[test]
fn a_blank_token_gets_the_form_a_new_tab_is_signed_in_and_a_frozen_coordinator_is_noticed() {
    let (fleet, url) = one_coordinator();
    fleet.submit("b", &alike(1, "run: 'true'"));
    let browser = Browser::start();
    browser.go(&format!("{url}/#token="));
    browser.write("#token", &format!("   {ENTER}"));
    browser.until_shown("#trouble", "is not blank");
    browser.write("#token", &format!("viewer-secret{ENTER}"));
    browser.until_shown("#page h1", "Inbox");

    let tab = browser.call("/window/new", json!({ "type": "tab" }));
    browser.call("/window", json!({ "handle": tab["handle"] }));
    browser.go(&format!("{url}/#/lane?batch=b&lane=l0"));
    browser.until_shown("#why", "no worker");

    // These are the words of the early warning, and not those of a request that has timed out.
    fleet.coordinators[0].signal(Signal::STOP);
    browser.until_shown("#trouble", "has not answered for some seconds");
    fleet.coordinators[0].signal(Signal::CONT);
    until("the warning is gone", || {
        browser.text("#trouble").is_empty()
    });
}
