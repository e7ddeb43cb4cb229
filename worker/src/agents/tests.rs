//! Tests the adapters against output that the real programs printed, which is in `tests/captures`.

use std::path::Path;

use laneway_model::time::Wall;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Map, Value, json};

use super::{Class, Lines, Narrator, Reading, find, parse, wording};

fn capture(name: &str) -> Vec<u8> {
    std::fs::read(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../tests/captures")
            .join(name),
    )
    .unwrap_or_default()
}

fn read(
    agent: &str,
    [stdout, transcript]: [&[u8]; 2],
    exit: i32,
    stderr: &str,
    now: Wall,
) -> (Class, Reading) {
    let mut reader = (find(agent).unwrap().reader)();
    let mut reading = Reading::default();
    Lines::default().push(stdout, |line| {
        if let Some(event) = parse(line) {
            reader.event(&event, &mut reading);
        }
    });
    Lines::default().push(transcript, |line| {
        if let Some(record) = parse(line) {
            reader.record(&record, &mut reading);
        }
    });
    (reader.conclude(&reading, exit, stderr, now).0, reading)
}

fn class_word(class: Class) -> String {
    let name = format!("{class:?}");
    let letters = name.chars().take_while(char::is_ascii_alphabetic);
    letters
        .map(|c| {
            if c.is_uppercase() {
                format!("_{}", c.to_ascii_lowercase())
            } else {
                c.into()
            }
        })
        .collect::<String>()[1..]
        .into()
}

#[test]
fn every_capture_reads_as_expected() {
    let cases: Map<String, Value> = serde_json::from_slice(&capture("expected.json")).unwrap();
    assert_eq!(cases.len(), 32);
    for (name, mut expected) in cases {
        let output = [
            &capture(&format!("{name}.jsonl"))[..],
            &capture(&format!("{name}.rollout.jsonl")),
        ];
        let exit = expected["exit_code"].as_i64().unwrap() as i32;
        let now = Wall::parse(expected["now"].as_str().unwrap()).unwrap();
        let (class, reading) = read(expected["cli"].as_str().unwrap(), output, exit, "", now);
        let limit = if let Class::UsageLimit(limit) = class {
            Some(limit)
        } else {
            None
        };
        let window = |it: &laneway_proto::Reading| json!({ "used": f64::from(it.used) / 1e5, "resets_at": Wall(it.resets_at).to_the_second() });
        let windows: Map<_, _> = reading
            .windows
            .iter()
            .map(|(name, it)| (name.clone(), window(it)))
            .collect();
        let found = json!({
            "class": class_word(class),
            "session_id": reading.session,
            "reset_at": limit.and_then(|limit| limit.resets_at).map(Wall::to_the_second),
            "window": limit.map(|limit| limit.window),
            "utilisation": Some(windows).filter(|windows| !windows.is_empty()),
            "cost_usd": reading.cost.map(|cost| cost.dollars()),
            "tokens": reading.tokens.map(|it| json!({ "input": it.input, "cache_write": it.cache_write, "cache_read": it.cache_read, "output": it.output })),
        });
        for window in expected["utilisation"]
            .as_object_mut()
            .into_iter()
            .flat_map(Map::values_mut)
        {
            window["used"] = window["used"].as_f64().into();
        }
        found
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(field, value)| assert_eq!(value, &expected[field], "{name}: {field}"));
    }
}

#[test]
fn every_wording_of_a_limit_gives_its_window_and_time() {
    let table = "
        You've hit your 5-hour limit · resets 7:30am (UTC) ; 2026-12-25T06:00 ; five_hour ; 2026-12-25T07:30
        You've hit your 5-hour limit · resets 1am (UTC) ; 2026-12-25T23:00 ; five_hour ; 2026-12-26T01:00
        You've hit your limit · resets Dec 28, 4am (UTC) ; 2026-12-25T06:00 ; unknown ; 2026-12-28T04:00
        You've hit your weekly limit · resets Dec 28, 4am (America/Los_Angeles) ; 2026-12-25T06:00 ; seven_day ; 2026-12-28T12:00
        You've hit your Opus limit · resets Jan 7, 2027, 12pm (UTC) ; 2026-12-31T18:00 ; model ; 2027-01-07T12:00
        You've hit your Opus limit · resets Jan 2, 12pm (UTC) ; 2026-12-31T18:00 ; model ; 2027-01-02T12:00
        Claude AI usage limit reached|1749924000 ; 2025-06-14T15:00 ; unknown ; 2025-06-14T18:00
        …reset at 1pm (Etc/GMT+5) ; 2026-12-25T15:00 ; unknown ; 2026-12-25T18:00
        …reset at 12am. ; 2026-12-25T21:00 ; unknown ; 2026-12-26T00:00
        …∙ resets Oct 31, 9am ; 2026-10-28T06:00 ; unknown ; 2026-10-31T09:00
        …resets Oct 24 ; 2026-10-20T06:00 ; unknown ; 2026-10-24T00:00
        …resets 9am (Etc/Unknown) ; 2026-12-25T06:00 ; unknown ; 2026-12-25T09:00
        …resets 5:10pm (Asia/Calcutta) ; 2026-12-25T08:00 ; unknown ; 2026-12-25T11:40
        …resets May 28 at 7pm (Europe/Madrid) ; 2026-05-25T06:00 ; unknown ; 2026-05-28T17:00
        …out of extra usage · resets May 2, 2pm ; 2026-04-29T06:00 ; unknown ; 2026-05-02T14:00
        …regain access on 2026-04-01 at 00:00 UTC ; 2026-03-20T06:00 ; unknown ; 2026-04-01T00:00
        …try again at 7:30 AM. ; 2026-12-25T06:00 ; unknown ; 2026-12-25T07:30
        …try again at Dec 28th, 2026 4:00 AM. ; 2026-12-25T06:00 ; unknown ; 2026-12-28T04:00
        …try again later. ; 2026-12-25T06:00 ; unknown ; none
        …try again in 2 days 17 hours 14 minutes ; 2026-12-25T06:00 ; unknown ; 2026-12-27T23:14";

    for row in table.trim().lines() {
        let [words, now, window, reset] = row.trim().split(" ; ").collect::<Vec<_>>()[..] else {
            panic!("{row}")
        };
        let (agent, event) = if words.contains("try again") {
            (
                "codex",
                json!({ "type": "turn.failed", "error": { "message": format!("You’ve hit your usage limit. {words}") } }),
            )
        } else {
            (
                "claude",
                json!({ "type": "result", "is_error": true, "result": words }),
            )
        };
        let at = |time| Wall::parse(&format!("{time}:00Z"));
        let (class, _) = read(
            agent,
            [format!("{event}\n").as_bytes(), b""],
            1,
            "",
            at(now).unwrap(),
        );
        assert_eq!(
            class,
            Class::UsageLimit(wording::Limit {
                window,
                resets_at: at(reset)
            }),
            "{words}"
        );
    }
}

#[test]
fn a8_only_an_error_field_can_tell_of_a_limit() {
    let words = "You've hit your usage limit · resets 7:30am (UTC); rate limit exceeded; lane_budget_exhausted";
    for agent in ["claude", "codex"] {
        let stdout = String::from_utf8(capture(&format!("{agent}-ok.jsonl")))
            .unwrap()
            .replace("The work is done.", words);
        assert_eq!(
            read(agent, [stdout.as_bytes(), b""], 0, words, Wall(0)).0,
            Class::Success
        );
    }
    for words in [
        "Connection reset by peer",
        "Overloaded; try again in 5 seconds",
        "limiting requests (not your usage limit)",
    ] {
        assert_eq!(wording::limit(words, Wall(0)), None);
    }
}

#[test]
fn with_no_output_the_exit_code_and_stderr_decide() {
    let class = |agent, exit, stderr| read(agent, [b""; 2], exit, stderr, Wall(0)).0;
    assert_eq!(
        [
            class("claude", 1, "No conversation found with ID"),
            class("codex", 1, "Error: thread/resume failed")
        ],
        [Class::ResumeFailed; 2]
    );
    assert_eq!(
        [
            class("claude", 1, "unknown option"),
            class("codex", 2, "unexpected argument")
        ],
        [Class::LaunchError; 2]
    );
    assert_eq!(class("claude", 137, ""), Class::Killed);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 500, ..Config::default() })]

    #[test]
    fn any_damage_before_the_last_line_leaves_a_success_a_success(
        agent in select(&["claude", "codex"][..]),
        edits in vec((any::<Index>(), select(&b"\"{}[]\\:,\n\xff0"[..])), 1..20),
    ) {
        let mut stdout = capture(&format!("{agent}-ok.jsonl"));
        let last_line = stdout.trim_ascii_end().iter().rposition(|byte| *byte == b'\n').unwrap();
        edits.iter().for_each(|(at, byte)| stdout[at.index(last_line)] = *byte);
        prop_assert_eq!(read(agent, [&stdout, b""], 0, "", Wall(0)).0, Class::Success);
        prop_assert!(Narrator::of(agent).unwrap().push(&stdout).contains("[ended: completed"));
    }

    #[test]
    fn a_reset_is_never_absurd(words in "resets? (at |in |on )?(Feb [0-9]{1,2}, )?[0-9]{1,5}(:[0-9]{2})? ?(am|pm|days|h)?") {
        let now = Wall(1_790_000_000_000_000);
        prop_assert!(wording::reset(&words, now).is_none_or(|at| at.0.abs_diff(now.0) < 100 * 366 * 86_400_000_000));
    }
}
