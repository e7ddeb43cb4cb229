//! End-to-end tests: the real binary, real etcd, real signals. Those marked `ignore` run under `tests/run --all`.

#[path = "../support/mod.rs"]
mod support;

mod accounts;
mod agents;
mod backup;
mod batch_file;
mod broker;
mod budgets;
mod claims;
mod commands;
mod control;
mod damage;
mod endings;
mod failover;
mod fleet_file;
mod forge;
mod graphs;
mod history;
mod import;
mod isolate;
mod landing;
mod lanes;
mod logs;
mod lost_workers;
mod one_machine;
mod outages;
mod owners;
mod permits;
mod plan;
mod processes;
mod real_agents;
mod relay;
mod report;
mod results;
mod room;
mod scale;
mod soak;
mod steps;
mod stores;
mod trust;
mod workspaces;
