//! Reads a fleet file into the fleet that a coordinator would make of it.

use std::path::Path;

use anyhow::Result;
use laneway_core::Fleet;

use crate::checks::CHECKS;

pub fn read(file: &Path) -> Result<Fleet> {
    let spec = laneway_spec::fleet_file::read(file, &CHECKS)?;
    Ok(Fleet::new(spec))
}
