//! The inbox and a lane's change in the browser, and how every page fares with axe-core.

use serde_json::json;

use super::{open, signed_in};
use crate::inbox::{TROUBLES, site};
use crate::support::browser::{Browser, ENTER};
use crate::support::fleet::{Store, with_dashboards};
use crate::support::person::on_gitea;
use crate::support::remote::OBEYS;
use crate::support::site::Site;
use crate::support::until;

#[test]
fn a_person_clears_the_inbox_and_follows_a_link_to_giteas_pull_request() {
    let mut site = Site::with_remote();
    let (gitea, person) = on_gitea(&mut site);
    site.agent_in_a_repo(OBEYS);
    let (mut fleet, urls) = with_dashboards(site, Store::Embedded, 1);
    fleet.apply("settings: { checks_grace: 0s }");
    fleet.add_worker("w", "");
    let agent = "  agent: { agent: claude, isolate: none, land: pr, prompt: 'DO touch work; ends needs_human Which?' }\n  other: { run: 'false' }";
    fleet.submit(
        "b",
        &format!(
            "{}{agent}",
            TROUBLES.replace("repo: remote.git", &person.repo)
        ),
    );
    fleet.run("wait b").exits(3);

    let browser = Browser::start();
    browser.go(&format!("{}/user/login", gitea.url));
    browser.write("#user_name", "admin");
    browser.write("#password", &format!("only-for-tests-1{ENTER}"));
    browser.until_shown("body", "Repositories");
    browser.go(&format!("{}/#token=admin-secret", urls[0]));
    let of = |lane: &str, part: &str| format!("[id*='lane={lane}&'] {part}");
    browser.until_shown("#total", "6 items");
    browser.until_shown(&of("held", ".diff .added"), "+on: push");

    // What is typed stays with its item while others go.
    browser.write(&of("agent", "textarea"), "DO touch answered");
    browser.write(&of("asks", "textarea"), "Down.");
    fleet.write("mended", "");
    let steps = [
        of("asks", ".tell"),
        of("fails", ".retry"),
        of("other", ".dismiss"),
        of("held", ".approve"),
        ".raise".into(),
        of("agent", ".tell"),
    ];
    for (form, left) in steps.iter().zip((0..6).rev()) {
        browser.click(&format!("{form} button"));
        until("the item is gone", || {
            browser.eval("document.querySelectorAll('article').length") == left
        });
    }
    browser.until_shown("#page", "Nothing needs a person");
    fleet.run("wait b").exits(1);
    assert_eq!(
        fleet
            .states("b")
            .iter()
            .filter(|state| *state != "succeeded")
            .count(),
        1
    );
    assert_eq!(fleet.read("answer"), "Down.\n");

    open(&browser, "lane?batch=b&lane=held", "approved");
    browser.until_shown("#findings", "ci.yml");
    open(&browser, "lane?batch=b&lane=agent", "b/answered");
    browser.click("#facts a[rel]");
    browser.until_shown("body", "wants to merge");
    assert_eq!(
        browser.eval("location.href"),
        person.pull("agent")["html_url"]
    );
}

#[test]
fn axe_finds_no_serious_fault_on_any_page_on_a_desk_or_a_phone_in_light_or_dark() {
    let (mut fleet, urls) = with_dashboards(site(), Store::Embedded, 1);
    fleet.apply("accounts: { team: { kind: subscription } }\nbudget: { day_usd: 50 }");
    fleet.add_worker("w", "--slots 2");
    fleet.submit("b", TROUBLES);
    fleet.run("wait b").exits(3);
    fleet.submit("many", &crate::support::alike(120, "run: [/bin/true]"));
    fleet.run("wait many").exits(0);

    let browser = signed_in(&urls[0], "admin-secret");
    let pages = [
        ("inbox", "+on: push"),
        ("fleet", "Workers"),
        ("batch?batch=b", "critical path"),
        ("batch?batch=many&page=2", "critical path"),
        ("lane?batch=b&lane=held", "+on: push"),
        ("insights", "0 to "),
        ("insights?show=bottlenecks", "A 25% cut"),
    ];
    for (look, is_a_phone) in [("light", false), ("dark", true)] {
        browser.prefer(look);
        if is_a_phone {
            browser.be_a_phone();
        }
        for (at, (page, words)) in pages.into_iter().enumerate() {
            open(&browser, page, words);
            browser.screenshot(&format!("{look}-{at}"));
            assert_eq!(browser.accessibility_faults(), json!([]), "{page}, {look}");
            assert_eq!(
                browser.eval("document.documentElement.scrollWidth <= innerWidth"),
                true,
                "{page}"
            );
        }
    }
    browser.click("#leave");
    assert_eq!(browser.accessibility_faults(), json!([]));
}
