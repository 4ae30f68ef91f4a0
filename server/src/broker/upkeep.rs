//! A shard's background work.

use std::rc::Rc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use spool_runtime::sleep;

use super::{Partition, Shard, unix_ms};

const SWEEP_INTERVAL: Duration = Duration::from_secs(20);

pub(super) fn start(shard: &Rc<Shard>) {
    spool_runtime::spawn(apply_retention(shard.clone()));
    spool_runtime::spawn(super::cleaner::run(shard.clone()));
    spool_runtime::spawn(super::connection::close_stalled(shard.clone()));
    spool_runtime::spawn(close_idle_connections(shard.clone()));
    spool_runtime::spawn(crate::groups::Groups::keep_time(shard.clone()));
    spool_runtime::spawn(crate::transactions::Transactions::keep_time(shard.clone()));
    crate::replication::Replication::start(shard);
}

async fn apply_retention(shard: Rc<Shard>) {
    loop {
        sleep(shard.settings.log_retention_check_interval).await;
        shard.stores.iter().for_each(|store| store.expire(unix_ms()));
    }
}

async fn close_idle_connections(shard: Rc<Shard>) {
    let max_idle = shard.settings.connections_max_idle;
    loop {
        sleep(SWEEP_INTERVAL.min(max_idle / 2).max(Duration::from_millis(10))).await;
        shard.connections.close_idle(max_idle);
    }
}

/// Removes the logs of deleted topics: at once from service, and one by one from the disk.
pub(super) async fn delete(partitions: Vec<Partition>) {
    partitions.iter().for_each(|partition| partition.store.retire(&partition.log));
    let removals = partitions.iter().map(|partition| {
        partition.store.remove(&partition.log).map(|outcome| {
            if let Err(error) = outcome {
                tracing::warn!("the next start finishes deleting partition {}: {error}", partition.log.id());
            }
        })
    });
    futures::stream::iter(removals).buffer_unordered(2).collect::<()>().await;
}
