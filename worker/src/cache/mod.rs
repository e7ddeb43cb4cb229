//! Inputs, outputs and the cache, as files. What an attempt does with them is in `attempt/steps/reuse.rs`.

mod bundle;
mod globs;
mod inputs;
mod shelf;
mod sources;
mod territory;
#[cfg(test)]
mod tests;

pub use bundle::Bundle;
pub use globs::{Globs, Kind as GlobKind, check as check_glob};
pub use shelf::Shelf;
pub use sources::{Reading, Sources};
pub use territory::{Spared, Territory};
