//! The fleet file and the lanes that a seed draws. A lane's command, or its prompt, is the script
//! of what it does.

use fastrand::Rng;
use laneway_model::money::Usd;
use laneway_proto::amount::Of;
use laneway_proto::{
    AccountSpec, AddedLane, AgentSpec, Amount, Ending, FleetSpec, Grant, LaneResult, LaneSpec,
    OnLost, PoolItem, PoolSpec, ProviderSpec, Reading, Report,
};

use super::cloud::DOUBT;
use super::world::{MS, SECOND};

pub const AGENT: &str = "agent";

pub fn cap(rng: &mut Rng) -> Option<u64> {
    rng.bool().then(|| rng.u64(..400))
}

pub fn fleet(rng: &mut Rng, has_sandboxes: bool) -> FleetSpec {
    let mut account = |name: &str, subscription: bool| AccountSpec {
        name: name.into(),
        subscription,
        groups: vec!["all".into()],
        agent: AGENT.into(),
        concurrency: Some(rng.u32(1..5)),
        day_usd: cap(rng).filter(|_| !subscription),
        ..AccountSpec::default()
    };
    let accounts = vec![
        account("api", false),
        account("spare", false),
        account("plan", true),
    ];
    let items = (0..rng.u32(1..3))
        .map(|id| PoolItem {
            id: id.to_string(),
            ..PoolItem::default()
        })
        .collect();
    let short = [
        "defer_delay",
        "host_busy_delay",
        "sick_rest",
        "warm_up",
        "usage_limit_hold",
        "rate_limit_delay",
    ];
    let provider = ProviderSpec {
        kind: "docker".into(),
        image: "image".into(),
        max: rng.u32(1..6),
        usd_per_minute: 60 * rng.u64(..3),
        ..ProviderSpec::default()
    };
    // With the long slice, a sandbox that nobody destroys outlasts the run.
    let slice = rng.choice([4 * SECOND, 8 * SECOND, 7200 * SECOND]).unwrap();
    let of_sandboxes = [
        ("sandbox_slice", slice),
        ("sandbox_doubt", DOUBT),
        ("provider_rest", 2 * SECOND),
    ];
    FleetSpec {
        accounts,
        providers: has_sandboxes
            .then(|| ("cloud".into(), provider))
            .into_iter()
            .collect(),
        day_usd: cap(rng).map(|cap| cap * 2),
        pools: [("pool".into(), PoolSpec { items })].into(),
        settings: short
            .map(|name| (name, SECOND))
            .into_iter()
            .chain(of_sandboxes)
            .map(|(name, time)| (name.into(), time))
            .collect(),
        ..FleetSpec::default()
    }
}

/// Its words are how long it works, how many attempts end badly and in which way, and what it
/// spends at each step.
pub fn lane(rng: &mut Rng, position: u32) -> LaneSpec {
    let longest = rng.choice([200 * MS, 3 * SECOND, 12 * SECOND]).unwrap();
    let script = [
        rng.u64(1..longest),
        rng.choice([0, 0, 0, 1, 1, 2]).unwrap(),
        rng.u64(..12),
        rng.u64(..20) * rng.u64(..2),
    ];
    let mut sometimes = |name: &str| Vec::from_iter((rng.u32(..6) == 0).then(|| name.to_owned()));
    let (pools, locks, prefix) = (
        sometimes("pool"),
        sometimes("lock"),
        sometimes("prefix").concat(),
    );
    let lane = LaneSpec {
        id: format!("l{position}"),
        needs: (0..position).filter(|_| rng.u32(..5) == 0).collect(),
        priority: Some(rng.u32(..=4)),
        memory: (rng.u32(..4) == 0).then(|| Amount {
            of: Some(Of::Exactly(rng.u64(..1200))),
        }),
        retries: rng.u32(..2),
        on_lost: rng.choice([0, 0, 0, 0, 1, 2]).unwrap(),
        accounts: rng
            .choice(["", "", "api", "all"])
            .filter(|name| !name.is_empty())
            .into_iter()
            .map(Into::into)
            .collect(),
        cost_estimate: rng.u64(..100) * rng.u64(..2),
        cost_max: cap(rng).filter(|_| rng.bool()),
        maintenance: rng.u32(..4) == 0,
        pools,
        locks,
        prefix,
        ..LaneSpec::default()
    };
    let is_agent = rng.u32(..4) == 0;
    scripted(
        LaneSpec {
            cost_estimate: lane.cost_estimate.max(is_agent.into()),
            ..lane
        },
        script,
        is_agent,
    )
}

/// The accounts have no key for a sandbox, and one with `on_lost: wait` would wait for a person
/// once its sandbox is gone.
pub fn placed(rng: &mut Rng, lane: LaneSpec) -> LaneSpec {
    let stays = lane.agent.is_some() || lane.on_lost() == OnLost::Wait;
    LaneSpec {
        place: if stays { 0 } else { rng.i32(0..3) },
        ..lane
    }
}

fn scripted(lane: LaneSpec, script: [u64; 4], is_agent: bool) -> LaneSpec {
    let words = script.map(|number| number.to_string());
    let agent = AgentSpec {
        name: AGENT.into(),
        prompt: words.join(" "),
        ..AgentSpec::default()
    };
    if is_agent {
        LaneSpec {
            agent: Some(agent.into()),
            ..lane
        }
    } else {
        LaneSpec {
            argv: words.into(),
            ..lane
        }
    }
}

pub struct Part {
    pub work: u64,
    pub step: Usd,
    pub report: Report,
}

/// What this attempt does. `now` is its machine's wall clock.
pub fn part(grant: &Grant, now: i64) -> Part {
    let spec = grant.spec.as_ref().expect("it has a spec");
    let script = spec
        .agent
        .as_ref()
        .map_or(spec.argv.join(" "), |agent| agent.prompt.clone());
    let [work, bad_attempts, how, step] =
        [0, 1, 2, 3].map(|word| script.split(' ').nth(word).unwrap().parse::<u64>().unwrap());
    let deferred = |code: &str| {
        (
            Ending::Deferred,
            LaneResult {
                code: code.into(),
                ..LaneResult::default()
            },
        )
    };
    let adding = |ending| {
        let lane = LaneSpec {
            id: format!("{}-{}", spec.id, grant.number),
            ..spec.clone()
        };
        let spec = Some(scripted(lane, [work / 2, 0, 0, step], spec.agent.is_some()));
        (
            ending,
            LaneResult {
                lanes: vec![AddedLane {
                    spec,
                    needs: Vec::new(),
                }],
                ..LaneResult::default()
            },
        )
    };
    let (ending, mut said) = match how {
        _ if u64::from(grant.number) > bad_attempts => (Ending::Succeeded, LaneResult::default()),
        0 | 1 => deferred("usage_limit"),
        2 => deferred("rate_limit"),
        3 => deferred("host_busy"),
        4 => deferred("whim"),
        5 => adding(Ending::Split),
        6 => adding(Ending::Blocked),
        7 => adding(Ending::Succeeded),
        8 => (Ending::Error, LaneResult::default()),
        _ => (Ending::Failed, LaneResult::default()),
    };
    let reading = Reading {
        used: (work % 100_000) as u32,
        resets_at: now + (work + 2 * SECOND) as i64,
    };
    said.windows.insert("window".into(), reading);
    Part {
        work,
        step: Usd(step),
        report: Report {
            ending: ending.into(),
            said: Some(said.into()),
            ..Report::default()
        },
    }
}
