//! One poll of an open batch's source. It lists the wanted issues and the open pull requests, and
//! reads in full only those whose marks have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use laneway_core::source::{Access, Blocker, Findings, Mark, Poll, PullState, SeenIssue, SeenPull};
use laneway_forge::api::unless_absent;
use laneway_forge::issues::{Discussions, Issue, Selection, State, is_same_name, posting};
use laneway_forge::pulls::SIGN;
use laneway_forge::{Pull, Result};
use laneway_model::repo;
use laneway_model::time::Wall;
use laneway_proto::PostKind;
use laneway_spec::import::issues::{Need, Needs, TrustPolicy, brief_of};
use prost::Message;

use super::Trackers;
use super::words::{self, checksum};

/// The most issues that one poll reads in full, and how many requests are under way at once.
const READ_IN_FULL: usize = 100;
const AT_ONCE: usize = 8;
/// No clock of a forge is further off than this.
const OLD: Duration = Duration::from_secs(600);
const CLOSING_WORDS: [&str; 9] = [
    "close", "closes", "closed", "fix", "fixes", "fixed", "resolve", "resolves", "resolved",
];

struct Reader<'a> {
    trackers: &'a Trackers,
    access: &'a Access,
    asked: &'a Poll,
    selection: Selection,
    trust: TrustPolicy<'a>,
    now: Wall,
}

/// A wanted issue, with what the other issues and the pull requests say of it.
struct Listed<'a> {
    issue: &'a Issue,
    blocked_by: Vec<&'a str>,
    claimed_by: Option<u64>,
    mark: Mark,
}

async fn all<T>(requests: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    stream::iter(requests).buffered(AT_ONCE).try_collect().await
}

pub async fn poll(
    trackers: &Trackers,
    access: &Access,
    asked: &Poll,
    now: Wall,
) -> Result<Findings> {
    let source = &access.source;
    let selection = super::selection_of(source);
    let trust = TrustPolicy::new(&*trackers.issues, &source.trust);
    let reader = Reader {
        trackers,
        access,
        asked,
        selection,
        trust,
        now,
    };

    let mut found = Findings::default();
    let wanted = reader.wanted(&mut found).await?;
    // The pull requests come after the issues, so that a merge is seen no later than the issue that it has closed.
    let pulls = match &trackers.forge {
        // A repository may have pull requests turned off. If it has had some, the token has lost its access.
        Some(forge) if asked.pulls.is_empty() => {
            unless_absent(forge.open_pulls().await)?.unwrap_or_default()
        }
        Some(forge) => forge.open_pulls().await?,
        None => Vec::new(),
    };

    let mut changed = reader.changed(&wanted, &pulls).await?;
    let known = |listed: &Listed<'_>| asked.about(&listed.issue.id);
    changed.sort_by_key(|it| (known(it).is_unsettled, !known(it).has_a_lane));
    let unread = changed.split_off(READ_IN_FULL.min(changed.len()));
    found.is_partial = !unread.is_empty();
    found.has_more = unread.iter().any(|it| !known(it).is_unsettled);
    found.has_unread_lanes = unread
        .iter()
        .any(|it| known(it).has_a_lane && !known(it).is_unsettled);

    let mut needs = Vec::from_iter(asked.awaited.iter().map(|id| Need::on(id)));
    for (seen, its_needs) in all(changed.iter().map(|it| reader.read(it)).collect()).await? {
        found.issues.push(seen);
        needs.extend(its_needs);
    }
    reader.read_blockers(needs, &wanted, &mut found).await?;

    if let Some(forge) = &trackers.forge {
        reader.read_pulls(&**forge, &pulls, &mut found).await?;
    }
    Ok(found)
}

impl Reader<'_> {
    fn is_on_a_forge(&self) -> bool {
        self.access.tracker().is_some()
    }

    /// The issue knows the repository's present name.
    fn own_repo<'s>(&'s self, issue: &'s Issue) -> Option<&'s str> {
        issue
            .repo
            .as_deref()
            .or(self.access.forge.as_ref().map(|forge| &*forge.repo))
    }

    fn mark(&self, parts: &[&str], updated_at: Option<Wall>) -> Mark {
        let at = updated_at.unwrap_or_default();
        Mark {
            value: checksum(&[parts, &[&at.0.to_string()]].concat()),
            is_old: self.now - at > OLD,
        }
    }

    fn is_wanted(&self, issue: &Issue) -> bool {
        let is_pulled_in = self.asked.pulled_in.contains(&issue.id) && !issue.is_pull;
        issue.state == State::Open && (self.selection.matches(issue) || is_pulled_in)
    }

    /// The open issues that are chosen or pulled in, by id. It notes the known ones that have gone.
    async fn wanted(&self, found: &mut Findings) -> Result<BTreeMap<String, Issue>> {
        let listed = self
            .trackers
            .issues
            .list(&self.selection)
            .await?
            .into_iter()
            .filter(|issue| self.is_wanted(issue));
        let mut wanted = BTreeMap::from_iter(listed.map(|issue| (issue.id.clone(), issue)));

        // A list of several pages may miss an issue, so its absence proves nothing.
        let ids = BTreeSet::from_iter(self.asked.known.keys().chain(&self.asked.pulled_in));
        let absent = Vec::from_iter(ids.into_iter().filter(|id| !wanted.contains_key(*id)));
        let answers = all(absent
            .iter()
            .map(|id| self.trackers.issues.get(id))
            .collect())
        .await?;

        for (id, issue) in absent.into_iter().zip(answers) {
            let cause = match &issue {
                Some(issue) if self.is_wanted(issue) => {
                    wanted.insert(id.clone(), issue.clone());
                    continue;
                }
                Some(issue) if issue.state != State::Open => "its issue was closed",
                Some(_) if self.is_on_a_forge() => "its issue has lost its label or its milestone",
                None if self.is_on_a_forge() => "its issue was deleted or moved",
                Some(_) | None => "its issue is no longer listed",
            };
            found.gone.insert(id.clone(), cause.into());
            found
                .blockers
                .insert(id.clone(), blocker(&Need::on(id), issue.as_ref()));
        }
        Ok(wanted)
    }

    /// The issues whose marks differ from those that the core has, and those that are swept, in the
    /// order of their numbers.
    async fn changed<'i>(
        &self,
        wanted: &'i BTreeMap<String, Issue>,
        pulls: &[Pull],
    ) -> Result<Vec<Listed<'i>>> {
        let mut blocked_by: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for issue in wanted.values() {
            let blocks = Needs::of(issue, &[], self.own_repo(issue)).blocks;
            // An outsider's text must not hold up other issues, but only those who may can give an issue a parent.
            let is_trusted = !blocks.is_empty() && self.trust.trusts(&issue.author).await?;
            let is_its_parent =
                |id: &String| issue.parent.as_ref().is_some_and(|parent| parent.id == *id);
            for id in blocks
                .into_iter()
                .filter(|id| is_trusted || is_its_parent(id))
            {
                blocked_by.entry(id).or_default().push(&issue.id);
            }
        }

        let pulls = pulls.iter().filter(|_| self.is_on_a_forge());
        let claims = BTreeMap::from_iter(
            pulls.flat_map(|pull| closed_by(pull).into_iter().map(|id| (id, pull.number))),
        );
        let settings = format!("{:x?}", blake3::hash(&self.access.source.encode_to_vec()));

        let listed = wanted.values().map(|issue| {
            let blocked_by = blocked_by.remove(&issue.id).unwrap_or_default();
            let claimed_by = claims.get(&issue.id).copied();
            // The forge's pages hold much that changes by itself, so the mark is of what was read from them.
            let mark = self.mark(
                &[
                    &format!("{issue:?} {blocked_by:?} {claimed_by:?}"),
                    &settings,
                ],
                issue.updated_at,
            );
            let mark = Mark {
                is_old: mark.is_old || !self.is_on_a_forge(),
                ..mark
            };
            Listed {
                issue,
                blocked_by,
                claimed_by,
                mark,
            }
        });
        let may_hide_an_edit = |issue: &&Issue| {
            self.is_on_a_forge()
                && issue.comment_count != Some(0)
                && self.asked.about(&issue.id).has_a_lane
        };
        let discussed = wanted.values().filter(may_hide_an_edit);
        let swept = self.asked.sweep.pick(discussed.map(|issue| &issue.id));
        let has_changed = |it: &Listed<'_>| {
            self.asked.about(&it.issue.id).mark != it.mark.value || swept.contains(&it.issue.id)
        };
        let mut changed = Vec::from_iter(listed.filter(has_changed));
        changed.sort_by_key(|it| it.issue.id.len());
        Ok(changed)
    }

    /// Also returns what the issue needs.
    async fn read(&self, listed: &Listed<'_>) -> Result<(SeenIssue, Vec<Need>)> {
        let (source, issue) = (&*self.trackers.issues, listed.issue);
        let has_a_lane = self.asked.about(&issue.id).has_a_lane;
        let objection = self.trust.objection(issue, &self.selection).await?;
        let mut seen = SeenIssue {
            id: issue.id.clone(),
            number: issue.id.parse().ok().filter(|_| self.is_on_a_forge()),
            mark: listed.mark,
            updated_at: issue.updated_at.unwrap_or_default(),
            left_at: None,
            retired_takes: 0,
            brief: objection.map_or_else(|| Ok(brief_of(issue, Vec::new())), Err),
            is_claimed: self.claim(listed).await?,
            is_pulled_in: !self.selection.matches(issue),
            needs: Vec::new(),
            parts: Vec::new(),
            words: Vec::new(),
            status: None,
        };
        if !has_a_lane && (seen.brief.is_err() || seen.is_claimed.is_some()) {
            return Ok((seen, Vec::new()));
        }

        if has_a_lane {
            seen.left_at = self.last_absence(issue).await?;
        }
        let comments = source.comments(issue).await?;
        seen.words = words::trusted(&self.trust, &comments).await?;
        if let Some(forge) = self
            .trackers
            .forge
            .as_ref()
            .filter(|_| self.is_on_a_forge())
        {
            let name = posting::name_of(PostKind::Status, &self.access.name);
            let own = posting::own(&**forge, &comments).await?;
            seen.status = own
                .iter()
                .find(|(_, mark)| mark.name == name)
                .map(|(_, mark)| mark.version);
        }
        if seen.brief.is_err() {
            return Ok((seen, Vec::new()));
        }

        let mut needs = Needs::of(issue, &source.links(issue).await?, self.own_repo(issue)).needs;
        needs.extend(listed.blocked_by.iter().map(|id| Need {
            is_a_part: true,
            ..Need::on(id)
        }));
        // Nothing more can be found out about another repository's issue.
        needs.retain(|need| need.repo.is_none() || need.obstacle(None).is_some());

        let (parts, others): (BTreeSet<_>, BTreeSet<_>) =
            needs.iter().partition(|need| need.is_a_part);
        let others = BTreeSet::from_iter(others.into_iter().map(name_of));
        seen.parts = parts
            .into_iter()
            .map(name_of)
            .filter(|id| !others.contains(id))
            .collect();
        seen.needs = BTreeSet::from_iter(needs.iter().map(name_of))
            .into_iter()
            .collect();
        Ok((seen, needs))
    }

    /// When the issue was last closed or unlabelled, if it has come back from that.
    async fn last_absence(&self, issue: &Issue) -> Result<Option<Wall>> {
        let source = &self.trackers.issues;
        let left_at = source.history(issue, &self.selection).await?.left_at;
        // It may have left only since it was listed.
        let is_in_doubt = left_at.is_some() && left_at >= issue.updated_at;
        let is_back = !is_in_doubt
            || source
                .get(&issue.id)
                .await?
                .is_some_and(|now| self.is_wanted(&now));

        Ok(left_at.filter(|_| is_back))
    }

    /// Why the issue is someone else's work.
    async fn claim(&self, listed: &Listed<'_>) -> Result<Option<String>> {
        if let Some(number) = listed.claimed_by {
            return Ok(Some(format!("pull request {number} is open for it")));
        }
        let assignees = &listed.issue.assignees;
        let Some(first) = assignees.first() else {
            return Ok(None);
        };

        let own = self.trackers.issues.own_login().await?.unwrap_or_default();
        let is_ours = assignees.iter().any(|login| is_same_name(login, &own));
        Ok((!is_ours).then(|| format!("it is assigned to `{first}`")))
    }

    async fn read_blockers(
        &self,
        mut needs: Vec<Need>,
        wanted: &BTreeMap<String, Issue>,
        found: &mut Findings,
    ) -> Result<()> {
        // Of several needs of one issue, the one that is the hardest to meet counts.
        needs.sort_by_key(|need| (name_of(need), need.is_a_part, need.is_a_pull));
        needs.dedup_by_key(|need| name_of(need));
        needs.retain(|need| !found.blockers.contains_key(&need.id) || need.repo.is_some());

        let read = |need: Need| async move {
            let state = if wanted.contains_key(&need.id) && need.repo.is_none() {
                Blocker::Open("has no lane yet")
            } else if name_of(&need).contains('/') {
                Blocker::Open(
                    "is in another repository; take that out of the issue once it is done",
                )
            } else {
                blocker(&need, self.trackers.issues.get(&need.id).await?.as_ref())
            };
            Ok((name_of(&need), state))
        };
        found
            .blockers
            .extend(all(needs.into_iter().map(read).collect()).await?);
        Ok(())
    }

    async fn read_pulls(
        &self,
        forge: &dyn Discussions,
        open: &[Pull],
        found: &mut Findings,
    ) -> Result<()> {
        let trust = &TrustPolicy::new(forge, &self.access.source.trust);
        let swept = &self.asked.sweep.pick(self.asked.pulls.keys());
        let read = |(&number, &known): (&u64, &u64)| async move {
            let pull = match open.iter().find(|pull| pull.number == number) {
                Some(pull) => pull.clone(),
                None => unless_absent(forge.pull(number).await)?.unwrap_or_default(),
            };
            let mark = self.mark(&[&pull.head, &pull.base], pull.updated_at);
            if pull.is_open && mark.value == known && !swept.contains(&number) {
                return Ok(None);
            }

            let mut words = Vec::new();
            if pull.is_open {
                let id = number.to_string();
                let comments =
                    [forge.comments_on(&id).await?, forge.reviews_on(&id).await?].concat();
                posting::own(forge, &comments).await?;
                words = words::trusted(trust, &comments).await?;
            }
            let state = match pull.merged_as {
                Some(commit) => PullState::Merged {
                    url: repo::commit_url("", &pull.url, &commit),
                    commit,
                },
                None if pull.is_open => PullState::Open,
                None => PullState::Closed,
            };
            Ok(Some(SeenPull {
                number,
                mark,
                head: pull.head,
                base: pull.base,
                state,
                words,
            }))
        };
        found.pulls = all(self.asked.pulls.iter().map(read).collect())
            .await?
            .into_iter()
            .flatten()
            .collect();

        let sign = format!("{SIGN}{}/", self.access.uid);
        for pull in open
            .iter()
            .filter(|pull| !self.asked.pulls.contains_key(&pull.number))
        {
            let lane = pull
                .body
                .split_once(&sign)
                .and_then(|(_, rest)| rest.split_once(" -->"));
            let lane = lane.filter(|_| repo::is_a_lanes_branch(&pull.branch));
            found
                .strays
                .extend(lane.map(|(lane, _)| (pull.number, lane.to_owned())));
        }
        Ok(())
    }
}

/// How the core knows an issue that another needs.
fn name_of(need: &Need) -> String {
    need.repo
        .as_ref()
        .map_or_else(|| need.id.clone(), |_| need.to_string())
}

fn blocker(need: &Need, found: Option<&Issue>) -> Blocker {
    let whole = Need {
        is_a_part: false,
        ..need.clone()
    };

    match (whole.obstacle(found), found) {
        (None, _) => Blocker::Met,
        (Some(_), None) => Blocker::Dropped("the source does not have"),
        (Some(words), Some(issue)) if issue.state == State::Dropped => Blocker::Dropped(words),
        (Some(words), Some(_)) => Blocker::Open(words),
    }
}

/// The numbers of the issues that a pull request says that it closes.
fn closed_by(pull: &Pull) -> Vec<String> {
    let text = format!("{} {}", pull.title, pull.body).to_lowercase();
    let words = Vec::from_iter(
        text.split(|c: char| !c.is_alphanumeric() && c != '#' && c != '/')
            .filter(|it| !it.is_empty()),
    );

    let closing = words
        .windows(2)
        .filter(|pair| CLOSING_WORDS.contains(&pair[0]));
    closing
        .filter_map(|pair| Some(pair[1].strip_prefix('#')?.to_owned()))
        .collect()
}
