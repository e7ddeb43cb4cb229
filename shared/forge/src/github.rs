//! GitHub, and GitHub Enterprise Server.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use laneway_model::states::Word;
use laneway_proto::{MergeMethod, PullRequestPolicy};
use laneway_runtime::token::Secret;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{Method, segments, unless_hidden};
use crate::repo_api::RepoApi;
use crate::types::{Permissions, User, allowed_methods, split_message};
use crate::{
    Check, CheckState, Checks, Error, Forge, Merge, NewPull, Pull, Result, Review, Rules, Verdict,
};

/// Tokens of an app, and fine-grained tokens, start so. For them the `permissions` of a repository
/// do not tell what the token may do.
const OPAQUE_TOKENS: [&str; 2] = ["ghs_", "github_pat_"];

/// How often the result of a request to enqueue is asked for, a quarter of a second apart.
const ENQUEUE_POLLS: u32 = 120;

pub struct GitHub {
    repo: RepoApi,
    is_opaque: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Repository {
    permissions: Permissions,
    allow_squash_merge: Option<bool>,
    allow_merge_commit: Option<bool>,
    allow_rebase_merge: Option<bool>,
}

#[derive(Deserialize)]
struct Rule {
    r#type: String,
    #[serde(default)]
    parameters: RuleParameters,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RuleParameters {
    allowed_merge_methods: Option<Vec<String>>,
    required_approving_review_count: u32,
    required_status_checks: Vec<Context>,
    strict_required_status_checks_policy: bool,
}

#[derive(Deserialize)]
struct Context {
    context: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Branch {
    commit: Commit,
    protected: bool,
    protection: Protection,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Commit {
    sha: String,
}

/// A classic branch protection.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Protection {
    required_status_checks: RequiredChecks,
    required_pull_request_reviews: RuleParameters,
    required_linear_history: Switch,
    required_signatures: Switch,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RequiredChecks {
    strict: bool,
    contexts: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Switch {
    enabled: bool,
}

/// A check run, a workflow run or a job.
#[derive(Deserialize)]
struct Run {
    id: u64,
    name: Option<String>,
    conclusion: Option<String>,
    #[serde(default)]
    output: Output,
    app: Option<App>,
    check_suite: Option<Suite>,
    check_suite_id: Option<u64>,
    workflow_id: Option<u64>,
    event: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Output {
    title: Option<String>,
    summary: Option<String>,
    text: Option<String>,
}

#[derive(Deserialize)]
struct App {
    slug: Option<String>,
}

#[derive(Deserialize)]
struct Suite {
    id: u64,
}

#[derive(Deserialize)]
struct Status {
    context: String,
    state: String,
    description: Option<String>,
}

#[derive(Deserialize)]
struct ReviewReply {
    user: Option<User>,
    state: String,
}

#[derive(Deserialize)]
struct Event {
    event: Option<String>,
}

#[derive(Deserialize)]
struct Enqueued {
    status: String,
    #[serde(default)]
    details: EnqueuedDetails,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct EnqueuedDetails {
    uuid: String,
    message: String,
}

impl Run {
    fn state(&self) -> CheckState {
        match self.conclusion.as_deref() {
            None => CheckState::Running,
            Some("success" | "neutral" | "skipped") => CheckState::Passed,
            Some("action_required") => CheckState::NeedsApproval,
            Some(_) => CheckState::Failed,
        }
    }

    fn name(&self) -> String {
        self.name.clone().unwrap_or_default()
    }
}

/// The run with the highest id for each key.
fn newest<K: Ord>(runs: &[Run], key: impl Fn(&Run) -> K) -> Vec<&Run> {
    let mut oldest_first = Vec::from_iter(runs);
    oldest_first.sort_by_key(|run| run.id);

    let by_key: BTreeMap<K, &Run> = oldest_first.into_iter().map(|it| (key(it), it)).collect();
    by_key.into_values().collect()
}

impl GitHub {
    pub fn new(repo: RepoApi, token: &Secret) -> Self {
        let is_opaque = |start: &&str| token.expose().starts_with(start);

        Self {
            repo,
            is_opaque: OPAQUE_TOKENS.iter().any(is_opaque),
        }
    }

    /// Only an administrator may read all of a classic protection. Others get the names of its
    /// checks.
    async fn protection(&self, branch: &str) -> Result<Protection> {
        let path = self.repo.path(&format!("/branches/{}", segments(branch)));
        let shown: Branch = unless_hidden(self.repo.api.get(&path).await)?.unwrap_or_default();

        if !shown.protected {
            return Ok(shown.protection);
        }

        let whole = unless_hidden(self.repo.api.get(&format!("{path}/protection")).await)?;
        Ok(whole.unwrap_or(shown.protection))
    }

    /// A fine-grained token cannot read check runs, and may still read the jobs of Actions.
    async fn jobs(&self, workflow_runs: &[&Run]) -> Result<Vec<Check>> {
        let mut checks = Vec::new();

        for run in workflow_runs {
            let path = self.repo.path(&format!("/actions/runs/{}/jobs", run.id));
            let jobs: Vec<Run> = self.repo.api.list(&path, &[], Some("jobs")).await?;
            checks.extend(jobs.iter().map(|job| self.check(job, true)));
        }

        Ok(checks)
    }

    fn check(&self, run: &Run, is_a_job: bool) -> Check {
        let Output {
            title,
            summary,
            text,
        } = &run.output;
        let texts = [title, summary, text].into_iter().flatten();

        Check {
            name: run.name(),
            state: run.state(),
            log_path: is_a_job.then(|| self.repo.path(&format!("/actions/jobs/{}/logs", run.id))),
            summary: Vec::from_iter(texts.map(String::as_str)).join("\n"),
        }
    }
}

#[async_trait]
impl Forge for GitHub {
    async fn lacking_right(&self) -> Result<Option<String>> {
        let repo = &self.repo.name;
        let found: Repository = match self.repo.api.get(&self.repo.path("")).await {
            Err(error @ Error::Refused { .. }) => {
                return Ok(Some(format!("cannot read {repo} ({error})")));
            }
            found => found?,
        };

        if !self.is_opaque {
            let lacks = found.permissions.push == Some(false);
            return Ok(lacks.then(|| format!("has no permission to push to {repo}")));
        }

        // This request could never open a pull request. The forge refuses it for want of rights
        // before it looks at its content.
        let path = self.repo.path("/pulls");
        let probe = self
            .repo
            .api
            .change(Method::POST, &path, json!({ "head": "", "base": "" }));
        let probe: Result<Value> = probe.await;

        Ok(probe
            .err()
            .filter(|error| matches!(error.status(), Some(401 | 403 | 404)))
            .map(|error| format!("may not open pull requests in {repo} ({error})")))
    }

    async fn rules(&self, branch: &str) -> Result<Rules> {
        let repository: Repository = self.repo.api.get(&self.repo.path("")).await?;
        let protection = self.protection(branch).await?;

        // A private repository on the free plan has no rulesets, and refuses to list them.
        let path = self
            .repo
            .path(&format!("/rules/branches/{}", segments(branch)));
        let listed: Option<Vec<Rule>> = unless_hidden(self.repo.api.list(&path, &[], None).await)?;

        let mut is_linear = protection.required_linear_history.enabled;
        let mut rules = Rules {
            methods: allowed_methods([
                repository.allow_squash_merge,
                repository.allow_merge_commit,
                repository.allow_rebase_merge,
            ]),
            approvals: protection
                .required_pull_request_reviews
                .required_approving_review_count,
            required_checks: protection.required_status_checks.contexts,
            is_strict: protection.required_status_checks.strict,
            needs_signatures: protection.required_signatures.enabled,
            ..Rules::default()
        };

        for Rule { r#type, parameters } in listed.unwrap_or_default() {
            is_linear |= r#type == "required_linear_history";
            rules.needs_signatures |= r#type == "required_signatures";
            rules.has_a_queue |= r#type == "merge_queue";
            rules.is_strict |= parameters.strict_required_status_checks_policy;
            rules.approvals = rules
                .approvals
                .max(parameters.required_approving_review_count);

            let required = parameters.required_status_checks.into_iter();
            rules.required_checks.extend(required.map(|it| it.context));

            if let Some(allowed) = parameters.allowed_merge_methods {
                let is_allowed =
                    |method: &MergeMethod| allowed.iter().any(|it| it == method.word());
                rules.methods.retain(is_allowed);
            }
        }

        if is_linear {
            rules.methods.retain(|method| *method != MergeMethod::Merge);
        }

        // A merge queue tests each pull request on the base, so none has to be up to date.
        rules.is_strict &= !rules.has_a_queue;
        Ok(rules)
    }

    async fn tip(&self, branch: &str) -> Result<String> {
        let path = self.repo.path(&format!("/branches/{}", segments(branch)));
        Ok(self.repo.api.get::<Branch>(&path).await?.commit.sha)
    }

    async fn pull(&self, number: u64) -> Result<Pull> {
        self.repo.pull(number).await
    }

    async fn pulls_from(&self, branch: &str, _bases: &[&str]) -> Result<Vec<Pull>> {
        let head = format!("{}:{branch}", self.repo.owner());
        self.repo.pulls(&[("head", &head), ("state", "all")]).await
    }

    async fn open_pulls_into(&self, branch: &str) -> Result<Vec<Pull>> {
        self.repo
            .pulls(&[("base", branch), ("state", "open")])
            .await
    }

    async fn create_pull(&self, new: &NewPull<'_>) -> Result<Pull> {
        let wanted = json!({
            "title": new.title, "head": new.branch, "base": new.base, "body": new.body, "draft": new.is_draft,
        });

        self.repo.create_pull(wanted).await
    }

    async fn decorate(&self, number: u64, policy: &PullRequestPolicy) -> Result<()> {
        if !policy.labels.is_empty() {
            self.repo
                .add_labels::<Value>(number, &policy.labels)
                .await?;
        }

        self.repo.ask_for_reviews(number, &policy.reviewers).await
    }

    async fn edit_pull(&self, number: u64, base: &str, body: Option<&str>) -> Result<Pull> {
        self.repo.edit_pull(number, base, body).await
    }

    async fn checks(&self, commit: &str) -> Result<Checks> {
        let of_commit = |rest| self.repo.path(&format!("/commits/{commit}/{rest}"));
        let paths = [of_commit("check-runs"), of_commit("status")];

        let check_runs = self.repo.api.list(&paths[0], &[], Some("check_runs")).await;
        let check_runs: Option<Vec<Run>> = unless_hidden(check_runs)?;
        let statuses = self.repo.api.list(&paths[1], &[], Some("statuses")).await;
        let statuses: Option<Vec<Status>> = unless_hidden(statuses)?;

        let path = self.repo.path("/actions/runs");
        let query = [("head_sha", commit)];
        let workflow_runs = self
            .repo
            .api
            .list(&path, &query, Some("workflow_runs"))
            .await;
        let workflow_runs: Vec<Run> = unless_hidden(workflow_runs)?.unwrap_or_default();
        let workflow = |run: &Run| (run.workflow_id, run.event.clone());
        let newest_workflow_runs = newest(&workflow_runs, workflow);

        // Two workflows may each have a job of one name, and both count.
        let workflow_of = |run: &Run| {
            let suite = run.check_suite.as_ref().map(|suite| suite.id);
            let mut runs = workflow_runs.iter();
            runs.find(|it| it.check_suite_id == suite).map(workflow)
        };
        let app = |run: &Run| run.app.as_ref().and_then(|app| app.slug.clone());

        let mut all = match &check_runs {
            Some(runs) => newest(runs, |run| (run.name(), app(run), workflow_of(run)))
                .into_iter()
                .map(|run| self.check(run, app(run).as_deref() == Some("github-actions")))
                .collect(),
            None => self.jobs(&newest_workflow_runs).await?,
        };

        // A job that waits for another has no check run yet, but its workflow is under way. And of
        // two jobs with one name in one workflow, only the workflow tells that the earlier failed.
        let has_a_failure = all.iter().any(|check| check.state == CheckState::Failed);
        let telling = newest_workflow_runs.into_iter().filter(|run| {
            matches!(run.state(), CheckState::Running | CheckState::NeedsApproval)
                || run.conclusion.as_deref() == Some("startup_failure")
                || (run.conclusion.as_deref() == Some("failure") && !has_a_failure)
        });
        all.extend(telling.map(|run| self.check(run, false)));

        let are_hidden = check_runs.is_none() || statuses.is_none();

        all.extend(statuses.into_iter().flatten().map(|status| Check {
            name: status.context,
            state: match &*status.state {
                "success" => CheckState::Passed,
                "pending" => CheckState::Running,
                _ => CheckState::Failed,
            },
            log_path: None,
            summary: status.description.unwrap_or_default(),
        }));

        Ok(Checks { all, are_hidden })
    }

    async fn log(&self, check: &Check) -> String {
        self.repo.api.log_of(check).await
    }

    async fn reviews(&self, number: u64) -> Result<Vec<Review>> {
        let path = self.repo.path(&format!("/pulls/{number}/reviews"));
        let listed: Vec<ReviewReply> = self.repo.api.list(&path, &[], None).await?;

        let review = |reply: ReviewReply| {
            Some(Review {
                reviewer: reply.user?.login,
                verdict: match &*reply.state {
                    "APPROVED" => Verdict::Approves,
                    "CHANGES_REQUESTED" => Verdict::RequestsChanges,
                    "DISMISSED" => Verdict::Dismissed,
                    _ => return None,
                },
            })
        };

        Ok(listed.into_iter().filter_map(review).collect())
    }

    async fn merge(
        &self,
        number: u64,
        head: &str,
        method: MergeMethod,
        message: &str,
    ) -> Result<Merge> {
        let (title, text) = split_message(message, number);
        let wanted = json!({
            "sha": head, "merge_method": method.word(), "commit_title": title, "commit_message": text,
        });

        let path = self.repo.path(&format!("/pulls/{number}/merge"));
        let error = match self
            .repo
            .api
            .change::<Commit>(Method::PUT, &path, wanted)
            .await
        {
            Ok(merged) => return Ok(Merge::Done(merged.sha)),
            Err(error) => error,
        };

        // Only the reply may have been lost.
        let pull = self.pull(number).await?;
        let refuses_the_method = [
            "are not allowed",
            "merge commits",
            "merge method",
            "can't be rebased",
        ];

        match pull.merged_as {
            Some(commit) => Ok(Merge::Done(commit)),
            None if error.status() == Some(409) => Ok(Merge::HeadMoved),
            None if error.says(&refuses_the_method) => Ok(Merge::MethodRefused),
            None if pull.standing == crate::Standing::Behind => Ok(Merge::Behind),
            None if error.says(&["base branch was modified"]) => Ok(Merge::NotYet),
            None if pull.standing == crate::Standing::Unknown && error.says(&["not mergeable"]) => {
                Ok(Merge::NotYet)
            }
            None => Err(error),
        }
    }

    async fn enqueue(&self, number: u64, head: &str) -> Result<()> {
        let path = self.repo.path(&format!("/pulls/{number}/merge-async"));
        let wanted = json!({ "sha": head, "merge_action": "merge_queue" });

        let mut result: Enqueued = match self.repo.api.change(Method::PUT, &path, wanted).await {
            // An earlier request is still under way.
            Err(error) if error.status() == Some(409) => return Ok(()),
            result => result?,
        };
        let path = format!("{path}/{}", segments(&result.details.uuid));

        for _ in 0..ENQUEUE_POLLS {
            match &*result.status {
                "pending" => tokio::time::sleep(Duration::from_millis(250)).await,
                "failed" => return Err(Error::refusal(result.details.message)),
                _ => return Ok(()),
            }

            result = self.repo.api.get(&path).await?;
        }

        Err(Error::Unavailable("it has yet to enqueue it".into()))
    }

    async fn queue_events(&self, number: u64) -> Result<Vec<bool>> {
        let path = self.repo.path(&format!("/issues/{number}/timeline"));
        let events: Option<Vec<Event>> = unless_hidden(self.repo.api.list(&path, &[], None).await)?;

        let has_joined = |event: Event| match &*event.event? {
            "added_to_merge_queue" => Some(true),
            "removed_from_merge_queue" => Some(false),
            _ => None,
        };

        Ok(events
            .into_iter()
            .flatten()
            .filter_map(has_joined)
            .collect())
    }
}
