//! Inputs, outputs and the cache, as files. What an attempt does with them is in
//! `attempt/steps/reuse.rs`.

mod bundle;
mod globs;
mod inputs;
mod local_cache;
mod owned_outputs;
mod sources;
#[cfg(test)]
mod tests;

pub use bundle::Bundle;
pub use globs::{Globs, Kind as GlobKind, check as check_glob};
pub use local_cache::LocalCache;
pub use owned_outputs::{OwnedOutputs, Spared};
pub use sources::{SourceHashes, Sources};
