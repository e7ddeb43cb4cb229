//! Keeps replies for conditional requests. GitHub does not count a request that it answers with "not
//! modified".

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use reqwest::header::HeaderValue;
use url::Url;

use crate::api::Reply;

/// The size of one generation. A reply that has not been used for two is dropped.
const GENERATION_BYTES: usize = 32 << 20;
/// What a reply takes besides its body.
const OVERHEAD: usize = 4096;

/// A token and a URL.
pub type Key = (Option<HeaderValue>, Url);

#[derive(Default)]
struct Generations {
    young: HashMap<Key, Arc<Reply>>,
    young_bytes: usize,
    old: HashMap<Key, Arc<Reply>>,
}

static KEPT: LazyLock<Mutex<Generations>> = LazyLock::new(Mutex::default);

pub fn find(key: &Key) -> Option<Arc<Reply>> {
    let kept = KEPT.lock().expect("no holder panics");
    kept.young.get(key).or(kept.old.get(key)).cloned()
}

/// Call this for each reply that is used, new or not.
pub fn keep(key: Key, reply: Arc<Reply>) {
    let size = |reply: &Reply| reply.body.len() + OVERHEAD;
    let mut kept = KEPT.lock().expect("no holder panics");
    kept.old.remove(&key);
    kept.young_bytes += size(&reply);
    if let Some(replaced) = kept.young.insert(key, reply) {
        kept.young_bytes -= size(&replaced);
    }

    if kept.young_bytes > GENERATION_BYTES {
        kept.old = std::mem::take(&mut kept.young);
        kept.young_bytes = 0;
    }
}
