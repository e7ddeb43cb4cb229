//! Finds the lanes that are parked because their prompts name a package that has grown too much on
//! a milestone branch.

use laneway_model::ids::LaneIndex;
use laneway_model::lane::Lane;
use laneway_model::repo;
use laneway_proto::{BatchRecord, Flag};

use crate::state::{Batch, settings_of};

/// The packages that park lanes, in lower case, each with the position of its flag.
pub fn blocking_packages(header: &BatchRecord) -> Vec<(usize, String)> {
    if !settings_of(header).drift.is_some_and(|drift| drift.block) {
        return Vec::new();
    }
    let flags = header
        .flags
        .iter()
        .enumerate()
        .filter(|(_, flag)| !flag.waived);
    flags
        .map(|(at, flag)| (at, flag.package.to_lowercase()))
        .collect()
}

impl Batch {
    /// The flag that parks this lane once it is ready, if there is one.
    pub fn flag_of(&self, lane: LaneIndex) -> Option<&Flag> {
        self.flagged.get(&lane).map(|at| &self.header.flags[*at])
    }

    pub(super) fn find_flagged_lanes(&mut self) {
        let packages = blocking_packages(&self.header);
        self.flagged.clear();
        if !packages.is_empty() {
            let flag_of = |lane| Some((lane, first_named(&self.plan.spec(lane), &packages)?));
            self.flagged.extend(self.plan.all().filter_map(flag_of));
        }
    }

    pub(super) fn find_flag_of(&mut self, lane: LaneIndex) {
        let packages = blocking_packages(&self.header);
        self.flagged.remove(&lane);
        if !packages.is_empty() {
            self.flagged
                .extend(first_named(&self.plan.spec(lane), &packages).map(|flag| (lane, flag)));
        }
    }
}

fn first_named(lane: &Lane, packages: &[(usize, String)]) -> Option<usize> {
    let prompt = repo::own_words(&lane.agent()?.prompt).to_lowercase();
    packages
        .iter()
        .find(|(_, package)| names(&prompt, package))
        .map(|(flag, _)| *flag)
}

/// True if the prompt has the last part of the package's path as a whole word.
fn names(prompt: &str, package: &str) -> bool {
    let name = package.rsplit('/').next().unwrap_or(package);
    let is_of_a_word = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
    let is_whole = |at: usize| {
        !prompt[..at].ends_with(is_of_a_word)
            && !prompt[at + name.len()..].starts_with(is_of_a_word)
    };
    name.contains(char::is_alphanumeric) && prompt.match_indices(name).any(|(at, _)| is_whole(at))
}
