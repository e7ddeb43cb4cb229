//! Applies the fleet file that a coordinator was started with, if that file is news. So no restart
//! or failover undoes a later `apply`.

use bytes::Bytes;
use laneway_model::if_set;
use laneway_model::time::{Now, Wall};
use laneway_proto::ControlRecord;
use prost::Message;

use crate::action::Note;
use crate::config::GivenFleet;
use crate::effects::Effects;
use crate::state::State;
use crate::transitions::apply;

const REMEMBERED: usize = 16;

pub fn consider(state: &mut State, now: Now, out: &mut Effects) {
    let Some(given) = state.config().given_fleet.clone() else {
        return;
    };
    if !state.is_writable() {
        return;
    }
    let hash = Bytes::copy_from_slice(blake3::hash(&given.fleet.spec().encode_to_vec()).as_bytes());
    let is_news = is_news(state.controls(), &given, &hash);
    let differs = given.fleet.spec() != state.fleet().spec();

    if !state.has_fleet() || (is_news && differs) {
        if let Err(cause) = apply::keeps_sandboxes_in_reach(state, given.fleet.spec()) {
            out.note(Note::new(format!("--fleet is not used: {cause}")).warning());
            return out.end_transition();
        }
        out.note(Note::new("applied the file of --fleet"));
        state.set_fleet(given.fleet, now, out);
    } else if differs {
        out.note(
            Note::new("the store has a later fleet file, so --fleet is not used; `laneway apply` replaces it")
                .warning(),
        );
    }

    let remembered = remember(state.controls().clone(), hash, is_news, now.wall);
    if remembered != *state.controls() {
        state.edit_controls(now, out, |controls| *controls = remembered);
    }
    out.end_transition();
}

fn is_news(controls: &ControlRecord, given: &GivenFleet, hash: &Bytes) -> bool {
    // A store of format 1 does not say when its fleet file was replaced, so that may have been just
    // now.
    let Some(changed_at) = if_set(Wall(controls.fleet_changed_at)) else {
        return false;
    };

    // A file that was seen before may be on a coordinator that was left behind, or be a change that
    // was taken back. Only in the second case has it been written since.
    let dates_from = if controls.given_fleets.contains(hash) {
        given.modified_at
    } else {
        given.read_at
    };
    *hash != controls.last_given_fleet && dates_from > changed_at
}

fn remember(mut controls: ControlRecord, hash: Bytes, is_news: bool, now: Wall) -> ControlRecord {
    if !controls.given_fleets.contains(&hash) {
        controls.given_fleets.push(hash.clone());
        controls
            .given_fleets
            .drain(..controls.given_fleets.len().saturating_sub(REMEMBERED));
    }
    if is_news || controls.last_given_fleet.is_empty() {
        controls.last_given_fleet = hash;
    }
    if controls.fleet_changed_at == 0 {
        controls.fleet_changed_at = now.0;
    }
    controls
}
