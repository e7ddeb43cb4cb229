//! The report in each of its formats.

use pulldown_cmark::{Event, Options, Parser, Tag};
use quick_xml::events::Event as Xml;
use serde_json::json;

use crate::support::fleet::{Fleet, Store};
use crate::support::site::Site;
use crate::support::{alike, until};

const HOSTILE: [&str; 6] = [
    "=cmd()",
    "<script>alert(1)</script>",
    "\x1b[2J\x1b]0;x\x07",
    "a | b\n# [c](http://d) ![e](f) **g** `h` &amp;",
    "]]></failure>\" x='\u{ffff}",
    " @x;+y",
];

/// A finished run with a lane of each kind.
fn night() -> Site {
    let mut site = Site::with(
        "b.yaml",
        r#"
lanes:
  good: { title: Add refunds, account: team, verify: "true", run: cat good.says > $LANEWAY_RESULT }
  bad: { run: 'test -e mended || { echo no such table; exit 7; }' }
  later: { needs: bad, run: "true" }
  asks: { agent: claude, isolate: none, prompt: x }
"#,
    );
    site.write("fleet.yaml", "accounts: { team: { kind: api } }");
    site.write("good.says", r#"{"cost_usd": 1.25, "pr": 12}"#);
    site.write(
        "asks.says",
        r#"{"outcome": "needs_human", "detail": "Which currency?"}"#,
    );
    site.fake_agent(
        "claude",
        "grep -q 'YOUR ANSWER' || cat $SITE/asks.says > $LANEWAY_RESULT; replay ok",
    );
    site.set("CLAUDE_CODE_OAUTH_TOKEN", "made-up-token");
    site.run("run b.yaml --fleet fleet.yaml").exits(1);
    site
}

/// Each lane has one of those as its title, its output and its detail.
fn hostile() -> Site {
    let site = Site::new();
    let lane = |(n, text): (usize, &str)| {
        site.write(
            &format!("l{n}"),
            json!({ "outcome": "failed", "detail": text }).to_string(),
        );
        site.write(&format!("l{n}.out"), format!("```\n{text}"));
        (
            format!("l{n}"),
            json!({ "title": text, "run": "cat $LANEWAY_LANE.out; cp $LANEWAY_LANE $LANEWAY_RESULT" }),
        )
    };
    let lanes: serde_json::Map<_, _> = HOSTILE.into_iter().enumerate().map(lane).collect();
    site.write(
        "b.json",
        json!({ "lanes": lanes })
            .to_string()
            .replace('\u{ffff}', "\\uffff"),
    );
    site.run("run b.json").exits(1);
    site
}

fn report(site: &Site, format: &str) -> String {
    let text = site
        .run(&format!("report b --format {format}"))
        .exits(0)
        .stdout;
    assert!(
        !text.contains(|c: char| c.is_control() && c != '\n'),
        "{text:?}"
    );
    text
}

fn rows(csv: &str) -> Vec<Vec<String>> {
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .from_reader(csv.as_bytes());
    reader.deserialize().map(Result::unwrap).collect()
}

/// Each element, as its name and then its attributes.
fn elements(xml: &str) -> Vec<String> {
    let (mut reader, mut elements) = (quick_xml::Reader::from_str(xml), Vec::new());
    loop {
        match reader.read_event().unwrap() {
            Xml::Start(element) | Xml::Empty(element) => {
                element
                    .attributes()
                    .for_each(|attribute| _ = attribute.unwrap());
                elements.push(String::from_utf8(element.to_vec()).unwrap());
            }
            Xml::Eof => return elements,
            _ => {}
        }
    }
}

#[track_caller]
fn assert_in_order(text: &str, words: &[&str]) {
    words.iter().fold(text, |rest, word| {
        rest.split_once(word)
            .unwrap_or_else(|| panic!("no {word:?} in {rest}"))
            .1
    });
}

#[test]
fn what_needs_a_person_comes_first_and_its_commands_work() {
    let site = night();
    let order = [
        "Needs a person",
        "asks asks",
        "Which currency?",
        "laneway tell b@1 asks 'YOUR ANSWER'",
        "bad failed",
        "no such table",
        "laneway retry b@1 bad",
        "Lanes",
        "Add refunds",
        "1.25",
        "12",
        "Cost by account",
        "team",
        "1.25",
        "Time, summed over the lanes",
        "verify",
    ];
    ["table", "markdown", "html"]
        .iter()
        .for_each(|format| assert_in_order(&report(&site, format), &order));

    site.write("mended", "");
    let table = report(&site, "table");
    for command in table
        .lines()
        .filter_map(|line| line.trim().strip_prefix("to go on:"))
    {
        site.shell(&format!(
            "laneway() {{ {} \"$@\"; }}; {command}",
            env!("CARGO_BIN_EXE_laneway")
        ));
    }
    assert_eq!(site.states("b@1"), ["succeeded"; 4]);
    assert!(!report(&site, "table").contains("Needs a person"));
}

#[test]
fn csv_has_a_row_and_junit_a_case_for_each_lane() {
    let site = night();
    let rows = rows(&report(&site, "csv"));
    assert_eq!(
        rows[0].join(" "),
        "batch lane title state seconds attempts worker account cost_usd notional_usd pr reason note command branch merged commit link saved where sandbox_minutes sandbox_usd change files additions deletions findings"
    );
    assert_eq!(rows[1][..4], ["b@1", "good", "Add refunds", "succeeded"]);
    assert_eq!(rows[1][7..14], ["team", "1.25", "0.00", "12", "", "", ""]);
    assert_eq!(
        (rows.len(), &*rows[3][3], &*rows[3][5]),
        (5, "skipped", "0")
    );

    let order = [
        r#"testsuite name="b@1" tests="4" failures="2" errors="0""#,
        r#"skipped="1""#,
        r#"testcase classname="b" name="good""#,
        r#"name="bad""#,
        r#"failure type="failed""#,
        r#"name="later""#,
        "skipped message=\"needs `bad`, which failed\"",
        r#"failure type="needs_human" message="Which currency?""#,
    ];
    assert_in_order(&elements(&report(&site, "junit")).join("\n"), &order);
    site.run("report b --format csv --json")
        .exits(2)
        .says("not both");
}

#[test]
fn a_parked_batch_says_how_to_go_on_and_is_not_green() {
    let fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.submit("b", &alike(2, "run: 'true'"));
    assert_in_order(
        &report(&fleet, "markdown"),
        &[
            "Needs a person",
            "2 lanes waiting (no\\_worker)",
            "laneway worker",
        ],
    );
    fleet.run("pause b").exits(0);
    assert_in_order(
        &report(&fleet, "table"),
        &[
            "Needs a person",
            "2 lanes parked (paused)",
            "laneway resume b@1",
            "Lanes",
        ],
    );
    assert!(report(&fleet, "junit").contains(r#"failures="0" errors="2""#));
}

#[test]
fn time_is_told_by_reason_and_by_permit_and_outlasts_a_restart() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.submit("b", &alike(2, "run: '$LANEWAY_BIN lane heavy -- sh $HOLD'"));
    until("the wait is counted", || {
        fleet.json("report b")["waited_seconds"]["no_worker"].is_number()
    });
    fleet.add_worker("w", "--slots 2 --active 2 --heavy 1");
    until("one lane queues", || {
        fleet.run("why b").stdout.contains("a --heavy permit")
    });
    fleet.open_gate();
    let waited = fleet.run("wait b --json").exits(0).json()["waited_seconds"].take();

    fleet.coordinators[0].kill();
    fleet.start_coordinator(0, "");
    assert_eq!(fleet.json("report b")["waited_seconds"], waited);
    let markdown = report(&fleet, "markdown");
    for row in [
        "| waiting to start | no\\_worker |",
        "| queued for a permit | heavy |",
        "| running | work |",
    ] {
        assert!(markdown.contains(row), "{markdown}");
    }
}

#[test]
fn users_text_stays_text_in_every_format() {
    let site = hostile();
    assert!(report(&site, "table").contains(r"\u{1b}[2J"));

    let rows = rows(&report(&site, "csv"));
    assert_eq!(
        [&rows[1][2], &rows[1][12], &rows[2][2]],
        ["'=cmd()", "'=cmd()", HOSTILE[1]]
    );
    assert!(
        rows[6][2].ends_with("@x;'+y") && rows[6][2].starts_with('\''),
        "{:?}",
        rows[6]
    );

    let markdown = report(&site, "markdown");
    let (mut text, mut headings) = (String::new(), 0);
    for event in Parser::new_ext(&markdown, Options::ENABLE_TABLES) {
        match event {
            Event::Text(piece) => text.push_str(&piece),
            Event::Start(Tag::Heading { .. }) => headings += 1,
            Event::Html(_)
            | Event::InlineHtml(_)
            | Event::Start(Tag::Link { .. } | Tag::Image { .. } | Tag::Strong) => {
                panic!("{event:?} in {markdown}")
            }
            _ => {}
        }
    }
    assert_eq!(headings, 4 + HOSTILE.len());
    assert!(
        text.contains(HOSTILE[1]) && text.contains(&HOSTILE[3].replace('\n', "\\n")),
        "{text}"
    );

    let html = report(&site, "html");
    assert!(
        html.contains("&lt;script&gt;")
            && !html.contains("<script")
            && !html.contains("</failure>"),
        "{html}"
    );

    let junit = report(&site, "junit");
    assert_eq!(elements(&junit).len(), 2 + 2 * HOSTILE.len());
    assert!(!junit.contains('\u{ffff}'));
}
