//! The blob store: logs, checkpoints, outputs, archived batches and the cache, in a folder or in
//! S3. All of a batch is under `batches/UID/`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use laneway_model::urls::is_loopback;
use laneway_runtime::state_dir::{StateDir, make_private, replace_file};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, Error, ObjectStore, ObjectStoreExt, Result, RetryConfig};
use tokio::io::AsyncWriteExt;

/// Remembers `--blobs` beside the embedded store, for the commands that open that store without a
/// coordinator.
const POINTER: &str = "blobs.url";

#[derive(Clone)]
pub struct Blobs {
    store: Arc<dyn ObjectStore>,
    /// A marker file, for a store in a folder. It tells the real folder from the empty mount point
    /// that an unmounted volume leaves.
    mark: Option<Arc<std::path::Path>>,
}

pub fn batch_folder(uid: &str) -> String {
    format!("batches/{uid}")
}

pub fn archive_path(uid: &str, version: u64) -> String {
    format!("batches/{uid}/archive-{version}")
}

pub fn saved_path(uid: &str, fence: u64) -> String {
    format!("batches/{uid}/saved/{fence}")
}

/// An attempt's last diff, and the one from while it ran. They are apart, so that no late upload replaces
/// the last.
pub fn diff_paths(uid: &str, fence: u64) -> [String; 2] {
    ["", "-live"].map(|suffix| format!("batches/{uid}/diffs/{fence}{suffix}"))
}

impl Blobs {
    /// Opens a plain folder path, `file:///FOLDER` or `s3://BUCKET/PREFIX`. S3 takes its settings
    /// from the `AWS_*` variables.
    pub fn open(url: &str) -> anyhow::Result<Self> {
        let mut mark = None;
        let store: Arc<dyn ObjectStore> = match url.split_once("://").unwrap_or(("file", url)) {
            ("file", folder) => {
                if !std::path::Path::new(folder).is_dir() {
                    make_private(folder.as_ref())?;
                }
                let file = std::path::absolute(folder)?.join(".laneway");
                mark = (file.exists() || std::fs::write(&file, "").is_ok()).then(|| file.into());
                Arc::new(
                    LocalFileSystem::new_with_prefix(folder)?
                        .with_fsync(true)
                        .with_automatic_cleanup(true),
                )
            }
            ("s3", place) => {
                laneway_runtime::http::use_ring();
                let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
                let retry = RetryConfig {
                    max_retries: 3,
                    retry_timeout: Duration::from_secs(10),
                    ..Default::default()
                };
                let mut s3 = AmazonS3Builder::from_env()
                    .with_bucket_name(bucket)
                    .with_retry(retry);
                // A download that keeps moving may take as long as it needs.
                for (key, length) in [
                    (ClientConfigKey::Timeout, "24h"),
                    (ClientConfigKey::ReadTimeout, "60s"),
                ] {
                    let variable = format!("AWS_{}", key.as_ref().to_uppercase());
                    if std::env::var_os(variable).is_none() {
                        s3 = s3.with_config(AmazonS3ConfigKey::Client(key), length);
                    }
                }
                let endpoints = ["AWS_ENDPOINT_URL", "AWS_ENDPOINT"]
                    .map(|name| std::env::var(name).unwrap_or_default());
                let uris = endpoints
                    .iter()
                    .filter_map(|endpoint| endpoint.parse::<tonic::transport::Uri>().ok());
                if uris
                    .into_iter()
                    .any(|uri| uri.host().is_some_and(is_loopback))
                {
                    s3 = s3.with_allow_http(true);
                }
                Arc::new(PrefixStore::new(
                    s3.build().with_context(|| format!("cannot use {url}"))?,
                    prefix,
                ))
            }
            _ => bail!("`{url}` is not a blob store; give a folder or s3://BUCKET/PREFIX"),
        };
        Ok(Self { store, mark })
    }

    /// The blob store that goes with the embedded store: the one given, else the one last given,
    /// else `blobs/`.
    pub fn beside(state: &StateDir, given: Option<&str>) -> anyhow::Result<Self> {
        let pointer = state.store().join(POINTER);
        let Some(url) = given else {
            let folder = || state.blobs().to_string_lossy().into_owned();
            return Self::open(&std::fs::read_to_string(pointer).unwrap_or_else(|_| folder()));
        };
        let blobs = Self::open(url)?;
        let url = if url.contains("://") {
            url.into()
        } else {
            std::path::absolute(url)?.to_string_lossy().into_owned()
        };
        make_private(&state.store())?;
        replace_file(&pointer, url.as_bytes())
            .with_context(|| format!("cannot write {}", pointer.display()))?;
        Ok(blobs)
    }

    pub fn in_memory() -> Self {
        Self {
            store: Arc::new(object_store::memory::InMemory::new()),
            mark: None,
        }
    }

    /// Fails if the store's folder has gone. Without this check, the folder would be made again and
    /// would seem to have lost every blob.
    async fn is_there(&self) -> Result<()> {
        let Some(mark) = &self.mark else {
            return Ok(());
        };
        tokio::fs::metadata(mark).await.map(drop).map_err(|error| {
            let folder = mark.parent().unwrap_or(mark).display();
            Error::Generic {
                store: "folder",
                source: format!("{folder} is not there as it was: {error}").into(),
            }
        })
    }

    pub async fn put(&self, path: &str, data: Bytes) -> Result<()> {
        self.is_there().await?;
        self.store.put(&Path::from(path), data.into()).await?;
        self.is_there().await
    }

    /// Starts writing a blob of any size. The blob appears once [`Self::finish`] is called.
    pub async fn writer(&self, path: &str) -> Result<BufWriter> {
        self.is_there().await?;
        Ok(BufWriter::new(self.store.clone(), Path::from(path)).with_max_concurrency(2))
    }

    /// Completes a blob. This fails if the store's folder vanished during the write, even though
    /// the write has made the folder again.
    pub async fn finish(&self, writer: &mut BufWriter) -> std::io::Result<()> {
        writer.shutdown().await?;
        Ok(self.is_there().await?)
    }

    pub async fn get(&self, path: &str) -> Result<Option<Bytes>> {
        self.is_there().await?;
        found(async { self.store.get(&Path::from(path)).await?.bytes().await }.await)
    }

    pub async fn stream(&self, path: &str) -> Result<Option<BoxStream<'static, Result<Bytes>>>> {
        self.is_there().await?;
        Ok(found(self.store.get(&Path::from(path)).await)?.map(|blob| blob.into_stream()))
    }

    /// The paths under a folder, at any depth.
    pub async fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.is_there().await?;
        self.store
            .list(Some(&Path::from(folder)))
            .map_ok(|blob| blob.location.into())
            .try_collect()
            .await
    }

    /// Lists the blobs under a folder, with their sizes and times.
    pub async fn survey(&self, folder: &str) -> Result<Vec<object_store::ObjectMeta>> {
        self.store
            .list(Some(&Path::from(folder)))
            .try_collect()
            .await
    }

    pub async fn delete_batch(&self, uid: &str) -> Result<()> {
        self.delete(self.list(&batch_folder(uid)).await?).await
    }

    pub async fn delete(&self, paths: Vec<String>) -> Result<()> {
        self.is_there().await?;
        let mut deleted = self.store.delete_stream(
            futures_util::stream::iter(paths)
                .map(|path| Ok(path.into()))
                .boxed(),
        );
        while let Some(outcome) = deleted.next().await {
            found(outcome)?;
        }
        Ok(())
    }
}

fn found<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::NotFound { .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The last part of a path.
pub fn leaf(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_blob_whose_folder_goes_while_it_is_written_is_not_taken_for_stored() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().join("blobs");
        let blobs = Blobs::open(folder.to_str().unwrap()).unwrap();
        let mut writer = blobs.writer("batches/a/checkpoint").await.unwrap();
        writer.put("progress".into()).await.unwrap();

        std::fs::rename(&folder, scratch.path().join("away")).unwrap();

        let error = blobs.finish(&mut writer).await.unwrap_err();
        assert!(error.to_string().contains("is not there as it was"));
    }
}
