//! What people do on the forge, at any moment. Each text that they write has a number of its own, as in
//! `~17~`, by which it is found again in what an agent is told.

use std::collections::{BTreeMap, BTreeSet};

use laneway_forge::issues::{Act, CommentKind, History, Issue, State};
use laneway_proto::CodeLine;

use super::forge::{OWNER, Records, StoredIssue, WRITER, person};
use super::world::{Event, HEAL_AT, MS, SECOND, World};

pub const LABEL: &str = "laneway";
pub const BOT: &str = "echo[bot]";
const OUTSIDER: &str = "eve";

#[derive(Clone, Copy, Debug)]
pub enum UserAction {
    Open,
    ToggleLabel,
    ToggleState,
    Edit,
    Comment,
    Order,
    Review,
    Merge,
    ClosePull,
    /// The base moves, so that a pull request conflicts.
    Conflict,
    /// The bot answers all that Laneway has written. It never stops.
    Echo,
}

/// A trusted comment that asks for something.
pub struct TrustedComment {
    pub on: u64,
    pub at: u64,
}

#[derive(Default)]
pub struct People {
    pub is_the_bot_trusted: bool,
    /// The numbers of the texts that an agent may be told.
    pub trusted: BTreeSet<u64>,
    pub said: BTreeMap<u64, TrustedComment>,
    /// The numbers of the bot's texts.
    pub echoes: BTreeSet<u64>,
    pub has_ordered: bool,
    /// By issue: how often it was labelled or reopened.
    pub arrivals: BTreeMap<u64, u32>,
    /// By issue: since when it has been closed.
    pub closed_at: BTreeMap<u64, u64>,
}

/// The numbers of the people's texts that are in this one.
pub fn texts_in(text: &str) -> impl Iterator<Item = u64> {
    text.split('~')
        .skip(1)
        .step_by(2)
        .filter_map(|number| number.parse().ok())
}

impl People {
    fn write(&mut self, forge: &mut Records, login: &str) -> (u64, String) {
        let number = forge.next_number();
        if [OWNER, WRITER].contains(&login) || (login == BOT && self.is_the_bot_trusted) {
            self.trusted.insert(number);
        }
        (number, format!("~{number}~"))
    }

    fn comment(&mut self, forge: &mut Records, on: u64, login: &str, kind: CommentKind) {
        let (number, text) = self.write(forge, login);
        if [OWNER, WRITER].contains(&login) && kind != CommentKind::Approval {
            self.said
                .insert(number, TrustedComment { on, at: forge.time });
        }
        self.echoes.extend((login == BOT).then_some(number));
        let (hidden, _) = self.write(forge, OUTSIDER);
        forge.comment(on, login, kind, &format!("{text} <!-- ~{hidden}~ -->"));
    }

    fn open(&mut self, forge: &mut Records, login: &str) {
        let (number, mut body) = self.write(forge, login);
        let earlier = Vec::from_iter(forge.issues.keys().copied());
        if let Some(needed) = forge
            .rng
            .choice(earlier)
            .filter(|_| forge.rng.u32(..3) == 0)
        {
            body += &format!("\n\nDepends on #{needed}");
        }

        let issue = Issue {
            id: number.to_string(),
            title: "Mend it".into(),
            body,
            author: person(login),
            is_selected: true,
            ..Issue::default()
        };
        forge.issues.insert(
            number,
            StoredIssue {
                issue,
                history: History::default(),
                edits: Vec::new(),
            },
        );
        forge.touch(number);
        if forge.rng.u32(..6) != 0 {
            self.toggle_label(forge, number, WRITER);
        }
    }

    /// Who labels an issue vouches for its text.
    fn toggle_label(&mut self, forge: &mut Records, number: u64, login: &str) {
        let at = forge.now();
        let StoredIssue { issue, history, .. } = forge.issues.get_mut(&number).unwrap();
        if issue.labels.pop().is_some() {
            history.left_at = Some(at);
        } else {
            issue.labels.push(LABEL.into());
            *self.arrivals.entry(number).or_default() += 1;
            history.chosen = Some(Act {
                by: person(login),
                at,
            });
            self.trusted
                .extend(texts_in(&issue.body).filter(|_| login != OUTSIDER));
        }
        forge.touch(number);
    }

    pub fn set_state(&mut self, forge: &mut Records, number: u64, state: State) {
        let (at, time) = (forge.now(), forge.time);
        let stored = forge.issues.get_mut(&number).unwrap();
        if state == State::Open {
            self.closed_at.remove(&number);
            *self.arrivals.entry(number).or_default() += 1;
        } else if stored.issue.state == State::Open {
            stored.history.left_at = Some(at);
            self.closed_at.insert(number, time);
        }
        stored.issue.state = state;
        forge.touch(number);
    }

    /// An outsider can edit only their own issue. A forge with no record of edits cannot show one
    /// that falls in the second of the label.
    fn edit(&mut self, forge: &mut Records, number: u64, login: &str) {
        let StoredIssue { issue, history, .. } = &forge.issues[&number];
        let is_hidden = !forge.tells_of_edits
            && history
                .chosen
                .as_ref()
                .is_some_and(|it| it.at == forge.now());
        if login == OUTSIDER && (issue.author.login != OUTSIDER || is_hidden) {
            return;
        }

        let (_, text) = self.write(forge, login);
        let act = Act {
            by: person(login),
            at: forge.now(),
        };
        let stored = forge.issues.get_mut(&number).unwrap();
        // A trusted person may leave an outsider's text in place, without vouching for it.
        let is_untrusted = |number: &u64| !self.trusted.contains(number);
        let kept = String::from_iter(
            texts_in(&stored.issue.body)
                .filter(is_untrusted)
                .map(|it| format!(" ~{it}~")),
        );
        let rest = stored.issue.body.rsplit('~').next().unwrap_or_default();
        stored.issue.body = text + &kept + rest;
        stored.edits.push(act);
        forge.touch(number);
    }
}

impl World {
    pub fn plan_user_actions(&mut self) {
        let is_short = self.scenario.crash_at.is_some();
        for _ in 0..self.rng.u32(1..=if is_short { 2 } else { 8 }) {
            let at = self.rng.u64(..HEAL_AT / 2);
            self.after(at, Event::UserAction(UserAction::Open));
        }

        let actions = [
            [UserAction::Comment, UserAction::Review].repeat(4),
            [
                UserAction::Edit,
                UserAction::Merge,
                UserAction::ToggleLabel,
                UserAction::ToggleState,
            ]
            .repeat(2),
            vec![
                UserAction::Order,
                UserAction::ClosePull,
                UserAction::Conflict,
            ],
        ]
        .concat();
        for _ in 0..self.rng.u32(..if is_short { 6 } else { 50 }) {
            let action = *self.rng.choice(&actions).unwrap();
            // Some come after the faults, when the work has got further.
            let at = self.rng.u64(..HEAL_AT + 10 * SECOND);
            self.after(at, Event::UserAction(action));
        }
        if !is_short && self.rng.bool() {
            self.after(0, Event::UserAction(UserAction::Echo));
        }
    }

    pub fn act_as_a_user(&mut self, action: UserAction) {
        let handle = self.forge.clone();
        let forge = &mut *handle.records();
        let people = &mut self.people;
        let login = self
            .rng
            .choice([OWNER, WRITER, WRITER, OUTSIDER, OUTSIDER])
            .unwrap();
        let issue = self
            .rng
            .choice(Vec::from_iter(forge.issues.keys().copied()));
        let open_pulls = forge.pulls.values().filter(|pull| pull.is_open);
        let pull = self
            .rng
            .choice(Vec::from_iter(open_pulls.map(|pull| pull.number)));

        match (action, issue, pull) {
            (UserAction::Open, ..) => people.open(forge, login),
            (UserAction::ToggleLabel, Some(issue), _) => people.toggle_label(forge, issue, login),
            (UserAction::ToggleState, Some(issue), _) => {
                let state = match forge.issues[&issue].issue.state {
                    State::Open => self.rng.choice([State::Done, State::Dropped]).unwrap(),
                    State::Done | State::Dropped => State::Open,
                };
                people.set_state(forge, issue, state);
            }
            (UserAction::Edit, Some(issue), _) => people.edit(forge, issue, login),
            (UserAction::Comment, Some(issue), _) => {
                people.comment(forge, issue, login, CommentKind::Plain)
            }
            (UserAction::Order, Some(issue), _) => {
                let verb = self.rng.choice(["retry", "retry", "cancel"]).unwrap();
                people.has_ordered = true;
                let on = pull.filter(|_| self.rng.bool()).unwrap_or(issue);
                forge.comment(on, login, CommentKind::Plain, &format!("/laneway {verb}"));
            }
            (UserAction::Review, _, Some(pull)) => {
                let line = CodeLine {
                    path: "a.rs".into(),
                    line: self.rng.u32(1..3),
                    ..CodeLine::default()
                };
                let kinds = [
                    CommentKind::Plain,
                    CommentKind::Approval,
                    CommentKind::RequestForChanges,
                    CommentKind::OnALine(line),
                ];
                people.comment(forge, pull, login, self.rng.choice(kinds).unwrap());
            }
            (UserAction::ClosePull, _, Some(pull)) => {
                forge
                    .pulls
                    .entry(pull)
                    .and_modify(|pull| pull.is_open = false);
                forge.touch(pull);
            }
            (UserAction::Merge, _, Some(pull)) => self.merge_by_hand(forge, pull),
            (UserAction::Conflict, _, Some(pull)) => {
                forge
                    .pulls
                    .entry(pull)
                    .and_modify(|pull| pull.is_unmergeable = true);
            }
            (UserAction::Echo, ..) => {
                for on in std::mem::take(&mut forge.written_on) {
                    people.comment(forge, on, BOT, CommentKind::Plain);
                }
                self.after(300 * MS, Event::UserAction(UserAction::Echo));
            }
            (_, None, _) | (_, _, None) => {}
        }
    }
}
