//! Talks to a repository's remote, and tells why that failed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use laneway_model::units::show_duration;
use laneway_runtime::token::Secret;

use super::WorkspaceError;
use super::clones::{BRANCH_GONE, CachedClone, RemoteInfo, object_format};
use super::git::{Failure, Git, said};

const TOKEN: &str = "LANEWAY_FORGE_TOKEN";
const KEPT_INFOS: usize = 64;

/// What git, curl, ssh and Git LFS say of a remote that is down, slow or rate-limiting.
const OUTAGES: [&str; 28] = [
    "could not resolve host",
    "could not resolve proxy",
    "temporary failure",
    "no such host",
    "failed to connect",
    "couldn't connect",
    "unable to connect",
    "timed out",
    "i/o timeout",
    "operation too slow",
    "connection refused",
    "connection reset",
    "connection closed",
    "closed by remote host",
    "network is unreachable",
    "no route to host",
    "empty reply from server",
    "transfer closed",
    "returned error: 5",
    "returned error: 408",
    "returned error: 429",
    "rpc failed",
    "early eof",
    "too many requests",
    "rate limit",
    "internal server error",
    "server error:",
    "fatal error in commit_refs",
];

/// What git says of a push, and the cause that this stands for. The first entry that fits counts.
const REFUSALS: [(&[&str], &str); 8] = [
    (
        &[
            "size limit",
            "too large",
            "too big",
            "exceeds maximum",
            "gh001",
            "error: 413",
            "http 413",
        ],
        "it is above a size limit of the remote",
    ),
    (
        &[
            "exists; cannot create",
            "refname conflict",
            "directory file conflict",
        ],
        "another branch's name is in the way",
    ),
    (
        &["currently checked out"],
        "that branch is checked out there; make the remote a bare repository",
    ),
    (
        &["refusing to allow"],
        "the token lacks the right to change workflow files",
    ),
    (
        &["push protection", "cannot contain secrets"],
        "the remote has found a secret in it",
    ),
    (
        &["protected branch", "gh006", "gh013", "rule violations"],
        "a rule protects that branch",
    ),
    (&["hook declined"], "a hook of the remote declined it"),
    (
        &[
            "permission",
            "denied",
            "error: 403",
            "error: 401",
            "authentication failed",
        ],
        "these credentials may not push",
    ),
];

/// True if a `git` that talked to the remote failed on an outage. A remote that refuses a push is
/// up, whatever else its hooks print.
pub fn is_passing(error: &anyhow::Error) -> bool {
    said(error, &OUTAGES)
        && !said(error, REFUSALS[0].0)
        && (!said(error, &["hook declined"]) || said(error, &["rate limit"]))
}

#[derive(Clone)]
pub struct Remote {
    pub clone: Arc<CachedClone>,
    /// A git in the clone, with the credentials.
    pub git: Git,
    pub default_branch: Option<String>,
    object_format: &'static str,
    timeout: Option<Duration>,
}

/// Gives git the forge's token as its password over HTTP. The token is on no command line and in no
/// file.
fn with_credentials(git: Git, url: &str, token: Option<&Secret>) -> Git {
    let site = url::Url::parse(url)
        .ok()
        .filter(|url| url.scheme().starts_with("http"));
    let Some((site, token)) = site
        .map(|url| url.origin().ascii_serialization())
        .zip(token)
    else {
        return git;
    };
    let helper = format!("!f() {{ echo username=x-access-token; echo \"password=${TOKEN}\"; }}; f");
    git.set("credential.helper=")
        .set(format!("credential.{site}.helper={helper}"))
        .with(TOKEN, token.expose().trim())
}

impl Remote {
    /// Asks the remote about itself, once for each batch, and fetches. `timeout` bounds each
    /// exchange with it.
    pub async fn open(
        clone: Arc<CachedClone>,
        batch_uid: &str,
        token: Option<&Secret>,
        timeout: Option<Duration>,
    ) -> Result<Self, WorkspaceError> {
        let git = with_credentials(clone.git(), &clone.url, token);
        let mut this = Self {
            clone,
            git,
            default_branch: None,
            object_format: "",
            timeout,
        };
        let info = this.in_time("fetching", this.info(batch_uid)).await??;
        this.default_branch = info.default_branch;
        this.object_format = info.object_format;
        this.fetch().await?;
        Ok(this)
    }

    async fn info(&self, batch_uid: &str) -> Result<RemoteInfo, WorkspaceError> {
        let mut infos = self.clone.infos.lock().await;
        if let Some((_, info)) = infos.iter().find(|(uid, _)| uid == batch_uid) {
            return Ok(info.clone());
        }

        let git = self
            .git
            .clone()
            .outside()
            .set(format!("remote.origin.url={}", self.clone.url));
        let listed = git
            .run(&["ls-remote", "--symref", "origin", "HEAD", "refs/heads/*"])
            .await;
        let listed = listed.map_err(|error| self.cannot("fetch", error))?;
        let refs: Vec<_> = listed
            .lines()
            .filter_map(|line| line.split_once('\t'))
            .collect();
        let Some((commit, _)) = refs.iter().find(|(value, _)| !value.starts_with("ref: ")) else {
            return Err(WorkspaceError::Failed(format!(
                "{} is empty: it has no commits; push a first one",
                self.clone.url
            )));
        };

        // A bare repository that was only pushed to may name a default branch that it does not
        // have.
        let named = refs
            .iter()
            .filter(|(_, name)| *name == "HEAD")
            .find_map(|(value, _)| value.strip_prefix("ref: refs/heads/"));
        let exists = |branch: &&str| {
            refs.iter()
                .any(|(_, name)| name.strip_prefix("refs/heads/") == Some(branch))
        };
        let default_branch = named
            .into_iter()
            .chain(["main", "master"])
            .find(exists)
            .map(String::from);

        let info = RemoteInfo {
            default_branch,
            object_format: object_format(commit),
        };
        infos.push_front((batch_uid.into(), info.clone()));
        infos.truncate(KEPT_INFOS);
        Ok(info)
    }

    /// Asks for the tips of these branches, and fetches nothing.
    pub async fn ask_for_tips(
        clone: &CachedClone,
        branches: &[String],
    ) -> Result<BTreeMap<String, String>> {
        let git = clone
            .git()
            .outside()
            .set(format!("remote.origin.url={}", clone.url));
        let names: Vec<String> = branches
            .iter()
            .map(|it| format!("refs/heads/{it}"))
            .collect();

        let mut args = vec!["ls-remote", "origin"];
        args.extend(names.iter().map(String::as_str));

        let tip = |line: &String| {
            let (commit, name) = line.split_once('\t')?;
            Some((name.strip_prefix("refs/heads/")?.into(), commit.into()))
        };
        Ok(git.lines(&args).await?.iter().filter_map(tip).collect())
    }

    pub async fn fetch(&self) -> Result<(), WorkspaceError> {
        let fetched = self
            .in_time("fetching", self.clone.fetch(&self.git, self.object_format))
            .await?;
        let is_shallow = match fetched {
            Ok(warnings) => warnings.contains("shallow roots"),
            Err(error) if said(&error, &["shallow roots"]) => true,
            Err(error) if said(&error, &BRANCH_GONE) => {
                return Err(WorkspaceError::Later(
                    format!("cannot fetch {}: {error:#}", self.clone.url),
                    None,
                ));
            }
            Err(error) => return Err(self.cannot("fetch", error)),
        };

        if is_shallow {
            let url = &self.clone.url;
            return Err(WorkspaceError::Failed(format!(
                "{url} is a shallow repository, which lacks part of its history; name the one that it was cloned from, \
                 or run `git fetch --unshallow` there"
            )));
        }
        Ok(())
    }

    /// Asks for a commit that is on no branch. A remote may well refuse that, which is no error.
    pub async fn try_to_fetch(&self, name: &str) -> Result<(), WorkspaceError> {
        let args = [
            "fetch",
            "--quiet",
            "--no-write-fetch-head",
            "--no-tags",
            "--end-of-options",
            "origin",
            name,
        ];
        match self.in_time("fetching", self.git.run(&args)).await? {
            Err(error) if is_passing(&error) => Err(self.cannot("fetch", error)),
            Ok(_) | Err(_) => Ok(()),
        }
    }

    /// Finds out, before any work is done, whether these credentials can push.
    pub async fn check_push(&self, commit: &str, branch: &str) -> Result<(), WorkspaceError> {
        let args = [
            "push",
            "--dry-run",
            "--no-verify",
            "origin",
            &format!("{commit}:refs/heads/{branch}"),
        ];
        let pushed = self.in_time("pushing to", self.git.run(&args)).await?;
        pushed
            .map(drop)
            .map_err(|error| self.cannot("push to", error))
    }

    /// Moves the branch only if it is at `from`. An empty `from` makes the branch, and an empty
    /// `to` deletes it. The inner error is git's own, for [`Remote::refused`].
    pub async fn push(
        &self,
        branch: &str,
        from: &str,
        to: &str,
    ) -> Result<Result<()>, WorkspaceError> {
        self.push_all(&[[branch, from, to]]).await
    }

    /// Makes several such moves, each of which is a branch, `from` and `to`.
    pub async fn push_all(&self, moves: &[[&str; 3]]) -> Result<Result<()>, WorkspaceError> {
        let lease = |[branch, from, _]: &[&str; 3]| {
            format!("--force-with-lease=refs/heads/{branch}:{from}")
        };
        let refspec = |[branch, _, to]: &[&str; 3]| format!("{to}:refs/heads/{branch}");
        let flags = [
            "--porcelain",
            "--no-verify",
            "--no-follow-tags",
            "--no-signed",
            "--recurse-submodules=no",
        ];
        let rest = moves
            .iter()
            .map(lease)
            .chain(["origin".into()])
            .chain(moves.iter().map(refspec));
        let rest = Vec::from_iter(rest);

        let mut args = [&["push"], &flags[..]].concat();
        args.extend(rest.iter().map(String::as_str));

        Ok(self
            .in_time("pushing to", self.git.run(&args))
            .await?
            .map(drop))
    }

    pub fn refused(&self, branch: &str, error: anyhow::Error) -> WorkspaceError {
        if is_passing(&error) || !error.is::<Failure>() {
            return self.cannot("push to", error);
        }
        let cause = REFUSALS.iter().find(|(phrases, _)| said(&error, phrases));
        let cause = cause
            .map(|(_, cause)| format!(", since {cause}"))
            .unwrap_or_default();
        WorkspaceError::NeedsHuman(format!(
            "the push to `{branch}` was refused{cause}: {error:#}"
        ))
    }

    /// True if a push has met another push, or a lock that such a push held for a moment.
    pub fn was_raced(error: &anyhow::Error) -> bool {
        said(
            error,
            &[
                "stale info",
                "cannot lock ref",
                "failed to lock",
                "failed to update ref",
                "fetch first",
            ],
        )
    }

    /// True if the remote wants a linear history.
    pub fn forbids_merges(error: &anyhow::Error) -> bool {
        said(error, &["merge commit", "linear history"])
    }

    pub fn cannot(&self, verb: &str, error: anyhow::Error) -> WorkspaceError {
        let doing = format!("cannot {verb} {}", self.clone.url);
        if !error.is::<Failure>() || said(&error, &["no space left", "read-only file system"]) {
            WorkspaceError::Internal(error.context(doing))
        } else if is_passing(&error) {
            WorkspaceError::Later(format!("{doing}: {error:#}"), None)
        } else {
            WorkspaceError::Failed(format!("{doing}: {error:#}"))
        }
    }

    pub async fn in_time<T>(
        &self,
        doing: &str,
        exchange: impl Future<Output = T>,
    ) -> Result<T, WorkspaceError> {
        let Some(limit) = self.timeout else {
            return Ok(exchange.await);
        };
        let too_slow = |_| {
            WorkspaceError::TimedOut(format!(
                "{doing} {} timed out after {}",
                self.clone.url,
                show_duration(limit)
            ))
        };
        tokio::time::timeout(limit, exchange)
            .await
            .map_err(too_slow)
    }
}
