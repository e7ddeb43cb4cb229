//! Finds out whether pull requests may be merged. The forge's own word is not enough, since an
//! administrator's token merges past a protection, and a branch with none merges over anything.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use laneway_model::limits::FEEDBACK_BYTES;
use laneway_model::text::count;
use laneway_model::time::micros;
use laneway_proto::{PullStatus, Readiness, WatchReport, WatchRequest, WatchedPull};

use crate::{
    Check, CheckState, Checks, Error, Forge, Pull, Result, Review, Rules, Standing, Verdict,
};

/// Asks about several pull requests, and about each base only once.
pub struct Inspector<'a> {
    forge: &'a dyn Forge,
    rules: BTreeMap<String, Rules>,
    base_checks: BTreeMap<String, Checks>,
    /// Set just before a merge, when it is known that the pull request has been ready.
    trusts_the_unknown: bool,
}

/// Answers a request to look. What was found before any trouble is in the answer too.
pub async fn look(forge: &dyn Forge, request: &WatchRequest) -> WatchReport {
    let mut report = WatchReport {
        id: request.id,
        batch: request.batch,
        ..WatchReport::default()
    };

    let mut inspector = Inspector::new(forge);
    let mut errors = Vec::new();

    for base in &request.bases {
        match forge.tip(base).await {
            Ok(tip) => _ = report.tips.insert(base.clone(), tip),
            Err(error) => errors.push(error),
        }
    }

    for asked in &request.pulls {
        // A refusal may concern one pull request, and any other trouble concerns them all.
        if errors.iter().any(|error| error.status().is_none()) {
            break;
        }

        match inspector.status(asked).await {
            Ok(status) => report.pulls.push(status),
            Err(error) => errors.push(error),
        }
    }

    if let Some(error) = errors.pop() {
        report.trouble = format!("the forge did not answer: {error}");

        if let Error::RateLimited(wait) = error {
            report.retry_in_us = micros(wait);
        }
    }

    report
}

impl<'a> Inspector<'a> {
    pub fn new(forge: &'a dyn Forge) -> Self {
        Self {
            forge,
            rules: BTreeMap::new(),
            base_checks: BTreeMap::new(),
            trusts_the_unknown: false,
        }
    }

    /// For the last look before a merge, which does not wait for the forge to make up its mind.
    pub fn before_merging(forge: &'a dyn Forge) -> Self {
        Self {
            trusts_the_unknown: true,
            ..Self::new(forge)
        }
    }

    pub async fn status(&mut self, asked: &WatchedPull) -> Result<PullStatus> {
        let mut pull = self.forge.pull(asked.number).await?;
        if self.trusts_the_unknown && pull.standing == Standing::Unknown {
            pull.standing = Standing::Clear;
        }

        let status = |readiness: Readiness, note: String, mark| PullStatus {
            asked: Some(asked.clone()),
            readiness: readiness.into(),
            note,
            checks_mark: mark,
            ..PullStatus::default()
        };
        let place = mark_of((&pull.head, &pull.base));

        let has_another_base = match &*asked.base {
            "" => pull.is_stacked(),
            base => pull.base != base,
        };

        if pull.merged_as.is_some() && has_another_base {
            let note = format!("was merged into `{}`, which is not its base", pull.base);
            return Ok(status(Readiness::MergedElsewhere, note, place));
        }

        if let Some(commit) = &pull.merged_as {
            let note = if asked.head.is_empty() || pull.head == asked.head {
                ""
            } else {
                "someone has merged it with other commits than those that Laneway pushed and verified"
            };

            return Ok(PullStatus {
                merged_as: commit.clone(),
                commit_url: laneway_model::repo::commit_url("", &pull.url, commit),
                ..status(Readiness::Merged, note.into(), place)
            });
        }

        if !pull.is_open {
            return Ok(status(Readiness::Closed, "is closed".into(), place));
        } else if asked.head.is_empty() {
            return Ok(status(Readiness::Pending, String::new(), place));
        } else if has_another_base && !pull.is_stacked() {
            let note = format!("has been pointed at `{}`", pull.base);
            return Ok(status(Readiness::Retargeted, note, place));
        } else if pull.head != asked.head {
            return Ok(status(Readiness::Stale, "has a new head".into(), place));
        } else if has_another_base {
            return Ok(status(Readiness::Stale, "has a new base".into(), place));
        }

        let is_in_conflict =
            pull.standing == Standing::InConflict || (pull.is_unmergeable && !pull.is_draft);
        if asked.is_followed && is_in_conflict {
            let note = "is in conflict with its base";
            return Ok(status(Readiness::Conflict, note.into(), place));
        }
        if asked.is_handed_over {
            let events = self.forge.queue_events(asked.number).await?;
            let mark = mark_of(&events);

            return Ok(match events.last() {
                Some(false) => status(
                    Readiness::Red,
                    "the forge's merge queue has put it out".into(),
                    mark,
                ),
                Some(true) => status(Readiness::Pending, String::new(), mark),
                None => {
                    let note = "is not shown in the forge's merge queue";
                    status(Readiness::Pending, note.into(), mark)
                }
            });
        }

        let checks = self.forge.checks(&pull.head).await?;
        let is_undecided = checks.are_hidden && is_held_up(pull.standing);
        let states = Vec::from_iter(checks.all.iter().map(|it| (&it.name, it.state)));
        let mark = mark_of((place, states, is_undecided));

        let failed = checks
            .all
            .iter()
            .filter(|it| it.state == CheckState::Failed);
        if let Some((readiness, check)) = self.blame(failed.collect(), &pull.base).await? {
            let name = &check.name;

            return Ok(match readiness {
                Readiness::Red => PullStatus {
                    log: tail(&self.forge.log(check).await).into(),
                    ..status(readiness, format!("the check {name} failed"), mark)
                },
                Readiness::Pending => {
                    let note = format!("waits for the check {name} of `{}`", pull.base);
                    status(readiness, note, mark)
                }
                _ => status(readiness, name.clone(), mark),
            });
        }

        if asked.is_followed {
            let runs = checks.all.iter().any(|it| it.state == CheckState::Running);
            let readiness = if runs {
                Readiness::Pending
            } else {
                Readiness::Review
            };
            return Ok(status(readiness, String::new(), mark));
        }

        let reviews = self.forge.reviews(asked.number).await?;
        let (readiness, note) = assess(&pull, self.rules(&pull.base).await?, &checks, &reviews);
        Ok(status(readiness, note, mark))
    }

    async fn rules(&mut self, base: &str) -> Result<&Rules> {
        if !self.rules.contains_key(base) {
            self.rules
                .insert(base.into(), self.forge.rules(base).await?);
        }

        Ok(&self.rules[base])
    }

    /// A failed check is the change's fault unless it fails on the base too.
    async fn blame<'c>(
        &mut self,
        failed: Vec<&'c Check>,
        base: &str,
    ) -> Result<Option<(Readiness, &'c Check)>> {
        if failed.is_empty() {
            return Ok(None);
        }

        if !self.base_checks.contains_key(base) {
            let checks = self.forge.checks(&self.forge.tip(base).await?).await?;
            self.base_checks.insert(base.into(), checks);
        }

        let on_the_base = |check: &Check, state| {
            let mut all = self.base_checks[base].all.iter();
            all.any(|it| it.name == check.name && it.state == state)
        };
        let judged = failed.into_iter().map(|check| {
            if on_the_base(check, CheckState::Failed) {
                (2, Readiness::RedOnTheBase, check)
            } else if on_the_base(check, CheckState::Running) {
                (1, Readiness::Pending, check)
            } else {
                (0, Readiness::Red, check)
            }
        });

        let worst = judged.min_by_key(|(rank, ..)| *rank);
        Ok(worst.map(|(_, readiness, check)| (readiness, check)))
    }
}

/// It is never 0, which stands for no mark. A mark that differs only restarts a wait.
fn mark_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish() | 1
}

fn tail(log: &str) -> &str {
    &log[log.ceil_char_boundary(log.len().saturating_sub(FEEDBACK_BYTES / 2))..]
}

fn is_held_up(standing: Standing) -> bool {
    matches!(standing, Standing::Blocked | Standing::Unstable)
}

fn matches(pattern: &str, name: &str) -> bool {
    match pattern.split_once('*') {
        None => pattern == name,
        Some((start, rest)) => name.strip_prefix(start).is_some_and(|name| {
            let starts = name.char_indices().map(|(at, _)| at).chain([name.len()]);
            starts.into_iter().any(|at| matches(rest, &name[at..]))
        }),
    }
}

fn listed<'a>(names: impl Iterator<Item = &'a String>) -> Option<String> {
    let mut names: Vec<&str> = names.map(String::as_str).collect();
    names.sort_unstable();
    names.dedup();
    names.truncate(5);
    (!names.is_empty()).then(|| names.join(", "))
}

/// How an open pull request with no failed check stands, in words that follow its number.
fn assess(pull: &Pull, rules: &Rules, checks: &Checks, reviews: &[Review]) -> (Readiness, String) {
    let named = |state| {
        let those = checks.all.iter().filter(move |check| check.state == state);
        listed(those.map(|check| &check.name))
    };
    let is_missing = |required: &&String| {
        !checks.are_hidden && !checks.all.iter().any(|it| matches(required, &it.name))
    };

    let latest: BTreeMap<&String, Verdict> = reviews
        .iter()
        .map(|review| (&review.reviewer, review.verdict))
        .collect();
    let whose = |wanted| latest.iter().filter(move |(_, it)| **it == wanted);
    let objectors = listed(whose(Verdict::RequestsChanges).map(|(name, _)| *name));
    let lacking = (rules.approvals as usize).saturating_sub(whose(Verdict::Approves).count());

    let review = |note: String| (Readiness::Review, note);
    let pending = |note: String| (Readiness::Pending, note);

    // GitHub runs no checks on a pull request that is in conflict.
    if pull.standing == Standing::InConflict {
        (Readiness::Stale, "is in conflict with its base".into())
    } else if let Some(names) = named(CheckState::Running) {
        pending(format!("waits for the check {names}"))
    } else if let Some(names) = named(CheckState::NeedsApproval) {
        review(format!("waits for a person to let {names} run"))
    } else if pull.is_draft {
        review("is a draft, and waits for a person to mark it ready".into())
    } else if let Some(names) = objectors {
        review(format!("waits for {names}, who requested changes"))
    } else if let Some(names) = listed(rules.required_checks.iter().filter(is_missing)) {
        pending(format!("waits for the required check {names} to begin"))
    } else if lacking > 0 {
        review(format!("waits for {}", count(lacking, "approving review")))
    } else if pull.standing == Standing::Unknown {
        pending("waits for the forge to find out whether it can be merged".into())
    } else if checks.are_hidden && is_held_up(pull.standing) {
        pending("waits for checks that the token may not read".into())
    } else if pull.standing == Standing::Blocked && !rules.has_a_queue {
        review("waits for a rule of its base, such as a code owner's review".into())
    } else {
        (Readiness::Ready, String::new())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checks(all: &[(&str, CheckState)], are_hidden: bool) -> Checks {
        let check = |&(name, state): &(&str, CheckState)| Check {
            name: name.into(),
            state,
            log_path: None,
            summary: String::new(),
        };

        Checks {
            all: all.iter().map(check).collect(),
            are_hidden,
        }
    }

    fn reviews(all: &[(&str, Verdict)]) -> Vec<Review> {
        let review = |&(name, verdict): &(&str, Verdict)| Review {
            reviewer: name.into(),
            verdict,
        };
        all.iter().map(review).collect()
    }

    #[test]
    fn a_required_check_is_waited_for_until_it_has_begun_and_passed() {
        let rules = Rules {
            required_checks: vec!["ci/*-test".into()],
            ..Rules::default()
        };
        let with = |all: &[_]| assess(&Pull::default(), &rules, &checks(all, false), &[]).0;

        assert_eq!(with(&[("lint", CheckState::Passed)]), Readiness::Pending);
        assert_eq!(
            with(&[("ci/é-test", CheckState::Running)]),
            Readiness::Pending
        );
        assert_eq!(with(&[("ci/é-test", CheckState::Passed)]), Readiness::Ready);
    }

    #[test]
    fn only_the_last_word_of_each_reviewer_counts() {
        let rules = Rules {
            approvals: 2,
            ..Rules::default()
        };
        let with = |all: &[_]| assess(&Pull::default(), &rules, &Checks::default(), &reviews(all));
        let [yes, no] = [Verdict::Approves, Verdict::RequestsChanges];

        assert_eq!(
            with(&[("a", yes), ("a", yes)]).1,
            "waits for 1 approving review"
        );
        assert_eq!(
            with(&[("a", no), ("a", yes), ("b", yes)]).0,
            Readiness::Ready
        );
        assert_eq!(
            with(&[("a", yes), ("b", yes), ("c", no)]).1,
            "waits for c, who requested changes"
        );
    }

    #[test]
    fn a_blocked_pull_request_waits_for_a_person_only_if_no_hidden_check_can_be_the_cause() {
        let pull = Pull {
            standing: Standing::Blocked,
            ..Pull::default()
        };
        let with = |are_hidden| assess(&pull, &Rules::default(), &checks(&[], are_hidden), &[]).0;

        assert_eq!(with(true), Readiness::Pending);
        assert_eq!(with(false), Readiness::Review);
    }
}
