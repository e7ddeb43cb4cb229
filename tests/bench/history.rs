//! A fleet with a made-up history.

use laneway_model::states::Counts;
use laneway_proto::{
    Archive, Attempt, BatchRecord, BatchSettings, Ending, HistoryRecord, LaneRecord, LaneSpec,
    LaneState, NumbersRecord, Record,
};
use laneway_runtime::clock;
use prost::Message;

use crate::support::alike;
use crate::support::fleet::{Fleet, Store};

/// A folded batch, made up: its index entry and its archive. They are spread over 13 days.
fn folded(
    id: u64,
    (batches, lanes): (u64, u64),
    random: &mut fastrand::Rng,
) -> (HistoryRecord, Archive) {
    let at = clock::wall().0 - (id % batches * 13 * 86_400_000_000 / batches) as i64;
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
    let specs = (0..lanes)
        .flat_map(|lane| spec(lane).encode_length_delimited_to_vec())
        .collect();
    let mut records = vec![
        (format!("batches/{id}"), header.encode_to_vec()),
        (format!("specs/{id}/1/0"), specs),
    ];
    let mut counts = Counts::default();
    records.extend((0..lanes).map(|lane| {
        let (ending, outcome) = if random.u32(..20) == 0 {
            (Ending::Failed, LaneState::Failed)
        } else {
            (Ending::Succeeded, LaneState::Succeeded)
        };
        counts[outcome] += 1;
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
            counts: counts.to_wire(),
            ..HistoryRecord::default()
        },
        Archive { records },
    )
}

/// It has this many archived batches of this many lanes each, of which one in twenty has failed.
pub fn fleet_with(batches: u64, lanes: u64) -> Fleet {
    let (mut fleet, mut random) = (
        Fleet::new(Store::Etcd(1), 1, ""),
        fastrand::Rng::with_seed(1),
    );
    fleet.submit("one", &alike(1, "run: [/bin/true]"));
    fleet.coordinators[0].kill();
    let numbers = NumbersRecord {
        ceiling: 2000 + batches,
    }
    .encode_to_vec();
    fleet
        .etcd()
        .call(async |etcd| etcd.put("/laneway/numbers", numbers.clone(), None).await);
    for id in 100..100 + batches {
        let (entry, archive) = folded(id, (batches, lanes), &mut random);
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
    fleet
}
