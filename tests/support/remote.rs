//! A real git remote in a test's folder: `remote.git`, with `checkout` as a person's own clone of
//! it.

use serde_json::Value;

use super::site::Site;

/// Asserts a lane's state, and that its detail has these words.
#[track_caller]
pub fn ended(lane: &Value, state: &str, words: &str) {
    let detail = lane["detail"].as_str().unwrap_or_default();
    assert!(
        lane["state"] == state && detail.contains(words),
        "it is not {state} with `{words}`: {lane:#}"
    );
}

/// Enough of an agent's stream for it to have answered, and to succeed.
pub const AGENT: &str =
    "PROMPT=$(cat); echo \"$PROMPT\" >> $SITE/prompts-$LANEWAY_LANE; . $SITE/agent.sh; replay ok";

impl Site {
    /// Its `main` has the file `shared.txt`.
    pub fn with_remote() -> Self {
        let site = Self::new();
        site.make_a_remote();
        site
    }

    pub fn make_a_remote(&self) {
        self.shell("git init -q --bare -b main remote.git && git init -q -b main checkout && git -C checkout remote add origin $SITE/remote.git").exits(0);
        self.push("main", "echo start > shared.txt; echo '*.log' > .gitignore");
    }

    /// With this batch as `b.yaml`, and the remote as its `repo`.
    pub fn on_a_repo(batch: &str) -> Self {
        let site = Self::with_remote();
        site.write("b.yaml", format!("repo: remote.git\n{batch}"));
        site
    }

    /// A person runs the script on this branch, and pushes what comes of it.
    #[track_caller]
    pub fn push(&self, branch: &str, script: &str) {
        let start = format!(
            "git fetch -q && {{ git checkout -q -B {branch} origin/{branch} || git checkout -q -B {branch} origin/main || true; }}"
        );
        let commit = "git add -A && git -c user.name=Person -c user.email=p@example.com commit -q --allow-empty -m 'By hand'";
        self.shell(&format!(
            "cd checkout && {start} && {script} && {commit} && git push -q origin HEAD:refs/heads/{branch}"
        ))
        .exits(0);
    }

    /// What git says in the remote.
    #[track_caller]
    pub fn git(&self, words: &str) -> String {
        self.shell(&format!("git -C remote.git {words}"))
            .exits(0)
            .stdout
            .trim_end()
            .into()
    }

    pub fn branches(&self) -> Vec<String> {
        self.git("for-each-ref --format='%(refname:short)' refs/heads")
            .lines()
            .map(String::from)
            .collect()
    }

    /// The files of a branch, less the two that `main` began with.
    pub fn files_of(&self, branch: &str) -> String {
        self.git(&format!(
            "ls-tree -r --name-only {branch} | grep -vx 'shared.txt\\|.gitignore' || true"
        ))
        .replace('\n', " ")
    }

    /// Whether any object that was ever sent to the remote has this text.
    pub fn was_pushed(&self, text: &str) -> bool {
        self.git("cat-file --batch-all-objects --batch")
            .contains(text)
    }

    /// Runs a batch on the remote as a new run, and gives its lanes by id.
    #[track_caller]
    pub fn land(&self, batch: &str) -> Value {
        self.write("b.yaml", format!("repo: remote.git\n{batch}"));
        self.lanes_after("run b.yaml --new")
    }

    /// Gives the lanes of the command's report by id.
    #[track_caller]
    pub fn lanes_after(&self, words: &str) -> Value {
        let report = self.run(&format!("{words} --json")).json();
        let lanes = report["lanes"]
            .as_array()
            .unwrap_or_else(|| panic!("no lanes in {report}"));
        super::output_schema::check(words, &report);
        lanes
            .iter()
            .map(|lane| (lane["id"].as_str().unwrap().to_owned(), lane.clone()))
            .collect()
    }

    /// The user's own git settings, as `KEY VALUE`.
    #[track_caller]
    pub fn configure_git(&self, settings: &[&str]) {
        settings.iter().for_each(|setting| {
            _ = self
                .shell(&format!("git config --global {setting}"))
                .exits(0)
        });
    }

    pub fn script(&self, path: &str, script: &str) {
        self.write("draft", format!("#!/bin/sh\n{script}\n"));
        self.shell(&format!("command -p install -D -m 755 draft {path}"))
            .exits(0);
    }

    pub fn hook(&self, name: &str, script: &str) {
        self.script(&format!("remote.git/hooks/{name}"), script);
    }

    /// An agent that runs this script in its workspace, with its prompt in `$PROMPT`.
    pub fn agent_in_a_repo(&mut self, script: &str) {
        self.only_programs(
            "sh cat sleep head tail tr grep sed env touch mkdir ls wc find curl git rm mv cp ln chmod seq cut sort xargs bwrap",
        );
        self.fake_agent("claude", AGENT);
        self.write("agent.sh", script);
        self.set("CLAUDE_CODE_OAUTH_TOKEN", "made-up-token");
    }
}

/// For [`Site::agent_in_a_repo`]: it keeps a conversation, runs each line of its prompt that starts with `DO`, mends what a
/// check has named, and settles a conflict.
pub const OBEYS: &str = r#"echo turn >> $SITE/turns-$LANEWAY_LANE
mkdir -p $CLAUDE_CONFIG_DIR/projects/p
echo {} >> $CLAUDE_CONFIG_DIR/projects/p/d1f51172-2c68-442e-ab28-5630ae5ab18f.jsonl
ends() { echo "{\"outcome\": \"$1\", \"detail\": \"$2\", \"needs\": [$3]}" > $LANEWAY_RESULT; }
case "$PROMPT" in *W0511*) echo clean > mended.txt ;; esac
for file in $(grep -ls '^<<<<<<<' *); do echo settled > $file; done
eval "$(echo "$PROMPT" | sed -n 's/^DO //p')"
"#;
