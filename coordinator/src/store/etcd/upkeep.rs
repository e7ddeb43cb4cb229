//! The leader's care for etcd: a warning near the quota and, if it owns the cluster, compaction.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use etcd_client::{AlarmAction, AlarmOptions, AlarmType, Client, CompactionOptions, Error};
use laneway_model::units::show_size;

use super::PATIENCE;
use super::link::Link;

const EVERY: Duration = Duration::from_secs(2);
/// Revisions stay for this many rounds, so that a load or a backup can read its pages at one of
/// them.
const ROUNDS_KEPT: usize = 30;
/// How many rounds pass between compactions. Small steps keep a busy etcd from holding much more
/// than it has to.
const COMPACT_EVERY: usize = 5;

pub async fn run(link: Arc<Link>, quota: u64, owned: bool) {
    let (mut warned, mut marks, mut last_refusal) = (false, VecDeque::new(), None);
    for round in 0usize.. {
        if let Ok(status) = link
            .call(PATIENCE, |mut etcd| async move { etcd.status().await })
            .await
        {
            // etcd reports its quota from 3.6 on.
            let quota = u64::try_from(status.db_size_quota())
                .ok()
                .filter(|quota| *quota > 0)
                .unwrap_or(quota);
            let size = status.db_size() as u64;
            let near = size >= quota / 5 * 4;
            if near && !warned {
                let (size, quota) = (show_size(size), show_size(quota));
                tracing::warn!(
                    "etcd holds {size}, over 80% of its quota of {quota}; compact and defragment it, or raise the quota"
                );
            }
            warned = near;
            let revision = status.header().map_or(0, |header| header.revision());
            if owned
                && status
                    .errors()
                    .iter()
                    .any(|error| error.contains("NOSPACE"))
            {
                match tokio::time::timeout(
                    Duration::from_secs(120),
                    make_room(&link, revision, quota),
                )
                .await
                {
                    Ok(Ok(true)) => tracing::warn!("etcd was full; compacted and defragmented it"),
                    // Defragmenting stops a member for a moment, so it is not repeated soon.
                    Ok(Ok(false)) | Err(_) => tokio::time::sleep(EVERY * 5).await,
                    Ok(Err(error)) => {
                        tracing::warn!(
                            "etcd is full, and cannot be compacted and defragmented: {error}"
                        );
                        tokio::time::sleep(EVERY * 5).await;
                    }
                }
            } else if owned && round % COMPACT_EVERY == 0 {
                marks.push_back(revision);
                let is_due = marks.len() > ROUNDS_KEPT / COMPACT_EVERY;
                if let Some(old) = marks.pop_front_if(|_| is_due).filter(|old| *old < revision) {
                    let refusal = compact(&link, old).await;
                    if let Some(cause) = refusal.as_ref().filter(|_| refusal != last_refusal) {
                        tracing::warn!("etcd refuses to be compacted, so it will fill up: {cause}");
                    }
                    last_refusal = refusal;
                }
            }
        }
        tokio::time::sleep(EVERY).await;
    }
}

/// Compacts etcd up to `revision`. Returns the cause if etcd refuses.
async fn compact(link: &Link, revision: i64) -> Option<String> {
    let compact = |mut etcd: Client| async move { Ok(etcd.compact(revision, None).await.err()) };
    refusal(link.call(PATIENCE, compact).await.ok()??)
}

fn refusal(error: Error) -> Option<String> {
    match error {
        // Someone else has compacted it further.
        Error::GRpcStatus(status) if status.message().contains("has been compacted") => None,
        Error::GRpcStatus(status) => Some(status.message().into()),
        other => Some(other.to_string()),
    }
}

/// Compacts and defragments each member. Returns true if the out-of-space alarm was lifted.
async fn make_room(link: &Link, revision: i64, quota: u64) -> Result<bool, Error> {
    let mut members: Vec<Client> = link.each_member().await;
    let mut largest = 0;
    for member in &mut members {
        // Every member but the first finds the revision compacted already, so errors are ignored.
        _ = member
            .compact(revision, Some(CompactionOptions::new().with_physical()))
            .await;
        member.defragment().await?;
        largest = largest.max(member.status().await?.db_size() as u64);
    }
    let Some(etcd) = members.first_mut().filter(|_| largest < quota / 10 * 9) else {
        return Ok(false);
    };
    for alarm in etcd
        .alarm(AlarmAction::Get, AlarmType::Nospace, None)
        .await?
        .alarms()
    {
        let mut options = AlarmOptions::new();
        options.with_member(alarm.member_id());
        etcd.alarm(AlarmAction::Deactivate, AlarmType::Nospace, Some(options))
            .await?;
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use tonic::Status;

    use super::*;

    #[test]
    fn a_compaction_that_is_refused_has_a_cause_and_one_that_came_too_late_has_none() {
        let denied = Status::permission_denied("etcdserver: permission denied");
        let too_late =
            Status::out_of_range("etcdserver: mvcc: required revision has been compacted");
        let causes = [denied, too_late].map(|status| refusal(Error::GRpcStatus(status)));
        assert_eq!(causes, [Some("etcdserver: permission denied".into()), None]);
    }
}
