//! The blob store: logs, checkpoints, outputs, folded batches and the cache, in a folder or in S3.
//! All of a batch is under `batches/UID/`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use laneway_shared::client::is_loopback;
use laneway_shared::state_dir::{StateDir, make_private, replace_file};
use object_store::aws::AmazonS3Builder;
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{Error, ObjectStore, ObjectStoreExt, Result, RetryConfig};

/// Remembers `--blobs` beside the embedded store, for the commands that open that store without a coordinator.
const POINTER: &str = "blobs.url";

#[derive(Clone)]
pub struct Blobs(Arc<dyn ObjectStore>);

pub fn batch_folder(uid: &str) -> String {
    format!("batches/{uid}")
}

pub fn archive_path(uid: &str, version: u64) -> String {
    format!("batches/{uid}/archive-{version}")
}

impl Blobs {
    /// A folder, `file:///FOLDER` or `s3://BUCKET/PREFIX`. S3 takes its settings from the `AWS_*` variables.
    pub fn open(url: &str) -> anyhow::Result<Self> {
        let store: Arc<dyn ObjectStore> = match url.split_once("://").unwrap_or(("file", url)) {
            ("file", folder) => {
                if !std::path::Path::new(folder).is_dir() {
                    make_private(folder.as_ref())?;
                }
                Arc::new(LocalFileSystem::new_with_prefix(folder)?.with_fsync(true).with_automatic_cleanup(true))
            }
            ("s3", place) => {
                laneway_shared::http::use_ring();
                let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
                let retry =
                    RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(10), ..Default::default() };
                let mut s3 = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
                let endpoints =
                    ["AWS_ENDPOINT_URL", "AWS_ENDPOINT"].map(|name| std::env::var(name).unwrap_or_default());
                let uris = endpoints.iter().filter_map(|endpoint| endpoint.parse::<tonic::transport::Uri>().ok());
                if uris.into_iter().any(|uri| uri.host().is_some_and(is_loopback)) {
                    s3 = s3.with_allow_http(true);
                }
                Arc::new(PrefixStore::new(s3.build().with_context(|| format!("cannot use {url}"))?, prefix))
            }
            _ => bail!("`{url}` is not a blob store; give a folder or s3://BUCKET/PREFIX"),
        };
        Ok(Self(store))
    }

    /// The blob store that goes with the embedded store: the one given, else the one last given, else `blobs/`.
    pub fn beside(state: &StateDir, given: Option<&str>) -> anyhow::Result<Self> {
        let pointer = state.store().join(POINTER);
        let Some(url) = given else {
            let folder = || state.blobs().to_string_lossy().into_owned();
            return Self::open(&std::fs::read_to_string(pointer).unwrap_or_else(|_| folder()));
        };
        let blobs = Self::open(url)?;
        let url =
            if url.contains("://") { url.into() } else { std::path::absolute(url)?.to_string_lossy().into_owned() };
        make_private(&state.store())?;
        replace_file(&pointer, url.as_bytes()).with_context(|| format!("cannot write {}", pointer.display()))?;
        Ok(blobs)
    }

    pub fn in_memory() -> Self {
        Self(Arc::new(object_store::memory::InMemory::new()))
    }

    pub async fn put(&self, path: &str, data: Bytes) -> Result<()> {
        self.0.put(&Path::from(path), data.into()).await.map(drop)
    }

    /// For a blob of any size. It appears once the writer is shut down.
    pub fn writer(&self, path: &str) -> BufWriter {
        BufWriter::new(self.0.clone(), Path::from(path)).with_max_concurrency(2)
    }

    pub async fn get(&self, path: &str) -> Result<Option<Bytes>> {
        found(async { self.0.get(&Path::from(path)).await?.bytes().await }.await)
    }

    pub async fn stream(&self, path: &str) -> Result<Option<BoxStream<'static, Result<Bytes>>>> {
        Ok(found(self.0.get(&Path::from(path)).await)?.map(|blob| blob.into_stream()))
    }

    /// The paths under a folder, at any depth.
    pub async fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.0.list(Some(&Path::from(folder))).map_ok(|blob| blob.location.into()).try_collect().await
    }

    /// The same, with their sizes and times.
    pub async fn survey(&self, folder: &str) -> Result<Vec<object_store::ObjectMeta>> {
        self.0.list(Some(&Path::from(folder))).try_collect().await
    }

    pub async fn delete(&self, paths: Vec<String>) -> Result<()> {
        let mut deleted = self.0.delete_stream(futures_util::stream::iter(paths).map(|path| Ok(path.into())).boxed());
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
