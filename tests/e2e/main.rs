//! End-to-end tests: the real binary, real etcd, real signals. Those marked `ignore` run under `tests/run --all`.

#[path = "../support/mod.rs"]
mod support;

mod backup;
mod batch_file;
mod commands;
mod damage;
mod endings;
mod failover;
mod graphs;
mod history;
mod lanes;
mod logs;
mod lost_workers;
mod one_machine;
mod outages;
mod processes;
mod room;
mod scale;
mod soak;
mod stores;
mod trust;
