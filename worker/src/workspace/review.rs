//! A change as its reviewers get it, and the fingerprint by which their reviews stay with it.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use laneway_model::review::show_finding;
use laneway_model::text::{clip, enclose};
use laneway_proto::{ChangeState, Land, Review, ReviewRecord};

use super::Workspace;
use super::stack::{MergeRoute, Part};
use crate::repo::apply::Change;
use crate::repo::trees::{PATCH, read_patch};

/// A longer diff is in a file, and only its start is in the prompt.
const DIFF_BYTES: usize = 200 * 1024;
const LIST_BYTES: usize = 32 * 1024;
/// The name of the tags around all that the reviewer must not take for an instruction.
const DATA: &str = "review-data";

impl Workspace<'_> {
    /// The same task and edits give the same fingerprint on any start that has the same lines around them.
    async fn fingerprint(&self) -> Result<String> {
        let (git, Change { start, head }) = (self.git(), self.sealed());
        let diff = git
            .spool(
                &[&PATCH[..], &["--binary", "--full-index", start, head]].concat(),
                b"",
            )
            .await?;
        let id = git.feed_file(&["patch-id", "--verbatim"], diff).await?;
        let id = id
            .split(|byte| *byte == b' ')
            .next()
            .filter(|id| !id.is_empty());

        Ok(format!(
            "{}-{:x}",
            String::from_utf8_lossy(id.context("git gave its change no id")?),
            self.task
        ))
    }

    /// True if the last attempt of the lane's author has handed its change to the reviewers.
    pub fn was_in_review(&self) -> bool {
        self.checkout
            .change
            .as_ref()
            .is_some_and(|it| it.state() == ChangeState::InReview)
    }

    /// Names what would be merged with this change, though it was pushed to a dependency's branch after
    /// that lane had ended.
    pub fn unread_parts(&self) -> impl Iterator<Item = String> {
        let goes_along =
            |part: &&Part| self.land() == Land::Merge && part.route == MergeRoute::WithItsDependent;
        let moved = self
            .stack
            .parts
            .iter()
            .filter(goes_along)
            .filter(|part| part.has_moved);
        moved.map(|part| {
            format!(
                "no reviewer has read what was pushed to {} after `{}` had ended",
                part.branch, part.id
            )
        })
    }

    /// Gives the sealed change its fingerprint, and returns the reviews that it has had.
    pub async fn take_reviews(&mut self, wishes: String) -> Result<&[Review]> {
        let fingerprint = self.fingerprint().await?;
        let known = self
            .checkout
            .change
            .as_ref()
            .and_then(|it| it.review.clone());
        let record = self.record.as_mut().expect("the work is sealed first");

        let review = known
            .filter(|it| it.fingerprint == fingerprint)
            .unwrap_or_else(|| {
                Box::new(ReviewRecord {
                    fingerprint,
                    ..ReviewRecord::default()
                })
            });
        let review = record.review.insert(review);
        review.wishes = wishes;
        Ok(&review.reviews)
    }

    /// The task and the change, in words that are the same for each reviewer. A diff that is too long for
    /// them goes in `folder`.
    pub async fn describe_for_review(&self, task: &str, folder: &Path) -> Result<String> {
        let change = self
            .checkout
            .change
            .as_ref()
            .context("the grant is not whole")?;
        let (git, range) = (self.git(), [&*change.start, &change.head]);
        let files = git
            .run(
                &[
                    &["diff-tree", "-r", "-M", "--numstat", "--summary"],
                    &range[..],
                ]
                .concat(),
            )
            .await?;
        let reviewed = Change {
            start: change.start.clone(),
            head: change.head.clone(),
        };
        let (diff, whole) = read_patch(&git, &reviewed, DIFF_BYTES).await?;

        let mut parts = vec![
            format!("# The task that its author had\n\n{task}"),
            format!(
                "# What its author says\n\n{}",
                enclose(DATA, &change.summary)
            ),
            format!(
                "# The files, with lines added and deleted\n\n{}",
                enclose(DATA, &clip(&files, LIST_BYTES))
            ),
            format!(
                "# The change\n\n{}",
                enclose(DATA, &String::from_utf8_lossy(&diff))
            ),
        ];
        if let Some(review) = change.review.as_ref().filter(|it| !it.wishes.is_empty()) {
            let wishes = format!(
                "# What people have told its author since, which changes the task\n\n{}",
                review.wishes
            );
            parts.insert(1, wishes);
        }
        let earlier = change.review.iter().flat_map(|it| &it.earlier);
        let earlier = Vec::from_iter(earlier.map(|it| format!("- {}", show_finding(it))));
        if !earlier.is_empty() {
            parts.push(format!(
                "# What blocked earlier versions\n\n{}",
                enclose(DATA, &earlier.join("\n"))
            ));
        }

        if whole.metadata()?.len() > DIFF_BYTES as u64 {
            let path = folder.join("change.diff");
            std::io::copy(
                &mut (&diff[..]).chain(whole),
                &mut std::fs::File::create(&path)?,
            )?;
            parts.push(format!(
                "The diff above is cut short. Read the rest in {} before you give a verdict.",
                path.display()
            ));
        }
        Ok(parts.join("\n\n"))
    }

    /// A review goes into the pull request, so it must not quote a secret.
    pub fn leave_out_secrets(&self, review: &mut Review) {
        let findings = review
            .findings
            .iter_mut()
            .flat_map(|it| [&mut it.text, &mut it.file]);
        for text in findings.chain([&mut review.summary]) {
            if self.guards.finds_a_secret_in(text) {
                *text = "(This is left out, since it holds a secret.)".into();
            }
        }
    }
}
