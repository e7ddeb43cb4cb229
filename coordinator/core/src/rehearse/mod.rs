//! `laneway plan`: this same core, in virtual time, with lanes that take and cost what their
//! estimates say.

mod merging;
mod remedies;
mod simulation;

use std::sync::Arc;

use laneway_model::ids::LaneIndex;
use laneway_model::if_set;
use laneway_model::text::count;
use laneway_model::time::{Now, micros};
use laneway_proto::{BatchSettings, FleetSpec, Record, Rehearsal, WorkerView};

use self::simulation::Simulation;
use crate::action::Asker;
use crate::config::Config;
use crate::state::{Plan, State};
use crate::transitions::load;

pub struct Script {
    /// The store as it stands, with the batches that compete and today's spending.
    pub records: Vec<Record>,
    /// A fleet file to use in place of the store's.
    pub fleet: Option<FleetSpec>,
    pub workers: Vec<WorkerView>,
    pub asker: Asker,
    pub settings: BatchSettings,
    pub plan: Arc<Plan>,
    pub now: Now,
}

/// What a remedy may change.
#[derive(Clone)]
struct Setup {
    fleet: FleetSpec,
    workers: Vec<WorkerView>,
    settings: BatchSettings,
}

pub fn rehearse(script: &Script) -> Result<Rehearsal, String> {
    let stored = || loaded(script).map(|state| FleetSpec::clone(state.fleet().spec()));
    let fleet = script.fleet.clone().map_or_else(stored, Ok)?;
    let setup = Setup {
        fleet,
        workers: script.workers.clone(),
        // A rehearsal is of one run of the lanes that the file names.
        settings: BatchSettings {
            source: None,
            schedule: String::new(),
            ..script.settings.clone()
        },
    };
    let forecast = Simulation::new(script, &setup)?.play();
    let (critical_path, critical_path_us) = critical_path(&script.plan);
    Ok(Rehearsal {
        started_at: script.now.wall.0,
        took_us: micros(forecast.took),
        critical_path,
        critical_path_us,
        lost_us: forecast
            .lost
            .iter()
            .map(|(code, time)| (code.word().into(), micros(*time)))
            .collect(),
        remedies: remedies::try_all(script, &setup, &forecast),
        assumptions: assumptions(script).chain(forecast.assumptions).collect(),
        batch: Some(forecast.batch),
        unestimated: unestimated(&script.plan),
    })
}

fn loaded(script: &Script) -> Result<State, String> {
    let loaded = load::load(
        Config::default(),
        0,
        true,
        script.records.clone(),
        script.now,
    );
    loaded
        .map(|loaded| loaded.state)
        .map_err(|damage| damage.to_string())
}

/// The longest chain by the estimates, which no fleet can beat, and its length.
fn critical_path(plan: &Plan) -> (Vec<String>, u64) {
    let longest = |lanes: &mut dyn Iterator<Item = LaneIndex>| {
        lanes.min_by_key(|&lane| std::cmp::Reverse(plan.lane(lane).path))
    };
    let first = longest(&mut plan.all());
    let chain = std::iter::successors(first, |&lane| longest(&mut plan.dependents(lane)));
    (
        chain.map(|lane| plan.lane(lane).id.to_string()).collect(),
        first.map_or(0, |lane| plan.lane(lane).path),
    )
}

/// How many lanes have neither an `estimate` nor a history.
fn unestimated(plan: &Plan) -> u32 {
    let specs = plan.all().map(|lane| plan.spec(lane));
    let unknown = specs.filter(|it| it.policy.estimate.or(it.provenance.usual_time).is_none());
    unknown.count() as u32
}

fn assumptions(Script { plan, workers, .. }: &Script) -> impl Iterator<Item = String> {
    let slots: u32 = workers
        .iter()
        .filter_map(|worker| worker.capacity)
        .map(|capacity| capacity.slots)
        .sum();
    let capacities = workers.iter().filter_map(|worker| worker.capacity);
    let commands: u32 = capacities
        .map(|it| if_set(it.commands).unwrap_or(it.slots))
        .sum();
    let mut room = format!(
        "{} with {} in all",
        count(workers.len(), "worker"),
        count(slots, "slot")
    );
    if commands < slots {
        room += &format!(", of which commands may take {commands}");
    }
    let mut learned = 0;
    for spec in plan.all().map(|lane| plan.spec(lane)) {
        let has_usual_time = spec.policy.estimate.is_none() && spec.provenance.usual_time.is_some();
        let has_usual_cost =
            spec.needs.cost_estimate.is_none() && spec.provenance.usual_cost.is_some();
        learned += u32::from(has_usual_time || has_usual_cost);
    }
    let learned =
        (learned > 0).then(|| format!("history gives the estimates of {}", count(learned, "lane")));
    let uncached = plan.has_cache().then(|| "no lane is a cache hit".into());
    let unknown = unestimated(plan);
    let guessed = (unknown > 0).then(|| {
        format!(
            "{} with no `estimate` counted as 1s each",
            count(unknown, "lane")
        )
    });
    [
        room,
        "every lane succeeds at its first attempt, and costs its `cost.estimate`".into(),
    ]
    .into_iter()
    .chain(learned)
    .chain(guessed)
    .chain(uncached)
}
