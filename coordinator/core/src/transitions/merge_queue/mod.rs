//! A change's way from the end of its attempt to the base.

pub mod advance;
pub mod change;
pub mod finish_job;
pub mod look;
pub mod observe;
mod trouble;
mod verdict;
