//! Insights over a million attempts, and what they do to the lanes that run meanwhile.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use laneway_proto::{
    Archive, Attempt, BatchRecord, BatchSettings, Ending, HistoryRecord, LaneRecord, LaneSpec,
    LaneState, Record,
};
use laneway_runtime::clock;
use prost::Message;

use crate::measure::time;
use crate::support::alike;
use crate::support::fleet::{Fleet, Store};
use crate::{ROUNDS, seconds};

const BATCHES: u64 = 500;
const LANES: u64 = 2000;

/// A folded batch, made up: its index entry and its archive. They are spread over 13 days.
fn folded(id: u64, random: &mut fastrand::Rng) -> (HistoryRecord, Archive) {
    let at = clock::wall().0 - (id % BATCHES * 13 * 86_400_000_000 / BATCHES) as i64;
    let settings = Some(BatchSettings {
        name: "ci".into(),
        owner: "o".into(),
        branch: format!("b{}", id % 20),
        ..BatchSettings::default()
    });
    let header = BatchRecord {
        id,
        uid: format!("{id:032x}"),
        settings,
        run: id as u32,
        revision: 1,
        chunks: 1,
        submitted_at: at,
        ..BatchRecord::default()
    };
    let spec = |lane| LaneSpec {
        id: format!("package-{lane}"),
        argv: vec!["make".into(), "test".into()],
        ..LaneSpec::default()
    };
    let specs = (0..LANES)
        .flat_map(|lane| spec(lane).encode_length_delimited_to_vec())
        .collect();
    let mut records = vec![
        (format!("batches/{id}"), header.encode_to_vec()),
        (format!("specs/{id}/1/0"), specs),
    ];
    records.extend((0..LANES).map(|lane| {
        let (ending, outcome) = if random.u32(..20) == 0 {
            (Ending::Failed, LaneState::Failed)
        } else {
            (Ending::Succeeded, LaneState::Succeeded)
        };
        let started_at = at - random.i64(0..60_000_000);
        let attempt = Attempt {
            number: 1,
            fence: lane,
            worker: "w".into(),
            ending: ending.into(),
            started_at,
            ended_at: at,
            ..Attempt::default()
        };
        (
            format!("lanes/{id}/{lane}"),
            LaneRecord {
                attempts: vec![attempt],
                outcome: outcome.into(),
                ..LaneRecord::default()
            }
            .encode_to_vec(),
        )
    }));
    let records = records
        .into_iter()
        .map(|(key, value)| Record {
            key,
            value: value.into(),
        })
        .collect();
    (
        HistoryRecord {
            batch: Some(header),
            finished_at: at,
            version: 1,
            ..HistoryRecord::default()
        },
        Archive { records },
    )
}

pub fn insights() {
    let (mut fleet, mut random) = (
        Fleet::new(Store::Etcd(1), 1, ""),
        fastrand::Rng::with_seed(1),
    );
    // This takes the first thousand numbers, so that the made-up ids are never given out.
    fleet.submit("one", &alike(1, "run: [/bin/true]"));
    fleet.coordinators[0].kill();
    for id in 100..100 + BATCHES {
        let (entry, archive) = folded(id, &mut random);
        fleet.write(
            &format!("state/blobs/batches/{id:032x}/archive-1"),
            archive.encode_to_vec(),
        );
        fleet.etcd().call(async |etcd| {
            etcd.put(
                format!("/laneway/history/{id}"),
                entry.encode_to_vec(),
                None,
            )
            .await
        });
    }
    fleet.start_coordinator(0, "");
    fleet.add_worker("w", "");
    assert_eq!(
        fleet.json("insights bottlenecks ci")["window"]["runs"],
        BATCHES * LANES
    );
    for insight in ["regressions", "trend", "flaky", "bottlenecks"] {
        let times: Vec<Duration> = (0..ROUNDS)
            .map(|_| time(&fleet, &format!("$LANEWAY insights {insight}")))
            .collect();
        println!("  {insight}: {} s", seconds(&times));
    }
    let one_lane = |_| {
        let started = Instant::now();
        assert!(
            fleet
                .command("submit one.yaml --wait")
                .output()
                .unwrap()
                .status
                .success()
        );
        started.elapsed()
    };
    println!(
        "  one lane, from submit to its end: {} s",
        seconds(&Vec::from_iter((0..100).map(one_lane)))
    );
    let (is_over, site) = (AtomicBool::new(false), &fleet.site);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                site.run("insights trend").exits(0);
            }
        });
        println!(
            "  the same beside insights: {} s",
            seconds(&Vec::from_iter((0..100).map(one_lane)))
        );
        is_over.store(true, Ordering::Relaxed);
    });
}
