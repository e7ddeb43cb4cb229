//! Lanes that ask a question, and the answers that people give them.

use std::collections::BTreeMap;

use laneway_model::ids::Fence;
use laneway_model::lease::fence_of;
use laneway_proto::{ChangeRequest, Grant, Verb};

use super::client::Request;
use super::invariants::LaneKey;
use super::owners;
use super::world::{SECOND, World};

/// A question that the store has taken.
pub struct Question {
    pub lane: LaneKey,
    pub fence: Fence,
    /// The number of the attempt that asked.
    pub attempt: u32,
    /// The batch's full name.
    pub batch: String,
    pub owner: String,
    pub lane_id: String,
}

impl Question {
    /// The text of its answer, which is also that request's key.
    fn answer(&self) -> String {
        format!("<answer to {}>", self.fence)
    }
}

#[derive(Default)]
pub struct QuestionChecker {
    questions: Vec<Question>,
    /// How many of the questions a person has seen.
    seen: usize,
    /// By lane, the answers in the order in which they were stored. Each comes with the newest
    /// fence that was granted without it.
    answers: BTreeMap<LaneKey, Vec<(String, Fence)>>,
}

impl QuestionChecker {
    /// True if the question is new.
    pub fn question_stored(&mut self, question: Question) -> bool {
        let is_new = self.questions.iter().all(|old| old.fence != question.fence);
        if is_new {
            self.questions.push(question);
        }
        is_new
    }

    /// True if the request with this key was an answer.
    pub fn request_stored(&mut self, key: &str, newest_fence: Fence) -> bool {
        let Some(question) = self.questions.iter().find(|it| it.answer() == key) else {
            return false;
        };
        let answers = self.answers.entry(question.lane).or_default();
        answers.push((key.into(), newest_fence));
        true
    }

    /// Panics unless the attempt is given its lane's last answer, or a newer one. Returns the case
    /// that the attempt is, if an answer was due.
    pub fn check_answer(&self, lane: LaneKey, grant: &Grant) -> Option<&'static str> {
        let fence = fence_of(&grant.attempt);
        let answers = self.answers.get(&lane)?;
        let last = answers.iter().rposition(|(_, newest)| *newest < fence)?;

        let reply = grant.briefing.as_ref().and_then(|it| it.reply.as_ref());
        let Some(reply) = reply else {
            panic!("promise 1: attempt {fence} is not given its lane's answer");
        };
        assert!(
            answers[last..]
                .iter()
                .any(|(text, _)| reply.text.contains(text)),
            "promise 1: attempt {fence} is given {reply:?}, and not the latest of {answers:?}"
        );
        Some(if reply.attempt < grant.number {
            "an answer reached a further attempt"
        } else {
            "an answer reached the next attempt"
        })
    }

    /// Panics if the lane has asked a question, and starts again with no answer since.
    pub fn check_waits(&self, lane: LaneKey, grant: &Grant) {
        let reply = grant.briefing.as_ref().and_then(|it| it.reply.as_ref());
        let is_earlier = |it: &&Question| it.lane == lane && it.attempt < grant.number;
        for question in self.questions.iter().filter(is_earlier) {
            assert!(
                reply.is_some_and(|reply| reply.attempt > question.attempt),
                "promise 2: `{}` of {} runs again while its question is open",
                question.lane_id,
                question.batch
            );
        }
    }
}

impl World {
    /// People answer most of the new questions, after a while.
    pub fn answer_questions(&mut self) {
        while let Some(question) = self
            .checker
            .questions
            .questions
            .get(self.checker.questions.seen)
        {
            let asker = owners::asker(&question.owner);
            let request = Request::Change(ChangeRequest {
                batch: question.batch.clone(),
                lane: question.lane_id.clone(),
                verb: Verb::Retry.into(),
                key: question.answer(),
                message: question.answer(),
                ..ChangeRequest::default()
            });

            self.checker.questions.seen += 1;
            if self.rng.u32(..5) != 0 {
                let delay = self.rng.u64(..6 * SECOND);
                self.wish(delay, asker, request);
            }
        }
    }
}
