//! A cached run leaves the outputs that a run with no cache would, and loses nothing of anyone
//! else's.

use fastrand::Rng;

use crate::support::fleet::{Fleet, Store};
use crate::support::site::Site;

fn one_lane(fields: &str) -> Site {
    Site::with(
        "b.yaml",
        &format!("lanes: {{ a: {{ cache: true, {fields} }} }}"),
    )
}

#[track_caller]
fn is_a_hit(site: &Site) -> bool {
    let batch = site.json("run b.yaml");
    assert_eq!(batch["lanes"][0]["state"], "succeeded", "{batch:#}");
    batch["cached"] == 1
}

#[track_caller]
fn output(site: &Site, script: &str) -> String {
    site.shell(script)
        .exits(0)
        .stdout
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn outputs_are_cleared_before_a_run_and_are_exact_after_a_hit() {
    let site = one_lane("inputs: src, outputs: dist, run: cp -r src dist; mkdir dist/tmp");
    site.write("src/a", "1");
    assert!(!is_a_hit(&site));
    site.write("src/deep/b", "2");
    assert!(!is_a_hit(&site));
    assert_eq!(
        output(&site, "find dist | sort"),
        "dist dist/a dist/deep dist/deep/b dist/tmp"
    );
    site.shell("rm -r src/deep dist/tmp").exits(0);
    assert!(is_a_hit(&site));
    assert_eq!(output(&site, "find dist | sort"), "dist dist/a dist/tmp");
    assert!(!site.path("state/displaced").exists());
}

#[test]
fn a_file_that_the_lane_did_not_make_is_moved_and_named_and_one_that_a_failed_run_made_is_not() {
    let site =
        one_lane("inputs: src, outputs: dist, run: mkdir dist; cp src dist/app; grep -q good src");
    site.write("src", "bad");
    site.write("dist/notes", "mine-1 ");
    site.run("run b.yaml")
        .exits(1)
        .says("it had not made dist/notes among its outputs");
    site.write("src", "good");
    assert!(!is_a_hit(&site));
    site.write("dist/app", "mine-2 ");
    site.write("dist/more", "mine-3 ");
    assert!(is_a_hit(&site));
    site.run("report b")
        .says("dist/app, dist/more")
        .says("state/displaced/a-");
    assert_eq!(output(&site, "cat dist/*"), "good");
    assert_eq!(
        output(&site, "grep -rh . state/displaced | sort"),
        "mine-1 mine-2 mine-3"
    );
}

#[test]
fn an_input_or_a_tracked_file_among_the_outputs_stays_and_a_hit_does_not_undo_an_edit_of_it() {
    let site =
        one_lane("inputs: [src, dist/list], outputs: dist, run: cat src dist/list > dist/app");
    ["src", "dist/list", "dist/README"]
        .into_iter()
        .for_each(|file| site.write(file, "1\n"));
    site.shell("git init -q && git add dist/README").exits(0);
    assert!(!is_a_hit(&site));
    site.shell("rm dist/app").exits(0);
    assert!(is_a_hit(&site));
    site.write("dist/README", "edited\n");
    assert!(!is_a_hit(&site));
    assert_eq!(
        output(&site, "cat dist/README dist/list dist/app"),
        "edited 1 1 1"
    );
    assert!(is_a_hit(&site) && !site.path("state/displaced").exists());
}

#[test]
fn a_lane_that_goes_on_from_its_checkpoint_keeps_what_it_has_made_unless_its_inputs_have_changed() {
    let site = one_lane(
        "inputs: src, outputs: out, run: 'echo $LANEWAY_ATTEMPT >> out; touch $LANEWAY_CHECKPOINT/step; test -e ok'",
    );
    site.write("src", "1");
    site.run("run b.yaml").exits(1);
    site.run("run b.yaml --resume").exits(1);
    assert_eq!(site.read("out"), "1\n2\n");
    site.write("src", "2");
    site.run("run b.yaml --resume").exits(1);
    assert_eq!(site.read("out"), "3\n");
}

#[test]
fn outputs_that_overlap_a_cached_lanes_are_refused() {
    let cases = [
        ("out", "out", 2),
        ("'./out/**'", "out/b", 2),
        ("'**/*.o'", "'out/*.o'", 2),
        (".", "b", 2),
        ("[out, '!out/b']", "out/b", 0),
        ("'out/*.a'", "'out/*.o'", 0),
        ("out", "outer", 0),
    ];
    for (cached, other, code) in cases {
        let lanes = format!(
            "a: {{ cache: true, inputs: [], outputs: {cached} }}, b: {{ outputs: {other} }}"
        );
        let site = Site::with(
            "b.yaml",
            &format!("defaults: {{ run: 'true' }}\nlanes: {{ {lanes} }}"),
        );
        let run = site.run("run b.yaml").exits(code);
        assert_eq!(
            run.stderr.contains("of `b` is among those of `a`"),
            code == 2,
            "{cached} and {other}"
        );
        assert_eq!(
            site.run("check b.yaml")
                .exits(0)
                .stderr
                .contains("`run` will refuse it"),
            code == 2
        );
        site.write(
            "b.yaml",
            site.read("b.yaml")
                .replace("defaults: {", "defaults: { dir: .,"),
        );
        site.run("check b.yaml").exits(code);
    }
}

#[test]
fn an_output_that_matches_nothing_is_not_cached() {
    let site = one_lane("inputs: [], outputs: [app, dcos], run: touch app docs");
    assert_eq!([is_a_hit(&site), is_a_hit(&site)], [false; 2]);
    site.run("report b")
        .says("the output `dcos` matches nothing, so it is not cached");
}

#[test]
fn the_locale_the_time_zone_and_secrets_are_in_the_key() {
    let mut site =
        one_lane("inputs: [], outputs: out, secrets: KEY, run: echo $LC_COLLATE $TZ $KEY > out");
    site.write("fleet.yaml", "secrets: { KEY: { env: VALUE } }");
    site.set("VALUE", "made-up-1");
    site.run("run b.yaml --fleet fleet.yaml").exits(0);
    for (name, value) in [
        ("LC_COLLATE", "C"),
        ("TZ", "Asia/Tokyo"),
        ("VALUE", "made-up-2"),
    ] {
        site.set(name, value);
        assert_eq!([is_a_hit(&site), is_a_hit(&site)], [false, true], "{name}");
    }
    assert_eq!(site.read("out"), "C Asia/Tokyo made-up-2\n");

    // All that a viewer knows does not give the key.
    let key = |site: &Site| site.json("run b.yaml")["lanes"][0]["attempts"][0]["cache_key"].clone();
    let here = key(&site);
    site.shell("rm state/cache.key").exits(0);
    assert_ne!(key(&site), here);
}

#[test]
fn a_fleet_shares_the_entries_of_a_lane_with_a_secret() {
    let mut fleet = Fleet::new(Store::Embedded, 1, "");
    fleet.site.write("value", "made-up-1");
    fleet.site.write(
        "fleet.yaml",
        format!(
            "secrets: {{ KEY: {{ file: {} }} }}",
            fleet.site.path("value").display()
        ),
    );
    fleet.site.run("apply fleet.yaml").exits(0);
    for (worker, hits) in [("one", 0), ("two", 1)] {
        fleet.add_worker(worker, &format!("--label on={worker}"));
        let lane = format!(
            "cache: true, inputs: [], secrets: KEY, run: 'true', runs_on: {{ on: {worker} }}"
        );
        fleet
            .site
            .write("b.yaml", format!("lanes: {{ a: {{ {lane} }} }}"));
        assert_eq!(fleet.site.json("submit b.yaml --wait")["cached"], hits);
    }
}

#[test]
fn a_wildcard_passes_through_a_linked_folder_and_not_round_a_loop() {
    for glob in ["packages/*/*.c", "packages/**/*.c"] {
        let site = one_lane(&format!(
            "inputs: '{glob}', outputs: out, run: cat packages/*/*.c > out"
        ));
        site.shell("mkdir -p packages/a common; touch packages/a/x.c; ln -s ../common packages/b")
            .exits(0);
        site.shell("ln -s .. packages/a/up; ln -s ../packages common/back")
            .exits(0);
        for (text, is_known) in [("1", false), ("2", false), ("1", true)] {
            site.write("common/y.c", text);
            assert_eq!(
                (is_a_hit(&site), &*site.read("out")),
                (is_known, text),
                "{glob}"
            );
        }
    }
}

#[test]
fn an_output_that_links_to_other_files_is_a_hit_only_while_those_are_the_same() {
    let site =
        one_lane("inputs: src, outputs: dist, run: mkdir -p build; cp src build; ln -s build dist");
    for (text, is_known) in [("1", false), ("1", true), ("2", false), ("1", false)] {
        site.write("src", text);
        assert_eq!((is_a_hit(&site), &*site.read("dist/src")), (is_known, text));
    }
}

#[test]
fn a_run_in_which_an_input_came_went_or_was_put_back_is_not_kept() {
    let cases = [
        ("touch src/new", "its input src/new changed"),
        ("rm src/b", "its input src/b changed"),
        (
            "cp -p src/a a; echo 2 > src/a; cp -p a src/a",
            "its input src/a was written",
        ),
        ("echo 2 > lib; echo 1 > lib", "its input lib was written"),
        (
            "echo 2 > lib",
            "lib, which a lane that it needs has made, changed",
        ),
    ];
    for (disturbance, words) in cases {
        let lanes = format!(
            "lib: {{ outputs: lib, run: echo 1 > lib }}, \
             a: {{ needs: lib, cache: true, inputs: src, run: 'sleep 0.05; {disturbance}' }}"
        );
        let site = Site::with("b.yaml", &format!("lanes: {{ {lanes} }}"));
        site.write("src/a", "1\n");
        site.write("src/b", "1\n");
        site.run("run b.yaml").exits(0);
        site.run("report b")
            .says(&format!("it is not cached: {words}"));
    }

    let site = one_lane("inputs: src, outputs: dist, run: sleep 0.05; cp -lr src dist");
    site.write("src/a", "1");
    assert_eq!([is_a_hit(&site), is_a_hit(&site)], [false, true]);
}

#[test]
fn what_a_lane_itself_writes_among_its_sources_does_not_keep_it_from_the_cache() {
    let site = one_lane("inputs: lock, run: sleep 0.05; echo 1 > lock");
    site.write("lock", "1\n");
    assert_eq!([(); 3].map(|()| is_a_hit(&site)), [false, false, true]);

    let lanes = "lib: { outputs: lib, run: mkdir lib; touch lib/m.py }, a: { needs: lib, run: touch lib/m.pyc }";
    site.write(
        "b.yaml",
        format!("defaults: {{ cache: true, inputs: [] }}\nlanes: {{ {lanes} }}"),
    );
    assert_eq!(
        [(); 2].map(|()| site.json("run b.yaml")["cached"].clone()),
        [0, 2]
    );
}

#[test]
fn in_a_worktree_a_submodules_commit_is_in_the_key_and_what_setup_adds_is_not() {
    let site = Site::on_a_repo(
        "lanes: { a: { cache: true, inputs: ., setup: touch installed, run: 'true' } }",
    );
    for commit in ["1", "2"] {
        let pointer = format!(
            "git update-index --add --cacheinfo 160000,{},lib",
            commit.repeat(40)
        );
        site.push(
            "main",
            &format!("mkdir -p lib; touch .gitmodules; {pointer}"),
        );
        assert_eq!([is_a_hit(&site), is_a_hit(&site)], [false, true]);
    }
}

/// Each of these lanes gives a wrong result on top of old outputs, as `make` may.
const PROJECT: &str = "
defaults: { cache: true }
lanes:
  copy: { inputs: src, outputs: dist, run: 'cp -rL src dist; mkdir dist/tmp' }
  join: { inputs: 'packages/*/*.c', outputs: all.txt, pass_env: MODE, run: 'cat packages/*/*.c >> all.txt; echo $MODE $TZ $LANG >> all.txt' }
  pack: { needs: [copy, join], inputs: [], outputs: 'out/*.txt', run: 'mkdir -p out; test -e out/a.txt || { cat all.txt; ls -R dist; } > out/a.txt' }
  link: { inputs: src/a, outputs: current, run: 'rm -rf build; mkdir build; cp src/a build; ln -s build current' }
";
const LISTING: &str = "cd $0; find -L dist all.txt out/*.txt current -printf '%p %y %m\\n' -type f -exec cat {} ';' | sort";

/// Few values, so that earlier states come round again.
fn disturb(rng: &mut Rng, site: &mut Site) -> String {
    let value = rng.u32(0..2);
    let script = match rng.u32(0..14) {
        0 => format!("echo {value} > src/a"),
        1 => format!("mkdir -p src/deep; echo {value} > src/deep/b"),
        2 => "rm -rf src/deep".into(),
        3 => format!("chmod {} src/a", ["644", "755"][value as usize]),
        4 => format!("ln -sfn ../common{value} packages/linked"),
        5 => format!("echo {} > common{value}/y.c", rng.u32(0..2)),
        6 => format!("ln -sfn ../common{value} src/linked"),
        7 => format!("mkdir -p dist/stray{value} out; echo stray > out/stray.txt"),
        8 => "mkdir -p dist; echo edited | tee -a dist/a all.txt".into(),
        9 => format!(
            "rm -rf {}",
            ["dist", "all.txt", "out", "build", "current", "dist/tmp"][rng.usize(..6)]
        ),
        10 => "rm -rf dist; mkdir -p elsewhere; ln -s elsewhere dist".into(),
        11 => "rm -rf all.txt; mkdir all.txt; touch all.txt/inside".into(),
        _ => {
            let (name, values) = [
                ("MODE", ["a", "b"]),
                ("TZ", ["UTC", "EST"]),
                ("LANG", ["C", "C.UTF-8"]),
            ][rng.usize(..3)];
            site.set(name, values[value as usize]);
            return format!("{name}={}", values[value as usize]);
        }
    };
    site.shell(&format!("cd work; {script}"));
    script
}

#[test]
fn after_any_edits_a_cached_run_gives_what_a_run_with_no_cache_gives_in_a_fresh_folder() {
    let mut hits = 0;
    for seed in 0..6 {
        let (mut rng, mut site, mut steps) = (
            Rng::with_seed(seed),
            Site::with("work/b.yaml", PROJECT),
            Vec::new(),
        );
        for file in ["src/a", "packages/a/x.c", "common0/y.c", "common1/y.c"] {
            site.write(&format!("work/{file}"), format!("{file}\n"));
        }
        for _ in 0..15 {
            steps.extend((0..rng.u32(1..4)).map(|_| disturb(&mut rng, &mut site)));
            let batch = site.json("run work/b.yaml");
            assert_eq!(
                batch["counts"]["succeeded"], 4,
                "seed {seed}: {steps:#?}\n{batch:#}"
            );
            hits += batch["cached"].as_u64().unwrap();

            site.shell("rm -rf fresh; mkdir fresh; cd work; cp -a src packages common? ../fresh")
                .exits(0);
            site.write(
                "fresh/plain.yaml",
                PROJECT.replace("cache: true", "cache: false"),
            );
            site.run("run fresh/plain.yaml").exits(0);
            let listing = |folder: &str| site.shell(&LISTING.replace("$0", folder)).stdout;
            assert_eq!(listing("work"), listing("fresh"), "seed {seed}: {steps:#?}");
        }
    }
    assert!(hits > 150, "{hits}");
}

#[test]
fn a_hit_gives_files_and_folders_the_modes_that_the_run_gave_them() {
    let build = "mkdir -m 700 keys keys/empty private; mkdir -m 775 keys/team; touch keys/team/a keys/id private/b; \
                 chmod 600 keys/id; chmod 664 keys/team/a";
    let site = one_lane(&format!(
        "inputs: [], outputs: [keys, private/b], run: '{build}'"
    ));
    let modes = || {
        output(
            &site,
            "stat -c %a keys keys/empty keys/team keys/team/a keys/id private",
        )
    };
    assert!(!is_a_hit(&site));

    for change in ["rm -r keys private", "chmod -R go=rX keys"] {
        site.shell(change).exits(0);
        assert!(is_a_hit(&site));
        assert_eq!(modes(), "700 700 775 664 600 700", "{change}");
    }
}
