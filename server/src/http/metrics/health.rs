//! Decides whether a node that has started is alive, healthy and ready.

use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use futures::future::{ready, try_join_all};
use spool_engine::DiskHealth;
use spool_metadata::{Broker, Image, Partition};

use super::{Node, on_shard};
use crate::network::SocketServer;

#[derive(Default)]
pub struct Health {
    /// Never cleared: a broker that later falls behind on one partition still serves all the others.
    has_caught_up: AtomicBool,
}

impl Health {
    pub async fn check_alive(node: &Node) -> Result<()> {
        try_join_all(node.shards.iter().map(|shard| on_shard(shard, |_| ready(())))).await.map(drop)
    }

    /// Fails while a disk is full or stalled.
    pub async fn check_disks(node: &Node) -> Result<()> {
        let look = |shard: Rc<SocketServer>| {
            ready(Vec::from_iter(shard.api.replicas.stores.iter().map(|store| store.health())))
        };
        for health in try_join_all(node.shards.iter().map(|shard| on_shard(shard, look))).await? {
            for (directory, health) in node.settings.log_dirs.iter().zip(health) {
                ensure!(health != DiskHealth::Full, "the disk of {} is full", directory.display());
                ensure!(health != DiskHealth::Stalled, "the disk of {} is stalled", directory.display());
            }
        }
        ensure!(!node.controller.is_log_stalled(), "the disk of the metadata log is stalled");
        Ok(())
    }

    /// A rolling restart that waits for this never has two replicas of a partition out of sync at once.
    pub async fn check_ready(&self, node: &Node) -> Result<()> {
        let Some(shard) = node.shards.first() else {
            return node.controller.active_id().map(drop).context("no controller is active");
        };
        let (image, id) = (on_shard(shard, |shard| ready(shard.api.replicas.image())).await?, node.settings.node_id);
        ensure!(image.broker(id).is_some_and(Broker::is_active), "fenced by the controller");
        if !self.has_caught_up.load(Ordering::Relaxed) {
            let behind = replicas_behind(&image, id);
            ensure!(behind == 0, "catching up with the leaders of {behind} partitions");
            self.has_caught_up.store(true, Ordering::Relaxed);
        }
        Ok(())
    }
}

/// A partition without a leader does not count, since it may be waiting for the next broker to start.
fn replicas_behind(image: &Image, node_id: i32) -> usize {
    let partitions = image.topics().flat_map(|topic| &topic.partitions);
    partitions.filter(|partition| partition.leader >= 0 && is_behind(partition, node_id)).count()
}

/// As in Kafka, a replica that a reassignment is adding is not yet expected to be in sync.
pub(super) fn is_behind(partition: &Partition, node_id: i32) -> bool {
    partition.replicas.contains(&node_id) && !partition.isr.contains(&node_id) && !partition.adding.contains(&node_id)
}
