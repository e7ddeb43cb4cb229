//! A grant as an attempt uses it: with the typed lane, and without what only the lease needs.

use std::collections::BTreeMap;
use std::time::Duration;

use laneway_model::lane::{Lane, Workspace};
use laneway_proto::{
    AttemptRef, Briefing, Checkout, Grant, GrantedDatabase, GrantedSecret, Lineage,
};

/// `fleet.proto` describes the fields.
#[derive(Clone)]
pub struct LaneGrant {
    pub attempt: Option<AttemptRef>,
    pub batch_name: String,
    pub number: u32,
    pub lane: Lane,
    pub ttl: Duration,
    pub account: String,
    pub variables: BTreeMap<String, String>,
    pub secrets: Vec<GrantedSecret>,
    pub withheld: Vec<String>,
    pub withheld_files: Vec<String>,
    pub briefing: Option<Box<Briefing>>,
    pub database: Option<GrantedDatabase>,
    pub checkout: Option<Box<Checkout>>,
    pub lineage: Option<Box<Lineage>>,
}

impl LaneGrant {
    /// Returns `None` if the grant has no lane.
    pub fn new(grant: Grant) -> Option<Self> {
        let Grant {
            attempt,
            batch_name,
            number,
            spec,
            ttl_us,
            account,
            variables,
            secrets,
            withheld,
            withheld_files,
            briefing,
            database,
            checkout,
            lineage,
            since: _,
            unfrozen: _,
            reserved: _,
        } = grant;

        Some(Self {
            attempt,
            batch_name,
            number,
            lane: spec?.into(),
            ttl: Duration::from_micros(ttl_us),
            account,
            variables,
            secrets,
            withheld,
            withheld_files,
            briefing,
            database,
            checkout,
            lineage,
        })
    }

    /// Returns the folder that the lane names as its workspace, if it names one.
    pub fn dir(&self) -> Option<&str> {
        match &self.lane.landing.workspace {
            Workspace::Dir(dir) => Some(dir),
            Workspace::Usual | Workspace::Worktree => None,
        }
    }
}
