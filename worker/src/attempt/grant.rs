//! A grant as an attempt uses it: with the typed lane, and without what only the lease needs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use laneway_model::lane::{Lane, Workspace};
use laneway_proto::{
    AttemptRef, Briefing, ChangeFate, ChangeRecord, ChangeRef, Checkout, Delivery, Fate, Grant,
    GrantedDatabase, GrantedSecret, JobRecord, Landed, Lineage, QueueJob, ReviewRequest,
};

use super::Mailbox;

/// `fleet.proto` describes the fields.
#[derive(Clone)]
pub struct LaneGrant {
    pub attempt: Option<AttemptRef>,
    pub batch_name: String,
    pub number: u32,
    pub lane: Lane,
    pub ttl: Duration,
    pub account: String,
    pub variables: BTreeMap<String, String>,
    pub secrets: Vec<GrantedSecret>,
    pub withheld: Vec<String>,
    pub withheld_files: Vec<String>,
    pub briefing: Option<Box<Briefing>>,
    pub database: Option<GrantedDatabase>,
    pub checkout: Option<Box<Checkout>>,
    pub lineage: Option<Box<Lineage>>,
    pub job: Option<Arc<Job>>,
    pub review: Option<ReviewRequest>,
    pub mailbox: Mailbox,
}

/// A merge queue's job.
pub struct Job {
    pub record: JobRecord,
    pub base: String,
    pub changes: Vec<JobLane>,
    pub judges: Vec<JobLane>,
    pub is_strict: bool,
}

/// A lane that a job merges or verifies for. Its grant has the job's secrets and claims.
pub struct JobLane {
    pub change: ChangeRef,
    pub grant: LaneGrant,
    pub deliveries: Vec<Delivery>,
    /// Equal for lanes that are verified in the same way.
    pub judge: u64,
}

impl Job {
    /// The judges of a tree that has only these of the job's changes. Another change's `verify` may
    /// need that change. An accuser from outside the job has landed, and so goes on judging.
    pub fn judges_of(&self, present: &[&JobLane]) -> Vec<&JobLane> {
        let applies = |judge: &&JobLane| {
            present.iter().any(|lane| lane.judge == judge.judge)
                || self.changes.iter().all(|lane| lane.change != judge.change)
        };

        self.judges.iter().filter(applies).collect()
    }
}

impl LaneGrant {
    /// Returns `None` if the grant has no lane.
    pub fn new(grant: Grant, mailbox: Mailbox) -> Option<Self> {
        let Grant {
            attempt,
            batch_name,
            number,
            spec,
            ttl_us,
            account,
            variables,
            secrets,
            withheld,
            withheld_files,
            briefing,
            database,
            checkout,
            lineage,
            job,
            review,
            since: _,
            unfrozen: _,
            reserved: _,
        } = grant;

        let mut this = Self {
            attempt,
            batch_name,
            number,
            lane: spec?.into(),
            ttl: Duration::from_micros(ttl_us),
            account,
            variables,
            secrets,
            withheld,
            withheld_files,
            briefing,
            database,
            checkout,
            lineage,
            job: None,
            review,
            mailbox,
        };

        if let Some(job) = job {
            this.job = Some(this.job_of(*job)?.into());
        }

        Some(this)
    }

    fn job_of(&self, job: QueueJob) -> Option<Job> {
        let own = self.attempt.clone()?;

        // A commit names the attempt that made its change, and a command runs under the job's
        // fence.
        let lane = |lane: laneway_proto::JobLane, runs: bool| {
            let change = lane.change?;
            let attempt = AttemptRef {
                fence: if runs { own.fence } else { lane.fence },
                batch: change.batch,
                batch_uid: lane.batch_uid,
                lane: own.lane,
            };
            let grant = Self {
                attempt: Some(attempt),
                batch_name: lane.batch_name,
                number: lane.number,
                lane: lane.spec?.into(),
                checkout: Some(lane.checkout?.into()),
                ..self.clone()
            };

            Some(JobLane {
                change,
                grant,
                deliveries: lane.deliveries,
                judge: lane.judge,
            })
        };

        Some(Job {
            record: job.record?,
            base: job.base,
            changes: job
                .changes
                .into_iter()
                .map(|it| lane(it, false))
                .collect::<Option<_>>()?,
            judges: job
                .judges
                .into_iter()
                .map(|it| lane(it, true))
                .collect::<Option<_>>()?,
            is_strict: job.is_strict,
        })
    }

    pub fn forge_token(&self) -> Option<&GrantedSecret> {
        self.checkout.as_ref()?.token.as_ref()
    }

    /// Returns the folder that the lane names as its workspace, if it names one.
    pub fn dir(&self) -> Option<&str> {
        match &self.lane.landing.workspace {
            Workspace::Dir(dir) => Some(dir),
            Workspace::Usual | Workspace::Worktree => None,
        }
    }
}

impl JobLane {
    pub fn batch_uid(&self) -> &str {
        self.grant.attempt.as_ref().map_or("", |it| &it.batch_uid)
    }

    /// Its branch and its pull request.
    pub fn landed(&self) -> Landed {
        let checkout = self.grant.checkout.as_ref();
        checkout
            .and_then(|it| it.landed.clone())
            .unwrap_or_default()
    }

    pub fn record(&self) -> Option<&ChangeRecord> {
        self.grant.checkout.as_ref()?.change.as_ref()
    }

    pub fn head(&self) -> String {
        self.record().map(|it| it.head.clone()).unwrap_or_default()
    }

    pub fn is_of_lane(&self, other: &ChangeRef) -> bool {
        (self.change.batch, self.change.lane) == (other.batch, other.lane)
    }

    pub fn fate(&self, fate: Fate, detail: String) -> ChangeFate {
        ChangeFate {
            change: Some(self.change),
            head: self.head(),
            fate: fate.into(),
            detail,
            ..ChangeFate::default()
        }
    }
}
