//! Names in a git repository, and what makes a repository's settings safe to give to `git`.
//! Each check answers in words that follow the text that it refuses.

use laneway_proto::{ChangeRecord, Landed, Repo, Saved, Stored};

use crate::limits::ID_BYTES;

pub const GITHUB_API_URL: &str = "https://api.github.com";
/// Where Gitea has its API.
pub const GITEA_API: &str = "/api/v1";
pub const MILESTONES: &str = "milestone/";
/// The start of the tag around an imported issue's text.
pub const ISSUE_TAG: &str = "issue-data";

/// The code of a deferral for a remote or a forge that is out of reach.
pub const OUTAGE_CODE: &str = "remote";

/// The size of a change, as in `3 files, +40 -2`.
pub fn show_size(change: &ChangeRecord) -> String {
    format!(
        "{}, +{} -{}",
        crate::text::count(change.files, "file"),
        change.additions,
        change.deletions
    )
}

/// The part of an imported prompt that the issue says. Any other prompt is returned whole.
pub fn own_words(prompt: &str) -> &str {
    let issue = || {
        prompt
            .split_once(&format!("<{ISSUE_TAG}"))?
            .1
            .split_once("Title: ")?
            .1
            .rsplit_once("</")
    };
    issue().map_or(prompt, |(words, _)| words)
}

/// An id as one part of a branch's name. Git refuses some uses of a dot, and no id has a `+`.
pub fn branch_part(id: &str) -> String {
    if check_branch(id).is_ok() {
        id.into()
    } else {
        id.replace('.', "+")
    }
}

/// The lane's part of a branch's name. For `nightly@3` and `api`, it is `nightly-3/api`.
pub fn lane_path(batch: &str, lane: &str) -> String {
    format!(
        "{}/{}",
        branch_part(&batch.replace('@', "-")),
        branch_part(lane)
    )
}

/// Checks a branch's name by the rules of `git check-ref-format --branch`.
pub fn check_branch(name: &str) -> Result<(), String> {
    let is_part =
        |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
    let is_name = name.split('/').all(is_part)
        && !name.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c))
        && !(name.contains("..")
            || name.contains("@{")
            || name.ends_with('.')
            || name.starts_with('-')
            || name == "@")
        && name.len() <= ID_BYTES;
    if is_name {
        Ok(())
    } else {
        Err("is not a name that git allows".into())
    }
}

/// Whether the word starts as GitHub's tokens do.
pub fn is_a_token(word: &str) -> bool {
    ["ghp_", "ghs_", "gho_", "ghu_", "github_pat_"]
        .iter()
        .any(|start| word.starts_with(start))
}

pub fn check_url(text: &str) -> Result<(), String> {
    let is_helper = text
        .split_once("::")
        .is_some_and(|(name, _)| name.bytes().all(|b| b.is_ascii_alphanumeric()));
    if text.is_empty()
        || text.len() > 2048
        || text.starts_with('-')
        || text.contains(char::is_control)
        || is_helper
    {
        return Err("is not the URL or path of a git repository".into());
    }

    if url::Url::parse(text).is_ok_and(|url| url.password().is_some() || is_a_token(url.username()))
    {
        Err(
            "holds a password, which would be stored; use `forge.token`, or git's own credentials"
                .into(),
        )
    } else {
        Ok(())
    }
}

/// Whether git takes the URL for a path: it has no scheme, and no `host:` before its first slash.
pub fn is_path(url: &str) -> bool {
    url.split('/')
        .next()
        .is_some_and(|first| !first.contains(':'))
}

pub fn check_name(name: &str) -> Result<(), String> {
    let is_part =
        |part: &str| crate::ids::check_id(part).is_ok() && !part.bytes().all(|b| b == b'.');
    let is_name = name
        .split_once('/')
        .is_some_and(|(owner, name)| is_part(owner) && is_part(name));
    if is_name {
        Ok(())
    } else {
        Err("is not OWNER/NAME".into())
    }
}

/// The host and the `OWNER/NAME` of a remote URL.
pub fn host_and_name(url: &str) -> Option<(String, String)> {
    let (host, path) = match url.split_once("://") {
        Some((_, rest)) => rest.split_once('/')?,
        None if is_path(url) => return None,
        None => url.split_once(':')?,
    };
    let host = host.rsplit('@').next()?.split(':').next()?.to_lowercase();
    let name = path.trim_matches('/').trim_end_matches(".git");
    check_name(name).ok().map(|()| (host, name.into()))
}

/// The address of the web site that has this remote, as in `https://git.example.com`.
pub fn site(url: &str) -> Option<String> {
    let (host, _) = host_and_name(url).filter(|(host, _)| !host.is_empty())?;
    let web = url::Url::parse(url)
        .ok()
        .filter(|it| it.scheme().starts_with("http"));
    Some(web.map_or(format!("https://{host}"), |it| {
        it.origin().ascii_serialization()
    }))
}

/// Where the API of GitHub, or of an Enterprise server on this host, is.
pub fn api_url(host: &str) -> String {
    if is_github(host) {
        GITHUB_API_URL.into()
    } else {
        format!("https://{host}/api/v3")
    }
}

pub fn is_github(host: &str) -> bool {
    ["github.com", "www.github.com", "ssh.github.com"].contains(&host)
}

/// A key for a repository, which is the same for the usual ways to write its URL.
pub fn identity(url: &str) -> String {
    let plain = || {
        url.trim_start_matches("file://")
            .trim_end_matches('/')
            .into()
    };
    host_and_name(url)
        .filter(|(host, _)| !host.is_empty())
        .map_or_else(plain, |(host, name)| {
            format!("{host}/{}", name.to_lowercase())
        })
}

/// The forge's page for a commit, by the repository's URL or by that of one of its pull requests.
pub fn commit_url(url: &str, pull_url: &str, commit: &str) -> String {
    let of_the_pull = pull_url.rsplitn(3, '/').nth(2).map(String::from);
    let on_github = || {
        let (host, name) = host_and_name(url)?;
        is_github(&host).then(|| format!("https://github.com/{name}"))
    };

    let page = of_the_pull.or_else(on_github);
    page.map(|page| format!("{page}/commit/{commit}"))
        .unwrap_or_default()
}

/// Shows a script without the shell that runs it.
pub fn show_command(argv: &[String]) -> String {
    match argv {
        [_, .., flag, script] if flag.starts_with('-') && flag.ends_with('c') => {
            script.trim_end().into()
        }
        words => words.join(" "),
    }
}

pub fn show_landed(
    Landed {
        branch,
        base,
        merged,
        commit,
        pr,
        ..
    }: &Landed,
) -> String {
    let pull = if *pr > 0 {
        format!(" (pull request {pr})")
    } else {
        String::new()
    };
    if *merged {
        format!("merged into {base} as {commit:.12}{pull}")
    } else {
        format!("pushed to {branch}{pull}")
    }
}

/// Says where work is saved, in words that follow "its work is".
pub fn show_saved(saved: &Saved, worker: &str) -> String {
    let Saved { branch, place, .. } = saved;
    let stored = "in the blob store, from which `laneway checkout` gets it";
    match (saved.stored(), branch.is_empty(), place.is_empty()) {
        (Stored::Bundle, _, true) => {
            format!("saved on the remote, in the branch {branch}, and {stored}")
        }
        (Stored::Bundle, _, false) => {
            format!("saved in the branch {branch} of {place}, on {worker}, and {stored}")
        }
        (Stored::Checkpoint, ..) => format!("saved {stored}"),
        (Stored::No, true, _) => format!("saved in the folder {place}, on {worker}"),
        (Stored::No, _, true) => format!("saved on the remote, in the branch {branch}"),
        (Stored::No, _, false) => format!("saved in the branch {branch} of {place}, on {worker}"),
    }
}

/// Checks a repository's settings as a client has sent them.
pub fn check(repo: &Repo) -> Result<(), String> {
    let named = |field: &'static str| move |cause| format!("`repo.{field}` {cause}");
    check_url(&repo.url).map_err(named("url"))?;
    for (field, name) in [
        ("base", &repo.base),
        ("ref", &repo.r#ref),
        ("ref", &repo.pinned),
    ] {
        if !name.is_empty() {
            check_branch(name).map_err(named(field))?;
        }
    }

    let Some(forge) = &repo.forge else {
        return Ok(());
    };
    check_name(&forge.repo).map_err(named("forge.repo"))?;

    crate::urls::check_url(&forge.api_url).map_err(named("forge.api_url"))?;
    crate::ids::check_id(&forge.token).map_err(named("forge.token"))
}

/// True for the name of a branch that Laneway has made for a lane.
pub fn is_a_lanes_branch(name: &str) -> bool {
    name.starts_with("laneway")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn git_allows(branch: &str) -> bool {
        let mut git = std::process::Command::new("git");
        git.args(["check-ref-format", &format!("refs/heads/{branch}")])
            .status()
            .unwrap()
            .success()
    }

    #[test]
    fn each_usual_form_of_a_url_names_the_same_repository() {
        for url in [
            "git@github.com:Acme/shop.git",
            "https://github.com/acme/shop/",
            "ssh://git@github.com:22/acme/shop.git",
        ] {
            assert_eq!(identity(url), "github.com/acme/shop");
        }
        assert_eq!(identity("file:///srv/shop.git"), identity("/srv/shop.git/"));
    }

    proptest! {
        #![proptest_config(Config { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn git_agrees_on_what_is_a_name(name in "(a|é|/|\\.|\\.lock|@|\\{|~|a|a){2,5}") {
            prop_assert_eq!(check_branch(&name).is_ok(), git_allows(&name));
        }

        #[test]
        fn every_lane_has_a_branch(batch in "(a|\\.|-|lock){1,4}", lane in "(a|\\.|-|lock){1,4}") {
            let branch = format!("laneway/{}", lane_path(&format!("{batch}@1"), &lane));
            prop_assert!(git_allows(&branch));
        }
    }
}
