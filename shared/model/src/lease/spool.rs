//! The format of a worker's spool: an append-only list of entries, each with its length and
//! checksum.

use std::collections::BTreeMap;

use laneway_proto::spool_entry::Entry;
use laneway_proto::{Accepted, Report, SpoolEntry, Tally};
use prost::Message;

use super::fence_of;
use crate::ids::Fence;
use crate::money::Usd;

/// An attempt that was accepted and not yet forgotten.
#[derive(Clone, Debug, PartialEq)]
pub struct Spooled {
    pub accepted: Accepted,
    pub spent: Usd,
    pub report: Option<Report>,
}

pub fn encode(entry: Entry) -> Vec<u8> {
    let body = SpoolEntry { entry: Some(entry) }.encode_to_vec();
    [
        &(body.len() as u32).to_le_bytes(),
        &crc32fast::hash(&body).to_le_bytes(),
        &body[..],
    ]
    .concat()
}

/// Returns the attempts that the spool holds. A write that a crash or a full disk tore is passed
/// over.
pub fn replay(mut bytes: &[u8]) -> BTreeMap<Fence, Spooled> {
    let mut held = BTreeMap::new();
    while !bytes.is_empty() {
        let Some((entry, rest)) = decode(bytes) else {
            bytes = &bytes[1..];
            continue;
        };
        bytes = rest;
        match entry {
            Entry::Accepted(accepted) => {
                held.insert(
                    fence_of(&accepted.attempt),
                    Spooled {
                        accepted,
                        spent: Usd::ZERO,
                        report: None,
                    },
                );
            }
            Entry::Finished(report) => {
                if let Some(spooled) = held.get_mut(&fence_of(&report.attempt)) {
                    spooled.report = Some(*report);
                }
            }
            Entry::Spent(tally) => {
                held.entry(Fence(tally.fence))
                    .and_modify(|spooled| spooled.spent = Usd(tally.spent));
            }
            Entry::Forgotten(fence) => {
                held.remove(&Fence(fence));
            }
        }
    }
    held
}

/// Returns the shortest spool that replays to these attempts.
pub fn compact<'a>(held: impl IntoIterator<Item = &'a Spooled>) -> Vec<u8> {
    let entries = |spooled: &Spooled| {
        let spent = Tally {
            fence: fence_of(&spooled.accepted.attempt).0,
            spent: spooled.spent.0,
            ..Tally::default()
        };
        [
            Some(Entry::Accepted(spooled.accepted.clone())),
            (spent.spent > 0).then_some(Entry::Spent(spent)),
            spooled
                .report
                .clone()
                .map(|report| Entry::Finished(report.into())),
        ]
    };
    held.into_iter()
        .flat_map(entries)
        .flatten()
        .flat_map(encode)
        .collect()
}

fn decode(bytes: &[u8]) -> Option<(Entry, &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let (body, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    let entry = (crc32fast::hash(body).to_le_bytes() == *checksum)
        .then(|| SpoolEntry::decode(body))?
        .ok()?
        .entry?;
    Some((entry, rest))
}

#[cfg(test)]
mod tests {
    use laneway_proto::AttemptRef;

    use super::*;

    fn finished(fence: u64) -> Spooled {
        let attempt = Some(AttemptRef {
            fence,
            ..Default::default()
        });
        let report = Report {
            attempt: attempt.clone(),
            detail: "done".into(),
            ..Default::default()
        };
        Spooled {
            accepted: Accepted {
                attempt,
                ttl_us: 5,
                dir_number: 1,
                relayed: true,
            },
            spent: Usd(7),
            report: Some(report),
        }
    }

    #[test]
    fn a_write_torn_at_any_byte_costs_no_other_entry() {
        let torn = encode(Entry::Forgotten(1));
        for kept in 0..torn.len() {
            let bytes = [
                &compact([&finished(1)]),
                &torn[..kept],
                &compact([&finished(2)]),
            ]
            .concat();
            assert_eq!(
                replay(&bytes).into_values().collect::<Vec<_>>(),
                [finished(1), finished(2)]
            );
        }
        assert_eq!(replay(&[compact([&finished(1)]), torn].concat()).len(), 0);
    }
}
