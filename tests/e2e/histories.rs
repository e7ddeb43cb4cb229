//! Promise 6 on drawn histories: a lane works while others push, squash and force-push, all on real
//! git.
//!
//! The judge knows nothing of Laneway. It has a model of the files, and looks at a fresh clone.
//! `LANEWAY_HISTORIES` says how many are tried, and `LANEWAY_HISTORY` replays one.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use fastrand::Rng;
use serde_json::Value;

use crate::support::site::Site;

const FILES: usize = 10;
/// Each `*.needs` names a file that must be there.
const VERIFY: &str = "cat *.needs | xargs ls >/dev/null";

/// By path: the mode, and the content.
type Tree = BTreeMap<String, (&'static str, String)>;

/// The lane edits the first lines of files, and others the last, unless they are to clash.
#[derive(Clone, Debug, PartialEq)]
enum Edit {
    Line {
        file: usize,
        line: usize,
        text: String,
    },
    Add {
        path: String,
        text: String,
    },
    Delete(usize),
    Rename(usize),
    Executable(usize),
    Link(String),
    Bump,
}

fn apply(edits: &[Edit], pointers: &[String]) -> Tree {
    let name = |file: &usize| {
        format!(
            "{}{file}",
            if edits.contains(&Edit::Rename(*file)) {
                "moved/f"
            } else {
                "f"
            }
        )
    };
    let lines = |file: usize| {
        (0..9)
            .map(|line| format!("line {line} of the file {file}\n"))
            .collect()
    };
    let mut tree: Tree = (0..FILES)
        .map(|file| (name(&file), ("100644", lines(file))))
        .collect();
    let fixed = [
        (".gitignore", "*.log\n"),
        (
            ".gitmodules",
            "[submodule \"lib\"]\npath = lib\nurl = ../lib.git\n",
        ),
        ("base.needs", ".gitignore\n"),
    ];
    tree.extend(fixed.map(|(path, text)| (path.into(), ("100644", text.into()))));
    tree.insert(
        "lib".into(),
        (
            "160000",
            pointers[usize::from(edits.contains(&Edit::Bump))].clone(),
        ),
    );
    for edit in edits {
        match edit {
            Edit::Line { file, line, text } => {
                let old = format!("line {line} of the file {file}");
                tree.entry(name(file))
                    .and_modify(|(_, content)| *content = content.replace(&old, text));
            }
            Edit::Add { path, text } => {
                _ = tree.insert(path.clone(), ("100644", format!("{text}\n")))
            }
            Edit::Delete(file) => _ = tree.remove(&name(file)),
            Edit::Executable(file) => {
                _ = tree
                    .entry(name(file))
                    .and_modify(|(mode, _)| *mode = "100755")
            }
            Edit::Link(path) => _ = tree.insert(path.clone(), ("120000", "f0".into())),
            Edit::Rename(_) | Edit::Bump => {}
        }
    }
    tree
}

struct History {
    rng: Rng,
    /// Each state of the base, as its commits, each with its edits.
    versions: Vec<Vec<Vec<Edit>>>,
    script: Vec<String>,
    edits: Vec<Edit>,
    /// The first version at which the lane's work cannot land, if any.
    clashes_from: Option<usize>,
    /// The files that others have yet to edit.
    untouched: Vec<usize>,
}

impl History {
    fn push(&mut self, change: impl FnOnce(&mut Vec<Vec<Edit>>)) -> String {
        let mut commits = self.versions.last().unwrap().clone();
        change(&mut commits);
        self.versions.push(commits);
        format!("sh $SITE/move {}", self.versions.len() - 1)
    }

    /// Something that others do, and that clashes with nothing.
    fn others(&mut self) -> String {
        let (number, commits) = (self.versions.len(), self.versions.last().unwrap().clone());
        let is_removable =
            |at: &usize| !commits[*at].contains(&Edit::Bump) && commits[*at] != [leak()];
        let removable: Vec<usize> = (0..commits.len()).filter(is_removable).collect();
        let edit = match self.rng.u32(0..6) {
            0 if !removable.is_empty() => {
                let at = removable[self.rng.usize(..removable.len())];
                return self.push(|commits| _ = commits.remove(at));
            }
            1 if commits.len() > 2 => {
                return self.push(|commits| {
                    let last = commits.pop().unwrap();
                    commits.last_mut().unwrap().extend(last);
                });
            }
            2 if !commits.concat().contains(&Edit::Bump) => Edit::Bump,
            3 | 4 if !self.untouched.is_empty() => Edit::Line {
                file: self.untouched.pop().unwrap(),
                line: 8,
                text: format!("theirs-{number}"),
            },
            _ => Edit::Add {
                path: format!("theirs/{number}"),
                text: format!("theirs-{number}"),
            },
        };
        self.push(|commits| commits.push(vec![edit]))
    }

    /// The lane edits files 0 to 4, each once. It deletes only file 5, which others leave alone.
    fn edit(&mut self, step: usize) -> String {
        let (file, text) = (step % 5, format!("mine-{step}"));
        let (edit, script) = match self.rng.u32(0..7) {
            0 if step < 5 => (
                Edit::Rename(file),
                format!("mkdir -p moved; mv f{file} moved/"),
            ),
            1 if step < 5 => (Edit::Executable(file), format!("chmod +x f{file}")),
            2 | 3 if step < 5 => (
                Edit::Line {
                    file,
                    line: 0,
                    text: text.clone(),
                },
                format!("sed -i '1s/.*/{text}/' f{file}"),
            ),
            4 if !self.edits.contains(&Edit::Delete(5)) => (Edit::Delete(5), "rm f5".into()),
            5 => (
                Edit::Link(format!("link{step}")),
                format!("ln -s f0 link{step}"),
            ),
            _ => (
                Edit::Add {
                    path: format!("new/{step}"),
                    text: text.clone(),
                },
                format!("mkdir -p new; echo {text} > new/{step}"),
            ),
        };
        self.edits.push(edit);
        script
    }

    fn sync(&mut self) -> String {
        let ways = [
            "git pull -q --rebase origin main",
            "git pull -q --no-rebase --no-edit origin main",
            "git fetch -q; git rebase -q origin/main",
        ];
        let way = ways[self.rng.usize(..3)];
        match self.rng.bool() {
            true => format!("git add -A; git commit -q --allow-empty -m Before; {way}"),
            false => {
                format!(
                    "touch stashed; git stash -qu; git submodule -q update; {way}; git stash pop -q; rm stashed"
                )
            }
        }
    }

    /// Work of the lane's, and perhaps a push of others, that cannot both land.
    fn clash(&mut self) -> String {
        let add = |path: &str, text: &str| Edit::Add {
            path: path.into(),
            text: text.into(),
        };
        let (edit, push) = match self.rng.u32(0..4) {
            0 => (add("clash.needs", "mine.log"), "touch mine.log".into()),
            1 => (
                add("clash.needs", "f9"),
                self.push(|commits| commits.push(vec![Edit::Delete(9)])),
            ),
            2 => (
                add("clash", "mine-clash"),
                self.push(|commits| commits.push(vec![add("clash", "theirs")])),
            ),
            _ => (
                add("leak", "mine-leak"),
                self.push(|commits| {
                    commits
                        .iter_mut()
                        .for_each(|it| it.retain(|edit| *edit != leak()))
                }),
            ),
        };
        let Edit::Add { path, text } = &edit else {
            unreachable!()
        };
        self.script.push(format!("echo {text} > {path}"));
        self.clashes_from = Some(if push.starts_with("touch") {
            0
        } else {
            self.versions.len() - 1
        });
        self.edits.push(edit);
        push
    }
}

fn leak() -> Edit {
    Edit::Add {
        path: "leak".into(),
        text: "a key".into(),
    }
}

/// For `git fast-import`. Versions share the commits that they have in common.
fn import(versions: &[Vec<Vec<Edit>>], pointers: &[String]) -> String {
    let mut stream = String::new();
    for (number, commits) in versions.iter().enumerate() {
        for count in 0..=commits.len() {
            stream += &format!(
                "commit refs/versions/{number}\ncommitter P <p@example.com> {} +0000\ndata 6\nTheirs\ndeleteall\n",
                1_700_000_000 + count
            );
            for (path, (mode, content)) in apply(&commits[..count].concat(), pointers) {
                stream += &match mode {
                    "160000" => format!("M {mode} {content} {path}\n"),
                    _ => format!(
                        "M {mode} inline {path}\ndata {}\n{content}\n",
                        content.len()
                    ),
                };
            }
        }
    }
    stream
}

fn read_clone(site: &Site) -> Tree {
    let listed = site
        .shell("git clone -q remote.git fresh && git -C fresh ls-tree -r HEAD")
        .exits(0)
        .stdout;
    let entry = |line: &str| {
        let (words, path) = line.split_once('\t').unwrap();
        let (words, file): (Vec<_>, _) =
            (words.split(' ').collect(), site.path("fresh").join(path));
        let mode = ["100644", "100755", "120000", "160000"]
            .into_iter()
            .find(|mode| *mode == words[0])
            .unwrap();
        let content = match mode {
            "160000" => words[2].into(),
            "120000" => std::fs::read_link(file)
                .unwrap()
                .to_string_lossy()
                .into_owned(),
            _ => std::fs::read_to_string(file).unwrap(),
        };
        (path.to_owned(), (mode, content))
    };
    listed.lines().map(entry).collect()
}

/// Gives how it ended, for the totals.
fn play(seed: u64) -> &'static str {
    let mut site = Site::new();
    let first = vec![
        vec![leak()],
        vec![Edit::Add {
            path: "early".into(),
            text: "theirs-0".into(),
        }],
    ];
    let mut history = History {
        rng: Rng::with_seed(seed),
        versions: vec![first],
        script: Vec::new(),
        edits: Vec::new(),
        clashes_from: None,
        untouched: vec![0, 1, 2, 3, 4, 6],
    };
    history.rng.shuffle(&mut history.untouched);
    for step in 0..history.rng.usize(1..7) {
        let edit = history.edit(step);
        history.script.push(edit);
        for _ in 0..history.rng.u32(0..4) {
            let more = match history.rng.u32(0..8) {
                0 | 1 => "git add -A; git commit -q --allow-empty -m Mine".into(),
                2 => "touch ignored.log; chmod 700 by-setup".into(),
                3 | 4 => history.sync(),
                _ => history.others(),
            };
            history.script.push(more);
        }
    }
    // Others also push while the lane verifies, and once its branch is there.
    let mut late = [(); 3].map(|()| String::new());
    for push in &mut late[..2] {
        *push = if history.rng.u32(0..3) == 0 {
            history.others()
        } else {
            String::new()
        };
    }
    if history.rng.u32(0..5) == 0 {
        let push = history.clash();
        let when = if push.starts_with("touch") {
            2
        } else {
            history.rng.usize(..3)
        };
        late[when] += &format!("\n{push}");
    }

    let lib = "git init -q lib.git && cd lib.git && for n in 1 2; do git commit -q --allow-empty -m $n; git rev-parse HEAD; done";
    site.write(".gitconfig", "[user]\nname = Dev\nemail = dev@example.test\n[protocol \"file\"]\nallow = always\n[init]\ndefaultBranch = main\n");
    let pointers: Vec<String> = site
        .shell(lib)
        .exits(0)
        .stdout
        .lines()
        .map(String::from)
        .collect();
    site.write("stream", import(&history.versions, &pointers));
    site.write("move", "test $1 -gt $(cat $SITE/version) || exit 0; echo $1 > $SITE/version; git --git-dir=$SITE/remote.git update-ref refs/heads/main refs/versions/$1");
    site.shell("git init -q --bare remote.git && git -C remote.git fast-import --quiet < stream && echo -1 > version && sh move 0").exits(0);
    site.hook(
        "post-receive",
        &format!("grep -q refs/heads/main && exit\n{}", late[1]),
    );
    site.write("verify", format!("{}\n{VERIFY}", late[0]));
    site.write(
        "work",
        format!(
            "{}\n{}\ntouch $SITE/finished",
            history.script.join("\n"),
            late[2]
        ),
    );

    let rng = &mut history.rng;
    let method = ["squash", "merge", "rebase"][rng.usize(..3)];
    let setup = format!(
        "echo junk > by-setup{}",
        if rng.bool() {
            "; git submodule -q update --init"
        } else {
            ""
        }
    );
    let mut work = "run: sh -e $SITE/work";
    if rng.u32(0..4) == 0 {
        let path = std::env::var("PATH").unwrap();
        site.agent_in_a_repo(&format!(
            "mkdir $SITE/once 2>/dev/null && PATH={path} sh -e $SITE/work >&2; test -e $SITE/finished || exit"
        ));
        site.shell(&format!(
            "PATH={path}; ln -s $(command -v basename) $(command -v uname) bin/"
        ))
        .exits(0);
        work = "agent: claude, isolate: none, prompt: Work.";
    }
    let lanes = site.land(&format!("merge: {{ method: {method} }}\nlanes: {{ a: {{ land: merge, setup: '{setup}', verify: sh $SITE/verify, {work} }} }}"));
    judge(seed, &site, &history, &pointers, &lanes["a"])
}

fn assert_same(found: &Tree, expected: &Tree, told: &str) {
    for path in found.keys().chain(expected.keys()) {
        assert_eq!(found.get(path), expected.get(path), "{path}: {told}");
    }
}

fn judge(
    seed: u64,
    site: &Site,
    history: &History,
    pointers: &[String],
    lane: &Value,
) -> &'static str {
    let version: usize = site.read("version").trim().parse().unwrap();
    let (theirs, found) = (history.versions[version].concat(), read_clone(site));
    let told = format!(
        "LANEWAY_HISTORY={seed}, {}: {}\n{}\n{}",
        lane["state"],
        lane["detail"],
        site.read("b.yaml"),
        site.read("work")
    );
    let clashes = history.clashes_from.is_some_and(|from| version >= from);

    if lane["state"] == "succeeded" {
        assert!(!clashes, "it landed over a clash: {told}");
        assert_same(
            &found,
            &apply(&[theirs, history.edits.clone()].concat(), pointers),
            &told,
        );
        site.shell(&format!("cd fresh && {VERIFY}")).exits(0);
        let strangers = site.git(&format!(
            "log --author=p@example.com --format=%H main --not refs/versions/{version}"
        ));
        assert_eq!(strangers, "", "a removed commit is back: {told}");
        return "landed";
    }

    assert_same(&found, &apply(&theirs, pointers), &told);
    // The lane's own `git pull` has met a conflict.
    if !site.path("finished").exists() {
        return "stopped by itself";
    }
    assert!(clashes, "it met no conflict: {told}");
    let (saved, branch) = (
        &lane["saved"],
        lane["saved"]["branch"].as_str().or(lane["branch"].as_str()),
    );
    let (place, branch) = (
        saved["path"].as_str().unwrap_or("remote.git"),
        branch.unwrap_or_else(|| panic!("nothing is saved: {told}")),
    );
    for edit in &history.edits {
        if let Edit::Line { text, .. } | Edit::Add { text, .. } = edit {
            assert_eq!(
                site.shell(&format!("git -C {place} grep -q ^{text}$ {branch}"))
                    .code,
                Some(0),
                "{text} is lost: {told}"
            );
        }
    }
    "kept out"
}

#[test]
fn what_lands_is_the_lanes_own_change_and_what_does_not_can_be_got_back() {
    let number = |name: &str| {
        std::env::var(name)
            .ok()
            .map(|value| value.parse::<u64>().unwrap())
    };
    let seeds = number("LANEWAY_HISTORY")
        .map_or(0..number("LANEWAY_HISTORIES").unwrap_or(60), |seed| {
            seed..seed + 1
        });
    let (next, totals) = (
        AtomicU64::new(seeds.start),
        Mutex::new(BTreeMap::<&str, u64>::new()),
    );
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                while let seed = next.fetch_add(1, Ordering::Relaxed)
                    && seeds.contains(&seed)
                {
                    let ending = play(seed);
                    *totals.lock().unwrap().entry(ending).or_default() += 1;
                }
            });
        }
    });
    let totals = totals.into_inner().unwrap();
    println!("{totals:?}");
    assert!(
        seeds.end - seeds.start < 60
            || (totals["landed"] > totals["kept out"]
                && totals.get("stopped by itself") < totals.get("kept out"))
    );
}
