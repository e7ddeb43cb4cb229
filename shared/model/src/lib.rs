//! The values that every part of Laneway uses, such as ids, money, time and the lane.
//!
//! Nothing here does I/O.

pub mod agents;
pub mod calendar;
pub mod credentials;
pub mod eviction;
pub mod fleet_check;
pub mod graph;
pub mod ids;
pub mod inbox;
pub mod isolation;
pub mod issue;
pub mod labels;
pub mod lane;
pub mod lease;
pub mod limits;
pub mod markdown;
pub mod money;
pub mod network;
pub mod own_account;
pub mod placed;
pub mod plain;
pub mod prices;
pub mod reason;
pub mod repo;
pub mod review;
pub mod settings;
pub mod states;
pub mod text;
pub mod time;
pub mod trace;
pub mod units;
pub mod urls;
pub mod words;

/// Reads a field of a message, in which the default value stands for "not set".
pub fn if_set<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}
