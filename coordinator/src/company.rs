//! What a coordinator says of the others in its fleet. One that is set up differently would do harm at a failover.

use std::time::Duration;

use laneway_proto::Candidate;
use tokio::time::sleep;

use crate::desk::{Desk, Role};

/// For as long as the coordinator lives.
pub async fn watch(desk: &Desk) {
    let (mut is_new, mut told) = (true, Vec::new());
    loop {
        sleep(Duration::from_secs(1)).await;
        let all = desk.store.candidates();
        let stands_by = matches!(&*desk.role.borrow(), Role::Standby(trouble) if trouble.is_empty());
        if !all.is_empty() && std::mem::take(&mut is_new) && stands_by && all.len() > 1 {
            tracing::info!("another coordinator leads, so this one stands by");
        }
        // Its own address may still be listed from before a restart.
        let differs = |other: &Candidate| {
            !other.tokens.is_empty() && other.tokens != desk.me.tokens && other.address != desk.me.address
        };
        let strangers: Vec<String> = all.into_iter().filter(differs).map(|other| other.address).collect();
        for address in strangers.iter().filter(|address| !told.contains(*address)) {
            tracing::warn!(
                "the coordinator {address} has other tokens, so a failover between it and this one would shut the \
                 workers out and lose their lanes; give every coordinator the same LANEWAY_TOKEN and LANEWAY_WORKER_TOKEN"
            );
        }
        told = strangers;
    }
}

/// For as long as it leads.
pub async fn watch_blob_stores(desk: &Desk) {
    let mut told = None;
    loop {
        sleep(Duration::from_secs(5)).await;
        let Ok(stranger) = desk.stranger().await else { continue };
        if let Some(address) = stranger.as_ref().filter(|_| stranger != told) {
            tracing::warn!(
                "the standby {address} has another blob store, so it could not read these logs after a failover; \
                 give every coordinator the same --blobs. Until then, finished batches stay in etcd"
            );
        }
        told = stranger;
    }
}
