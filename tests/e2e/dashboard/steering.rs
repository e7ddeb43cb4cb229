//! The buttons do what they say, once, and are offered only where they work.

use super::{one_coordinator, open, signed_in};
use crate::support::{holding, until};

#[test]
fn retry_failed_runs_only_what_failed_and_a_skipped_lane_offers_the_retry_that_works() {
    let (mut fleet, url) = one_coordinator();
    fleet.add_worker("w", "--slots 4");
    fleet.make_a_remote();
    fleet.submit(
        "b",
        r#"repo: remote.git
lanes:
  idle: { run: 'true', land: branch }
  fails: { run: 'echo try $LANEWAY_ATTEMPT; test $LANEWAY_ATTEMPT = 4' }
  next: { run: 'true', needs: fails }
  last: { run: 'true', needs: next }
  long: { run: . $HOLD }
  asks: { run: 'echo ''{"outcome": "needs_human"}'' > $LANEWAY_RESULT' }"#,
    );
    fleet.until_started(1);
    fleet.run("cancel b long").exits(0);
    fleet.run("wait b").exits(1);
    let tried = |times| {
        until("it has run again", || {
            fleet
                .endings("b fails")
                .iter()
                .filter(|it| *it == "failed")
                .count()
                == times
        })
    };

    let browser = signed_in(&url, "admin-secret");
    open(&browser, "batch?batch=b", "Retry failed");
    browser.click(".retry button");
    tried(2);
    assert_eq!(
        ["long", "asks", "idle"].map(|lane| fleet.endings(&format!("b {lane}")).len()),
        [1, 1, 1]
    );

    open(
        &browser,
        "lane?batch=b&lane=last",
        "Retry fails, which it needs",
    );
    browser.click(".retry button");
    tried(3);

    open(&browser, "lane?batch=b&lane=fails&attempt=1", "try 1");
    browser.until_shown(".retry", "Retry");
    browser.click(".retry button");
    browser.until_shown(".title", "succeeded");
    browser.until_shown(".log", "try 4");
}

#[test]
fn a_double_click_pauses_once_and_the_pause_shows_while_every_lane_runs() {
    let (mut fleet, url) = one_coordinator();
    fleet.add_worker("w", "");
    fleet.submit("b", &holding(1));
    fleet.until_started(1);
    let browser = signed_in(&url, "admin-secret");
    open(&browser, "batch?batch=b", "Pause");

    browser.double_click(".pause button");
    browser.until_shown(".title", "paused");
    browser.double_click(".resume button");
    browser.until_shown(".pause", "Pause");
    let log = fleet.coordinators[0].stderr();
    assert_eq!(
        ["asked to pause", "asked to resume"].map(|words| log.matches(words).count()),
        [1, 1]
    );
}

#[test]
fn a_batch_that_its_budget_parked_offers_to_raise_that_and_a_refusal_looks_like_one() {
    let (mut fleet, url) = one_coordinator();
    fleet.add_worker("w", "");
    fleet.submit(
        "b",
        "budget: { usd: 1 }\nlanes: { a: { run: $LANEWAY lane spend 3 } }",
    );
    fleet.run("wait b").exits(3);
    let browser = signed_in(&url, "admin-secret");
    open(&browser, "batch?batch=b", "Raise the cap");
    assert_eq!(browser.text(".resume"), "");

    browser.eval("document.querySelector('.raise input').value = 2");
    browser.click(".raise button");
    browser.until_shown(
        "#done.refused",
        "That did not work. b@1: it is still parked",
    );
    browser.until_shown("#page", "of $2.00");
    browser.eval("document.querySelector('.raise input').value = 5");
    browser.click(".raise button");
    browser.until_shown(".title", "finished");
    assert_eq!(browser.text("#done.refused"), "");
}
