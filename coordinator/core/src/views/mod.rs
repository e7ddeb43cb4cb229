//! Answers to questions. Each function here reads the state and changes nothing.

pub mod authors;
pub mod batch_view;
pub mod census;
pub mod demand;
pub mod fleet_changes;
pub mod inbox;
pub mod lane_view;
pub mod lists;
pub mod queues;
pub mod retired;
pub mod runs;
pub mod sketch;
pub mod source_view;
pub mod survey;
pub mod worker_view;
