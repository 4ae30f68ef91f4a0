//! A shard's background work.

use std::rc::Rc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use spool_engine::Scrubber;
use spool_metadata::Image;
use spool_protocol::codes::{OFFSETS_TOPIC, TRANSACTION_STATE_TOPIC};
use spool_runtime::sleep;

use super::{Partition, Shard, ShardId, unix_ms};

const SWEEP_INTERVAL: Duration = Duration::from_secs(20);
const GROWTH_INTERVAL: Duration = Duration::from_secs(1);
/// Leaves a broker that has just started to catch up first.
const FIRST_SCRUB_DELAY: Duration = Duration::from_secs(10);

pub(super) fn start(shard: &Rc<Shard>) {
    spool_runtime::spawn(apply_retention(shard.clone()));
    spool_runtime::spawn(super::cleaner::run(shard.clone()));
    spool_runtime::spawn(super::connection::close_stalled(shard.clone()));
    spool_runtime::spawn(close_idle_connections(shard.clone()));
    spool_runtime::spawn(crate::coordinator::groups::Groups::keep_time(shard.clone()));
    spool_runtime::spawn(crate::coordinator::transactions::Transactions::keep_time(shard.clone()));
    crate::replication::Replication::start(shard);
    if shard.settings.cluster.scrub_bytes_per_second > 0 {
        (0..shard.stores.len()).for_each(|nth| spool_runtime::spawn(scrub(shard.clone(), nth)));
    }
    if shard.id == ShardId(0) {
        spool_runtime::spawn(grow_internal_topics(shard.clone()));
    }
}

/// Reads all that a store holds, again and again, so that damage is found while another replica still has the records.
async fn scrub(shard: Rc<Shard>, nth: usize) {
    let settings = &shard.settings.cluster;
    // The rate is for the directory, of which each shard has a store.
    let scrubber = Scrubber::new(settings.scrub_bytes_per_second.div_ceil(shard.ids().count() as u64));
    let mut next_round = sleep(FIRST_SCRUB_DELAY.min(settings.scrub_interval));
    loop {
        next_round.await;
        next_round = sleep(settings.scrub_interval);
        scrubber.round(&shard.stores[nth]).await;
        spool_runtime::look_for_io().await;
    }
}

/// It falls to the leader of each topic's first partition, since a controller's file need not have the brokers' settings.
async fn grow_internal_topics(shard: Rc<Shard>) {
    loop {
        sleep(GROWTH_INTERVAL).await;
        for name in [OFFSETS_TOPIC, TRANSACTION_STATE_TOPIC] {
            let is_due = |image: &Image| {
                let ours = image.topic(name).filter(|topic| topic.partitions[0].leader == shard.settings.node_id);
                ours.is_some_and(|topic| image.can_grow(topic, &shard.settings))
            };
            if shard.with_image(is_due)
                && let Err(refusal) = shard.controller.change(move |draft| draft.grow_internal_topic(name)).await
            {
                tracing::debug!("cannot add replicas to {name} for now: {refusal}");
            }
        }
    }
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
