//! Sends a lane's diff to the leader: again and again while the lane runs, and once more at its end.

use std::sync::Mutex;

use anyhow::Result;
use laneway_model::limits::DIFF_BYTES;
use laneway_proto::{AttemptRef, DiffUpload, Patch};
use laneway_runtime::client::Fleet;

use crate::bulk::Bulk;
use crate::mask::Mask;
use crate::repo::Git;
use crate::repo::apply::Change;
use crate::repo::trees;

pub struct Diffs {
    attempt: AttemptRef,
    bulk: Bulk,
    last: Mutex<Option<Patch>>,
}

async fn patch(git: &Git, change: &Change, mask: &Mask) -> Result<Patch> {
    // A secret that lies across the limit must be whole, or it would not be masked.
    let (text, _) = trees::read_patch(git, change, 2 * DIFF_BYTES).await?;
    let mut text = mask.text(&String::from_utf8_lossy(&text)).into_bytes();

    let is_cut = text.len() > DIFF_BYTES;
    if is_cut {
        let end = memchr::memrchr(b'\n', &text[..DIFF_BYTES]);
        text.truncate(end.map_or(0, |end| end + 1));
    }
    Ok(Patch {
        text: text.into(),
        is_cut,
    })
}

impl Diffs {
    pub fn new(attempt: AttemptRef, bulk: Bulk) -> Self {
        Self {
            attempt,
            bulk,
            last: Mutex::default(),
        }
    }

    fn upload(&self, patch: Patch, is_live: bool) -> DiffUpload {
        DiffUpload {
            attempt: Some(self.attempt.clone()),
            patch: Some(patch),
            is_live,
        }
    }

    /// Does not wait for a leader.
    pub async fn send_live(&self, git: &Git, change: &Change, mask: &Mask) -> Result<()> {
        let upload = self.upload(patch(git, change, mask).await?, true);
        let put = |mut leader: Fleet| async move { leader.put_diff(upload).await };
        self.bulk.clone().once(put).await?;
        Ok(())
    }

    /// Keeps the attempt's last diff for [`Diffs::ship`].
    pub async fn set_last(&self, git: &Git, change: &Change, mask: &Mask) {
        match patch(git, change, mask).await {
            Ok(patch) => *self.last.lock().expect("no holder panics") = Some(patch),
            Err(error) => tracing::warn!("cannot read the diff: {error:#}"),
        }
    }

    pub async fn ship(&self) {
        let Some(patch) = self.last.lock().expect("no holder panics").take() else {
            return;
        };
        let upload = &self.upload(patch, false);
        let put = |mut leader: Fleet| async move { leader.put_diff(upload.clone()).await };
        if let Err(status) = self.bulk.clone().call(put).await {
            tracing::warn!("cannot store the diff: {}", status.message());
        }
    }
}
