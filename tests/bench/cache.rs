//! A run in which every lane is a cache hit, beside Turborepo on the same tree.

use serde_json::{Map, json};

use crate::measure::{ratios, time, whole};
use crate::support::site::Site;
use crate::{ROUNDS, seconds, spread};

const PACKAGES: usize = 1090;
const TASKS: [&str; 3] = ["build", "test", "lint"];

/// Each package has five source files of about 2 KB, and needs up to two earlier ones.
fn tree() -> Site {
    let (site, mut random, mut lanes, mut locked) = (
        Site::new(),
        fastrand::Rng::with_seed(1),
        Map::new(),
        Map::new(),
    );
    for package in 0..PACKAGES {
        let (name, dir) = (format!("p{package}"), format!("packages/p{package}"));
        let needs: std::collections::BTreeSet<_> = (0..package.min(2))
            .map(|_| format!("p{}", random.usize(..package)))
            .collect();
        let script = |task: &str| {
            if task == "build" {
                "mkdir -p dist && cat src/*.js > dist/index.js && echo built"
            } else {
                "wc -l src/*.js"
            }
        };
        let scripts: Map<_, _> = TASKS
            .into_iter()
            .map(|task| (task.into(), script(task).into()))
            .collect();
        let dependencies: Map<_, _> = needs
            .iter()
            .map(|need| (need.clone(), "*".into()))
            .collect();
        site.write(
            &format!("{dir}/package.json"),
            json!({ "name": name, "version": "1.0.0", "scripts": scripts, "dependencies": dependencies }).to_string(),
        );
        locked.insert(
            dir.clone(),
            json!({ "name": name, "version": "1.0.0", "dependencies": dependencies }),
        );
        locked.insert(
            format!("node_modules/{name}"),
            json!({ "resolved": dir, "link": true }),
        );
        for file in 0..5 {
            site.write(
                &format!("{dir}/src/f{file}.js"),
                (0..50)
                    .map(|line| format!("export const v{file}_{line} = {};\n", random.u64(..)))
                    .collect::<String>(),
            );
        }
        let lane =
            |task, needs: Vec<String>| json!({ "dir": dir, "run": script(task), "needs": needs });
        lanes.insert(
            format!("{name}-build"),
            lane(
                "build",
                needs.iter().map(|need| format!("{need}-build")).collect(),
            ),
        );
        lanes[&format!("{name}-build")]["outputs"] = "dist".into();
        lanes.insert(
            format!("{name}-test"),
            lane("test", vec![format!("{name}-build")]),
        );
        lanes.insert(format!("{name}-lint"), lane("lint", Vec::new()));
    }
    site.write(
        "b.json",
        json!({ "defaults": { "cache": true, "inputs": ["src", "package.json"] }, "lanes": lanes })
            .to_string(),
    );
    let tasks = json!({ "build": { "dependsOn": ["^build"], "outputs": ["dist/**"] }, "test": { "dependsOn": ["build"] }, "lint": {} });
    site.write("turbo.json", json!({ "tasks": tasks }).to_string());
    site.write(
        "package.json",
        json!({ "name": "all", "packageManager": "npm@10.0.0", "workspaces": ["packages/*"] })
            .to_string(),
    );
    locked.insert(
        String::new(),
        json!({ "name": "all", "workspaces": ["packages/*"] }),
    );
    site.write(
        "package-lock.json",
        json!({ "name": "all", "lockfileVersion": 3, "packages": locked }).to_string(),
    );
    site.write(".gitignore", "/*\n!/packages\n!/*.json\ndist\n.turbo\n");
    // Turborepo runs each task through npm, whose start would make the first run take many minutes.
    // A hit runs nothing.
    site.write(
        "bin/npm",
        format!(
            "#!/bin/sh\ncase $2 in build) {} ;; *) {} ;; esac\n",
            lanes["p0-build"]["run"].as_str().unwrap(),
            lanes["p0-lint"]["run"].as_str().unwrap()
        ),
    );
    site.shell(
        "chmod +x bin/npm && git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm all",
    )
    .exits(0);
    site
}

pub fn cache() {
    let mut site = tree();
    site.put_first_on_the_path("bin");
    ["TURBO_TELEMETRY_DISABLED", "TURBO_NO_UPDATE_NOTIFIER"]
        .into_iter()
        .for_each(|name| site.set(name, "1"));
    if site.shell("command -v turbo").code != Some(0) {
        return println!("  Turborepo is not installed: `npm install -g turbo`");
    }
    let ours = |slots| format!("run b.json --slots {slots}");
    let turbo = |slots| {
        format!("turbo run build test lint --concurrency {slots} --output-logs errors-only")
    };
    whole(site.command(&ours(8)));
    time(&site, &turbo(8));
    site.run(&ours(8)).says("(3270 cached)");
    site.shell(&turbo(8)).says("3270 cached");
    let cases = [
        ("outputs in place", "true"),
        ("outputs removed", "rm -r packages/*/dist"),
    ];
    for (slots, (case, before)) in [8, 64]
        .into_iter()
        .flat_map(|slots| cases.map(|case| (slots, case)))
    {
        let (ours, turbo) = (&ours(slots), &turbo(slots));
        let ready = || site.shell(before).exits(0);
        let round = |_| {
            (
                (ready(), whole(site.command(ours))).1,
                (ready(), time(&site, turbo)).1,
            )
        };
        let (ours, theirs): (Vec<_>, Vec<_>) = (0..ROUNDS).map(round).unzip();
        println!(
            "  {slots} at once, {case}: {} s against {} s; ratio {}",
            seconds(&ours),
            seconds(&theirs),
            spread(ratios(&ours, &theirs))
        );
    }
}
