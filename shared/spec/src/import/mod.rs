//! Turns other formats into batch files.

pub mod issues;
pub mod wfformat;

use serde_json::{Map, Value};

/// A batch file as JSON, for the caller to print.
pub struct Imported {
    /// The fields of the batch that come before its lanes.
    pub head: Map<String, Value>,
    pub lanes: Map<String, Value>,
}
