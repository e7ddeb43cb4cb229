//! The steps of `--check-cache`, which find out whether a lane deserves to be cached.

use std::sync::Arc;

use anyhow::anyhow;
use laneway_proto::{CacheCheck, Ending, Manifest, Report};

use super::Steps;
use super::failure::StepFailure;
use super::outputs::off_thread;
use crate::attempt::outcome::add_detail;
use crate::cache::{Bundle, SourceHashes};
use crate::repo::listed;
use crate::workspace::Earlier;

impl Steps<'_> {
    /// Prepares the check before the work runs. For `determinism` it takes away and returns the
    /// outputs that are there already, or `make` would do nothing twice.
    pub(super) async fn begin_check(
        &mut self,
        check: CacheCheck,
        source_hashes: &Arc<SourceHashes>,
    ) -> Result<Option<Arc<Bundle>>, StepFailure> {
        if let Some(inputs_only) = self.inputs_only {
            let source_hashes = source_hashes.clone();
            let top = self.places.inputs_only_path("/".as_ref());
            let from = self.places.workspace.clone();
            let to = inputs_only.workspace.clone();
            off_thread(move || source_hashes.inputs.copy(&from, &to, &top)).await?;
            self.processes
                .environment
                .move_to(&inputs_only.workspace, &self.places.home());
        }

        match check {
            CacheCheck::Determinism => {
                let before = self.gather(Manifest::default(), None).await?.bundle;
                self.start_afresh(&before, &before, source_hashes).await?;
                Ok(Some(before))
            }
            CacheCheck::None | CacheCheck::Inputs | CacheCheck::Fingerprint => Ok(None),
        }
    }

    pub(super) fn blame_the_check(&self, work: &mut Report) {
        if self.inputs_only.is_some() && work.ending() == Ending::Failed {
            add_detail(
                work,
                "it ran with only its declared inputs, and may read others",
            );
        }
    }

    /// Finishes the check after work that has succeeded. It leaves the first run's outputs in the
    /// workspace.
    pub(super) async fn end_check(
        &mut self,
        before: Option<Arc<Bundle>>,
        first: &Arc<Bundle>,
        source_hashes: &Arc<SourceHashes>,
    ) -> Result<(), StepFailure> {
        if self.inputs_only.is_some() {
            self.unpack(first, true).await?;
        }
        let Some(before) = before else { return Ok(()) };
        self.start_afresh(&before, first, source_hashes).await?;
        self.processes
            .remark("it runs again, to check that it gives the same outputs")
            .await;
        self.processes.restart_timeout();
        if let Some(conversation) = &mut self.conversation {
            conversation.start_afresh_next_time();
        }

        let mut again = self
            .set_up_and_work(Earlier::Unfinished)
            .await
            .unwrap_or_else(|failure| *failure.report);
        let second = self.gather(Manifest::default(), None).await?.bundle;
        self.start_afresh(&before, &second, source_hashes).await?;
        self.unpack(first, true).await?;
        self.unpack(&before, false).await?;
        if again.ending() != Ending::Succeeded {
            add_detail(
                &mut again,
                "that was its second run, under `--check-cache determinism`",
            );
            return Err(StepFailure::of_step(again));
        }

        let differences: Vec<_> = first
            .differences(&second)
            .into_iter()
            .map(|path| path.display().to_string())
            .collect();
        match &differences[..] {
            [] => Ok(()),
            files => Err(self
                .fail(anyhow!(
                    "it is not deterministic: two runs differ in {}",
                    listed(files)
                ))
                .await),
        }
    }

    /// Removes the outputs. Only those that are inputs too stay, as they were `before`.
    async fn start_afresh(
        &self,
        before: &Arc<Bundle>,
        present: &Arc<Bundle>,
        source_hashes: &Arc<SourceHashes>,
    ) -> anyhow::Result<()> {
        let before = before.clone();
        let present = present.clone();
        let source_hashes = source_hashes.clone();
        let root = self.places.workspace.clone();
        off_thread(move || {
            before.unpack(&root, true)?;
            for path in present
                .paths()
                .chain(before.paths())
                .filter(|path| !source_hashes.inputs.has(path))
            {
                _ = std::fs::remove_file(root.join(path));
                // A script may well make its folder with a plain `mkdir`.
                let mut folders = path
                    .ancestors()
                    .skip(1)
                    .filter(|folder| folder.parent().is_some());
                _ = folders.try_for_each(|folder| std::fs::remove_dir(root.join(folder)));
            }
            Ok(())
        })
        .await
    }
}
