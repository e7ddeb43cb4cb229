//! The settings that a new [`LocalRepo`](super::LocalRepo) starts with, beyond those of `git init`.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::commits::Committer;
use super::git::{Git, records};

/// The user's settings that decide what a commit holds. None of them can hold a credential.
const CONTENT_SETTINGS: &str =
    r"^(filter\.|merge\.|pull\.|protocol\.|core\.(autocrlf|eol|safecrlf|whitespace)$)";

/// Writes one setting as lines of a config file.
pub fn setting(key: &str, value: &str) -> String {
    let quoted = |text: &str| {
        format!(
            "\"{}\"",
            text.replace('\\', r"\\")
                .replace('"', "\\\"")
                .replace('\n', r"\n")
        )
    };
    let (section, rest) = key.split_once('.').unwrap_or((key, ""));
    match rest.rsplit_once('.') {
        Some((subsection, name)) => format!(
            "[{section} {}]\n\t{name} = {}\n",
            quoted(subsection),
            quoted(value)
        ),
        None => format!("[{section}]\n\t{rest} = {}\n", quoted(value)),
    }
}

pub fn identity(committer: &Committer) -> String {
    setting("user.name", &committer.author.name) + &setting("user.email", &committer.author.email)
}

/// Returns the settings for an isolated lane, which may not see the user's own files, and has no
/// key to sign with.
pub async fn for_isolation(git: &Git) -> Result<String> {
    let listed = git
        .output(&["config", "-z", "--get-regexp", CONTENT_SETTINGS], &[])
        .await?
        .stdout;
    Ok(copy(&listed) + &setting("commit.gpgsign", "false") + &setting("tag.gpgsign", "false"))
}

/// Turns the output of `git config -z` into lines of a config file.
fn copy(listed: &[u8]) -> String {
    let copy = |record: std::borrow::Cow<'_, str>| {
        let (key, value) = record.split_once('\n').unwrap_or((&record, "true"));
        setting(key, value)
    };
    records(listed)
        .map(String::from_utf8_lossy)
        .map(copy)
        .collect()
}

/// Returns the rules by which the user ignores files in every repository.
pub async fn ignore_rules(git: &Git) -> Result<Vec<u8>> {
    let named = git
        .ask(&["config", "--type=path", "core.excludesFile"])
        .await?
        .map(PathBuf::from);
    let settings = std::env::var_os("XDG_CONFIG_HOME")
        .filter(|folder| !folder.is_empty())
        .map(PathBuf::from);
    let usual = settings
        .or_else(|| Some(std::env::home_dir()?.join(".config")))
        .map(|folder| folder.join("git/ignore"));
    Ok(named
        .or(usual)
        .and_then(|file| std::fs::read(file).ok())
        .unwrap_or_default())
}

/// Returns the `.gitconfig` of an isolated lane. It has the name that the user commits under in
/// this folder, and the folders that the user trusts. It is empty where there is no git.
pub async fn for_own_home(folder: &Path) -> String {
    let settings = [
        "config",
        "-z",
        "--get-regexp",
        r"^(user\.(name|email)|init\.defaultbranch|safe\.directory)$",
    ];
    let listed = Git::at(folder)
        .output(&settings, &[])
        .await
        .map(|output| output.stdout)
        .unwrap_or_default();
    copy(&listed)
}
