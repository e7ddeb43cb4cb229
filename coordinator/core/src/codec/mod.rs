//! The edge of the core: store keys, and conversions between records or messages and typed values.

pub mod keys;
mod lease;
pub mod records;
mod report;
pub mod stored_batch;
