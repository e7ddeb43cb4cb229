//! Reads commits, and writes them as the user.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result};

use super::git::Git;
use super::{WorkspaceError, message};

#[derive(Clone, PartialEq)]
pub struct Identity {
    pub name: String,
    pub email: String,
    /// The date in git's raw form. An empty date stands for the present time.
    date: String,
}

#[derive(Clone)]
pub struct Commit {
    pub id: String,
    pub tree: String,
    pub parents: Vec<String>,
    pub author: Identity,
    pub committer: Identity,
    pub is_signed: bool,
    pub message: String,
}

impl Identity {
    /// The same person, at the present time.
    pub fn undated(&self) -> Self {
        Self {
            date: String::new(),
            ..self.clone()
        }
    }

    /// Returns the identity for a user whom git does not know, and for commits that nobody sees.
    fn laneway() -> Self {
        Self {
            name: "Laneway".into(),
            email: "laneway@localhost".into(),
            date: String::new(),
        }
    }

    fn parse(line: &str) -> Option<Self> {
        let (name, rest) = line.split_once('<')?;
        let (email, date) = rest.rsplit_once('>')?;
        let name = Some(name.trim())
            .filter(|name| !name.is_empty())
            .unwrap_or("Unknown");
        Some(Self {
            name: name.into(),
            email: email.into(),
            date: format!("@{}", date.trim()),
        })
    }

    async fn ask(git: &Git, variable: &str) -> Option<Self> {
        // With no address at all, git would make an address up from the host's name.
        let has_an_address =
            std::env::var_os("EMAIL").is_some() || git.run(&["config", "user.email"]).await.is_ok();
        let line = git
            .clone()
            .set(format!("user.useConfigOnly={}", !has_an_address))
            .run(&["var", variable])
            .await
            .ok()?;
        Some(Self {
            date: String::new(),
            ..Self::parse(&line)?
        })
    }
}

impl Commit {
    /// Makes an unsigned commit with a fixed author and date, so its id is the same each time.
    pub fn scratch(tree: &str, parents: &[&str]) -> Self {
        let nobody = Identity {
            date: "@1000000000 +0000".into(),
            ..Identity::laneway()
        };
        Self::new(tree, parents, "Scratch", nobody.clone(), nobody)
    }

    /// Makes an unsigned commit by Laneway, with the present date.
    pub fn unsigned(tree: &str, parents: Vec<String>, message: String) -> Self {
        Self {
            parents,
            ..Self::new(
                tree,
                &[],
                &message,
                Identity::laneway(),
                Identity::laneway(),
            )
        }
    }

    fn new(
        tree: &str,
        parents: &[&str],
        message: &str,
        author: Identity,
        committer: Identity,
    ) -> Self {
        let parents = parents.iter().map(|parent| (*parent).into()).collect();
        Self {
            id: String::new(),
            tree: tree.into(),
            parents,
            author,
            committer,
            is_signed: false,
            message: message.into(),
        }
    }

    fn parse(id: &str, raw: &str) -> Option<Self> {
        let (header, message) = raw.split_once("\n\n").unwrap_or((raw, ""));
        let fields = |name: &'static str| {
            header
                .lines()
                .filter_map(move |line| line.strip_prefix(name))
        };
        Some(Self {
            id: id.into(),
            tree: fields("tree ").next()?.into(),
            parents: fields("parent ").map(String::from).collect(),
            author: Identity::parse(fields("author ").next()?)?,
            committer: Identity::parse(fields("committer ").next()?)?,
            is_signed: fields("gpgsig").next().is_some(),
            message: message.into(),
        })
    }

    pub async fn read(git: &Git, id: &str) -> Result<Self> {
        Self::parse(id, &git.run(&["cat-file", "commit", id]).await?)
            .with_context(|| format!("cannot read the commit {id}"))
    }

    /// Reads the commits that `rev-list` gives for these words, parents first.
    pub async fn read_range(git: &Git, range: &[&str]) -> Result<Vec<Self>> {
        let ids = git
            .lines(&[&["rev-list", "--topo-order", "--reverse"], range, &["--"]].concat())
            .await?;
        let parse = |id: &str, _: u64, object: &mut dyn Read| {
            let mut raw = Vec::new();
            object.read_to_end(&mut raw)?;
            Self::parse(id, &String::from_utf8_lossy(&raw))
                .with_context(|| format!("cannot read the commit {id}"))
        };
        read_objects(git, &ids, parse).await
    }

    pub async fn write(&self, git: &Git) -> Result<String> {
        self.write_with(git, "--no-gpg-sign").await
    }

    async fn write_with(&self, git: &Git, signing: &str) -> Result<String> {
        let Self {
            author, committer, ..
        } = self;
        let git = (git.clone())
            .with("GIT_AUTHOR_NAME", &author.name)
            .with("GIT_AUTHOR_EMAIL", &author.email)
            .with("GIT_AUTHOR_DATE", &author.date)
            .with("GIT_COMMITTER_NAME", &committer.name)
            .with("GIT_COMMITTER_EMAIL", &committer.email)
            .with("GIT_COMMITTER_DATE", &committer.date);

        let parents = self.parents.iter().flat_map(|parent| ["-p", parent]);
        let args: Vec<&str> = ["commit-tree", signing, &self.tree]
            .into_iter()
            .chain(parents)
            .collect();
        let message = format!("{}\n", self.message.replace('\0', " ").trim_end());
        Ok(
            String::from_utf8_lossy(&git.feed(&args, message.as_bytes()).await?)
                .trim_end()
                .into(),
        )
    }

    /// Gives the commit the parents that have replaced its own. Returns true if any parent was
    /// replaced.
    pub fn follow(&mut self, replaced: &HashMap<String, String>) -> bool {
        let mut has_moved = false;
        for parent in &mut self.parents {
            if let Some(new) = replaced.get(parent) {
                parent.clone_from(new);
                has_moved = true;
            }
        }
        has_moved
    }
}

/// Reads each object on another thread. `read` gets the object's name, size and content.
pub(super) async fn read_objects<T: Send + 'static>(
    git: &Git,
    ids: &[String],
    mut read: impl FnMut(&str, u64, &mut dyn Read) -> Result<T> + Send + 'static,
) -> Result<Vec<T>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let mut objects = BufReader::new(
        git.spool(&["cat-file", "--batch"], (ids.join("\n") + "\n").as_bytes())
            .await?,
    );
    let count = ids.len();
    let mut next = move || {
        let mut header = String::new();
        objects.read_line(&mut header)?;
        let [id, _, size] = header.split_whitespace().collect::<Vec<_>>()[..] else {
            anyhow::bail!("cannot read an object: {}", header.trim_end());
        };
        let size = size.parse()?;
        let mut content = (&mut objects).take(size);
        let value = read(id, size, &mut content)?;
        let unread = content.limit() as i64;
        objects.seek_relative(unread + 1)?;
        Ok(value)
    };
    tokio::task::spawn_blocking(move || (0..count).map(|_| next()).collect()).await?
}

/// Writes commits in the clone as the user's git would: with the user's identity, and signed if git
/// is set to sign.
#[derive(Clone)]
pub struct Committer {
    pub git: Git,
    pub author: Identity,
    pub committer: Identity,
    pub signs: bool,
}

impl Committer {
    pub async fn new(git: Git) -> Result<Self> {
        let signs = git
            .ask(&["config", "--type=bool", "commit.gpgsign"])
            .await?
            .is_some_and(|value| value == "true");
        let mut this = Self {
            git: git.clone(),
            author: Identity::laneway(),
            committer: Identity::laneway(),
            signs,
        };
        this.take_identity_of(&git).await;
        Ok(this)
    }

    /// Takes over the identity that this repository's git has, if it knows who the user is.
    pub async fn take_identity_of(&mut self, git: &Git) {
        if let Some(committer) = Identity::ask(git, "GIT_COMMITTER_IDENT").await {
            self.author = Identity::ask(git, "GIT_AUTHOR_IDENT")
                .await
                .unwrap_or(committer.clone());
            self.committer = committer;
        }
    }

    pub fn knows_the_user(&self) -> bool {
        self.committer != Identity::laneway()
    }

    pub async fn commit(
        &self,
        tree: &str,
        parents: &[&str],
        message: &str,
    ) -> Result<String, WorkspaceError> {
        self.recommit(Commit::new(
            tree,
            parents,
            message,
            self.author.clone(),
            self.committer.clone(),
        ))
        .await
    }

    /// Writes the commit with the user as its committer. It keeps its author.
    pub async fn recommit(&self, commit: Commit) -> Result<String, WorkspaceError> {
        let commit = Commit {
            committer: self.committer.clone(),
            ..commit
        };
        if !self.signs {
            return Ok(commit.write(&self.git).await?);
        }
        let signed = commit.write_with(&self.git, "--gpg-sign").await;
        signed.map_err(|error| {
            WorkspaceError::NeedsHuman(format!(
                "its worker's git is set to sign commits, and cannot: {error:#}"
            ))
        })
    }

    /// Returns this commit's message, for a commit that takes its place among others. It credits an
    /// author who is not the user.
    pub fn quote(&self, commit: &Commit) -> String {
        let Identity { name, email, .. } = &commit.author;
        if *email == self.author.email || *email == Identity::laneway().email {
            return commit.message.clone();
        }
        message::with_trailers(
            &commit.message,
            [format!("Co-authored-by: {name} <{email}>")],
        )
    }
}
