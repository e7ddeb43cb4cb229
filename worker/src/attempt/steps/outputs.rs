//! Gathers a lane's own outputs, and brings it the outputs of the lanes that it needs.

use std::path::PathBuf;
use std::sync::Arc;

use crate::attempt::LaneGrant;
use anyhow::{Context as _, Result, anyhow};
use laneway_proto::{
    AttemptRef, BundleName, CheckpointPiece, Delivery, Ending, Land, Lineage, Manifest,
};
use laneway_runtime::client::Fleet;
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;

use super::Steps;
use super::failure::StepFailure;
use crate::attempt::outcome::report;
use crate::cache::{Bundle, GlobKind, Globs, Sources};
use crate::transfer;

pub struct Gathered {
    pub bundle: Arc<Bundle>,
    /// The bundle's temporary name in the local cache, until it is kept.
    pub draft: NamedTempFile,
    /// The globs that matched nothing.
    pub idle: Vec<String>,
}

pub async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    spawn_blocking(work).await?
}

impl Steps<'_> {
    /// Fails the lane for something that it has got wrong itself, and that no other worker would
    /// mend.
    pub(super) async fn fail(&mut self, error: anyhow::Error) -> StepFailure {
        self.log_failure(report(Ending::Failed, format!("{error:#}")).into())
            .await
    }

    pub(super) fn outputs(&self) -> Result<Globs> {
        Globs::new(&self.processes.lane.work.outputs, GlobKind::Outputs)
    }

    /// Packs the outputs from the folder in which the lane runs. An entry for the cache needs its
    /// `sources`.
    pub(super) async fn gather(
        &mut self,
        mut manifest: Manifest,
        sources: Option<Arc<Sources>>,
    ) -> Result<Gathered, StepFailure> {
        let context = self.processes.context;
        let root = self.processes.environment.dir.clone();
        let globs = self.outputs()?;
        let local_cache = context.cache.clone();
        let hidden = context.state_dir.clone();
        let gather = move || {
            let draft = local_cache.draft()?;
            let file = draft.reopen()?;
            Ok(globs.find(&root, &hidden).and_then(|found| {
                manifest.behind_links =
                    sources.map_or(Ok(None), |it| it.behind_links(&root, &found.paths))?;
                let bundle = Bundle::pack(&root, &found, manifest, file)?.into();
                Ok(Gathered {
                    bundle,
                    draft,
                    idle: found.idle,
                })
            }))
        };

        match off_thread(gather)
            .await
            .context("cannot keep the outputs")?
        {
            Ok(gathered) => Ok(gathered),
            Err(error) => Err(self.fail(error).await),
        }
    }

    pub(super) async fn unpack(&self, bundle: &Arc<Bundle>, overwrite: bool) -> Result<()> {
        let bundle = bundle.clone();
        let root = self.places.workspace.clone();
        off_thread(move || bundle.unpack(&root, overwrite)).await
    }

    /// Prepares a bundle's upload. With a key it goes to the fleet's cache, and with none it is
    /// stored as this attempt's outputs.
    pub(super) fn upload(
        &self,
        bundle: &Bundle,
        cache_key: bytes::Bytes,
    ) -> Result<
        impl Fn(Fleet) -> futures_util::future::BoxFuture<'static, Result<(), tonic::Status>> + use<>,
    > {
        let file = Arc::new(bundle.file.try_clone()?);
        let size = bundle.file.metadata()?.len();
        let first = CheckpointPiece {
            attempt: self.grant.attempt.clone(),
            cache_key,
            ..CheckpointPiece::default()
        };
        Ok(move |mut leader: Fleet| {
            let pieces = transfer::pieces(file.clone(), size, first.clone());
            futures_util::FutureExt::boxed(async move { leader.put_bundle(pieces).await.map(drop) })
        })
    }

    /// Uploads the outputs for the lane's dependents. The result waits for this, since a dependent
    /// may start the moment that the result is in.
    pub(super) async fn share(
        &mut self,
        lineage: &Lineage,
        bundle: &Bundle,
    ) -> Result<(), StepFailure> {
        if lineage.share
            && bundle
                .paths()
                .chain(bundle.empty_folders())
                .next()
                .is_some()
        {
            let mut bulk = self.processes.context.bulk.clone();
            let put = self.upload(bundle, Default::default())?;
            let sent = self.processes.unless_ended(bulk.call(put)).await?;
            sent.map_err(|status| anyhow!("cannot store its outputs: {}", status.message()))?;
            self.reuse.shared = true;
        }
        Ok(())
    }

    /// Takes a command's outputs out of its unlanded work, since they have gone where they were
    /// meant to. An agent's outputs stay, since they were paid for and may have gone nowhere.
    pub(super) async fn disown_outputs(&mut self) -> Result<()> {
        if self.conversation.is_some() {
            return Ok(());
        }
        let outputs = self.outputs()?;
        let Some(workspace) = self
            .workspace
            .as_mut()
            .filter(|workspace| workspace.land() == Land::None)
        else {
            return Ok(());
        };
        workspace.tree.disown(|path| outputs.covers(path)).await
    }

    /// Returns where the outputs of a lane with this `dir` go. Between two lanes with a `dir`,
    /// files keep their place on the machine. Otherwise they keep their place in the workspace.
    pub(super) fn place_for(&self, dir: &str) -> PathBuf {
        let keeps_its_place = !dir.is_empty() && self.grant.dir().is_some();
        if keeps_its_place {
            dir.into()
        } else {
            self.places.workspace.clone()
        }
    }

    /// Unpacks the outputs of the lanes that this lane needs. Like what `setup` leaves, they are no
    /// part of a worktree's work.
    pub(super) async fn take_deliveries(&mut self, lineage: &Lineage) -> Result<(), StepFailure> {
        let work = if lineage.deliveries.is_empty() {
            None
        } else {
            self.freeze().await?
        };
        for delivery in &lineage.deliveries {
            let bundle = self.fetch_delivery(self.grant, delivery).await?;
            let place = self.place_for(&delivery.dir);
            let roots: Vec<_> = self
                .inputs_only
                .map(|_| self.places.inputs_only_path(&place))
                .into_iter()
                .chain([place])
                .collect();
            // An agent that goes on from an earlier attempt keeps what it has made of these files.
            let overwrite = self.conversation.is_none() || self.grant.number == 1;
            let deliver = move || {
                roots.iter().try_for_each(|root| {
                    std::fs::create_dir_all(root)
                        .with_context(|| format!("cannot make {}", root.display()))?;
                    bundle.unpack(root, overwrite)
                })?;
                Ok(bundle)
            };
            let bundle = off_thread(deliver)
                .await
                .with_context(|| format!("cannot get the outputs of `{}`", delivery.id))?;
            if self.workspace.is_some() || delivery.dir.is_empty() {
                self.delivered.push(bundle);
            }
        }
        Ok(self.thaw(work).await?)
    }

    /// Downloads the outputs of a dependency of the lane that has this grant.
    pub(super) async fn fetch_delivery(
        &mut self,
        grant: &LaneGrant,
        delivery: &Delivery,
    ) -> Result<Arc<Bundle>, StepFailure> {
        let attempt_dir = &self.places.attempt_dir;
        let name = BundleName {
            attempt: Some(AttemptRef {
                lane: delivery.lane,
                fence: delivery.fence,
                ..grant.attempt.clone().unwrap_or_default()
            }),
            ..BundleName::default()
        };
        let get = async |mut leader: Fleet| {
            let pieces = leader.get_bundle(name.clone()).await?.into_inner();
            transfer::receive(pieces, attempt_dir.temp_file()).await
        };

        let mut bulk = self.processes.context.bulk.clone();
        let file = self.processes.unless_ended(bulk.call(get)).await?;

        let open = move || {
            let file = file.map_err(|status| anyhow!("{}", status.message()))?;
            Bundle::open(file).context("the blob store has lost or damaged them")
        };
        let bundle = off_thread(open).await;
        Ok(bundle
            .with_context(|| format!("cannot get the outputs of `{}`", delivery.id))?
            .into())
    }
}
