//! The cache: what reruns, where entries come from, and what a bad one does.

use crate::support::fleet::{Fleet, Store};
use crate::support::site::Site;
use crate::support::{alike, column};

const BUILD: &str = "
defaults: { cache: true, setup: echo $LANEWAY_LANE >> $SITE/ran }
lanes:
  lib: { inputs: ['lib/**', '!**/*.md'], outputs: out/lib, run: mkdir -p out; cat lib/*.c > out/lib; echo compiled }
  app: { inputs: app/*.c, outputs: out/app, needs: lib, env: { MODE: fast }, run: cat out/lib app/*.c > out/app }
  docs: { inputs: [], pass_env: EDITION, outputs: env.txt, run: env > env.txt }
";

fn site() -> Site {
    let mut site = Site::with("b.yaml", &BUILD.replace("$SITE/", ""));
    ["lib/a.c", "lib/notes.md", "app/main.c"]
        .into_iter()
        .for_each(|file| site.write(file, file));
    site.set("UNLISTED", "1");
    site
}

/// The lanes that the command has executed.
#[track_caller]
fn ran(site: &Site, command: &str) -> String {
    site.write("ran", "");
    site.run(command).exits(0);
    site.shell("sort ran | xargs").stdout.trim().into()
}

#[test]
fn a_changed_input_command_environment_or_dependency_reruns_exactly_the_lanes_affected() {
    let mut site = site();
    let edit = |site: &Site, old: &str, new: &str| {
        site.write("b.yaml", site.read("b.yaml").replace(old, new))
    };
    assert_eq!(ran(&site, "run b.yaml"), "app docs lib");
    assert!(site.read("env.txt").contains("PATH=") && !site.read("env.txt").contains("UNLISTED"));
    site.shell("rm -r out; touch lib/a.c; echo more >> lib/notes.md")
        .exits(0);
    edit(
        &site,
        "cache: true",
        "cache: true, timeout: 1h, retries: 2, memory: 1MB, priority: 1",
    );
    site.set("UNLISTED", "2");
    assert_eq!(
        (ran(&site, "run b.yaml"), site.read("out/app")),
        ("".into(), "lib/a.capp/main.c".into())
    );
    assert_eq!(
        column(&site.json("status b")["lanes"], "cached"),
        ["true"; 3]
    );
    site.run("report b")
        .says("3 succeeded (3 cached)")
        .says("cached, from b@1");
    assert_eq!(site.run("logs b lib").stdout, "compiled\n");

    site.write("app/main.c", "changed");
    assert_eq!(ran(&site, "run b.yaml"), "app");
    site.write("lib/new.h", "");
    assert_eq!(ran(&site, "run b.yaml"), "app lib");
    edit(&site, "echo compiled", "echo built");
    assert_eq!(ran(&site, "run b.yaml"), "app lib");
    edit(&site, "MODE: fast", "MODE: safe");
    assert_eq!(ran(&site, "run b.yaml"), "app");
    site.set("EDITION", "fr");
    assert_eq!(ran(&site, "run b.yaml"), "docs");
    assert!(site.read("env.txt").contains("EDITION=fr"));
    assert_eq!(
        site.json("insights trend")["window"]["cache_hits"],
        3 + 2 + 1 + 1 + 2 + 2
    );
}

#[test]
fn only_successes_are_kept_and_the_flag_says_what_is_read_and_written() {
    let site = site();
    assert_eq!(ran(&site, "run b.yaml --only docs --cache local:r"), "docs");
    assert_eq!(ran(&site, "run b.yaml --only docs --cache local:w"), "docs");
    assert_eq!(ran(&site, "run b.yaml --only docs --cache off"), "docs");
    assert_eq!(ran(&site, "run b.yaml --only docs --cache local:r"), "");
    site.run("run b.yaml --cache remote:rw")
        .exits(2)
        .says("`remote`");
    site.write(
        "f.yaml",
        alike(1, "cache: true, inputs: [], run: echo >> tries; false"),
    );
    (0..2).for_each(|_| drop(site.run("run f.yaml").exits(1)));
    assert_eq!(site.read("tries"), "\n\n");
}

#[test]
fn wrong_fields_are_refused_and_an_input_that_matches_nothing_fails_the_lane() {
    let site = Site::new();
    let cases = [
        ("cache: true", 2, "has `cache`, and no `inputs`"),
        ("outputs: ../up", 2, "in `outputs`, `../up`"),
        ("outputs: /etc/passwd", 2, "in `outputs`, `/etc/passwd`"),
        ("inputs: 'a[b'", 2, "in `inputs`, `a[b`"),
        ("pass_env: A=B", 2, "is not the name of a variable"),
        (
            "cache: true, inputs: 'src/*.rs'",
            1,
            "the input `src/*.rs` matches nothing",
        ),
    ];
    for (fields, code, words) in cases {
        site.write("b.yaml", alike(1, &format!("run: touch ran, {fields}")));
        site.run("run b.yaml").exits(code).says(words);
    }
    assert!(!site.path("ran").exists());
}

#[test]
fn a_damaged_entry_is_a_miss_and_is_replaced() {
    let site = site();
    ran(&site, "run b.yaml --only lib");
    let entry = format!("state/cache/{}", site.files("state/cache")[0]);
    for damage in [
        |bytes: &mut Vec<u8>| bytes[0] ^= 1,
        |bytes: &mut Vec<u8>| bytes.truncate(bytes.len() / 2),
        Vec::clear,
    ] {
        let mut bytes = std::fs::read(site.path(&entry)).unwrap();
        damage(&mut bytes);
        site.write(&entry, bytes);
        assert_eq!(
            [ran(&site, "run b.yaml --only lib"), site.read("out/lib")],
            ["lib", "lib/a.c"]
        );
        site.run("logs b lib")
            .says("the local cache's entry is of no use");
    }
    assert_eq!(ran(&site, "run b.yaml --only lib"), "");
}

#[test]
fn an_entry_cannot_write_outside_the_workspace() {
    use laneway_proto::{BundledFile, Manifest};
    use prost::Message;
    let site = Site::with(
        "work/b.yaml",
        &alike(
            1,
            "cache: true, inputs: [], outputs: 'out/**', run: mkdir -p out; echo true > out/file",
        ),
    );
    site.run("run work/b.yaml").exits(0);
    let entry = format!("state/cache/{}", site.files("state/cache")[0]);
    let whole = std::fs::read(site.path(&entry)).unwrap();
    let manifest = Manifest::decode(&whole[5..whole.len() - 36]).unwrap();
    // Its hashes fit, so only its names give it away.
    for path in [
        "../escaped",
        "out/../../escaped",
        &site.path("escaped").to_string_lossy(),
        "escaped",
    ] {
        let files = vec![BundledFile {
            path: path.to_owned().into(),
            ..manifest.files[0].clone()
        }];
        let list = Manifest {
            files,
            ..manifest.clone()
        }
        .encode_to_vec();
        site.write(
            &entry,
            [
                &whole[..5],
                &list,
                &(list.len() as u32).to_le_bytes(),
                blake3::hash(&list).as_bytes(),
            ]
            .concat(),
        );
        assert_eq!(site.json("run work/b.yaml")["cached"], 0);
        site.run("logs b l0").says("escaped");
    }
    site.shell("rm -r work/out; mkdir outside; ln -s ../outside work/out")
        .exits(0);
    site.write(
        "work/b.yaml",
        site.read("work/b.yaml")
            .replace("defaults: {", "defaults: { timeout: 1h,"),
    );
    site.write(&entry, whole);
    assert_eq!(site.json("run work/b.yaml")["cached"], 1);
    assert_eq!(site.shell("find . -name escaped; ls outside").stdout, "");
}

#[test]
fn a_full_cache_drops_what_was_used_longest_ago() {
    let site = Site::with(
        "b.yaml",
        &alike(
            4,
            "cache: true, inputs: [], outputs: big, run: head -c 300000 /dev/zero > big",
        ),
    );
    let is_a_hit = |lane: u32| {
        site.json(&format!("run b.yaml --only l{lane} --cache-size 1100KB"))["cached"] == 1
    };
    assert_eq!(
        [0, 1, 2, 0, 3, 0, 3, 1].map(is_a_hit),
        [false, false, false, true, false, true, true, false]
    );
    assert!(site.files("state/cache").len() <= 3);
}

#[test]
fn another_machine_takes_the_fleets_entry_and_a_broken_fleet_cache_is_a_miss() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "--cache-size 100KB");
    ["a", "b", "c", "d"]
        .into_iter()
        .for_each(|name| fleet.add_worker(name, &format!("--label {name}=1 --state-dir {name}")));
    let on = |worker: &str, size: u32, flags: &str| {
        fleet.write(
            "b.yaml",
            alike(
                1,
                &format!("cache: true, inputs: [], outputs: f, runs_on: {worker}, run: head -c {size} /dev/zero > f"),
            ),
        );
        fleet.json(&format!("submit b.yaml --wait {flags}"))["cached"] == 1
    };
    assert_eq!(
        [
            on("a", 1, "--cache local:rw,fleet:r"),
            on("b", 1, ""),
            on("c", 1, "--cache local:rw"),
            on("d", 1, "")
        ],
        [false, false, false, true]
    );
    // What came from the fleet is now local.
    assert!(on("d", 1, "--cache local:r"));
    fleet
        .shell("for entry in $(find state/blobs/cache -type f); do echo damaged > $entry; done")
        .exits(0);
    assert!(!on("a", 1, "--cache fleet:r"));
    assert_eq!([60_000, 60_001].map(|size| on("a", size, "")), [false; 2]);
    assert_eq!(
        [
            on("b", 60_001, "--cache fleet:r"),
            on("b", 60_000, "--cache fleet:r")
        ],
        [true, false]
    );
    fleet
        .shell("rm -r state/blobs/cache; touch state/blobs/cache")
        .exits(0);
    assert!(!on("c", 2, ""));
}

#[test]
fn a_file_that_is_both_input_and_output_or_lies_behind_a_link_is_in_the_key() {
    let site = Site::with(
        "b.yaml",
        &alike(
            1,
            "cache: true, inputs: src, outputs: src/a, run: sed -i s/x/y/ src/a; echo l0 >> ran",
        ),
    );
    site.shell("mkdir src lib; ln -s ../lib src/lib; ln -s . lib/again")
        .exits(0);
    for (text, behind_the_link, expected) in [
        ("x1", "1", "l0"),
        ("x2", "1", "l0"),
        ("x1", "1", ""),
        ("x1", "2", "l0"),
    ] {
        site.write("src/a", text);
        site.write("lib/f", behind_the_link);
        assert_eq!(
            (&*ran(&site, "run b.yaml"), site.read("src/a")),
            (expected, text.replace('x', "y"))
        );
    }
}

#[test]
fn a_lane_is_kept_under_the_outputs_that_it_really_read() {
    let lanes = "a: { inputs: i, outputs: a, run: cp i a }, b: { needs: a, inputs: [], outputs: b, run: test -e ok; cp a b }";
    let site = Site::with(
        "b.yaml",
        &format!("defaults: {{ cache: true }}\nlanes: {{ {lanes} }}"),
    );
    for (input, flags, code) in [
        ("1", "", 1),
        ("2", "--only a", 0),
        ("2", "--resume", 0),
        ("1", "", 0),
    ] {
        site.write("i", input);
        site.run(&format!("run b.yaml {flags}")).exits(code);
        site.write("ok", "");
    }
    assert_eq!([site.read("a"), site.read("b")], ["1", "1"]);
}

#[test]
fn a_worktrees_outputs_reach_its_dependent_and_are_no_unlanded_work() {
    let site = Site::on_a_repo(
        "lanes: { a: { cache: true, inputs: shared.txt, outputs: out, run: cp shared.txt out }, b: { needs: a, run: cat out } }",
    );
    for hits in [0, 1] {
        let batch = site.json("run b.yaml");
        assert_eq!(
            (&batch["cached"], column(&batch["lanes"], "saved")),
            (&hits.into(), vec!["null".into(); 2])
        );
        assert_eq!(site.run("logs b b").stdout.lines().last(), Some("start"));
    }
}

#[test]
fn a_write_through_a_memory_map_that_changes_no_time_is_seen_by_the_next_batch() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.add_worker("w", "");
    fleet.write(
        "b.yaml",
        alike(
            1,
            "dir: ., cache: true, inputs: in, outputs: out, run: cp in out",
        ),
    );
    fleet.write("in", "old");
    // A worker trusts only times that are some seconds old.
    let script = "
import mmap, os, time
with open('in', 'r+b') as file, mmap.mmap(file.fileno(), 0) as mapped:
    for content in b'one', b'two':
        mapped[:] = content
        time.sleep(4 if content == b'one' else 0)
        assert os.system('$LANEWAY submit b.yaml --wait') == 0
";
    fleet.write("write.py", script);
    fleet.shell("python3 write.py").exits(0);
    assert_eq!(fleet.read("out"), "two");
}
