//! Pins a batch's `ref` to a commit, so that all its lanes start from the same one.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use laneway_proto::Repo;

/// Asks the remote which commit `ref` stands for now. A commit's hash is left for the workers to
/// find.
pub fn pin(repo: &mut Repo) -> Result<()> {
    let name = &repo.r#ref;
    let is_hex = name.len() >= 7 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    if name.is_empty() || (is_hex && name.len() >= 40) {
        return Ok(());
    }

    let wanted = [
        format!("refs/heads/{name}"),
        format!("refs/tags/{name}^{{}}"),
        format!("refs/tags/{name}"),
        format!("refs/{name}"),
        name.clone(),
    ];

    let mut git = Command::new("git");
    git.args(["ls-remote", "--", &repo.url])
        .args(&wanted)
        .env("GIT_TERMINAL_PROMPT", "0")
        .stdin(Stdio::null());
    let output = git
        .output()
        .context("`ref` needs `git`, which cannot be run")?;
    let listed = String::from_utf8_lossy(&output.stdout);
    let cause = String::from_utf8_lossy(&output.stderr);
    let find = |wanted: &String| {
        listed
            .lines()
            .filter_map(|line| line.split_once('\t'))
            .find(|(_, name)| name == wanted)
    };
    let found = wanted.iter().find_map(find).map(|(commit, _)| commit);
    let cause = cause.lines().next().unwrap_or("git failed");
    ensure!(
        output.status.success() || is_hex,
        "cannot ask {} for the ref `{name}`: {cause}",
        repo.url
    );
    ensure!(
        found.is_some() || is_hex,
        "{} has no branch or tag `{name}`",
        repo.url
    );
    repo.pinned = found.unwrap_or_default().into();
    Ok(())
}
