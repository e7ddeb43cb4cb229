//! A real Gitea on loopback, with the repository `admin/shop`. `bot` is Laneway, and `reviewer` is
//! a person who may push.

use std::collections::HashMap;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::site::Site;
use super::{ROOT, free_address, http, process, until};

pub struct Gitea {
    pub url: String,
    variables: HashMap<String, String>,
    _folder: tempfile::TempDir,
}

impl Gitea {
    /// The repository gets the `main` of the site's remote, and the site gets the bot's token.
    pub fn start(site: &mut Site) -> Self {
        // The server may run as another user, who can reach no folder of the site.
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        let mut script = Command::new(format!("{ROOT}/tests/support/gitea.sh"));
        script
            .arg(folder.path())
            .arg(free_address().port().to_string());
        assert!(script.status().unwrap().success());

        let exports = std::fs::read_to_string(folder.path().join("env")).unwrap();
        let variables: HashMap<String, String> = exports
            .lines()
            .filter_map(|line| line.strip_prefix("export FORGE_")?.split_once('='))
            .map(|(name, value)| (name.into(), value.into()))
            .collect();

        let gitea = Self {
            url: variables["URL"].clone(),
            variables,
            _folder: folder,
        };

        let repository = json!({ "name": "shop", "private": true, "default_branch": "main" });
        gitea.call("ADMIN", "POST /user/repos", repository);

        for user in ["bot", "reviewer"] {
            let line = format!("PUT /repos/admin/shop/collaborators/{user}");
            gitea.call("ADMIN", &line, json!({ "permission": "write" }));
        }

        site.set("GITEA_TOKEN", gitea.token("BOT"));
        site.shell(&format!(
            "git -C remote.git push -q {} main",
            gitea.git_url()
        ))
        .exits(0);

        let about = || gitea.call("ADMIN", "GET /repos/admin/shop", Value::Null);
        until("Gitea has taken in the push", || about()["empty"] == false);
        gitea
    }

    pub fn token(&self, user: &str) -> &str {
        &self.variables[&format!("{user}_TOKEN")]
    }

    /// With the reviewer's token in it.
    pub fn git_url(&self) -> String {
        let credentials = format!("://reviewer:{}@", self.token("REVIEWER"));
        format!("{}/admin/shop.git", self.url.replace("://", &credentials))
    }

    /// The `repo` of a batch, which leaves it to the server to tell what kind of forge it is.
    pub fn repo(&self) -> String {
        format!(
            "repo: {{ url: '{}/admin/shop.git', forge: {{}} }}",
            self.url
        )
    }

    /// `line` is as in `GET /user`.
    #[track_caller]
    pub fn call(&self, user: &str, line: &str, body: Value) -> Value {
        let (method, path) = line.split_once(' ').unwrap();
        http::call(
            method,
            &format!("{}/api/v1{path}", self.url),
            self.token(user),
            body,
        )
    }

    pub fn let_the_outsider_read(&self) {
        self.call(
            "ADMIN",
            "PUT /repos/admin/shop/collaborators/outsider",
            json!({ "permission": "read" }),
        );
    }

    /// `main` then takes only pull requests with an approval and the check `test`.
    pub fn protect(&self, more: Value) {
        let mut rule = json!({
            "rule_name": "main", "required_approvals": 1, "enable_status_check": true, "status_check_contexts": ["test"],
        });
        rule.as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        self.call("ADMIN", "POST /repos/admin/shop/branch_protections", rule);
    }
}

impl Drop for Gitea {
    fn drop(&mut self) {
        process::signal(self.variables["PID"].parse().unwrap(), Signal::KILL);
    }
}
