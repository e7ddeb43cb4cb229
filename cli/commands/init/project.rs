//! Finds out what the clone around the current folder is: its remote, its forge and its tests.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use laneway_model::repo;
use serde_json::Value;

pub struct Remote {
    pub url: String,
    /// `OWNER/NAME`.
    pub name: String,
    /// The forge's kind and its API, unless the URL tells them.
    pub forge: Option<(&'static str, String)>,
}

pub struct Tests {
    pub setup: Option<&'static str>,
    pub verify: &'static str,
}

fn git(args: &[&str]) -> Option<String> {
    let output = Command::new("git")
        .args(args)
        .stdin(Stdio::null())
        .output()
        .ok()?;
    output
        .status
        .success()
        .then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}

pub fn root() -> Option<PathBuf> {
    git(&["rev-parse", "--show-toplevel"]).map(PathBuf::from)
}

/// The file may be committed, so a token in the remote's URL must not get there.
fn without_credentials(url: &str) -> String {
    match url
        .split_once("://")
        .filter(|(scheme, _)| scheme.starts_with("http"))
    {
        Some((scheme, rest)) => {
            let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
            format!(
                "{scheme}://{}/{path}",
                host.rsplit('@').next().unwrap_or(host)
            )
        }
        None => url.into(),
    }
}

/// The error says why there is none whose issues Laneway could read.
pub async fn remote() -> Result<Remote, String> {
    let remotes = git(&["remote"]).unwrap_or_default();
    let chosen = remotes
        .lines()
        .find(|name| *name == "origin")
        .or(remotes.lines().next());
    let url = chosen
        .and_then(|name| git(&["remote", "get-url", name]))
        .ok_or("this clone has no remote")?;
    let url = without_credentials(&url);

    let on_a_host = repo::host_and_name(&url).filter(|(host, _)| !host.is_empty());
    let (host, name) = on_a_host.ok_or("this clone's remote is on no forge")?;
    let gitea_api = repo::site(&url).unwrap_or(format!("https://{host}")) + repo::GITEA_API;
    let is_enterprise =
        host.contains("github") || std::env::var("GH_HOST").is_ok_and(|it| it == host);

    let forge = if repo::is_github(&host) {
        None
    } else if laneway_forge::is_gitea_at(&gitea_api).await {
        Some(("gitea", gitea_api))
    } else if is_enterprise {
        Some(("github", repo::api_url(&host)))
    } else {
        return Err(format!(
            "{host} does not answer as Gitea or Forgejo, and GH_HOST does not name it as a GitHub"
        ));
    };
    Ok(Remote { url, name, forge })
}

/// A project's own `test` target goes before what its language usually has.
pub fn tests(root: &Path) -> Option<Tests> {
    let read = |name: &str| std::fs::read_to_string(root.join(name)).unwrap_or_default();
    let has = |name: &str| root.join(name).exists();
    let has_a_target = |name: &str| read(name).lines().any(|line| line.starts_with("test:"));
    let package: Value = serde_json::from_str(&read("package.json")).unwrap_or_default();
    let has_a_script = package["scripts"]["test"]
        .as_str()
        .is_some_and(|it| !it.contains("no test specified"));
    let is_python = ["pyproject.toml", "setup.py", "pytest.ini", "tox.ini"]
        .into_iter()
        .any(has);

    let (setup, verify) = if has_a_target("Makefile") {
        (None, "make test")
    } else if has_a_target("justfile") {
        (None, "just test")
    } else if has("Cargo.toml") {
        (None, "cargo test")
    } else if has("go.mod") {
        (None, "go test ./...")
    } else if has_a_script && has("pnpm-lock.yaml") {
        (Some("pnpm install --frozen-lockfile"), "pnpm test")
    } else if has_a_script && has("yarn.lock") {
        (Some("yarn install --frozen-lockfile"), "yarn test")
    } else if has_a_script && has("package-lock.json") {
        (Some("npm ci"), "npm test")
    } else if has_a_script {
        (Some("npm install --no-package-lock"), "npm test")
    } else if is_python && has("uv.lock") {
        (None, "uv run pytest")
    } else if is_python && has("poetry.lock") {
        (Some("poetry install"), "poetry run pytest")
    } else if is_python {
        (None, "python3 -m pytest")
    } else if has("gradlew") {
        (None, "./gradlew test")
    } else if has("pom.xml") {
        (None, "mvn -B test")
    } else if has("Gemfile") && has("Rakefile") {
        (Some("bundle install"), "bundle exec rake")
    } else {
        return None;
    };
    Some(Tests { setup, verify })
}
