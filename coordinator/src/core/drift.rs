//! Packages that have grown too much on a milestone branch, and the lanes that they park.

use std::collections::BTreeMap;

use laneway_model::limits::ID_BYTES;
use laneway_model::reason::Reason;
use laneway_model::text::clip;
use laneway_model::time::Now;
use laneway_proto::{BatchRecord, Flag};

use super::batch::Batch;
use super::directory::settings_of;
use super::{Effects, Note, Plan};

/// They are part of the batch's header.
const KEPT_FLAGS: usize = 200;

/// True if the header has changed.
pub fn flag(batch: &mut Batch, now: Now, flags: &[Flag], out: &mut Effects) -> bool {
    let before = batch.header.flags.len();
    for flag in flags {
        let [package, base] = [&flag.package, &flag.base].map(|name| clip(name, ID_BYTES).into_owned());
        let (why, known) = (clip(&flag.why, 500).into_owned(), &mut batch.header.flags);
        if let Some(old) = known.iter_mut().find(|old| old.package == package && old.base == base) {
            old.why = why;
        } else if known.len() < KEPT_FLAGS {
            let text = format!("drift in `{package}`: {why}");
            known.push(Flag { package, base, why, waived: false });
            out.note(Note { warning: true, ..batch.note(None, text) });
        }
    }
    if batch.header.flags.len() > before {
        batch.names_a_flag = named(&batch.header, &batch.plan);
        batch.refresh_all(now.wall);
    }
    !flags.is_empty()
}

/// The lanes whose prompts name a package that blocks, each with the position of that flag.
pub fn named(header: &BatchRecord, plan: &Plan) -> BTreeMap<u32, usize> {
    let blocks =
        settings_of(header).drift.is_some_and(|drift| drift.block) && header.flags.iter().any(|flag| !flag.waived);
    let first_flag = |lane: u32| {
        let prompt = laneway_model::repo::own_words(&plan.spec(lane).agent?.prompt).to_lowercase();
        Some((lane, header.flags.iter().position(|flag| !flag.waived && names(&prompt, &flag.package.to_lowercase()))?))
    };
    if blocks { plan.all().filter_map(first_flag).collect() } else { BTreeMap::new() }
}

/// By the last part of its path, as a whole word.
fn names(prompt: &str, package: &str) -> bool {
    let name = package.rsplit('/').next().unwrap_or(package);
    let is_of_a_word = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
    let mut places = prompt.match_indices(name).filter(|_| name.contains(char::is_alphanumeric));
    places.any(|(at, _)| !prompt[..at].ends_with(is_of_a_word) && !prompt[at + name.len()..].starts_with(is_of_a_word))
}

pub fn reason(batch: &Batch, lane: u32) -> Option<Reason> {
    let flag = &batch.header.flags[*batch.names_a_flag.get(&lane)?];
    Some(Reason::Drift {
        batch: batch.name.clone(),
        package: flag.package.as_str().into(),
        why: flag.why.as_str().into(),
    })
}
