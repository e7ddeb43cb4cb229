//! Reviewers and escalation for the lanes that merge. It keeps its own record of what each reviewer has
//! said of each edit, and holds landings and grants against that.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use laneway_model::ids::Fence;
use laneway_model::lease::fence_of;
use laneway_model::money::Usd;
use laneway_model::states::WORK_PHASE;
use laneway_proto::{
    AgentChoice, ChangeState, Ending, Grant, LaneRecord, LaneSpec, Report, Review, ReviewFinding,
    ReviewRecord, ReviewStanding, ReviewVerdict,
};

use super::repository::LaneName;
use super::script::{AGENT, Part};
use super::world::{MS, World};

/// The model of an agent that never gets its work to pass.
const WEAK: &str = "weak";
const FAILURE: &str = "the test that failed";

#[derive(Default)]
pub struct Reviews {
    /// By edit and by the reviewer's model.
    approved: BTreeSet<(usize, String)>,
    /// The attempts whose verdicts the store has taken.
    stored: BTreeMap<(usize, String), Fence>,
    /// The reviewers' models of each edit's lane.
    required: BTreeMap<usize, Vec<String>>,
    /// The furthest step of `escalate` that the store has had.
    steps: BTreeMap<LaneName, u32>,
}

/// Gives some lanes reviewers, each of which has its temper for a prompt, and some agents successors.
pub fn add_agents(rng: &mut Rng, lane: &mut LaneSpec) {
    let choice = |model: String, prompt: &str| AgentChoice {
        agent: AGENT.into(),
        model,
        prompt: prompt.into(),
        ..AgentChoice::default()
    };
    let tempers = [
        "approves", "approves", "approves", "relents", "relents", "blocks", "fails", "errs",
    ];
    for reviewer in 0..rng.choice([0, 0, 0, 1, 2]).unwrap() {
        lane.review.push(choice(
            format!("reviewer{reviewer}"),
            rng.choice(tempers).unwrap(),
        ));
    }

    if let Some(agent) = lane.agent.as_mut().filter(|_| rng.u32(..3) == 0) {
        agent.model = rng.choice([WEAK, "fair"]).unwrap().into();
        lane.escalate = Vec::from_iter(["fair", "strong"].map(|model| choice(model.into(), "")));
    }
}

fn edit_of(grant: &Grant) -> Option<usize> {
    Some(
        grant
            .checkout
            .as_ref()?
            .change
            .as_ref()?
            .head
            .parse()
            .unwrap(),
    )
}

fn ended(ending: Ending) -> Report {
    Report {
        ending: ending.into(),
        ..Report::default()
    }
}

impl World {
    pub fn part_of_a_reviewer(&mut self, grant: &Grant) -> Part {
        let agent = grant
            .spec
            .as_ref()
            .and_then(|it| it.agent.as_ref())
            .unwrap();
        let key = (edit_of(grant).unwrap(), agent.model.clone());
        assert!(
            self.reviews
                .stored
                .get(&key)
                .is_none_or(|first| *first > fence_of(&grant.attempt)),
            "the review {key:?} is paid for twice"
        );

        let blocks =
            agent.prompt == "blocks" || (agent.prompt == "relents" && key.0.is_multiple_of(2));
        let verdict = if blocks {
            ReviewVerdict::Blocked
        } else {
            ReviewVerdict::Approved
        };
        let review = Review {
            verdict: verdict.into(),
            findings: vec![ReviewFinding {
                blocks,
                ..ReviewFinding::default()
            }],
            ..Review::default()
        };
        let report = match &*agent.prompt {
            "fails" => ended(
                self.rng
                    .choice([Ending::Failed, Ending::Succeeded, Ending::NeedsHuman])
                    .unwrap(),
            ),
            "errs" => ended(Ending::Error),
            _ => {
                self.reviews.approved.extend((!blocks).then_some(key));
                Report {
                    review: Some(review.into()),
                    ..ended(Ending::Succeeded)
                }
            }
        };
        Part {
            work: self.rng.u64(1..800 * MS),
            step: Usd::ZERO,
            report,
        }
    }

    /// What an author's attempt reports, in a lane that merges.
    pub fn report_of_an_author(&mut self, grant: &Grant) -> Report {
        let (spec, checkout) = (
            grant.spec.as_ref().unwrap(),
            grant.checkout.as_ref().unwrap(),
        );
        let briefing = grant.briefing.as_deref().cloned().unwrap_or_default();
        if spec.agent.as_ref().is_some_and(|agent| agent.model == WEAK) {
            let phases = [(WORK_PHASE.into(), 1)].into();
            return Report {
                phases,
                failed_output: FAILURE.into(),
                ..ended(Ending::Failed)
            };
        }
        if let Some(handover) = briefing.handover {
            assert_eq!((briefing.step, &*handover.output), (1, FAILURE));
            self.checker.saw("the next agent got what had failed");
        }
        if spec.review.is_empty() {
            return self.push_a_change(grant, None);
        }

        let standing = checkout.review();
        let is_mended = standing == ReviewStanding::SentBack && self.rng.u32(..4) > 0;
        let kept = edit_of(grant).filter(|_| checkout.ejection.is_none() && !is_mended);
        let mut report = self.push_a_change(grant, kept);
        let change = report.change.as_mut().unwrap();
        let models = spec.review.iter().map(|it| it.model.clone()).collect();
        self.reviews
            .required
            .insert(change.head.parse().unwrap(), models);
        change.review = Some(Box::new(ReviewRecord {
            fingerprint: change.head.clone(),
            ..ReviewRecord::default()
        }));

        match (kept, standing) {
            (None, _) | (_, ReviewStanding::Due | ReviewStanding::SentBack) => {
                change.set_state(ChangeState::InReview)
            }
            (Some(_), ReviewStanding::Passed) => {}
            (Some(_), ReviewStanding::Held) => {
                self.checker.saw("a change was held for its review");
                change.set_state(ChangeState::Held);
                report.set_ending(Ending::NeedsHuman);
            }
        }
        if standing == ReviewStanding::SentBack && briefing.step > 0 {
            self.checker.saw("findings went to a later agent");
        }
        report
    }

    /// Follows a lane's record that the store has taken.
    pub fn check_reviews(&mut self, lane: &LaneName, record: &LaneRecord) {
        let furthest = self.reviews.steps.entry(lane.clone()).or_default();
        assert!(
            record.step >= *furthest,
            "{lane:?} goes back to an earlier agent"
        );
        *furthest = record.step;
        assert!(
            record.review_turns <= 2,
            "{lane:?} has too many turns for its reviews"
        );

        let last = record
            .attempts
            .last()
            .filter(|last| last.ending() == Ending::Succeeded);
        let Some((last, run)) = last.and_then(|last| Some((last, last.run.as_ref()?))) else {
            return;
        };
        if run.role.is_some_and(|role| role.reviewer > 0) {
            let edit = record.change.as_ref().unwrap().head.parse().unwrap();
            self.reviews
                .stored
                .entry((edit, run.model.clone()))
                .or_insert(Fence(last.fence));
        }
    }

    /// Panics unless each reviewer of the edit's lane has approved that very edit.
    pub fn check_approvals(&mut self, edit: usize) {
        for model in self.reviews.required.get(&edit).into_iter().flatten() {
            assert!(
                self.reviews.approved.contains(&(edit, model.clone())),
                "edit {edit} lands, and {model} has not approved it"
            );
            self.checker.saw("a change landed after its review");
        }
    }
}
