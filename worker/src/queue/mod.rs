//! A merge queue's work on a worker, apart from running commands: building a candidate, moving the
//! base to it, and looking at what a batch waits for.

pub mod candidate;
pub mod landing;
pub mod watch;
