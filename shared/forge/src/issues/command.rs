//! A source that is two programs of the user's: one prints issues as JSON, and one is told the news.

use std::io::{Read, Seek, Write};
use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use laneway_model::credentials::secret_variables;
use laneway_model::ids::check_id;
use laneway_model::states::Word;
use laneway_model::text::clip;
use laneway_proto::{Post, SourceSpec};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{About, Issue, IssueSource, Selection, posting};
use crate::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(60);
const OUTPUT_BYTES: u64 = 64 << 20;
/// It leaves room in a lane's id for the number of a further take.
const ID_BYTES: usize = 180;

/// It runs `command` once, so it is for one poll.
pub struct Program {
    source: SourceSpec,
    issues: OnceCell<Vec<Issue>>,
}

impl Program {
    pub fn new(source: &SourceSpec) -> Self {
        Self {
            source: SourceSpec {
                template: None,
                ..source.clone()
            },
            issues: OnceCell::new(),
        }
    }

    /// Files stand in for pipes, which a process that the program leaves behind would hold open.
    async fn run(&self, field: &str, argv: &[String], input: &str) -> Result<String> {
        let cannot = |error| Error::Unusable(format!("its `{field}` cannot be run: {error}"));
        let file = || tempfile::tempfile().map_err(cannot);
        let (mut stdin, stdout, stderr) = (file()?, file()?, file()?);
        stdin
            .write_all(input.as_bytes())
            .and_then(|()| stdin.rewind())
            .map_err(cannot)?;

        let mut command = tokio::process::Command::new(&argv[0]);
        command
            .args(&argv[1..])
            .stdin(Stdio::from(stdin))
            .process_group(0)
            .kill_on_drop(true);
        command
            .stdout(stdout.try_clone().map_err(cannot)?)
            .stderr(stderr.try_clone().map_err(cannot)?);
        secret_variables().for_each(|name| _ = command.env_remove(name));
        // The leader may be another machine than the one that had the batch file.
        if std::path::Path::new(&self.source.dir).is_dir() {
            command.current_dir(&self.source.dir);
        }

        let mut child = command.spawn().map_err(cannot)?;
        let Ok(status) = tokio::time::timeout(TIMEOUT, child.wait()).await else {
            let group = child
                .id()
                .and_then(|id| rustix::process::Pid::from_raw(id as i32));
            _ = group
                .map(|id| rustix::process::kill_process_group(id, rustix::process::Signal::KILL));
            return Err(Error::Unavailable(format!(
                "its `{field}` took more than a minute"
            )));
        };
        let status = status.map_err(cannot)?;

        let mut printed = if status.success() { stdout } else { stderr };
        let mut bytes = Vec::new();
        let read = printed
            .rewind()
            .and_then(|()| printed.take(OUTPUT_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(cannot)? as u64 > OUTPUT_BYTES {
            return Err(Error::Unusable(format!(
                "its `{field}` printed more than the limit of 64 MiB"
            )));
        }
        let printed = laneway_runtime::encoding::decode(bytes)
            .map_err(|error| Error::Unusable(format!("what its `{field}` printed: {error}")))?;

        if status.success() {
            return Ok(printed);
        }
        let last = printed
            .trim()
            .lines()
            .last()
            .unwrap_or("it printed no cause");
        Err(Error::Unusable(format!(
            "its `{field}` failed ({status}): {}",
            clip(last, 400)
        )))
    }

    async fn issues(&self) -> Result<&Vec<Issue>> {
        let list = || async {
            let printed = self.run("command", &self.source.command, "").await?;
            parse(&printed).map_err(|cause| Error::Unusable(format!("its `command` {cause}")))
        };
        self.issues.get_or_try_init(list).await
    }
}

/// Only a whole list counts, since an issue that it lacks is taken for closed. The error follows
/// the program's name.
fn parse(printed: &str) -> Result<Vec<Issue>, String> {
    if printed.trim().is_empty() {
        return Err("printed nothing; for no issues, it prints `[]`".into());
    }
    let listed: Vec<Value> =
        serde_json::from_str(printed).map_err(|error| format!("printed no JSON list: {error}"))?;

    let mut ids = std::collections::BTreeSet::new();
    let mut read = |(at, item): (usize, &Value)| {
        let wrong = |cause: String| format!("printed a wrong item {}: {cause}", at + 1);
        let issue = Issue::read(item).map_err(|error| wrong(error.to_string()))?;
        let id = clip(&issue.id, ID_BYTES);
        check_id(&id).map_err(|cause| wrong(format!("its id `{id}` {cause}")))?;
        if !ids.insert(issue.id.clone()) {
            return Err(wrong(format!("its id `{id}` comes twice")));
        }
        Ok(Issue {
            repo: None,
            ..issue
        })
    };
    listed.iter().enumerate().map(&mut read).collect()
}

#[async_trait]
impl IssueSource for Program {
    async fn list(&self, _selection: &Selection) -> Result<Vec<Issue>> {
        self.issues().await.cloned()
    }

    async fn get(&self, id: &str) -> Result<Option<Issue>> {
        Ok(self
            .issues()
            .await?
            .iter()
            .find(|issue| issue.id == id)
            .cloned())
    }

    async fn tell(&self, post: &Post, about: &About) -> Result<()> {
        if self.source.report.is_empty() {
            return Ok(());
        }
        let news = json!({
            "issue": post.on, "kind": post.kind().word(), "key": post.key, "text": posting::body_of(post),
            "batch": about.batch, "lane": about.lane, "state": about.state, "change": about.change, "pr_url": about.pull_url,
        });

        self.run("report", &self.source.report, &format!("{news}\n"))
            .await
            .map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_list_of_issues_with_sound_ids_is_taken() {
        let ids =
            |printed| parse(printed).map(|all| Vec::from_iter(all.into_iter().map(|it| it.id)));
        assert_eq!(
            ids(r#"[{"id": "ENG-12"}, {"id": 7}]"#).unwrap(),
            ["ENG-12", "7"]
        );

        for (printed, cause) in [
            ("\n", "printed nothing"),
            (r#"{"errorMessages": []}"#, "no JSON list"),
            (r#"[{"id": "a"}"#, "no JSON list"),
            (r#"[{"title": "a"}]"#, "item 1: it has no `id`"),
            (r#"[{"id": "a b"}]"#, "its id `a b`"),
            (
                r#"[{"id": "a"}, {"id": "a"}]"#,
                "item 2: its id `a` comes twice",
            ),
        ] {
            let error = ids(printed).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
