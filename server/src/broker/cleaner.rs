//! Compacts a shard's partitions in the background.

use std::rc::Rc;
use std::time::Duration;

use spool_engine::Compactor;

use super::{Shard, unix_ms};
use crate::api::MAX_UNPACKED_BYTES;

/// Kafka allows a backoff of zero, which would keep an idle core busy.
const MIN_BACKOFF: Duration = Duration::from_millis(10);

pub(super) async fn run(shard: Rc<Shard>) {
    // The limit is for the whole broker. A shard has one pass under way at a time, however many disks it has.
    let key_bytes = shard.settings.memory.key_map_bytes / shard.ids().count();
    let mut compactors: Vec<_> = shard.stores.iter().map(|_| Compactor::new(key_bytes, MAX_UNPACKED_BYTES)).collect();
    let mut unfinished = false;
    loop {
        if !std::mem::take(&mut unfinished) {
            spool_runtime::sleep(shard.settings.log_cleaner_backoff.max(MIN_BACKOFF)).await;
        }
        for (compactor, store) in compactors.iter_mut().zip(&shard.stores) {
            unfinished |= compactor.round(store, &unix_ms).await;
        }
    }
}
