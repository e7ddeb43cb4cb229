//! Batches whose lanes merge, and what simulated workers do for them: push changes, check
//! candidates, land them, and look at the forge.

use fastrand::Rng;
use laneway_core::Asker;
use laneway_core::keys::Key;
use laneway_model::ids::Fence;
use laneway_model::money::Usd;
use laneway_proto::{
    AgentSpec, BatchRecord, BatchSettings, ChangeFate, ChangeRecord, ChangeRequest, ChangeState,
    Ending, Fate, Forge, Grant, JobKind, JobLane, JobReport, JobVerdict, Land, Landed, LaneRecord,
    LaneSpec, LaneState, MergePolicy, PauseRequest, PullStatus, QueueJob, Readiness, Repo, Report,
    Rerun, Verb, WatchReport, WatchRequest, WatchedPull,
};
use prost::Message;

use super::client::Request;
use super::faults::Fault;
use super::files::BatchFile;
use super::repository::{Edit, Flaw, Push, Tree, name_of};
use super::script::{self, AGENT, Part};
use super::world::{Event, HEAL_AT, MS, SECOND, Scenario, World};

const BASE: &str = "main";

/// What a job's worker found when it built the candidate.
pub struct Built {
    base: (String, Tree),
    tree: Tree,
    /// The edits that the base lacks.
    edits: Vec<usize>,
    report: JobReport,
}

fn lane(rng: &mut Rng, position: u32, has_a_forge: bool, has_sandboxes: bool) -> LaneSpec {
    let flaw = rng.choice([0, 0, 0, 0, 0, 1, 2, 2, 3, 3, 4]).unwrap();
    let flaw = if flaw == 4 && !has_a_forge { 0 } else { flaw };
    let words = [rng.u64(1..2 * SECOND), 0, 0, 0, flaw, rng.u64(..2)].map(|it| it.to_string());

    let is_an_agent = rng.bool();
    let agent = AgentSpec {
        name: AGENT.into(),
        prompt: words.join(" "),
        ..AgentSpec::default()
    };

    let mut lane = LaneSpec {
        id: format!("l{position}"),
        needs: (0..position).filter(|_| rng.u32(..12) == 0).collect(),
        agent: is_an_agent.then(|| agent.into()),
        argv: if is_an_agent {
            Vec::new()
        } else {
            words.into()
        },
        cost_estimate: is_an_agent.into(),
        verify: vec!["verify".into()],
        worktree: true,
        land: Land::Merge.into(),
        locks: Vec::from_iter((rng.u32(..30) == 0).then(|| "lock".into())),
        place: if has_sandboxes && !is_an_agent {
            rng.i32(0..3)
        } else {
            0
        },
        ..LaneSpec::default()
    };
    // No reviewer has a key for a sandbox.
    if lane.place == 0 {
        super::reviews::add_agents(rng, &mut lane);
    }
    lane
}

fn flaw_of(spec: &LaneSpec) -> Flaw {
    let script = script::text(spec);
    let [kind, number] = [4, 5].map(|at| script.split(' ').nth(at).unwrap().parse().unwrap());

    match kind {
        1 => Flaw::FailsAlone,
        2 => Flaw::FailsTogether(number),
        3 => Flaw::Conflicts(number),
        4 => Flaw::RedCheck,
        _ => Flaw::None,
    }
}

fn edit_of(lane: &JobLane) -> usize {
    let change = lane.checkout.as_ref().and_then(|it| it.change.as_ref());
    change.unwrap().head.parse().unwrap()
}

fn fate(lane: &JobLane, fate: Fate) -> ChangeFate {
    let pushed = lane.checkout.as_ref().and_then(|it| it.landed.clone());

    ChangeFate {
        change: lane.change,
        head: edit_of(lane).to_string(),
        fate: fate.into(),
        landed: pushed.map(|pushed| Landed {
            merged: true,
            ..pushed
        }),
        ..ChangeFate::default()
    }
}

impl World {
    pub fn plan_merges(&mut self) {
        let has_a_forge = self.rng.u32(..3) == 0;
        let has_sandboxes = self.scenario.has_sandboxes();

        for batch in 0..self.rng.u32(1..=2) {
            let name = format!("m{batch}");
            let lanes = 0..self.rng.u32(
                1..=if self.scenario.crash_at.is_some() {
                    4
                } else {
                    14
                },
            );
            let forge = has_a_forge.then(|| Forge {
                repo: "acme/shop".into(),
                api_url: "https://forge.test".into(),
                token: "TOKEN".into(),
                ..Forge::default()
            });

            let file = BatchFile {
                key: name.clone(),
                rerun: Rerun::IfUnfinished,
                is_local: !has_sandboxes && self.rng.u32(..5) == 0,
                lanes: lanes
                    .map(|at| lane(&mut self.rng, at, has_a_forge, has_sandboxes))
                    .collect(),
                settings: BatchSettings {
                    name: name.clone(),
                    owner: self.rng.choice(["bob", "bob", "merger"]).unwrap().into(),
                    repo: Some(Box::new(Repo {
                        url: "/shop.git".into(),
                        forge,
                        ..Repo::default()
                    })),
                    merge: Some(MergePolicy {
                        parallel: self.rng.choice([0, 0, 1, 2]).unwrap(),
                        ..MergePolicy::default()
                    }),
                    ..BatchSettings::default()
                },
            };

            let at = self.rng.u64(..HEAL_AT / 2);
            self.plan_people(&file, at);
            self.submit(at, file);
        }

        for _ in 0..self.rng.u32(..6) {
            let pushes = [
                Push::Harmless,
                Push::Harmless,
                Push::Red,
                Push::Mend,
                Push::Force,
            ];
            let push = self.rng.choice(pushes).unwrap();
            let at = self.rng.u64(..HEAL_AT);
            self.after(at, Event::Fault(Fault::Push(push)));
        }

        self.after(HEAL_AT, Event::Fault(Fault::Push(Push::Mend)));
    }

    /// People pause, cancel and retry, and in the end resume whatever waits for them.
    fn plan_people(&mut self, file: &BatchFile, from: u64) {
        let batch = &file.settings.name;
        let mut wishes = vec![(HEAL_AT + 8 * SECOND, Verb::Resume, String::new())];

        for _ in 0..self.rng.u32(..3) {
            let at = self.rng.u64(from..HEAL_AT);
            let lane = format!("l{}", self.rng.usize(..file.lanes.len()));

            wishes.extend(match self.rng.u32(..3) {
                0 => vec![
                    (at, Verb::Pause, String::new()),
                    (at + SECOND, Verb::Resume, String::new()),
                ],
                1 => vec![(at, Verb::Cancel, lane)],
                _ => vec![(at, Verb::Retry, lane)],
            });
        }

        let resume = PauseRequest {
            owner: file.settings.owner.clone(),
            resume: true,
            key: format!("{batch} in the end"),
        };
        self.wish(
            HEAL_AT + 8 * SECOND,
            Asker::default(),
            Request::Pause(resume),
        );

        for (at, verb, lane) in wishes {
            let request = ChangeRequest {
                batch: batch.clone(),
                lane,
                verb: verb.into(),
                key: format!("{}{verb:?}", self.clients.len()),
                ..ChangeRequest::default()
            };
            self.wish(at, Asker::default(), Request::Change(request));
        }
    }

    /// What an attempt that merges, or a job, does. It is `None` for any other attempt.
    pub fn part_in_the_repository(&mut self, grant: &Grant) -> Option<(Part, Option<Built>)> {
        let part = |work, report| Part {
            work,
            step: Usd::ZERO,
            report,
        };
        let ending = |ending: Ending| Report {
            ending: ending.into(),
            ..Report::default()
        };

        let Some(job) = &grant.job else {
            grant.checkout.as_ref()?;
            if grant.review.is_some() {
                return Some((self.part_of_a_reviewer(grant), None));
            }
            let report = self.report_of_an_author(grant);
            return Some((part(script::part(grant, 0).work, report), None));
        };

        if self.chance(self.weather.job_mishap) {
            self.checker.saw("a job ended in an error");
            let mishap = self.rng.choice([Ending::Error, Ending::Deferred]).unwrap();
            return Some((part(100 * MS, ending(mishap)), None));
        }

        let longest = match job.record.as_ref().unwrap().kind() {
            JobKind::Land => 500 * MS,
            JobKind::Check | JobKind::CheckBase => 1500 * MS,
        };
        let work = self.rng.u64(200 * MS..longest);
        Some((part(work, ending(Ending::Succeeded)), Some(self.build(job))))
    }

    /// `kept` is the edit that the branch has, if the attempt leaves it as it is.
    pub fn push_a_change(&mut self, grant: &Grant, kept: Option<usize>) -> Report {
        let spec = grant.spec.as_ref().unwrap();
        let checkout = grant.checkout.as_ref().unwrap();
        let uid = &grant.attempt.as_ref().unwrap().batch_uid;
        let name = (uid.clone(), spec.id.clone());
        let (_, start) = self.repository.tip();

        let last = checkout
            .change
            .as_ref()
            .map(|it| it.head.parse::<usize>().unwrap());
        let was_sound = last.is_some_and(|last| self.repository.edits[last].flaw == Flaw::None);
        let is_mended = checkout.ejection.is_some() || was_sound;
        if checkout.ejection.is_some() {
            self.checker.saw("an ejected change went back to its agent");
        }

        let file = self.checker.file(uid).expect("it was submitted");
        let needs = file.needs_of(file.lane(&spec.id).unwrap()).into_iter();
        let edit = kept.unwrap_or(self.repository.edits.len());

        self.repository.edits.extend(kept.is_none().then(|| Edit {
            lane: Some(name.clone()),
            flaw: if is_mended { Flaw::None } else { flaw_of(spec) },
            start: start.clone(),
            needs: needs.map(|need| (uid.clone(), need.into())).collect(),
            pushed_at: self.time,
        }));

        // A change that fails here stands for one whose own `verify` passed by chance.
        let own: Tree = start.into_iter().chain([edit]).collect();
        let has_passed = self.repository.is_sound(&own) && self.repository.verify(&own, false);
        let has_a_forge = checkout.repo.as_ref().unwrap().forge.is_some();

        Report {
            ending: Ending::Succeeded.into(),
            landed: Some(Box::new(Landed {
                branch: checkout.branch.clone(),
                base: BASE.into(),
                merged: self.repository.has_merged(&name),
                pr: if has_a_forge { edit as u64 + 1 } else { 0 },
                ..Landed::default()
            })),
            change: Some(Box::new(ChangeRecord {
                state: ChangeState::Queued.into(),
                head: edit.to_string(),
                verified: if has_passed {
                    name_of(&own)
                } else {
                    String::new()
                },
                ..ChangeRecord::default()
            })),
            phases: [("verify".into(), SECOND)].into(),
            ..Report::default()
        }
    }

    fn build(&mut self, job: &QueueJob) -> Built {
        let base = self.repository.tip();
        let mut built = Built {
            tree: base.1.clone(),
            edits: Vec::new(),
            report: JobReport {
                base_commit: base.0.clone(),
                tree_before: name_of(&base.1),
                ..JobReport::default()
            },
            base,
        };

        let is_of_the_base = job.record.as_ref().unwrap().kind() == JobKind::CheckBase;

        for lane in job.changes.iter().filter(|_| !is_of_the_base) {
            let edit = edit_of(lane);
            let repository = &mut self.repository;

            if repository.has_merged(repository.edits[edit].lane.as_ref().unwrap()) {
                self.checker.saw("a job found a change merged already");
            } else if repository.conflicts(edit, &built.base.1) {
                repository.note_conflict(edit);
                built.report.fates.push(fate(lane, Fate::Conflict));
            } else if repository.conflicts(edit, &built.tree) {
                self.checker
                    .saw("a change was in conflict with one ahead of it");
                built.report.fates.push(fate(lane, Fate::Behind));
            } else {
                built.report.tree_before = name_of(&built.tree);
                built.tree.insert(edit);
                built.edits.push(edit);
            }
        }

        built.report.tree = name_of(&built.tree);
        built
    }

    /// The job verifies or pushes. Its report follows a moment later, if its worker lives.
    pub fn finish_job(&mut self, job: &QueueJob, mut built: Built) -> JobReport {
        let record = job.record.as_ref().unwrap();
        let may_flake = self.chance(self.weather.flake);
        let repository = &mut self.repository;

        let passes = match record.kind() {
            JobKind::Land => return self.land(job, built),
            JobKind::CheckBase => {
                repository.verify(&built.tree, may_flake) || repository.verify(&built.tree, false)
            }
            JobKind::Check if built.report.fates.len() == job.changes.len() => return built.report,
            JobKind::Check if built.edits.is_empty() => true,
            JobKind::Check => {
                let change = job.changes[0]
                    .checkout
                    .as_ref()
                    .and_then(|it| it.change.as_ref());
                change.unwrap().verified == built.report.tree
                    || repository.verify(&built.tree, may_flake)
            }
        };

        if passes {
            built.report.set_verdict(JobVerdict::Passed);
        } else {
            built.report.set_verdict(JobVerdict::Failed);
            built.report.accuser = job.judges[0].change;
        }

        built.report
    }

    fn land(&mut self, job: &QueueJob, mut built: Built) -> JobReport {
        let is_whole = built.report.fates.is_empty();
        let has_passed = built.report.tree == job.record.as_ref().unwrap().tree;
        let is_unmoved = self.repository.tip().0 == built.base.0;

        if !is_whole || !(built.edits.is_empty() || (has_passed && is_unmoved)) {
            self.checker
                .saw("a push from outside came before a landing");
            built.report.set_verdict(JobVerdict::Moved);
            return built.report;
        }

        if !built.edits.is_empty() {
            built
                .edits
                .iter()
                .for_each(|&edit| self.check_approvals(edit));
            self.repository.land(&built.edits);
        }
        built
            .edits
            .iter()
            .for_each(|&edit| self.landed_on_the_forge(edit));

        if built.edits.len() > 1 {
            self.checker.saw("several changes landed at once");
        }

        built.report.set_verdict(JobVerdict::Passed);
        built.report.base_commit = self.repository.tip().0;
        built.report.fates = job
            .changes
            .iter()
            .map(|it| fate(it, Fate::Merged))
            .collect();
        built.report
    }

    /// A pull request's checks take a second.
    pub fn look(&mut self, request: &WatchRequest) -> WatchReport {
        let status = |asked: &WatchedPull| {
            if Scenario::has_issues(self.scenario.seed) {
                return self.look_at_a_pull(asked);
            }

            let edit = &self.repository.edits[asked.number as usize - 1];

            let readiness = if self.repository.has_merged(edit.lane.as_ref().unwrap()) {
                Readiness::Merged
            } else if self.time < edit.pushed_at + 3 * SECOND {
                Readiness::Pending
            } else if edit.flaw == Flaw::RedCheck {
                Readiness::Red
            } else {
                Readiness::Ready
            };

            PullStatus {
                asked: Some(asked.clone()),
                readiness: readiness.into(),
                checks_mark: 1 + asked.number * 8 + readiness as u64,
                ..PullStatus::default()
            }
        };

        let tips = request
            .bases
            .iter()
            .map(|base| (base.clone(), self.repository.tip().0));

        WatchReport {
            id: request.id,
            batch: request.batch,
            tips: tips.collect(),
            pulls: request.pulls.iter().map(status).collect(),
            ..WatchReport::default()
        }
    }

    /// Holds what the store says of changes against what has happened in the repository.
    pub fn check_changes(&mut self) {
        for (uid, before, record) in std::mem::take(&mut self.checker.changes) {
            let change = record.change.as_ref().unwrap();
            let edit: usize = change.head.parse().unwrap();
            let lane = self.repository.edits[edit].lane.clone().unwrap();
            assert_eq!(lane.0, uid);
            self.check_reviews(&lane, &record);

            let is_given_up = record.outcome() == LaneState::NeedsHuman;
            if before.merging.is_some() && (record.ejection.is_some() || is_given_up) {
                self.repository.check_ejection(edit);
                self.checker.saw("a change was ejected");
            }

            assert!(
                record.outcome() != LaneState::Succeeded || self.repository.landed.contains(&lane),
                "promise 6: {lane:?} has succeeded, and never landed"
            );

            if record.merging.is_some_and(|it| !it.red_commit.is_empty()) {
                self.checker.saw("a change waited behind a red base");
            }

            if record.checks.iter().any(|check| check.is_flaky) {
                self.checker.saw("a check was flaky");
            }
        }
    }

    /// Once the base is mended and the people have resumed, no change may go on waiting.
    pub fn unmerged(&self) -> Option<String> {
        let records = &self.disk.records;

        records.iter().find_map(|(key, value)| {
            let Key::Lane(batch, _) = Key::parse(key)? else {
                return None;
            };

            let record = LaneRecord::decode(&value[..]).unwrap();
            let header = records.get(&Key::Batch(batch).to_string())?;
            let is_paused = BatchRecord::decode(&header[..]).unwrap().paused;
            let waits = record.merging.is_some() && record.outcome() == LaneState::Waiting;
            (waits && !is_paused).then(|| format!("{key} is not merged: {:?}", record.merging))
        })
    }
}

/// A job runs no lane, so the checker gives it a position that no lane has.
pub fn position_of_job(fence: Fence) -> u32 {
    u32::MAX - fence.0 as u32
}
