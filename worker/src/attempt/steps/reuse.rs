//! The cache in an attempt: find the key, take the result if there is one, and else do the work and keep it.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use blake3::Hash;
use bytes::Bytes;
use laneway_proto::{BundleName, CacheCheck, CacheTier, Ending, Files, Lineage, Manifest, Origin, Report, Said};
use laneway_shared::client::Fleet;

use super::Steps;
use super::outputs::{Gathered, off_thread};
use super::setback::Setback;
use crate::attempt::outcome::{add_detail, report};
use crate::cache::{Bundle, GlobKind, Globs, Inputs};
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

/// Checks that the entry is this lane's, and then writes its files.
fn restore(file: std::fs::File, key: &Hash, outputs: &Globs, root: &Path) -> Result<Bundle> {
    let bundle = Bundle::open(file)?;
    ensure!(*key == *bundle.manifest.key && bundle.manifest.origin.is_some(), "it belongs to another key");
    if let Some(path) = bundle.paths().find(|path| !outputs.covers(path)) {
        bail!("it holds {}, which is no output of this lane", path.display());
    }
    bundle.unpack(root, true).map(|()| bundle)
}

impl Steps<'_> {
    pub(super) async fn reuse_or_work(&mut self, lineage: &Lineage, earlier: Earlier) -> Result<Report, Setback> {
        let none = Files::default();
        let (files, policy) =
            (self.processes.spec.files.as_deref().unwrap_or(&none), lineage.policy.clone().unwrap_or_default());
        let tier = |tier: Option<CacheTier>| tier.filter(|_| files.cache).unwrap_or_default();
        let rights = Rights { local: tier(policy.local), fleet: tier(policy.fleet) };
        self.take_deliveries(lineage).await?;
        let (inputs, key, local) = self.look_up(lineage, files, rights).await?;
        if !lineage.work.is_empty() {
            self.reuse.key = to_wire(&key);
        }
        if let Some(bundle) = self.first_hit(local, key, rights).await {
            self.share(lineage, &bundle).await?;
            self.disown_outputs().await?;
            let Manifest { origin, output, .. } = bundle.manifest;
            let detail = format!("cached, from {}", origin.as_ref().map_or("", |origin| &origin.batch));
            self.reuse.origin = origin;
            return Ok(Report {
                said: Some(Said { output, ..Said::default() }.into()),
                ..report(Ending::Succeeded, detail)
            });
        }
        let before = self.begin_check(policy.check(), &inputs).await?;
        let work = self.set_up_and_work(earlier).await;
        if let Some(before) =
            before.as_ref().filter(|_| !work.as_ref().is_ok_and(|work| work.ending() == Ending::Succeeded))
        {
            self.unpack(before, false).await?;
        }
        let mut work = work?;
        self.blame_the_check(&mut work);
        if work.ending() != Ending::Succeeded || (files.outputs.is_empty() && !files.cache) {
            return Ok(work);
        }
        let gathered = self.gather(self.manifest(&key, &work)).await?;
        if policy.check() != CacheCheck::None || (!files.cache && !lineage.work.is_empty()) {
            self.reuse.fingerprint = to_wire(&gathered.bundle.fingerprint());
        }
        self.end_check(before, &gathered.bundle, &inputs).await?;
        if let [idle, ..] = &gathered.idle[..] {
            add_detail(&mut work, &format!("the output `{idle}` matches nothing"));
        }
        self.share(lineage, &gathered.bundle).await?;
        self.disown_outputs().await?;
        // A hit would not add those lanes again.
        let is_whole = work.said.as_ref().is_none_or(|said| said.lanes.is_empty());
        if is_whole && let Err(error) = self.save(gathered, (inputs, key), rights).await {
            add_detail(&mut work, &self.processes.environment.mask.text(&format!("it is not cached: {error:#}")));
        }
        Ok(work)
    }

    /// One trip to another thread, which is all that a local hit takes.
    async fn look_up(
        &mut self,
        lineage: &Lineage,
        files: &Files,
        rights: Rights,
    ) -> Result<(Arc<Inputs>, Hash, Option<Result<Bundle>>), Setback> {
        let (context, root, work) = (self.processes.context, self.places.workspace.clone(), lineage.work.clone());
        let passed: Vec<_> = files.pass_env.iter().map(|name| self.processes.environment.get(name)).collect();
        let (wanted, outputs) = (Globs::new(&files.inputs, GlobKind::Inputs)?, self.outputs()?);
        let (shelf, hidden) = (context.cache.clone(), context.state_dir.clone());
        let sources: Vec<_> =
            lineage.sources.iter().map(|source| (self.place_for(&source.dir), source.outputs.clone())).collect();
        let batch = self.grant.attempt.as_ref().map_or(0, |attempt| attempt.batch);
        let look_up = move || {
            let found = wanted.find(&root, &hidden)?;
            if let [idle, ..] = &found.idle[..] {
                bail!("the input `{idle}` matches nothing in {}", root.display());
            }
            let (inputs, mut work) = (Inputs::read(batch, &root, found.paths)?, work.to_vec());
            for (place, globs) in sources {
                let given = Globs::new(&globs, GlobKind::Outputs)?.find(&place, &hidden)?.paths.into_iter();
                work.extend(
                    Inputs::read(batch, &place, given.filter(|path| place != root || !outputs.covers(path)))?
                        .key(&[], &[])
                        .as_bytes(),
                );
            }
            let key = inputs.key(&work, &passed);
            let entry = rights.local.read.then(|| shelf.get(&key)).flatten();
            Ok((Arc::new(inputs), key, entry.map(|file| restore(file, &key, &outputs, &root))))
        };
        match off_thread(look_up).await {
            Ok(found) => Ok(found),
            Err(error) => Err(self.fail(error).await),
        }
    }

    /// Whatever goes wrong is a miss.
    async fn first_hit(&mut self, local: Option<Result<Bundle>>, key: Hash, rights: Rights) -> Option<Bundle> {
        match local {
            Some(Ok(bundle)) => return Some(bundle),
            Some(Err(error)) => {
                self.processes.remark(&format!("the local cache's entry is of no use: {error:#}")).await
            }
            None => {}
        }
        match if rights.fleet.read { self.fetch(key, rights).await } else { Ok(None) } {
            Ok(found) => return found,
            Err(error) => self.processes.remark(&format!("the fleet's cache is of no use: {error:#}")).await,
        }
        None
    }

    async fn fetch(&mut self, key: Hash, rights: Rights) -> Result<Option<Bundle>> {
        let (shelf, mut bulk) = (self.processes.context.cache.clone(), self.processes.context.bulk.clone());
        let (name, draft) =
            (BundleName { attempt: self.grant.attempt.clone(), cache_key: to_wire(&key) }, shelf.draft()?);
        let file = draft.reopen();
        let get =
            async move |mut leader: Fleet| transfer::receive(leader.get_bundle(name).await?.into_inner(), file).await;
        let Ok(file) = self.processes.unless_ended(bulk.once(get)).await else { return Ok(None) };
        let file = file.map_err(|status| anyhow::anyhow!("{}", status.message()))?;
        if file.metadata()?.len() == 0 {
            return Ok(None);
        }
        let (outputs, root) = (self.outputs()?, self.places.workspace.clone());
        off_thread(move || {
            let bundle = restore(file, &key, &outputs, &root)?;
            _ = rights.local.write.then(|| shelf.keep(&key, draft));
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
            output: work.said.as_ref().map(|said| said.output.clone()).unwrap_or_default(),
            files: Vec::new(),
        }
    }

    async fn save(&mut self, gathered: Gathered, (inputs, key): (Arc<Inputs>, Hash), rights: Rights) -> Result<()> {
        if !rights.local.write && !rights.fleet.write {
            return Ok(());
        }
        let (Gathered { bundle, draft, .. }, context) = (gathered, self.processes.context);
        let (shelf, root) = (context.cache.clone(), self.processes.environment.dir.clone());
        let outputs = self.outputs()?;
        let keep = move || match inputs.changed(&root, &outputs) {
            Some(path) => bail!("its input {} changed while it ran", path.display()),
            None => Ok(rights.local.write.then(|| shelf.keep(&key, draft)).transpose()),
        };
        let kept = off_thread(keep).await?;
        if rights.fleet.write {
            let (mut bulk, put) = (context.bulk.clone(), self.upload(&bundle, to_wire(&key))?);
            if let Ok(Err(status)) = self.processes.unless_ended(bulk.once(put)).await {
                self.processes.remark(&format!("the fleet's cache did not take it: {}", status.message())).await;
            }
        }
        Ok(kept.map(drop)?)
    }
}
