//! The stand-in's pull requests: their checks and reviews, the rules of `main`, and merging.

use serde_json::{Value, json};

use super::{State, refusal};
use crate::support::http::Reply;

impl State {
    /// The parameters of a rule of `main`, if it has that rule.
    pub(super) fn rule(&self, kind: &str) -> Option<&Value> {
        let rule = self.rules.iter().find(|rule| rule["type"] == kind)?;
        Some(&rule["parameters"])
    }

    /// The check runs of a commit that is not on `main`.
    pub(super) fn check_runs_of(&self, commit: &str) -> Vec<Value> {
        match self.git(&["merge-base", "--is-ancestor", commit, "main"]) {
            Some(_) => Vec::new(),
            None => self.check_runs.clone(),
        }
    }

    /// The newest status of each context.
    pub(super) fn statuses_of(&self, commit: &str) -> Vec<Value> {
        let mut newest: Vec<Value> = Vec::new();

        for (_, status) in self.statuses.iter().rev().filter(|(of, _)| of == commit) {
            if newest.iter().all(|it| it["context"] != status["context"]) {
                newest.push(status.clone());
            }
        }

        newest
    }

    fn reviews_of(&self, pull: &Value) -> Vec<Value> {
        let reviews = self.reviews.iter().filter(|(of, _)| pull["number"] == *of);
        reviews.map(|(_, review)| review.clone()).collect()
    }

    fn outcomes(&self, head: &str) -> Vec<(Value, Value)> {
        let runs = self.check_runs_of(head).into_iter().rev();
        let runs = runs.map(|run| (run["name"].clone(), run["conclusion"].clone()));
        let statuses = self.statuses_of(head).into_iter();
        runs.chain(statuses.map(|it| (it["context"].clone(), it["state"].clone())))
            .collect()
    }

    /// GitHub's words for a rule that the pull request does not meet.
    fn broken_rule(&self, pull: &Value, head: &str) -> Option<&'static str> {
        let outcomes = self.outcomes(head);
        let has_passed = |required: &Value| {
            let newest = outcomes
                .iter()
                .find(|(name, _)| *name == required["context"]);
            newest.is_some_and(|(_, outcome)| outcome == "success")
        };

        let required = self.rule("required_status_checks");
        let required = required.and_then(|rule| rule["required_status_checks"].as_array());
        let last_review = self.reviews_of(pull).pop().unwrap_or_default();

        if pull["base"]["ref"] != "main" {
            None
        } else if self.rule("pull_request").is_some() && last_review["state"] != "APPROVED" {
            Some("At least 1 approving review is required by reviewers with write access.")
        } else if !required.into_iter().flatten().all(has_passed) {
            Some("Required status check is expected.")
        } else {
            None
        }
    }

    fn standing(&self, pull: &Value, head: &str, base: &str) -> &'static str {
        let checks = self.rule("required_status_checks");
        let is_strict = checks.is_some_and(|it| it["strict_required_status_checks_policy"] == true);

        if pull["draft"] == true {
            "draft"
        } else if self
            .git(&["merge-tree", "--write-tree", base, head])
            .is_none()
        {
            "dirty"
        } else if is_strict
            && self
                .git(&["merge-base", "--is-ancestor", base, head])
                .is_none()
        {
            "behind"
        } else if self.needs_a_review || self.broken_rule(pull, head).is_some() {
            "blocked"
        } else if self.outcomes(head).iter().any(|(_, it)| it != "success") {
            "unstable"
        } else {
            "clean"
        }
    }

    pub(super) fn pull(&self, at: usize) -> Value {
        let mut pull = self.pulls[at].clone();

        if let Some(head) = self
            .tip(&pull["head"]["ref"])
            .filter(|_| pull["state"] == "open")
        {
            pull["head"]["sha"] = head.into();
        }

        pull
    }

    /// GitHub works out whether a pull request can merge only once it is asked, so the first answer
    /// after either branch has moved is that it does not know.
    pub(super) fn pull_with_its_standing(&mut self, at: usize) -> Value {
        let mut pull = self.pull(at);

        if let Some((head, base)) = self.ends(&pull).filter(|_| pull["state"] == "open") {
            let is_new = self.worked_out.insert((head.clone(), base.clone()));
            let standing = if is_new {
                "unknown"
            } else {
                self.standing(&pull, &head, &base)
            };
            pull["mergeable_state"] = standing.into();
        }

        pull
    }

    fn ends(&self, pull: &Value) -> Option<(String, String)> {
        self.tip(&pull["head"]["ref"])
            .zip(self.tip(&pull["base"]["ref"]))
    }

    pub fn open(&mut self, wanted: &Value) -> Reply {
        let invalid = |why: &str| {
            let errors = [json!({ "code": "custom", "message": why })];
            Reply::json(
                422,
                json!({ "message": "Validation Failed", "errors": errors }),
            )
        };

        let (head, base) = (&wanted["head"], &wanted["base"]);
        if self.tip(head).zip(self.tip(base)).is_none() {
            return invalid("head or base is invalid");
        }

        let is_a_twin = |pull: &Value| {
            pull["state"] == "open" && pull["head"]["ref"] == *head && pull["base"]["ref"] == *base
        };
        if self.pulls.iter().any(is_a_twin) {
            return invalid("A pull request already exists");
        }

        let number = 1001 + self.pulls.len();
        self.pulls.push(json!({
            "number": number, "state": "open", "title": wanted["title"], "body": wanted["body"], "merged_at": null,
            "draft": wanted["draft"] == true, "labels": [], "requested_reviewers": [], "updated_at": super::issues::now(),
            "html_url": format!("{}/acme/shop/pull/{number}", self.url), "base": { "ref": base },
            "head": { "ref": head, "label": format!("acme:{}", head.as_str().unwrap()) },
        }));
        Reply::json(201, self.pull(self.pulls.len() - 1))
    }

    /// The token's merge, which GitHub refuses while it has not caught up with the base.
    pub(super) fn ask_to_merge(&mut self, at: usize, wanted: &Value) -> Reply {
        let pull = self.pull(at);
        let Some((head, base)) = self.ends(&pull) else {
            return refusal(405, "Pull Request is not mergeable");
        };

        if self.worked_out.insert((head.clone(), base.clone())) {
            refusal(
                405,
                "Base branch was modified. Review and try the merge again.",
            )
        } else if self.rule("merge_queue").is_some() {
            refusal(405, "Changes must be made through the merge queue")
        } else if ["draft", "behind"].contains(&self.standing(&pull, &head, &base)) {
            refusal(405, "Pull Request is not mergeable")
        } else if let Some(words) = self.broken_rule(&pull, &head) {
            refusal(405, words)
        } else {
            self.merge(at, wanted)
        }
    }

    pub fn merge(&mut self, at: usize, wanted: &Value) -> Reply {
        let mut pull = self.pull(at);
        let ends = self.ends(&pull).filter(|_| pull["state"] == "open");
        let tree = ends
            .as_ref()
            .and_then(|(head, base)| self.git(&["merge-tree", "--write-tree", base, head]));
        let Some(((head, base), tree)) = ends.zip(tree) else {
            return refusal(405, "Pull Request is not mergeable");
        };

        if wanted["sha"].as_str().is_some_and(|sha| sha != head) {
            return refusal(
                409,
                "Head branch was modified. Review and try the merge again.",
            );
        }

        if (self.squashes || self.is_linear) && wanted["merge_method"] != "squash" {
            return refusal(405, "Merge commits are not allowed on this repository.");
        }

        let title = wanted["commit_title"].as_str().or(pull["title"].as_str());
        let text = wanted["commit_message"].as_str().unwrap_or_default();
        let message = format!("{}\n\n{text}", title.unwrap_or_default());

        let parents = ["-p", &base, "-p", &head];
        let parents = &parents[..if wanted["merge_method"] == "merge" {
            4
        } else {
            2
        }];
        let commit = self
            .git(&[&["commit-tree", &tree, "-m", &message], parents].concat())
            .unwrap();
        let target = format!("refs/heads/{}", pull["base"]["ref"].as_str().unwrap());
        self.git(&["update-ref", &target, &commit, &base]).unwrap();

        if self.squashes {
            self.git(&["branch", "-D", pull["head"]["ref"].as_str().unwrap()])
                .unwrap();
        }

        let words = format!("{}\n{message}\n", pull["body"].as_str().unwrap());
        for at in 0..self.issues.len() {
            let number = self.issues[at]["number"].as_u64().unwrap();
            if words.contains(&format!("Closes #{number}\n")) {
                self.issues[at]["state"] = "closed".into();
                self.note_event(number, json!({ "login": "reviewer" }), "closed", None);
            }
        }

        pull["state"] = "closed".into();
        pull["merged_at"] = "2026-12-25T03:00:00Z".into();
        pull["merge_commit_sha"] = (*commit).into();
        self.merges.push(pull["number"].as_u64().unwrap());
        self.pulls[at] = pull;
        Reply::json(
            200,
            json!({ "sha": commit, "merged": true, "message": "Merged" }),
        )
    }
}
