//! Properties of the reader. The cases that users meet are in `tests/e2e/batch_file.rs`.

use std::path::Path;
use std::process::Command;

use laneway_model::lane::{Lane, Task};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::{Overrides, parse};
use crate::Checks;
use crate::yaml::FileError;

fn read(text: &str) -> anyhow::Result<Vec<Lane>> {
    Ok(parse(
        text,
        "f",
        "f".into(),
        Path::new("/"),
        &Overrides::default(),
        &Checks::OF_THE_MODEL,
    )?
    .1)
}

fn argv(lane: &Lane) -> &[String] {
    let Task::Command(argv) = &lane.work.task else {
        panic!("the lane runs an agent")
    };
    argv
}

const PIECES: [&str; 30] = [
    "lanes:",
    "\n",
    "\n  ",
    "\n    ",
    " ",
    "a:",
    "b:",
    "run:",
    "needs:",
    "matrix:",
    "env:",
    "defaults:",
    "[",
    "]",
    "{",
    "}",
    ",",
    "a",
    "é",
    "&x",
    "*x",
    "<<:",
    "${{",
    "}}",
    "\"",
    "'",
    "-",
    "|",
    "\t",
    "---",
];

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 200, ..Config::default() })]

    #[test]
    fn any_text_is_read_or_refused_at_one_of_its_lines(texts in vec(vec(select(&PIECES[..]), 0..12), 20)) {
        for pieces in texts {
            let text = format!("lanes:\n  a:\n    run: x\n    {}", pieces.join(" "));
            if let Err(error) = read(&text) {
                let error = error.downcast::<FileError>().unwrap();
                prop_assert!((1..=text.lines().count() + 1).contains(&error.line));
                prop_assert!(error.draw(false).starts_with('×'));
            }
        }
    }

    #[test]
    fn json_keeps_any_text_as_it_is(word in "[^\\x00$]{0,12}") {
        let lanes = read(&json!({ "lanes": { "a": { "run": ["echo", word], "env": { "V": word } } } }).to_string()).unwrap();
        prop_assert_eq!((&argv(&lanes[0])[1], &lanes[0].work.env["V"]), (&word, &word));
    }

    #[test]
    fn a_matrix_value_reaches_a_script_as_text_wherever_it_stands(value in "[ab '\"$`\\\\;&|()*#~=!é-]{0,8}") {
        let script = "# it's a comment\nprintf '%s\\n' ${{ v }} \"${{ v }}\" '${{ v }}' \"$(printf %s ${{ v }})\"\ncat <<END\n${{ v }}\nEND";
        let lane = read(&json!({ "lanes": { "a": { "run": script, "matrix": { "v": [value] } } } }).to_string()).unwrap().remove(0);
        let output = Command::new(&argv(&lane)[0]).args(&argv(&lane)[1..]).envs(&lane.work.env).output().unwrap();
        prop_assert_eq!(String::from_utf8_lossy(&output.stdout), format!("{value}\n").repeat(5));
    }
}
