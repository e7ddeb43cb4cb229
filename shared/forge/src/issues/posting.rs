//! Writes Laneway's comments on a forge, so that doing it twice leaves one.
//!
//! A comment starts with a hidden mark, and is found again by that mark and its author.

use std::collections::BTreeSet;

use laneway_model::issue::version_of;
use laneway_model::states::Word;
use laneway_proto::{Post, PostKind};

use super::{Comment, CommentKind, Discussions};
use crate::pulls::SIGN;
use crate::{Error, Result};

/// What the hidden first line of a comment says.
#[derive(Clone, Copy)]
pub struct Mark<'a> {
    /// The post's kind and its key.
    pub name: &'a str,
    pub version: u64,
}

impl<'a> Mark<'a> {
    /// A comment that only quotes one of Laneway's has no mark.
    pub fn of(comment: &'a Comment) -> Option<Self> {
        let (inside, _) = comment
            .body
            .trim_start()
            .strip_prefix(SIGN)?
            .split_once(" -->")?;
        let (name, version) = inside.rsplit_once(' ')?;
        Some(Self {
            name,
            version: u64::from_str_radix(version, 16).ok()?,
        })
    }
}

pub fn name_of(kind: PostKind, key: &str) -> String {
    format!("{} {key}", kind.word())
}

/// The text of a post, with its mark.
pub fn body_of(post: &Post) -> String {
    let name = name_of(post.kind(), &post.key);
    format!(
        "{SIGN}{name} {:x} -->\n{}",
        version_of(&post.text),
        post.text
    )
}

/// Laneway's own comments among these, without those that repeat an earlier one. It deletes the
/// repeats, which a leader can leave if it is deposed in the middle of a post.
pub async fn own<'a>(
    forge: &dyn Discussions,
    comments: &'a [Comment],
) -> Result<Vec<(&'a Comment, Mark<'a>)>> {
    let mut own = Vec::from_iter(comments.iter().filter_map(|it| Some((it, Mark::of(it)?))));
    if own.is_empty() {
        return Ok(own);
    }
    match forge.own_login().await? {
        Some(login) => own.retain(|(comment, _)| comment.author.login == login),
        None => own.retain(|(comment, _)| comment.author.is_bot),
    }

    let mut names = BTreeSet::new();
    let (first, repeats): (Vec<_>, Vec<_>) = own
        .into_iter()
        .partition(|(_, mark)| names.insert(mark.name));
    for (repeat, _) in repeats
        .into_iter()
        .filter(|(it, _)| it.kind == CommentKind::Plain)
    {
        match forge.delete_comment(&repeat.id).await {
            Ok(()) | Err(Error::Refused { .. }) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(first)
}

pub async fn publish(forge: &dyn Discussions, post: &Post) -> Result<()> {
    if post.kind() != PostKind::Close {
        return comment(forge, post).await;
    }

    let number = post.on.parse().unwrap_or_default();
    if forge.pull(number).await?.is_open {
        // A locked conversation takes no comment, and its pull request is closed all the same.
        match comment(forge, post).await {
            Ok(()) | Err(Error::Refused { .. }) => forge.close_pull(number).await?,
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

async fn comment(forge: &dyn Discussions, post: &Post) -> Result<()> {
    let name = name_of(post.kind(), &post.key);
    let body = body_of(post);
    let mut comments = forge.comments_on(&post.on).await?;
    if post.line.is_some() {
        comments.extend(forge.reviews_on(&post.on).await?);
    }

    let found = own(forge, &comments)
        .await?
        .into_iter()
        .find(|(_, mark)| mark.name == name);
    if let Some((comment, mark)) = found {
        let is_outdated = post.kind() == PostKind::Status && mark.version != version_of(&post.text);
        return if is_outdated {
            forge.edit_comment(&comment.id, &body).await
        } else {
            Ok(())
        };
    }

    // A thread may have been deleted, or its line may be gone.
    if let Some(line) = &post.line {
        match forge.add_to_thread(&post.on, line, &body).await {
            Err(Error::Refused { .. }) => {}
            added => return added,
        }
    }
    forge.add_comment(&post.on, &body).await?;
    own(forge, &forge.comments_on(&post.on).await?)
        .await
        .map(drop)
}
