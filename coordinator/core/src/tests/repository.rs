//! A fleet whose lanes merge, and workers that check and land candidates as a test says.

use std::collections::BTreeSet;

use laneway_proto::{
    AgentSpec, BatchSettings, ChangeFate, ChangeRecord, ChangeState, Ending, Fate, Grant, JobKind,
    JobLane, JobReport, JobVerdict, Land, Landed, LaneSpec, Offer, Repo, Report,
};

use super::fleet::{Fleet, lane, named};

/// The lanes whose work a tree has.
#[derive(Clone, Debug, Default)]
pub struct Tree(pub BTreeSet<String>);

impl Tree {
    pub fn has(&self, id: &str) -> bool {
        self.0.contains(id)
    }

    pub fn has_all<const N: usize>(&self, ids: [&str; N]) -> bool {
        ids.into_iter().all(|id| self.has(id))
    }

    fn name(&self) -> String {
        blake3::hash(format!("{:?}", self.0).as_bytes()).to_string()
    }
}

pub fn merging(id: &str) -> LaneSpec {
    LaneSpec {
        worktree: true,
        land: Land::Merge.into(),
        verify: vec!["test".into()],
        ..lane(id)
    }
}

pub fn agent(id: &str) -> LaneSpec {
    let agent = AgentSpec {
        name: "claude".into(),
        prompt: "Fix it.".into(),
        ..AgentSpec::default()
    };

    LaneSpec {
        agent: Some(agent.into()),
        argv: Vec::new(),
        ..merging(id)
    }
}

pub fn in_a_repo(name: &str) -> BatchSettings {
    let repo = Repo {
        url: "/r.git".into(),
        ..Repo::default()
    };

    BatchSettings {
        repo: Some(repo.into()),
        ..named(name)
    }
}

pub fn offers() -> Vec<Offer> {
    let offer = |program: &str| Offer {
        program: program.into(),
        login: false,
        key: true,
        isolates: true,
        queues: true,
        reviews: true,
        limits_the_network: false,
    };

    ["git", "bwrap", "claude"].map(offer).into()
}

/// The report of an attempt that has pushed a change. `pr` is 0 with no forge.
pub fn pushed(pr: u64) -> Report {
    let landed = Landed {
        base: "main".into(),
        pr,
        ..Landed::default()
    };
    let change = ChangeRecord {
        state: ChangeState::Queued.into(),
        head: "head".into(),
        ..ChangeRecord::default()
    };

    Report {
        ending: Ending::Succeeded.into(),
        landed: Some(landed.into()),
        change: Some(change.into()),
        ..Report::default()
    }
}

pub fn id_of(lane: &JobLane) -> String {
    lane.spec.as_ref().unwrap().id.clone()
}

pub fn fate(lane: &JobLane, fate: Fate) -> ChangeFate {
    ChangeFate {
        change: lane.change,
        head: "head".into(),
        fate: fate.into(),
        landed: Some(Landed {
            merged: true,
            ..Landed::default()
        }),
        ..ChangeFate::default()
    }
}

fn kind_of(grant: &Grant) -> Option<JobKind> {
    Some(grant.job.as_ref()?.record.as_ref()?.kind())
}

impl Fleet {
    pub fn with_git(slots: u32) -> Self {
        Self::new().worker_with("w", slots, offers())
    }

    /// Submits these lanes as the batch `b`, and has their changes join the queue together.
    pub fn queue(&mut self, lanes: impl IntoIterator<Item = LaneSpec>) {
        self.queue_in(in_a_repo("b"), lanes);
    }

    pub fn queue_in(&mut self, settings: BatchSettings, lanes: impl IntoIterator<Item = LaneSpec>) {
        self.submit_with(settings, lanes);

        self.all_at_once(|fleet| {
            for id in fleet.grants() {
                fleet.report(&id, pushed(0));
            }
        });
    }

    /// The changes of each check that runs and was not told to stop.
    pub fn candidates(&self) -> Vec<String> {
        let ids = |grant: &Grant| {
            let changes = &grant.job.as_ref().unwrap().changes;
            Vec::from_iter(changes.iter().map(id_of)).join(" ")
        };

        let checks = self.jobs().into_iter();
        let checks = checks.filter(|grant| kind_of(grant) == Some(JobKind::Check));
        checks.map(|grant| ids(&grant)).collect()
    }

    pub fn jobs(&self) -> Vec<Grant> {
        let grants = self.running.iter().map(|(_, grant)| grant);
        let is_live = |grant: &&Grant| !self.stops.contains(&grant.attempt.as_ref().unwrap().fence);
        let jobs = grants.filter(|grant| grant.job.is_some());
        jobs.filter(is_live).cloned().collect()
    }

    pub fn end_job(&mut self, grant: &Grant, ending: Ending, job: JobReport) {
        let report = Report {
            ending: ending.into(),
            job: Some(job.into()),
            detail: if ending == Ending::Error {
                "no space"
            } else {
                ""
            }
            .into(),
            ..Report::default()
        };
        self.report_on(grant.attempt.as_ref().unwrap().fence, report);
    }

    /// What the job's worker would find, on the base as it now is.
    pub fn outcome_of(&mut self, grant: &Grant, passes: impl FnOnce(&Tree) -> bool) -> JobReport {
        let job = grant.job.as_ref().unwrap();
        let record = job.record.as_ref().unwrap();
        let changes = job
            .changes
            .iter()
            .filter(|_| record.kind() != JobKind::CheckBase);

        let mut tree = self.base.clone();
        let mut before = tree.clone();

        if let Some((last, others)) = Vec::from_iter(changes).split_last() {
            before.0.extend(others.iter().map(|it| id_of(it)));
            tree = before.clone();
            tree.0.insert(id_of(last));
        }

        let mut report = JobReport {
            base_commit: self.base.name(),
            tree: tree.name(),
            tree_before: before.name(),
            verdict: JobVerdict::Passed.into(),
            ..JobReport::default()
        };

        if record.kind() == JobKind::Land && record.tree != report.tree && !record.may_outrun {
            report.set_verdict(JobVerdict::Moved);
        } else if record.kind() == JobKind::Land {
            report.fates = job
                .changes
                .iter()
                .map(|it| fate(it, Fate::Merged))
                .collect();
            report.base_commit = tree.name();
            self.base = tree;
        } else if !passes(&tree) {
            report.set_verdict(JobVerdict::Failed);
            report.accuser = job.judges[0].change;
            report.cause = "`verify`: exit code 1".into();
            report.output = "1 test failed".into();
        }

        report
    }

    /// Ends what takes no time: landings, and the jobs that were told to stop.
    pub fn land(&mut self) {
        loop {
            let grants = self.running.iter().map(|(_, grant)| grant);
            let is_stopped = |it: &Grant| self.stops.contains(&it.attempt.as_ref().unwrap().fence);
            let mut jobs = grants.filter(|grant| grant.job.is_some());

            match jobs.find(|it| is_stopped(it) || kind_of(it) == Some(JobKind::Land)) {
                Some(job) if is_stopped(job) => {
                    self.end_job(&job.clone(), Ending::Stopped, JobReport::default())
                }
                Some(job) => {
                    let job = job.clone();
                    let report = self.outcome_of(&job, |_| true);
                    self.end_job(&job, Ending::Succeeded, report);
                }
                None => return,
            }
        }
    }

    /// One length of `verify` passes. Returns how many checks have run.
    pub fn run_a_round(&mut self, mut passes: impl FnMut(&Tree) -> bool) -> usize {
        let jobs = self.jobs();
        let outcomes = Vec::from_iter(jobs.iter().map(|it| self.outcome_of(it, &mut passes)));

        for (job, outcome) in jobs.iter().zip(outcomes) {
            self.end_job(job, Ending::Succeeded, outcome);
        }

        self.land();
        jobs.len()
    }

    /// Returns how many rounds it took until the queue had no more to check.
    pub fn run_checks(&mut self, mut passes: impl FnMut(&Tree) -> bool) -> usize {
        let rounds = (0..1000).take_while(|_| self.run_a_round(&mut passes) > 0);
        rounds.count()
    }

    pub fn merged(&self) -> Vec<&str> {
        self.base.0.iter().map(String::as_str).collect()
    }

    pub fn reason_of(&mut self, batch: &str, lane: usize) -> String {
        self.lanes(batch)[lane].reason.clone().unwrap().message
    }
}
