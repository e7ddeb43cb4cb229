//! A remote with one base, in which a tree is a set of edits. It knows what really passes, and so
//! checks promise 6.

use std::collections::{BTreeMap, BTreeSet};

/// A lane, as its batch's uid and its id.
pub type LaneName = (String, String);

/// What is wrong with a lane's first change. Its agent mends that once it has been told.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    None,
    FailsAlone,
    /// It fails beside any other change with this number.
    FailsTogether(u64),
    /// It is in conflict with any other change with this number that its start lacks.
    Conflicts(u64),
    /// It passes `verify`, and a check of its pull request fails.
    RedCheck,
}

pub struct Edit {
    /// `None` for a push from outside.
    pub lane: Option<LaneName>,
    pub flaw: Flaw,
    pub start: Tree,
    pub needs: Vec<LaneName>,
    pub pushed_at: u64,
}

/// Positions in [`Repository::edits`].
pub type Tree = BTreeSet<usize>;

#[derive(Clone, Copy, Debug)]
pub enum Push {
    Harmless,
    Red,
    /// Takes back all that makes the base red.
    Mend,
    /// Takes the last commit away.
    Force,
}

#[derive(Default)]
pub struct Repository {
    pub edits: Vec<Edit>,
    /// The base's commits, each with a name of its own, oldest first.
    history: Vec<(String, Tree)>,
    commits: u64,
    /// The outcomes of every run of `verify`.
    runs: BTreeMap<Tree, Vec<bool>>,
    /// The changes that were ever found in conflict with the base itself.
    in_conflict: BTreeSet<usize>,
    pub landed: BTreeSet<LaneName>,
}

pub fn name_of(tree: &Tree) -> String {
    blake3::hash(format!("{tree:?}").as_bytes()).to_hex()[..16].into()
}

impl Repository {
    pub fn tip(&self) -> (String, Tree) {
        let first = || ("first".into(), Tree::new());
        self.history.last().cloned().unwrap_or_else(first)
    }

    fn commit(&mut self, tree: Tree) {
        self.commits += 1;
        self.history.push((format!("c{}", self.commits), tree));
    }

    pub fn has_merged(&self, lane: &LaneName) -> bool {
        let mut edits = self.tip().1.into_iter();
        edits.any(|edit| self.edits[edit].lane.as_ref() == Some(lane))
    }

    pub fn push_from_outside(&mut self, push: Push) {
        let (_, mut tree) = self.tip();

        match push {
            Push::Force => return drop(self.history.pop()),
            Push::Mend => {
                let is_red = |it: &Edit| it.lane.is_none() && it.flaw != Flaw::None;
                tree.retain(|&edit| !is_red(&self.edits[edit]));
            }
            Push::Harmless | Push::Red => {}
        }

        tree.insert(self.edits.len());
        self.edits.push(Edit {
            lane: None,
            flaw: match push {
                Push::Red => Flaw::FailsAlone,
                Push::Harmless | Push::Mend | Push::Force => Flaw::None,
            },
            start: Tree::new(),
            needs: Vec::new(),
            pushed_at: 0,
        });
        self.commit(tree);
    }

    pub fn merge_from_outside(&mut self, edit: usize) {
        let (_, mut tree) = self.tip();
        tree.insert(edit);
        self.commit(tree);
    }

    pub fn conflicts(&self, edit: usize, tree: &Tree) -> bool {
        let Edit { flaw, start, .. } = &self.edits[edit];
        let mut since = tree.difference(start);
        matches!(flaw, Flaw::Conflicts(_)) && since.any(|&other| self.edits[other].flaw == *flaw)
    }

    pub fn note_conflict(&mut self, edit: usize) {
        self.in_conflict.insert(edit);
    }

    pub fn is_sound(&self, tree: &Tree) -> bool {
        let mut pairs = BTreeSet::new();

        tree.iter().all(|&edit| match self.edits[edit].flaw {
            Flaw::FailsAlone => false,
            Flaw::FailsTogether(number) => pairs.insert(number),
            Flaw::None | Flaw::Conflicts(_) | Flaw::RedCheck => true,
        })
    }

    /// A sound tree fails by chance at most once, so that no flake can look like a fault.
    pub fn verify(&mut self, tree: &Tree, may_flake: bool) -> bool {
        let is_sound = self.is_sound(tree);
        let runs = self.runs.entry(tree.clone()).or_default();
        let passes = is_sound && (!may_flake || runs.contains(&false));
        runs.push(passes);
        passes
    }

    fn times(&self, tree: &Tree, outcome: bool) -> usize {
        let runs = self.runs.get(tree).into_iter().flatten();
        runs.filter(|&&run| run == outcome).count()
    }

    /// Laneway moves the base, with one commit for each edit.
    pub fn land(&mut self, edits: &[usize]) {
        let (_, mut tree) = self.tip();

        for &edit in edits {
            let Edit {
                lane, needs, flaw, ..
            } = &self.edits[edit];
            let lane = lane.clone().expect("it is a lane's");

            assert!(!self.has_merged(&lane), "promise 6: {lane:?} lands twice");
            assert_ne!(*flaw, Flaw::RedCheck, "{lane:?} lands over a red check");
            assert!(
                needs.iter().all(|need| self.landed.contains(need)),
                "promise 6: {lane:?} lands before what it needs"
            );

            tree.insert(edit);
            self.landed.insert(lane);
        }

        assert!(
            self.times(&tree, true) > 0,
            "promise 6: the base rests on {tree:?}, which never passed"
        );
        self.commit(tree);
    }

    /// Panics unless this edit itself is at fault, and that was shown as the rules ask.
    pub fn check_ejection(&self, edit: usize) {
        let is_convicted_on = |with: &Tree| {
            let mut without = with.clone();

            without.remove(&edit)
                && self.times(with, false) >= 2
                && self.times(&without, true) >= 1
                && !self.is_sound(with)
        };

        assert!(
            self.in_conflict.contains(&edit)
                || self.edits[edit].flaw == Flaw::RedCheck
                || self.runs.keys().any(is_convicted_on),
            "promise 6: the change of {:?} is ejected, and is not shown to be at fault",
            self.edits[edit].lane
        );
    }
}
