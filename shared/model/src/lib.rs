//! The values that every part of Laneway uses: ids, money, time, limits, settings, reasons and the lane. Nothing here does I/O.

pub mod credentials;
pub mod eviction;
pub mod graph;
pub mod ids;
pub mod isolation;
pub mod labels;
pub mod lease;
pub mod limits;
pub mod money;
pub mod own_account;
pub mod placed;
pub mod plain;
pub mod prices;
pub mod reason;
pub mod repo;
pub mod settings;
pub mod states;
pub mod text;
pub mod time;
pub mod trace;
pub mod units;
pub mod urls;
pub mod words;
