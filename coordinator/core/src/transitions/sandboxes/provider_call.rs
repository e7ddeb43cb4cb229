//! Calls a provider, and lets it rest after trouble.

use std::time::Duration;

use laneway_model::limits;
use laneway_model::text::clip;
use laneway_model::time::Now;

use crate::action::{Action, Note};
use crate::effects::Effects;
use crate::provider::{ProviderCall, ProviderRequest};
use crate::state::State;

/// A provider is asked to destroy one sandbox at most once in this time.
const DESTROY_AGAIN: Duration = Duration::from_secs(5);

pub fn call(state: &State, provider: &str, call: ProviderCall, out: &mut Effects) {
    let spec = state
        .fleet()
        .spec()
        .providers
        .get(provider)
        .cloned()
        .unwrap_or_default();
    let fleet = state.fleet_label().unwrap_or_default().into();
    out.act(Action::Provide(
        ProviderRequest {
            provider: provider.into(),
            spec,
            fleet,
            call,
        }
        .into(),
    ));
}

pub fn destroy(state: &mut State, now: Now, provider: &str, handle: String, out: &mut Effects) {
    let destroying = &mut state.provider_mut(provider).destroying;
    destroying.retain(|_, since| now.boot - *since < DESTROY_AGAIN);
    if !destroying.contains_key(&handle) {
        destroying.insert(handle.clone(), now.boot);
        call(state, provider, ProviderCall::Destroy { handle }, out);
    }
}

/// Each rest is twice as long as the last, and failures that come together count as one. `asked` is
/// the provider's own wish.
pub fn rest(
    state: &mut State,
    now: Now,
    provider: &str,
    cause: &str,
    asked: Option<Duration>,
    out: &mut Effects,
) {
    let longest = state.settings().provider_rest;
    let cause = shorten(cause);
    let trouble = state.provider_mut(provider).trouble.get_or_insert_default();
    if trouble.cause != cause {
        out.note(Note::new(format!("the provider {provider} gave no sandbox: {cause}")).warning());
    }

    trouble.cause = cause;
    trouble.times += u32::from(now.wall >= trouble.until);
    let usual = (longest / 60 * (1 << trouble.times.saturating_sub(1).min(6))).min(longest);
    trouble.until = trouble
        .until
        .max(now.wall + asked.map_or(usual, |asked| asked.clamp(usual, 60 * longest)));
}

/// Cuts a provider's words down to what an attempt's detail can hold beside other words.
pub fn shorten(text: &str) -> String {
    clip(text.trim(), limits::DETAIL_BYTES / 2).into_owned()
}
