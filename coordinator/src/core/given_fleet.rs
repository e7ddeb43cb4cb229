//! The fleet file that a coordinator is started with. It counts when it is news, so that no restart or failover undoes a
//! later `apply`.

use std::sync::Arc;

use bytes::Bytes;
use laneway_model::time::{Now, Wall};
use prost::Message;

use super::{Effects, Fleet, Note, State, apply, controls};

const REMEMBERED: usize = 16;

#[derive(Clone)]
pub struct GivenFleet {
    pub fleet: Arc<Fleet>,
    pub read_at: Wall,
    pub modified_at: Wall,
}

pub fn consider(state: &mut State, now: Now, out: &mut Effects) {
    let Some(given) = state.config.seed.clone().filter(|_| state.writable) else { return };
    let hash = Bytes::copy_from_slice(blake3::hash(&given.fleet.spec.encode_to_vec()).as_bytes());
    let controls = &mut state.controls;
    let (was_seen, changed_at) = (controls.given_fleets.contains(&hash), Wall(controls.fleet_changed_at));
    // An older file may be a coordinator that was left behind, or a change that was taken back. Only the latter is newer.
    let is_newer = (if was_seen { given.modified_at } else { given.read_at }) > changed_at;
    // An earlier release did not note what its coordinators were given.
    let is_news = hash != controls.last_given_fleet && is_newer && changed_at != Wall(0);

    let before = controls.clone();
    if !was_seen {
        controls.given_fleets.push(hash.clone());
        controls.given_fleets.drain(..controls.given_fleets.len().saturating_sub(REMEMBERED));
    }
    if is_news || controls.last_given_fleet.is_empty() {
        controls.last_given_fleet = hash;
    }
    if changed_at == Wall(0) {
        controls.fleet_changed_at = now.wall.0;
    }

    let warning = |text: String| Note { warning: true, text, ..Note::default() };
    if !state.has_fleet || (is_news && given.fleet.spec != state.fleet.spec) {
        match apply::keeps_its_sandboxes_in_reach(state, &given.fleet.spec) {
            Ok(()) => {
                out.note(Note { text: "applied the file of --fleet".into(), ..Note::default() });
                apply::store(state, now, given.fleet, out);
            }
            Err(cause) => {
                state.controls = before.clone();
                out.note(warning(format!("--fleet is not used: {cause}")));
            }
        }
    } else if given.fleet.spec != state.fleet.spec {
        out.note(warning(
            "the store has a later fleet file, so --fleet is not used; `laneway apply` replaces it".into(),
        ));
    }
    if state.controls != before {
        controls::save(state, "", 0, out);
    }
    out.end_transition();
}
