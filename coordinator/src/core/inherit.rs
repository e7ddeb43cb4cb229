//! What a lane that a result adds takes over from its parent, whatever the result says.

use laneway_model::credentials::is_named_like_a_credential;
use laneway_model::isolation::{Isolation, is_isolated};
use laneway_model::repo::{is_by_agent, own_verifier, verifiers};
use laneway_proto::LaneSpec;

/// Binds the child to its parent's limits, or says which one it asks to pass.
pub fn bind(child: &mut LaneSpec, parent: &LaneSpec) -> Result<(), String> {
    let id = &child.id;
    if child.land > parent.land {
        return Err(format!("it adds `{id}` with a `land` that goes further than its own"));
    }
    if let Some(secret) = child.secrets.iter().find(|secret| !parent.secrets.contains(secret)) {
        return Err(format!("it adds `{id}` with the secret `{secret}`, which it does not have itself"));
    }
    let passed = |spec: &LaneSpec| spec.files.as_ref().map(|files| files.pass_env.clone()).unwrap_or_default();
    let is_more = |name: &String| is_named_like_a_credential(name) && !passed(parent).contains(name);
    if let Some(name) = passed(child).into_iter().find(is_more) {
        return Err(format!("it adds `{id}` with `{name}` in `pass_env`, which it does not have itself"));
    }

    child.base.clone_from(&parent.base);
    child.keep.clone_from(&parent.keep);
    if let Some(cap) = parent.cost_max {
        child.cost_max = Some(child.cost_max.map_or(cap, |own| own.min(cap)));
    }
    child.added_by_agent = is_by_agent(parent);
    if Isolation::of(child) < Isolation::of(parent) {
        child.isolate = parent.isolate;
    }
    if is_isolated(parent) {
        child.expose.clone_from(&parent.expose);
    }

    let own = own_verifier(child);
    child.inherited = verifiers(parent);
    child.inherited.retain(|verifier| *verifier != own);
    Ok(())
}
