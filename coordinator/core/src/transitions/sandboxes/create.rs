//! Orders the sandbox for a lease.

use std::time::Duration;

use laneway_model::ids::Fence;
use laneway_model::time::{Now, micros};
use laneway_proto::SandboxRecord;

use crate::codec::keys::Key;
use crate::effects::Effects;
use crate::provider::{ProviderCall, SandboxOrder};
use crate::rules::grant_message;
use crate::state::State;
use crate::transitions::sandboxes::provider_call;

const LONGEST_MARGIN: Duration = Duration::from_secs(40);

/// The sandbox is stored in the same commit as its lease, so that the provider is asked only for
/// what the store knows of.
pub fn create(
    state: &mut State,
    now: Now,
    fence: Fence,
    provider: &str,
    length: Duration,
    out: &mut Effects,
) {
    let lease = state.lease(fence).clone();
    let margin = (length / 3).min(LONGEST_MARGIN);
    let record = SandboxRecord {
        fence: fence.0,
        batch: lease.batch.0,
        lane: lease.lane.0,
        owner: lease.owner.clone(),
        series: lease.series.clone(),
        provider: provider.into(),
        name: lease.worker.to_string(),
        usd_per_minute: state.fleet().spec().providers[provider].usd_per_minute,
        created_at: now.wall.0,
        until: (now.wall + length).0,
        margin_us: micros(margin),
        renew_at: (now.wall + (length - margin) / 2).0,
        ..SandboxRecord::default()
    };
    out.put(Key::Sandbox(fence), &record);
    state.begin_today(out);
    state.add_sandbox(record, None);

    let order = SandboxOrder {
        name: lease.worker.to_string(),
        attempt: grant_message::attempt_ref(state.batch(lease.batch), &lease),
        cpus: lease.room.cpus,
        memory: lease.room.memory,
        expires: state.sandbox(fence).expires(),
    };
    provider_call::call(state, provider, ProviderCall::Create(order), out);
}
