//! The cache in an attempt: take the result if there is one, and else do the work and keep it.

use std::sync::Arc;

use anyhow::{Result, bail};
use blake3::Hash;
use bytes::Bytes;
use laneway_model::time::Wall;
use laneway_proto::{
    BundleName, CacheCheck, CachePolicy, CacheTier, Ending, LaneResult, Lineage, Manifest, Origin,
    Report,
};
use laneway_runtime::client::Fleet;
use laneway_runtime::clock;

use super::Steps;
use super::failure::StepFailure;
use super::lookup::Lookup;
use super::outputs::{Gathered, off_thread};
use crate::attempt::outcome::{add_detail, report};
use crate::attempt_dir::is_empty;
use crate::cache::{Bundle, OwnedOutputs, Spared};
use crate::repo::listed;
use crate::transfer;
use crate::workspace::Earlier;

/// What the attempt may do with each cache.
#[derive(Clone, Copy, Default)]
struct Rights {
    local: CacheTier,
    fleet: CacheTier,
}

fn to_wire(hash: &Hash) -> Bytes {
    hash.as_bytes().to_vec().into()
}

impl Steps<'_> {
    pub(super) async fn reuse_or_work(
        &mut self,
        lineage: &Lineage,
        earlier: Earlier,
    ) -> Result<Report, StepFailure> {
        let rights = match &lineage.policy {
            Some(policy) if self.processes.lane.policy.cache => Rights {
                local: policy.local.unwrap_or_default(),
                fleet: policy.fleet.unwrap_or_default(),
            },
            Some(_) | None => Rights::default(),
        };

        self.take_deliveries(lineage).await?;
        let (lookup, local) = self.look_up(lineage, rights.local.read).await?;
        if !lineage.work.is_empty() {
            self.reuse.key = to_wire(&lookup.key);
        }

        let mut outcome = match self.first_hit(local, &lookup, rights).await {
            Some(bundle) => self.take_hit(lineage, bundle).await,
            None => self.work_and_keep(lineage, &lookup, rights, earlier).await,
        };

        if let Some(notice) = lookup
            .owned_outputs
            .as_ref()
            .and_then(OwnedOutputs::take_notice)
        {
            self.processes.remark(&notice).await;
            add_detail(
                outcome
                    .as_mut()
                    .unwrap_or_else(|failure| &mut failure.report),
                &notice,
            );
        }
        outcome
    }

    async fn take_hit(&mut self, lineage: &Lineage, bundle: Bundle) -> Result<Report, StepFailure> {
        self.share(lineage, &bundle).await?;
        self.disown_outputs().await?;
        let Manifest { origin, output, .. } = bundle.manifest;
        let detail = format!(
            "cached, from {}",
            origin.as_ref().map_or("", |origin| &origin.batch)
        );
        self.reuse.origin = origin;
        Ok(Report {
            said: Some(
                LaneResult {
                    output,
                    ..LaneResult::default()
                }
                .into(),
            ),
            ..report(Ending::Succeeded, detail)
        })
    }

    async fn work_and_keep(
        &mut self,
        lineage: &Lineage,
        lookup: &Arc<Lookup>,
        rights: Rights,
        earlier: Earlier,
    ) -> Result<Report, StepFailure> {
        let spared = self.clear_outputs(lookup).await?;
        let began = clock::wall();
        let outcome = self.work_and_gather(lineage, lookup, earlier).await;
        if let Some(spared) = spared {
            let gathered = outcome
                .as_ref()
                .ok()
                .and_then(|(_, gathered)| gathered.as_ref());
            let lookup = lookup.clone();
            let made = gathered.map(|it| it.bundle.manifest.files.clone());
            let note = move || {
                lookup
                    .owned_outputs
                    .as_ref()
                    .map(|it| it.note_run(&lookup.key, &spared, made))
            };
            off_thread(|| Ok(note())).await?;
        }

        let (mut work, gathered) = outcome?;
        let Some(gathered) = gathered else {
            return Ok(work);
        };

        self.share(lineage, &gathered.bundle).await?;
        self.disown_outputs().await?;
        // A lane that adds lanes is not kept, since a hit would not add them again.
        let is_whole = work.said.as_ref().is_none_or(|said| said.lanes.is_empty());
        if let [idle, ..] = &gathered.idle[..] {
            let effect = if self.processes.lane.policy.cache {
                ", so it is not cached"
            } else {
                ""
            };
            add_detail(
                &mut work,
                &format!("the output `{idle}` matches nothing{effect}"),
            );
        } else if is_whole
            && let Err(error) = self.save(gathered, (lookup.clone(), began), rights).await
        {
            add_detail(
                &mut work,
                &self
                    .processes
                    .environment
                    .mask
                    .text(&format!("it is not cached: {error:#}")),
            );
        }
        Ok(work)
    }

    async fn clear_outputs(&mut self, lookup: &Arc<Lookup>) -> Result<Option<Spared>, StepFailure> {
        if lookup.owned_outputs.is_none() {
            return Ok(None);
        }
        let resumes = self.grant.number > 1
            && (self.conversation.is_some() || !is_empty(&self.places.checkpoint));
        let lookup = lookup.clone();
        let clear = move || {
            lookup
                .owned_outputs
                .as_ref()
                .map(|it| it.clear(&lookup.source_hashes.inputs, &lookup.key, resumes))
        };

        match off_thread(move || clear().transpose()).await {
            Ok(spared) => Ok(spared),
            Err(error) => Err(self.fail(error).await),
        }
    }

    /// Does the work, and gathers its outputs if it has succeeded.
    async fn work_and_gather(
        &mut self,
        lineage: &Lineage,
        lookup: &Lookup,
        earlier: Earlier,
    ) -> Result<(Report, Option<Gathered>), StepFailure> {
        let lane = self.processes.lane;
        let check = lineage
            .policy
            .as_ref()
            .map(CachePolicy::check)
            .unwrap_or_default();
        let before = self.begin_check(check, &lookup.source_hashes).await?;
        let work = self.set_up_and_work(earlier).await;
        if let Some(before) = before.as_ref()
            && !work
                .as_ref()
                .is_ok_and(|work| work.ending() == Ending::Succeeded)
        {
            self.unpack(before, false).await?;
        }

        let mut work = work?;
        self.blame_the_check(&mut work);
        if work.ending() != Ending::Succeeded
            || (lane.work.outputs.is_empty() && !lane.policy.cache)
        {
            return Ok((work, None));
        }

        let gathered = self
            .gather(
                self.manifest(&lookup.key, &work),
                lane.policy.cache.then(|| lookup.sources.clone()),
            )
            .await?;
        if check != CacheCheck::None || (!lane.policy.cache && !lineage.work.is_empty()) {
            self.reuse.fingerprint = to_wire(&gathered.bundle.fingerprint());
        }

        self.end_check(before, &gathered.bundle, &lookup.source_hashes)
            .await?;
        Ok((work, Some(gathered)))
    }

    /// Tries the local entry, and then the fleet's cache. Whatever goes wrong is a miss.
    async fn first_hit(
        &mut self,
        local: Option<Result<Bundle>>,
        lookup: &Arc<Lookup>,
        rights: Rights,
    ) -> Option<Bundle> {
        match local {
            Some(Ok(bundle)) => return Some(bundle),
            Some(Err(error)) => {
                self.processes
                    .remark(&format!("the local cache's entry is of no use: {error:#}"))
                    .await
            }
            None => {}
        }

        match if rights.fleet.read {
            self.fetch(lookup.clone(), rights).await
        } else {
            Ok(None)
        } {
            Ok(found) => return found,
            Err(error) => {
                self.processes
                    .remark(&format!("the fleet's cache is of no use: {error:#}"))
                    .await
            }
        }
        None
    }

    async fn fetch(&mut self, lookup: Arc<Lookup>, rights: Rights) -> Result<Option<Bundle>> {
        let local_cache = self.processes.context.cache.clone();
        let mut bulk = self.processes.context.bulk.clone();
        let name = BundleName {
            attempt: self.grant.attempt.clone(),
            cache_key: to_wire(&lookup.key),
        };
        let draft = local_cache.draft()?;
        let file = draft.reopen();
        let get = async move |mut leader: Fleet| {
            transfer::receive(leader.get_bundle(name).await?.into_inner(), file).await
        };
        let Ok(file) = self.processes.unless_ended(bulk.once(get)).await else {
            return Ok(None);
        };

        let file = file.map_err(|status| anyhow::anyhow!("{}", status.message()))?;
        if file.metadata()?.len() == 0 {
            return Ok(None);
        }

        off_thread(move || {
            let bundle = lookup.restore(file)?;
            _ = rights
                .local
                .write
                .then(|| local_cache.keep(&lookup.key, draft));
            Ok(Some(bundle))
        })
        .await
    }

    fn manifest(&self, key: &Hash, work: &Report) -> Manifest {
        let attempt = self.grant.attempt.clone().unwrap_or_default();
        Manifest {
            key: to_wire(key),
            origin: Some(Origin {
                batch: self.grant.batch_name.clone(),
                batch_uid: attempt.batch_uid,
                fence: attempt.fence,
            }),
            output: work
                .said
                .as_ref()
                .map(|said| said.output.clone())
                .unwrap_or_default(),
            ..Manifest::default()
        }
    }

    async fn save(
        &mut self,
        gathered: Gathered,
        (lookup, began): (Arc<Lookup>, Wall),
        rights: Rights,
    ) -> Result<()> {
        if !rights.local.write && !rights.fleet.write {
            return Ok(());
        }
        let Gathered { bundle, draft, .. } = gathered;
        let context = self.processes.context;
        let local_cache = context.cache.clone();
        let key = lookup.key;
        let keep = move || {
            // If two runs write the same inputs, the lane itself does that, as `npm install` does
            // with its lock file.
            let written = lookup
                .sources
                .check_undisturbed(&lookup.source_hashes, began)?;
            let habit = blake3::keyed_hash(key.as_bytes(), written.join("\0").as_bytes());
            if !written.is_empty() && !local_cache.has_seen(&habit)? {
                bail!(
                    "its input {} was written while it ran; if it always does that, its next run is kept",
                    listed(&written)
                );
            }
            Ok(rights
                .local
                .write
                .then(|| local_cache.keep(&key, draft))
                .transpose())
        };

        let kept = off_thread(keep).await?;
        if rights.fleet.write {
            let mut bulk = context.bulk.clone();
            let put = self.upload(&bundle, to_wire(&key))?;
            if let Ok(Err(status)) = self.processes.unless_ended(bulk.once(put)).await {
                self.processes
                    .remark(&format!(
                        "the fleet's cache did not take it: {}",
                        status.message()
                    ))
                    .await;
            }
        }
        Ok(kept.map(drop)?)
    }
}
