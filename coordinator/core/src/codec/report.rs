//! Converts a worker's report to an [`AttemptResult`].
//!
//! Texts and lists are cut down here, because a lane's record keeps many attempts in one value of
//! the store.

use std::time::Duration;

use laneway_model::ids::is_uid;
use laneway_model::lane::check_spec;
use laneway_model::money::Usd;
use laneway_model::text::clip;
use laneway_model::time::Wall;
use laneway_model::{if_set, limits, repo};
use laneway_proto::{
    AddedLane, ChangeRecord, Ending, JobReport, Landed, LaneResult, LaneSpec, Origin, Report,
    Reuse, Review, Saved,
};

use crate::state::{AttemptResult, Deferral, DeferralCause, NewLane, Outcome, Spending};

const TEXT_BYTES: usize = 512;
/// The most entries in each list of a change's record.
const FINDINGS: usize = 20;
const PHASES: usize = 16;
const PHASE_NAME_BYTES: usize = 32;

impl From<Report> for AttemptResult {
    fn from(mut report: Report) -> Self {
        let mut said = report.said.take().map(|said| *said).unwrap_or_default();
        let outcome = outcome(&report, &mut said);
        let phases = report
            .phases
            .into_iter()
            .filter(|(name, _)| name.len() <= PHASE_NAME_BYTES);
        let landed_pr = report.landed.as_ref().and_then(|landed| if_set(landed.pr));

        Self {
            outcome,
            exit_code: report.exit_code,
            detail: report.detail,
            log_bytes: report.log_bytes,
            took: if_set(report.took_us).map(Duration::from_micros),
            has_slept: report.slept,
            has_started: !report.unstarted,
            has_progressed: report.progressed,
            asks_a_question: report.asks,
            spending: Spending {
                spent: Usd(report.spent),
                cut_off: Usd(report.presumed),
                told: said.cost.map(Usd),
                refused: if_set(Usd(report.refused)),
                is_unknown: report.cost_unknown,
                is_billed: report.billed,
            },
            phases: phases.take(PHASES).collect(),
            readings: said.windows,
            tokens: report.tokens,
            output: if said.output.len() <= limits::OUTPUT_BYTES {
                said.output
            } else {
                String::new()
            },
            pull_request: landed_pr.or(if_set(said.pr)),
            landed: report.landed.map(cut_landed),
            saved: report.saved.map(cut_saved),
            change: report.change.map(cut_change),
            base_tip: report.base_tip,
            flags: report.flags,
            reuse: report.reuse.filter(|reuse| is_sound(reuse)),
            job: report.job.map(cut_job),
            review: report.review.map(cut_review),
            repairs: report.repairs,
            failed_output: clip(&report.failed_output, limits::FEEDBACK_BYTES).into_owned(),
            heard: report.heard,
            refused_hosts: cut_list(report.refused_hosts, limits::REFUSED_HOSTS),
        }
    }
}

fn outcome(report: &Report, said: &mut LaneResult) -> Outcome {
    let added = said.lanes.drain(..).map(new_lane).collect();
    match report.ending() {
        Ending::Succeeded => Outcome::Succeeded { follow_ups: added },
        Ending::Split => Outcome::Split { parts: added },
        Ending::Blocked => Outcome::Blocked {
            on: std::mem::take(&mut said.needs),
            added,
        },
        Ending::NotNeeded => Outcome::NotNeeded,
        Ending::NeedsHuman => Outcome::NeedsHuman,
        Ending::Failed => Outcome::Failed,
        Ending::TimedOut => Outcome::TimedOut,
        Ending::Error | Ending::None => Outcome::Error,
        Ending::Lost => Outcome::Lost,
        Ending::Stopped => Outcome::Stopped,
        Ending::Deferred => Outcome::Deferred(Deferral {
            cause: deferral_cause(report, &said.code),
            code: clip(&said.code, limits::ID_BYTES).into_owned(),
            retry_at: if_set(Wall(said.retry_at)),
            retry_in: said.retry_in_us.map(Duration::from_micros),
        }),
    }
}

fn deferral_cause(report: &Report, code: &str) -> DeferralCause {
    if report.own_budget {
        return DeferralCause::OwnBudget;
    }
    if !report.unmerged_parent.is_empty() {
        return DeferralCause::ParentUnmerged(
            clip(&report.unmerged_parent, limits::ID_BYTES).into(),
        );
    }
    match code {
        repo::OUTAGE_CODE => DeferralCause::Outage,
        "rate_limit" => DeferralCause::RateLimit,
        "usage_limit" => DeferralCause::UsageLimit,
        "host_busy" => DeferralCause::HostBusy,
        "out_of_credit" | "bad_credential" => DeferralCause::AccountOut,
        _ => DeferralCause::Other,
    }
}

fn new_lane(added: AddedLane) -> NewLane {
    let spec = LaneSpec {
        needs: Vec::new(),
        dropped: false,
        ..added.spec.unwrap_or_default()
    };
    NewLane {
        lane: check_spec(&spec).map(|()| spec.into()),
        dependencies: added.needs,
    }
}

fn cut<'a>(texts: impl IntoIterator<Item = &'a mut String>) {
    for text in texts {
        *text = clip(text, TEXT_BYTES).into_owned();
    }
}

fn cut_list(mut texts: Vec<String>, most: usize) -> Vec<String> {
    texts.truncate(most);
    cut(&mut texts);
    texts
}

/// The findings that block are the last to go.
fn cut_review(mut review: Box<Review>) -> Box<Review> {
    review.summary = clip(&review.summary, limits::DETAIL_BYTES).into_owned();
    review.findings.sort_by_key(|finding| !finding.blocks);
    review.findings.truncate(limits::FINDINGS);
    for finding in &mut review.findings {
        finding.text = clip(&finding.text, limits::FINDING_BYTES).into_owned();
        cut([&mut finding.kind, &mut finding.file]);
    }
    review
}

fn cut_landed(mut landed: Box<Landed>) -> Box<Landed> {
    cut([
        &mut landed.branch,
        &mut landed.base,
        &mut landed.commit,
        &mut landed.pr_url,
        &mut landed.commit_url,
    ]);
    landed
}

fn cut_saved(mut saved: Box<Saved>) -> Box<Saved> {
    cut([
        &mut saved.branch,
        &mut saved.place,
        &mut saved.commit,
        &mut saved.rest_place,
    ]);
    saved
}

fn cut_change(mut change: Box<ChangeRecord>) -> Box<ChangeRecord> {
    change.held_for = cut_list(change.held_for, FINDINGS);
    change.findings = cut_list(change.findings, FINDINGS);
    change.summary = clip(&change.summary, limits::SUMMARY_BYTES).into_owned();
    cut([&mut change.start, &mut change.head, &mut change.verified]);
    if let Some(review) = &mut change.review {
        cut([&mut review.fingerprint]);
        review.wishes = clip(&review.wishes, limits::REPLY_BYTES).into_owned();
    }
    if let Some(proof) = &mut change.proof {
        proof.tests = cut_list(std::mem::take(&mut proof.tests), FINDINGS);
        cut([&mut proof.tree]);
    }
    change
}

fn cut_job(mut job: Box<JobReport>) -> Box<JobReport> {
    cut([&mut job.base_commit, &mut job.tree, &mut job.tree_before]);
    job.cause = clip(&job.cause, limits::DETAIL_BYTES).into_owned();
    job.output = clip(&job.output, limits::FEEDBACK_BYTES).into_owned();

    for fate in &mut job.fates {
        cut([&mut fate.verified]);
        fate.landed = fate.landed.take().map(|landed| *cut_landed(landed.into()));
    }

    job
}

fn is_sound(reuse: &Reuse) -> bool {
    let is_a_batch =
        |origin: &Origin| is_uid(&origin.batch_uid) && origin.batch.len() <= 2 * limits::ID_BYTES;
    reuse.key.len().max(reuse.fingerprint.len()) <= limits::HASH_BYTES
        && reuse.origin.as_ref().is_none_or(is_a_batch)
}
