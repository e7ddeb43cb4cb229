//! Reads what users write into the model: batch files, fleet files, issues and workflow graphs.
//!
//! The rules that only the worker or the coordinator knows are passed in, as [`Checks`].

pub mod batch_file;
mod checks;
pub mod fleet_file;
pub mod import;
pub mod input;
pub mod yaml;

pub use checks::Checks;
