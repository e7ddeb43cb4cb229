//! A real git remote in a test's folder: `remote.git`, with `checkout` as a person's own clone of it.

use super::site::Site;

/// Enough of an agent's stream for it to have answered, and to succeed.
pub const AGENT: &str = "PROMPT=$(cat); echo \"$PROMPT\" >> $SITE/prompts-$LANEWAY_LANE; . $SITE/agent.sh; replay ok";

impl Site {
    /// Its `main` has the file `shared.txt`.
    pub fn with_remote() -> Self {
        let site = Self::new();
        site.shell("git init -q --bare -b main remote.git && git init -q -b main checkout && git -C checkout remote add origin $SITE/remote.git").exits(0);
        site.push("main", "echo start > shared.txt; echo '*.log' > .gitignore");
        site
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
        let commit =
            "git add -A && git -c user.name=Person -c user.email=p@example.com commit -q --allow-empty -m 'By hand'";
        self.shell(&format!(
            "cd checkout && {start} && {script} && {commit} && git push -q origin HEAD:refs/heads/{branch}"
        ))
        .exits(0);
    }

    /// What git says in the remote.
    #[track_caller]
    pub fn git(&self, words: &str) -> String {
        self.shell(&format!("git -C remote.git {words}")).exits(0).stdout.trim_end().into()
    }

    pub fn branches(&self) -> Vec<String> {
        self.git("for-each-ref --format='%(refname:short)' refs/heads").lines().map(String::from).collect()
    }

    /// The files of a branch, less the two that `main` began with.
    pub fn files_of(&self, branch: &str) -> String {
        self.git(&format!("ls-tree -r --name-only {branch} | grep -vx 'shared.txt\\|.gitignore' || true"))
            .replace('\n', " ")
    }

    pub fn hook(&self, name: &str, script: &str) {
        self.write("draft", format!("#!/bin/sh\n{script}\n"));
        self.shell(&format!("command -p install -m 755 draft remote.git/hooks/{name}")).exits(0);
    }

    /// An agent that runs this script in its workspace, with its prompt in `$PROMPT`.
    pub fn agent_in_a_repo(&mut self, script: &str) {
        self.only_programs(
            "sh cat sleep head tail tr grep sed env touch mkdir ls wc find curl git rm mv seq cut sort bwrap",
        );
        self.fake_agent("claude", AGENT);
        self.write("agent.sh", script);
        self.set("CLAUDE_CODE_OAUTH_TOKEN", "made-up-token");
    }
}
