//! A batch that takes its lanes from the simulated forge, and what its agents do.

use std::collections::{BTreeMap, BTreeSet};

use laneway_forge::Pull;
use laneway_forge::issues::State;
use laneway_forge::pulls::SIGN;
use laneway_model::money::Usd;
use laneway_proto::{
    AddedLane, AgentSpec, BatchSettings, ChangeRecord, ChangeState, Ending, Forge, Grant, Land,
    Landed, LaneResult, LaneSpec, PullStatus, Readiness, Repo, Report, Rerun, SourceSpec,
    WatchedPull,
};

use super::faults::Fault;
use super::files::BatchFile;
use super::forge::Records;
use super::owners;
use super::people::{BOT, LABEL, texts_in};
use super::repository::{Edit, Flaw, name_of};
use super::script::{self, AGENT, Part};
use super::world::{Event, HEAL_AT, MS, SECOND, World};

/// The batch's name, and its uid.
pub const OPEN: &str = "open";
const BASE: &str = "main";
const MOST_ROUNDS: u32 = 3;

/// A lane's conversation, which remembers the numbers of the replies that it has had.
#[derive(Default)]
pub struct Conversation {
    replies: BTreeSet<u32>,
    /// The numbers of the people's texts in it.
    pub texts: Vec<u64>,
    /// The turns that the bot has caused since a person last spoke.
    echoes: u32,
}

#[derive(Default)]
pub struct OpenBatch {
    /// By the lane's id.
    pub conversations: BTreeMap<String, Conversation>,
    pub pulls: BTreeMap<String, u64>,
    /// The issues on which an agent was blocked.
    pub named: BTreeSet<u64>,
    /// It has been judged, and a person has asked to cancel it.
    pub is_over: bool,
    /// How it stood when it was last found busy.
    pub last_seen: String,
}

/// The issue that a lane such as `12`, `12.2` or `12-a` is for.
pub fn issue_of(lane: &str) -> u64 {
    lane.split(['.', '-']).next().unwrap().parse().unwrap()
}

pub fn is_for_an_issue(grant: &Grant) -> bool {
    grant.job.is_none() && grant.attempt.as_ref().unwrap().batch_uid == OPEN
}

fn agent(prompt: &str) -> Option<Box<AgentSpec>> {
    Some(Box::new(AgentSpec {
        name: AGENT.into(),
        prompt: prompt.into(),
        ..AgentSpec::default()
    }))
}

impl World {
    pub fn plan_open_batch(&mut self) {
        self.people.is_the_bot_trusted = self.rng.bool();
        let bot = self.people.is_the_bot_trusted.then_some(BOT);
        let template = LaneSpec {
            id: "template".into(),
            agent: agent("Resolve it."),
            cost_estimate: 1,
            cost_max: script::cap(&mut self.rng)
                .filter(|_| self.rng.bool())
                .map(|cap| cap + 1),
            retries: self.rng.u32(..2),
            verify: vec!["verify".into()],
            worktree: true,
            land: self
                .rng
                .choice([Land::Pr, Land::Pr, Land::Merge])
                .unwrap()
                .into(),
            ..LaneSpec::default()
        };
        let source = SourceSpec {
            label: LABEL.into(),
            poll_us: SECOND,
            trust: ["writers"]
                .into_iter()
                .chain(bot)
                .map(String::from)
                .collect(),
            max_open: self.rng.choice([2, 10]).unwrap(),
            rounds: self.rng.u32(1..=MOST_ROUNDS),
            template: Some(template),
            ..SourceSpec::default()
        };
        let forge = Forge {
            repo: "acme/open".into(),
            api_url: "https://forge.test".into(),
            token: "TOKEN".into(),
            ..Forge::default()
        };
        let settings = BatchSettings {
            name: OPEN.into(),
            owner: owners::LISTED.into(),
            repo: Some(Box::new(Repo {
                url: "/open.git".into(),
                forge: Some(forge),
                ..Repo::default()
            })),
            day_budget: script::cap(&mut self.rng).filter(|_| self.rng.bool()),
            source: Some(source.into()),
            ..BatchSettings::default()
        };
        let at = self.rng.u64(..HEAL_AT / 4);
        self.submit(
            at,
            BatchFile {
                key: OPEN.into(),
                rerun: Rerun::IfUnfinished,
                is_local: false,
                settings,
                lanes: Vec::new(),
            },
        );

        let mut forge = self.forge.records();
        forge.rng = self.rng.fork();
        forge.tells_of_edits = self.rng.bool();
        forge.mishap = self.weather.provider_mishap / 8;
        drop(forge);
        if self.scenario.crash_at.is_none() && self.rng.bool() {
            let at = self.rng.u64(..HEAL_AT);
            let until = self.rng.u64(at..=HEAL_AT);
            self.after(at, Event::Fault(Fault::CutForge(true)));
            self.after(until, Event::Fault(Fault::CutForge(false)));
        }
        self.plan_user_actions();
    }

    /// The agent hears what is new to it, and decides how it will end. One that succeeds pushes first.
    pub fn part_on_an_issue(&mut self, grant: &Grant) -> Part {
        let spec = grant.spec.as_ref().unwrap();
        self.hear(grant);

        let pull = self.open_batch.pulls.get(&spec.id);
        let is_merged =
            pull.is_some_and(|pull| self.forge.records().pulls[pull].merged_as.is_some());
        let is_first = pull.is_none() && !spec.id.contains('-');
        let mut said = LaneResult::default();
        let ending = match self.rng.u32(..24) {
            _ if is_merged => Ending::Succeeded,
            0 | 1 => Ending::NeedsHuman,
            2 => Ending::Failed,
            3 => Ending::Error,
            4 if is_first => Ending::NotNeeded,
            5 | 6 if is_first => {
                let issues = Vec::from_iter(self.forge.records().issues.keys().copied());
                let issue = self.rng.choice(issues).unwrap();
                self.open_batch.named.insert(issue);
                said.needs.push(format!("#{issue}"));
                Ending::Blocked
            }
            7 if is_first => {
                let part = |name| {
                    let id = format!("{name}{}", grant.number);
                    let spec = LaneSpec {
                        id,
                        agent: agent("Do a part."),
                        needs: Vec::new(),
                        ..LaneSpec::clone(spec)
                    };
                    AddedLane {
                        spec: Some(spec),
                        needs: Vec::new(),
                    }
                };
                said.lanes = vec![part("a"), part("b")];
                Ending::Split
            }
            _ => Ending::Succeeded,
        };

        Part {
            work: self.rng.u64(300 * MS..3 * SECOND),
            step: Usd(self.rng.u64(..6)),
            report: Report {
                ending: ending.into(),
                asks: ending == Ending::NeedsHuman,
                detail: "What now?".into(),
                phases: [("work".into(), SECOND)].into(),
                said: Some(said.into()),
                ..Report::default()
            },
        }
    }

    fn hear(&mut self, grant: &Grant) {
        let spec = grant.spec.as_ref().unwrap();
        let conversation = self
            .open_batch
            .conversations
            .entry(spec.id.clone())
            .or_insert_with(|| Conversation {
                texts: texts_in(&spec.agent.as_ref().unwrap().prompt).collect(),
                ..Conversation::default()
            });

        let reply = grant.briefing.as_ref().unwrap().reply.iter();
        for reply in reply.flat_map(|reply| reply.earlier.iter().chain([reply])) {
            if conversation.replies.insert(reply.attempt) {
                conversation.texts.extend(texts_in(&reply.text));
                let is_an_echo =
                    texts_in(&reply.text).all(|text| self.people.echoes.contains(&text));
                conversation.echoes = if is_an_echo {
                    conversation.echoes + u32::from(!reply.is_quiet)
                } else {
                    0
                };
                self.checker.saw("a word on the forge reached its agent");
            }
        }

        assert!(
            conversation.echoes <= MOST_ROUNDS || self.people.has_ordered,
            "promise 7: `{}` quarrels with a bot",
            spec.id
        );
        let mut once = BTreeSet::new();
        for text in &conversation.texts {
            assert!(
                self.people.trusted.contains(text),
                "promise 7: `{}` is told ~{text}~, which is not trusted",
                spec.id
            );
            assert!(
                once.insert(text),
                "promise 7: `{}` is told ~{text}~ twice",
                spec.id
            );
        }
    }

    /// Pushes the lane's branch, and opens its pull request unless it has one.
    pub fn push_for_an_issue(&mut self, grant: &Grant, report: &mut Report) {
        let (spec, checkout) = (
            grant.spec.as_ref().unwrap(),
            grant.checkout.as_ref().unwrap(),
        );
        let handle = self.forge.clone();
        let forge = &mut *handle.records();
        let number = *self
            .open_batch
            .pulls
            .entry(spec.id.clone())
            .or_insert_with(|| forge.next_number());
        let closes = if spec.id.contains('-') {
            "Part of"
        } else {
            "Closes"
        };
        let pull = forge.pulls.entry(number).or_insert_with(|| Pull {
            number,
            branch: checkout.branch.clone(),
            base: BASE.into(),
            is_open: true,
            body: format!(
                "{closes} #{}\n\n{SIGN}{OPEN}/{} -->",
                issue_of(&spec.id),
                spec.id
            ),
            ..Pull::default()
        });

        let (_, start) = self.repository.tip();
        if pull.is_open {
            let is_red = self.rng.u32(..5) == 0;
            pull.head = self.repository.edits.len().to_string();
            pull.is_unmergeable = false;
            self.repository.edits.push(Edit {
                lane: Some((OPEN.into(), spec.id.clone())),
                flaw: if is_red { Flaw::RedCheck } else { Flaw::None },
                start: start.clone(),
                needs: Vec::new(),
                pushed_at: self.time,
            });
        }
        let own = start
            .into_iter()
            .chain([pull.head.parse().unwrap()])
            .collect();
        self.repository.verify(&own, false);

        let state = match (pull.is_open, &pull.merged_as) {
            (true, _) if spec.land() == Land::Merge => ChangeState::Queued,
            (true, _) => ChangeState::Open,
            (false, Some(_)) => ChangeState::Merged,
            (false, None) => ChangeState::Closed,
        };
        report.change = Some(Box::new(ChangeRecord {
            state: state.into(),
            head: pull.head.clone(),
            verified: name_of(&own),
            ..ChangeRecord::default()
        }));
        if state == ChangeState::Closed {
            report.set_ending(Ending::NeedsHuman);
        } else {
            report.landed = Some(Box::new(Landed {
                branch: pull.branch.clone(),
                base: BASE.into(),
                merged: state == ChangeState::Merged,
                commit: pull.head.clone(),
                pr: number,
                ..Landed::default()
            }));
        }
        if checkout.ejection.is_some() {
            self.checker
                .saw("a pull request was mended or applied again");
        }
        forge.touch(number);
    }

    pub fn merge_by_hand(&mut self, forge: &mut Records, number: u64) {
        self.repository
            .merge_from_outside(forge.pulls[&number].head.parse().unwrap());
        self.note_merge(forge, number);
        self.checker.saw("a person merged a pull request");
    }

    /// The merge queue has landed this edit.
    pub fn landed_on_the_forge(&mut self, edit: usize) {
        let Some((_, lane)) = self.repository.edits[edit]
            .lane
            .clone()
            .filter(|(uid, _)| uid == OPEN)
        else {
            return;
        };
        self.judge_landing(&lane, self.repository.edits[edit].pushed_at);
        let handle = self.forge.clone();
        self.note_merge(&mut handle.records(), self.open_batch.pulls[&lane]);
    }

    fn note_merge(&mut self, forge: &mut Records, number: u64) {
        let pull = forge.pulls.get_mut(&number).unwrap();
        pull.is_open = false;
        pull.merged_as = Some(self.repository.tip().0);
        let closed = pull
            .body
            .strip_prefix("Closes #")
            .and_then(|rest| rest.lines().next());
        if let Some(issue) = closed.map(|issue| issue.parse().unwrap()) {
            self.people.set_state(forge, issue, State::Done);
        }
        forge.touch(number);
    }

    /// A pull request's checks take a second.
    pub fn look_at_a_pull(&self, asked: &WatchedPull) -> PullStatus {
        let pull = self.forge.records().pulls[&asked.number].clone();
        let head: usize = pull.head.parse().unwrap();
        let edit = &self.repository.edits[head];
        let readiness = match pull.merged_as {
            Some(_) => Readiness::Merged,
            None if !pull.is_open => Readiness::Closed,
            None if pull.is_unmergeable && asked.is_followed => Readiness::Conflict,
            None if self.time < edit.pushed_at + SECOND => Readiness::Pending,
            None if edit.flaw == Flaw::RedCheck => Readiness::Red,
            None => Readiness::Ready,
        };

        PullStatus {
            asked: Some(asked.clone()),
            readiness: readiness.into(),
            checks_mark: 1 + head as u64 * 16 + readiness as u64,
            merged_as: pull.merged_as.unwrap_or_default(),
            ..PullStatus::default()
        }
    }
}
