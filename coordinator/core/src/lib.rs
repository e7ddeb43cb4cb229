//! The coordinator's decisions, as a pure state machine: no I/O, no clock, no randomness and no
//! hash order.
//!
//! [`handle`] takes one input, and [`schedule()`] starts what can start. Both leave writes and
//! actions in an [`Effects`]. The caller makes the writes durable before it carries out the
//! actions.
//!
//! Imports point one way: `transitions` and `views` use `rules`, and all three use `state`.

mod action;
mod codec;
mod config;
mod effects;
mod input;
pub mod provider;
mod rehearse;
pub mod requests;
mod rules;
pub mod source;
mod state;
#[cfg(test)]
mod tests;
mod transitions;
mod views;

pub use action::{Action, Asker, Note, Notice, Refusal, Reply, SessionId};
pub use codec::keys;
pub use codec::records::Damage;
pub use codec::stored_batch::{ArchiveName, StoredBatch, archives_beneath};
pub use config::{Config, GivenFleet, Mode};
pub use effects::{Effects, Step, Write};
pub use input::{Input, handle, schedule};
pub use rehearse::{Script, rehearse};
pub use rules::access::check_batch;
pub use rules::overlooked::overlooked;
pub use state::{Fleet, Plan, State, full_name};
pub use transitions::load::{Loaded, load};
pub use views::{census, inbox, retired, runs, sketch};
