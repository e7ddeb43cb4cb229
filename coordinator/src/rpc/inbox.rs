//! Lists the inbox: the items that the core has, and those in the archives that it names.

use std::collections::HashMap;
use std::sync::Mutex;

use futures_util::{StreamExt, TryStreamExt, stream};
use laneway_core::{ArchiveName, Asker, inbox};
use laneway_model::limits::PAGE_BYTES;
use laneway_proto::{Inbox, InboxItem, InboxRequest};
use laneway_runtime::clock;
use prost::Message;
use tonic::Status;

use crate::context::SharedContext;

const ARCHIVES_AT_ONCE: usize = 4;
/// When more items than this are remembered, all are forgotten.
const REMEMBERED: usize = 10_000;

/// A batch's uid, the versions of its archive's layers, and the limit.
type Key = (String, Vec<u64>, usize);

/// Remembers the items of archives, which never change, since a dashboard asks again and again.
#[derive(Default)]
pub struct InboxReader {
    known: Mutex<HashMap<Key, Vec<InboxItem>>>,
}

impl InboxReader {
    pub async fn list(
        &self,
        context: &SharedContext,
        asker: Asker,
        request: InboxRequest,
    ) -> Result<Inbox, Status> {
        let page = context.ask(asker, request).await?;
        let read = |name| self.read(context, name, page.limit);
        let archived = stream::iter(page.archives)
            .map(read)
            .buffered(ARCHIVES_AT_ONCE);

        let mut items: Vec<InboxItem> = archived.try_concat().await?;
        items.extend(page.items);
        items.sort_by(|a, b| (a.since, &a.batch).cmp(&(b.since, &b.batch)));
        items.truncate(page.limit);

        let mut bytes = 0;
        items.retain(|item| {
            bytes += item.encoded_len();
            bytes <= 2 * PAGE_BYTES
        });
        Ok(Inbox {
            items,
            total: page.total,
            now: clock::wall().0,
        })
    }

    async fn read(
        &self,
        context: &SharedContext,
        name: ArchiveName,
        limit: usize,
    ) -> Result<Vec<InboxItem>, Status> {
        let known = || self.known.lock().expect("no holder panics");
        let key = (name.uid.clone(), name.layers.clone(), limit);
        if let Some(items) = known().get(&key) {
            return Ok(items.clone());
        }

        let items = context
            .read_archive(&name, move |stored| {
                inbox::of_archive(stored, limit, clock::now())
            })
            .await?;
        let mut known = known();
        if known.values().map(Vec::len).sum::<usize>() > REMEMBERED {
            known.clear();
        }
        known.insert(key, items.clone());
        Ok(items)
    }
}
