//! The life of a sandbox, of which each remote attempt has one.
//!
//! A sandbox should exist just while its lease does. The rest follows from that: `reconcile`
//! destroys whatever else a provider lists under this fleet's label. No sandbox is ever created
//! twice; when in doubt, its lane gets another.

pub mod create;
pub mod join;
pub mod provider_call;
pub mod reconcile;
pub mod retire;
pub mod tend;
