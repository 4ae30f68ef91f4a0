//! A shard's background work.

use std::rc::Rc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use glommio::timer::sleep;

use super::{Partition, Shard, unix_ms};

const SWEEP_INTERVAL: Duration = Duration::from_secs(20);

pub(super) fn start(shard: &Rc<Shard>) {
    glommio::spawn_local(apply_retention(shard.clone())).detach();
    glommio::spawn_local(super::cleaner::run(shard.clone())).detach();
    glommio::spawn_local(super::connection::close_stalled(shard.clone())).detach();
    glommio::spawn_local(close_idle_connections(shard.clone())).detach();
    glommio::spawn_local(crate::groups::Groups::keep_time(shard.clone())).detach();
    glommio::spawn_local(crate::transactions::Transactions::keep_time(shard.clone())).detach();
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
