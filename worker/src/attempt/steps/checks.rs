//! `--check-cache`: finding out whether a lane deserves to be cached.

use std::sync::Arc;

use anyhow::anyhow;
use laneway_proto::{CacheCheck, Ending, Manifest, Report};

use super::Steps;
use super::outputs::off_thread;
use super::setback::Setback;
use crate::attempt::agent::Conversation;
use crate::attempt::isolate;
use crate::attempt::outcome::add_detail;
use crate::cache::{Bundle, Inputs};
use crate::workspace::listed;

impl Steps<'_> {
    /// Before the work. For `determinism` it gives the outputs that are there already, which both runs start from.
    pub(super) async fn begin_check(
        &mut self,
        check: CacheCheck,
        inputs: &Arc<Inputs>,
    ) -> Result<Option<Arc<Bundle>>, Setback> {
        if let Some(stage) = self.stage {
            let (inputs, top) = (inputs.clone(), self.places.on_stage("/".as_ref()));
            let (from, to) = (self.places.workspace.clone(), stage.workspace.clone());
            off_thread(move || inputs.copy(&from, &to, &top)).await?;
            let wrapper = isolate::wrapper(self.processes.context, self.grant, stage)?;
            self.processes.environment.move_to(&stage.workspace, wrapper);
        }
        match check {
            CacheCheck::Determinism => Ok(Some(self.gather(Manifest::default()).await?.bundle)),
            CacheCheck::None | CacheCheck::Inputs | CacheCheck::Fingerprint => Ok(None),
        }
    }

    pub(super) fn blame_the_check(&self, work: &mut Report) {
        if self.stage.is_some() && work.ending() == Ending::Failed {
            add_detail(work, "it ran with only its declared inputs, and may read others");
        }
    }

    /// After work that has succeeded. It leaves that run's outputs in the workspace.
    pub(super) async fn end_check(&mut self, before: Option<Arc<Bundle>>, first: &Arc<Bundle>) -> Result<(), Setback> {
        if self.stage.is_some() {
            self.unpack(first, &self.places.workspace).await?;
        }
        let Some(before) = before else { return Ok(()) };
        self.put_back(&before, first).await?;
        self.processes.remark("it runs again, to check that it gives the same outputs").await;
        self.processes.restart_timeout();
        self.conversation.iter_mut().for_each(Conversation::start_afresh_next_time);
        let mut again = self.work(None).await;
        let second = self.gather(Manifest::default()).await?.bundle;
        self.put_back(first, &second).await?;
        if again.ending() != Ending::Succeeded {
            add_detail(&mut again, "that was its second run, under `--check-cache determinism`");
            return Err(again.into());
        }
        let differences: Vec<_> =
            first.differences(&second).into_iter().map(|path| path.display().to_string()).collect();
        match &differences[..] {
            [] => Ok(()),
            files => Err(self.fail(anyhow!("it is not deterministic: two runs differ in {}", listed(files))).await),
        }
    }

    async fn put_back(&self, wanted: &Arc<Bundle>, present: &Arc<Bundle>) -> anyhow::Result<()> {
        let (wanted, present, root) = (wanted.clone(), present.clone(), self.places.workspace.clone());
        off_thread(move || {
            let kept: std::collections::BTreeSet<_> = wanted.paths().collect();
            for path in present.paths().filter(|path| !kept.contains(path)) {
                std::fs::remove_file(root.join(path))?;
                // A script may well make its folder with a plain `mkdir`.
                let mut folders = path.ancestors().skip(1).filter(|folder| folder.parent().is_some());
                _ = folders.try_for_each(|folder| std::fs::remove_dir(root.join(folder)));
            }
            wanted.unpack(&root, true)
        })
        .await
    }
}
