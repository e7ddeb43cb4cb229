//! What a lane's processes find in their environment, and what they must not.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use laneway_proto::{Grant, GrantedSecret};
use laneway_shared::limits::ARGUMENT_BYTES;
use laneway_shared::token::Secret;

use super::Context;
use crate::berth::Berth;
use crate::hatch;
use crate::mask::Mask;
use crate::watchdog::MARKER;

pub struct Environment {
    pub dir: PathBuf,
    /// `NAME=value`, or a bare name for one to remove.
    pub entries: Vec<Vec<u8>>,
    pub mask: Mask,
}

impl Environment {
    pub fn new(context: &Context, grant: &Grant, berth: &Berth) -> Result<Self> {
        let (attempt, spec) = grant.attempt.as_ref().zip(grant.spec.as_ref()).context("the grant is not whole")?;
        let dir = if spec.dir.is_empty() { berth.scratch() } else { spec.dir.clone().into() };
        let secrets = grant.secrets.iter().map(|secret| Ok((&*secret.name, value(secret, context.is_local)?)));
        let secrets: Vec<(&str, Secret)> = secrets.collect::<Result<_>>()?;
        let texts = [
            ("LANEWAY_BATCH", grant.batch_name.clone()),
            ("LANEWAY_LANE", spec.id.clone()),
            ("LANEWAY_ATTEMPT", grant.number.to_string()),
            (hatch::FENCE, attempt.fence.to_string()),
            ("LANEWAY_WORKER", context.name.clone()),
            ("LANEWAY_ACCOUNT", grant.account.clone()),
            (MARKER, context.home_id.clone()),
            ("TRACEPARENT", format!("00-{}-{:016x}-01", attempt.batch_uid, attempt.fence)),
        ];
        let (checkpoint, result, socket) = (berth.checkpoint(), berth.result(), hatch::socket(&context.home));
        let paths = [
            ("PWD", &dir),
            ("LANEWAY_BIN", &context.binary),
            ("LANEWAY_CHECKPOINT", &checkpoint),
            ("LANEWAY_RESULT", &result),
            (hatch::SOCKET, &socket),
        ];
        // Each kind overrules those before it.
        let mut all: BTreeMap<&str, Option<&[u8]>> = grant.withheld.iter().map(|name| (&**name, None)).collect();
        all.extend(spec.env.iter().chain(&grant.variables).map(|(name, value)| (&**name, Some(value.as_bytes()))));
        all.extend(secrets.iter().map(|(name, value)| (*name, Some(value.expose().as_bytes()))));
        all.extend(texts.iter().map(|(name, text)| (*name, Some(text.as_bytes()))));
        all.extend(paths.map(|(name, path)| (name, Some(path.as_os_str().as_bytes()))));
        let entry = |(name, value): (&str, Option<&[u8]>)| {
            value.map_or(name.into(), |value| [name.as_bytes(), b"=", value].concat())
        };
        let entries = all.into_iter().map(entry).collect();
        // A lane can read its worker's environment, so what is withheld is masked too.
        let withheld: Vec<String> = grant.withheld.iter().filter_map(|name| std::env::var(name).ok()).collect();
        let mask =
            Mask::new(secrets.iter().map(|(_, value)| value.expose()).chain(withheld.iter().map(String::as_str)))?;
        Ok(Self { dir, entries, mask })
    }
}

/// The leader's value, else this worker's. The worker of a `run` has that shell's environment, so it goes first.
fn value(secret: &GrantedSecret, own_first: bool) -> Result<Secret> {
    let name = &secret.name;
    let from = secret.from.as_ref().with_context(|| format!("the fleet file has no secret `{name}` for this lane"))?;
    let granted = (!secret.value.is_empty()).then(|| Secret::new(&secret.value));
    let value = match granted {
        Some(granted) if !own_first => Ok(granted),
        Some(granted) => Secret::resolve(from).or(Ok(granted)),
        None => Secret::resolve(from),
    };
    let value = value.with_context(|| format!("neither the coordinator nor the worker has the secret `{name}`"))?;
    ensure!(name.len() + value.expose().len() < ARGUMENT_BYTES, "the secret `{name}` is above the limit of 128 KiB");
    Ok(value)
}
