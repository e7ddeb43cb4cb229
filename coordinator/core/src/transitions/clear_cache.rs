//! Changes every cache key, which voids the entries on all workers, those that are away too.

use laneway_model::time::Now;

use crate::action::{Note, Refusal};
use crate::effects::Effects;
use crate::state::State;

pub fn clear_cache(state: &mut State, now: Now, out: &mut Effects) -> Result<(), Refusal> {
    state.must_be_writable()?;
    let generation = state.take_number(out);
    state.edit_controls(now, out, |controls| controls.cache_generation = generation);
    out.note(Note::new("the cache is cleared"));
    Ok(())
}
