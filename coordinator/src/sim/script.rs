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

pub const AGENT: &str = "claude";

pub fn cap(rng: &mut Rng) -> Option<u64> {
    rng.bool().then(|| rng.u64(..400))
}

pub fn fleet(rng: &mut Rng, has_sandboxes: bool) -> FleetSpec {
    let mut account = |name: &str, subscription: bool| AccountSpec {
        name: name.into(),
        subscription,
        groups: vec!["all".into()],
        agents: vec![AGENT.into()],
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
        "checks_grace",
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
        owners: super::owners::specs(rng),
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

/// The words of a script: how long the lane works, how many attempts end badly and in which way,
/// and what it spends at each step.
fn draw_script(rng: &mut Rng) -> [u64; 4] {
    let longest = rng.choice([200 * MS, 3 * SECOND, 12 * SECOND]).unwrap();
    [
        rng.u64(1..longest),
        rng.choice([0, 0, 0, 1, 1, 2]).unwrap(),
        rng.u64(..18),
        rng.u64(..20) * rng.u64(..2),
    ]
}

fn draw_needs(rng: &mut Rng, position: u32) -> Vec<u32> {
    (0..position).filter(|_| rng.u32(..5) == 0).collect()
}

pub fn lane(rng: &mut Rng, position: u32) -> LaneSpec {
    let script = draw_script(rng);
    let mut sometimes = |name: &str| Vec::from_iter((rng.u32(..6) == 0).then(|| name.to_owned()));
    let (pools, locks, prefix) = (
        sometimes("pool"),
        sometimes("lock"),
        sometimes("prefix").concat(),
    );
    let lane = LaneSpec {
        id: format!("l{position}"),
        needs: draw_needs(rng, position),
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

/// The lane with another script, other dependencies, and another place in the queue.
pub fn edited(rng: &mut Rng, lane: LaneSpec, position: u32) -> LaneSpec {
    let is_agent = lane.agent.is_some();
    let lane = LaneSpec {
        needs: draw_needs(rng, position),
        priority: Some(rng.u32(..=4)),
        memory: rng.bool().then(|| Amount {
            of: Some(Of::Exactly(rng.u64(..1200))),
        }),
        maintenance: rng.u32(..4) == 0,
        ..lane
    };
    scripted(lane, draw_script(rng), is_agent)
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

/// The lane's script.
pub fn text(spec: &LaneSpec) -> String {
    spec.agent
        .as_ref()
        .map_or(spec.argv.join(" "), |agent| agent.prompt.clone())
}

/// Up to three lanes for an attempt to add, of which the third needs the first. Some add lanes in
/// turn, within the fleet's limit on depth.
fn children(parent: &LaneSpec, attempt: u32, work: u64, step: u64) -> Vec<AddedLane> {
    let id = |child: u64| format!("{}-{attempt}x{child}", parent.id);
    let may_have_children = parent.id.matches('-').count() < 2;
    let child = |child: u64| {
        // This is as random as `work`, and differs from one child to the next.
        let draw = (work / 3) >> (4 * child);
        let bad_attempts = u64::from(may_have_children && draw.is_multiple_of(4));
        let how = [5, 6, 7, 9][(draw / 4 % 4) as usize];
        let lane = LaneSpec {
            id: id(child),
            priority: parent.priority,
            memory: parent.memory,
            retries: parent.retries,
            on_lost: parent.on_lost,
            accounts: parent.accounts.clone(),
            cost_estimate: parent.cost_estimate,
            maintenance: parent.maintenance,
            pools: parent.pools.clone(),
            locks: parent.locks.clone(),
            prefix: parent.prefix.clone(),
            place: parent.place,
            ..LaneSpec::default()
        };
        let script = [work / 2 + 1, bad_attempts, how, step];
        AddedLane {
            spec: Some(scripted(lane, script, parent.agent.is_some())),
            needs: Vec::from_iter((child == 2).then(|| id(0))),
        }
    };
    (0..=work % 3).map(child).collect()
}

pub struct Part {
    pub work: u64,
    pub step: Usd,
    pub report: Report,
}

/// What this attempt does. `now` is its machine's wall clock.
pub fn part(grant: &Grant, now: i64) -> Part {
    let spec = grant.spec.as_ref().expect("it has a spec");
    let script = text(spec);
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
        let result = LaneResult {
            lanes: children(spec, grant.number, work, step),
            ..LaneResult::default()
        };
        (ending, result)
    };
    // The other lane may be missing, or may need this one. The core must then fail this lane.
    let blocked_on_another = || {
        let result = LaneResult {
            needs: vec![format!("l{}", work % 5)],
            ..LaneResult::default()
        };
        (Ending::Blocked, result)
    };
    // Some lanes end in an error after their last answer, which a further attempt then needs too.
    let asks = how >= 14 && spec.agent.is_some() && bad_attempts > 0;
    let (ending, mut said) = match how {
        _ if asks && u64::from(grant.number) == bad_attempts + 1 && how >= 16 => {
            (Ending::Error, LaneResult::default())
        }
        _ if u64::from(grant.number) > bad_attempts => (Ending::Succeeded, LaneResult::default()),
        0 | 1 => deferred("usage_limit"),
        2 => deferred("rate_limit"),
        3 => deferred("host_busy"),
        4 => deferred("whim"),
        5 => adding(Ending::Split),
        6 => adding(Ending::Blocked),
        7 => adding(Ending::Succeeded),
        8 => (Ending::Error, LaneResult::default()),
        12 | 13 => blocked_on_another(),
        _ if asks => (Ending::NeedsHuman, LaneResult::default()),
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
            asks: ending == Ending::NeedsHuman,
            said: Some(said.into()),
            ..Report::default()
        },
    }
}
