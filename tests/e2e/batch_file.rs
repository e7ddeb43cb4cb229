//! Good files in every usual form, and wrong ones.

use serde_json::json;

use crate::support::site::Site;
use crate::support::{ROOT, column};

#[track_caller]
fn assert_refused(content: impl AsRef<[u8]>, line: usize, cause: &str) {
    let site = Site::new();
    site.write("wrong.yaml", content);
    site.run("run wrong.yaml")
        .exits(2)
        .says(&format!("wrong.yaml:{line}:"))
        .says(cause);
    let error = &site
        .run("check wrong.yaml --json")
        .exits(2)
        .says(cause)
        .json()["error"];
    assert_eq!(
        (&error["code"], &error["line"]),
        (&json!("invalid_file"), &json!(line))
    );
    assert!(!site.path("ran").exists() && !site.path("state").exists());
}

const GOOD: &str = "lanes:\n  good: { run: touch ran }\n";

#[test]
fn a_wrong_file_is_refused_with_its_line_and_cause_and_runs_nothing() {
    let lanes = [
        (
            "  a:\n    run: x\n    retires: 2\n",
            5,
            "did you mean `retries`?",
        ),
        (
            "  a: { run: x, agnet: claude }\n",
            3,
            "unknown field `agnet`",
        ),
        (
            "  12: { run: x }\n  \"12\": { run: y }\n",
            4,
            "duplicate id `12`",
        ),
        (
            "  a-x: { run: x }\n  a: { run: x, matrix: { m: [x] } }\n",
            4,
            "duplicate id `a-x`",
        ),
        ("  a: { run: x, run: y }\n", 3, "duplicate field `run`"),
        (
            "  a:\n    run: x\n    needs: [god]\n",
            5,
            "did you mean `good`?",
        ),
        (
            "  a: { run: x, needs: c }\n  b: { run: x, needs: a }\n  c: { run: x, needs: b }\n",
            3,
            "a → c → b → a",
        ),
        ("  a: { run: x, needs: a }\n", 3, "a → a"),
        ("  a:\n\trun: x\n", 4, "tab"),
        ("  a: { title: x }\n", 3, "nothing to run"),
        ("  a: { run: [x], shell: bash }\n", 3, "its `run` is a list"),
        ("  a: echo hi\n", 3, "{ run: COMMAND }"),
        ("  a b: { run: x }\n", 3, "letters, digits"),
        ("  a: { run: x, priority: 5 }\n", 3, "from 0 to 4"),
        ("  a: { run: x, timeout: soon }\n", 3, "not a duration"),
        ("  a: { run: x, memory: lots }\n", 3, "not a size"),
        ("  a: { run: x, cpus: -1 }\n", 3, "not a number of CPUs"),
        (
            "  a: { run: x, on_lost: wiat }\n",
            3,
            "did you mean `wait`?",
        ),
        (
            "  a:\n    run: echo ${{ secrets.KEY }}\n",
            4,
            "matrix values only",
        ),
        ("  a: { run: x, matrix: { m: [] } }\n", 3, "has no values"),
        (
            "  a:\n    shell: python3\n    matrix: { m: [a b] }\n    run: print(${{ m }})\n",
            6,
            "through `env`",
        ),
        ("  a:\n    run: ! grep x file\n", 4, "YAML tag"),
        ("  a: { run: \"x }\n", 3, "not valid YAML"),
        ("continue: sometimes\n", 3, "deps-ok, never, always"),
        ("parallel: 0\n", 3, "1 or more"),
        ("budget: 40\n", 3, "{ usd: 40 }"),
        (
            "budget: { sandbox_eur: 1 }\n",
            3,
            "unknown field `sandbox_eur`",
        ),
        ("deadline: soon\n", 3, "is not a time or a duration"),
        ("breaker: { errors: 0 }\n", 3, "from 1 to 1000"),
        ("maintenance: { share: 2 }\n", 3, "from 0 to 1"),
        ("  a: { run: x, cost: { max: -1 } }\n", 3, "is negative"),
        ("  a: { run: x, class: chore }\n", 3, "feature, maintenance"),
        ("repos: { url: x }\n", 3, "unknown field `repos`"),
        ("---\nlanes: {}\n", 4, "second document"),
    ];
    for (rest, line, cause) in lanes {
        assert_refused(format!("{GOOD}{rest}"), line, cause);
    }
    assert_refused("", 1, "empty");
    assert_refused("# only a comment\n", 1, "empty");
    assert_refused("lanes: {}\n", 1, "no lanes");
    assert_refused(b"\x7fELF\x02\x01\x01\0\0\0\xff\xfe", 1, "binary");
    assert_refused(
        b"lanes:\n  a: { run: echo caf\xe9 }\n",
        2,
        "save the file as UTF-8",
    );
    Site::new()
        .run("check missing.yaml")
        .exits(2)
        .says("cannot read missing.yaml");
}

#[test]
fn a_file_past_a_limit_is_refused_by_the_limits_name() {
    let level = |n: usize| {
        format!(
            "  l{n}: &l{n} [{}]\n",
            vec![format!("*l{}", n - 1); 10].join(", ")
        )
    };
    assert_refused(
        format!(
            "{GOOD}  l0: &l0 lol\n{}",
            (1..30).map(level).collect::<String>()
        ),
        11,
        "limit of 256 MiB",
    );
    assert_refused(
        format!(
            "{GOOD}  a: {}{}\n",
            "[".repeat(100_000),
            "]".repeat(100_000)
        ),
        3,
        "limit of 32",
    );
    let hundred = format!("{:?}", (0..100).collect::<Vec<_>>());
    assert_refused(
        format!("{GOOD}  a: {{ run: x, matrix: {{ a: &h {hundred}, b: *h, c: *h }} }}\n"),
        3,
        "limit of 1,000,000 lanes",
    );
    let long = "x".repeat(100_000);
    assert_refused(
        format!("{GOOD}  a: {{ run: [{long}], matrix: {{ a: &h {hundred}, b: *h }} }}\n"),
        3,
        "limit of 256 MiB",
    );
    assert_refused(
        format!("{GOOD}  a: {{ run: {long}{long} }}\n"),
        3,
        "limit of 128 KiB",
    );
    let site = Site::new();
    std::fs::File::create(site.path("huge.yaml"))
        .unwrap()
        .set_len((256 << 20) + 1)
        .unwrap();
    site.run("check huge.yaml")
        .exits(2)
        .says("limit of 256 MiB");
}

#[test]
fn the_ordinary_forms_of_a_file_all_read_the_same() {
    let yaml = "lanes:\n  12:\n    env: { V: 1.10 }\n    run: |\n      echo \"é😀 $V\" >> out\n  b:\n    env: { V: 1.10 }\n    needs: 12\n    run: echo $V >> out\n";
    let merged = "lanes:\n  12: &base\n    env: { V: &v '1.10' }\n    run: echo é😀 $V >> out\n  b:\n    <<: *base\n    needs: ['12']\n    run: echo $V >> out\n";
    let json = r#"{"lanes": {"12": {"env": {"V": "1.10"}, "run": "echo \u00e9\ud83d\ude00 $V >> out"}, "b": {"env": {"V": "1.10"}, "needs": [12], "run": "echo $V >> out"}}}"#;
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| {
        text.encode_utf16().flat_map(unit).collect::<Vec<u8>>()
    };
    let windows = format!("\u{feff}{}", yaml.replace('\n', "\r\n"));
    let forms: [Vec<u8>; 8] = [
        yaml.into(),
        merged.into(),
        json.into(),
        json.replace(", ", ",\n\t").into(),
        format!("%YAML 1.2\n---\n{yaml}...\n").into(),
        windows.clone().into(),
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
    ];
    for (number, form) in forms.into_iter().enumerate() {
        let site = Site::new();
        site.write("my batch.yaml", form);
        assert_eq!(
            site.shell("$LANEWAY check --json 'my batch.yaml'").json(),
            json!({ "name": "my_batch", "lanes": 2, "edges": 1 }),
            "form {number}"
        );
        site.shell("$LANEWAY run - < 'my batch.yaml'").exits(0);
        assert_eq!(site.read("out"), "é😀 1.10\n1.10\n", "form {number}");
    }
}

#[test]
fn a_matrix_makes_a_lane_for_each_combination_and_its_values_stay_text() {
    let site = Site::with(
        "b.yaml",
        r#"
name: grid
lanes:
  each:
    matrix: { os: [a, b], word: [plain, "it's $(touch injected); ok"] }
    title: on ${{ os }}
    run: echo ${{ os }} ${{ matrix.word }} "${{ word }}" '$${{' > $LANEWAY_LANE.out
  last: { needs: each, run: cat each-b-*.out > all }
"#,
    );
    assert_eq!(
        site.json("check b.yaml"),
        json!({ "name": "grid", "lanes": 5, "edges": 4 })
    );
    let lanes = &site.json("run b.yaml")["lanes"];
    assert_eq!(
        column(lanes, "id")[..3],
        [
            "each-a-plain",
            "each-a-it_s___touch_injected___ok",
            "each-b-plain"
        ]
    );
    assert_eq!(column(lanes, "title")[2], "on b");
    assert_eq!(
        site.read("all"),
        "b it's $(touch injected); ok it's $(touch injected); ok ${{\nb plain plain ${{\n"
    );
    assert!(!site.path("injected").exists());
}

#[test]
fn init_writes_a_batch_that_runs_and_overwrites_nothing() {
    let site = Site::new();
    assert_eq!(site.json("init"), json!({ "file": "laneway.yaml" }));
    assert_eq!(
        site.json("run laneway.yaml --slots 3")["counts"],
        json!({ "succeeded": 5 })
    );
    site.write("laneway.yaml", "mine");
    site.run("init").exits(2).says("already exists");
    assert_eq!(site.read("laneway.yaml"), "mine");
}

#[test]
fn every_example_is_valid() {
    let examples: Vec<_> = std::fs::read_dir(format!("{ROOT}/examples"))
        .unwrap()
        .flatten()
        .filter(|entry| {
            entry
                .path()
                .extension()
                .is_some_and(|extension| extension == "yaml")
        })
        .collect();
    assert!(examples.len() >= 2);
    for example in examples {
        let check = if example.file_name().to_string_lossy().contains("fleet") {
            "check --fleet"
        } else {
            "check"
        };
        assert!(
            Site::new()
                .command(check)
                .arg(example.path())
                .output()
                .unwrap()
                .status
                .success(),
            "{example:?}"
        );
    }
}

#[test]
fn the_schema_and_the_reader_and_the_docs_know_the_same_fields() {
    let (site, docs) = (
        Site::new(),
        std::fs::read_to_string(format!("{ROOT}/docs/batch-file.md")).unwrap(),
    );
    let schema = site.json("schema");
    let fields = schema["$defs"]["Lane"]["properties"].as_object().unwrap();
    assert_eq!(
        (
            fields.len(),
            &schema["additionalProperties"],
            &schema["required"]
        ),
        (56, &json!(false), &json!(null))
    );
    for field in fields.keys().filter(|field| *field != "run") {
        site.write(
            "b.yaml",
            format!("lanes:\n  a:\n    run: x\n    {field}:\n"),
        );
        site.run("check b.yaml").exits(0);
        assert!(
            docs.contains(&format!("`{field}`")),
            "{field} is not in the docs"
        );
    }
}
