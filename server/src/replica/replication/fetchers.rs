//! Keeps a shard's fetchers in step with the metadata.
//!
//! Creating or deleting a partition amends a running fetcher. Any other change replaces the affected fetchers, so that
//! no response from an earlier leader epoch can reach a log.

use std::collections::BTreeMap;
use std::rc::Rc;

use spool_metadata::NO_LEADER;
use uuid::Uuid;

use super::fetcher::Fetcher;
use super::session::Followed;
use crate::replica::{Hosted, HostedTopic, Replica, Replicas};

#[derive(Default)]
pub(super) struct Fetchers {
    broker_epoch: i64,
    by_leader: BTreeMap<i32, Rc<Fetcher>>,
}

impl Fetchers {
    pub fn on_image(&mut self, replicas: &Rc<Replicas>, before: &Hosted, touched: &[Uuid]) {
        let (hosted, node_id) = (replicas.hosted(), replicas.settings.node_id);
        let broker_epoch = replicas.image().broker(node_id).map_or(-1, |broker| broker.epoch);
        let has_new_epoch = std::mem::replace(&mut self.broker_epoch, broker_epoch) != broker_epoch;
        if has_new_epoch {
            self.restart(replicas);
        } else if !touched.iter().all(|&id| self.amend(before.topic(id), hosted.topic(id), node_id)) {
            self.replace_outdated(replicas);
        }
    }

    /// Replaces all fetchers, so that one that is stuck on a stalled disk stops holding up its other partitions.
    pub fn restart(&mut self, replicas: &Rc<Replicas>) {
        std::mem::take(&mut self.by_leader).values().for_each(|fetcher| fetcher.stop());
        self.replace_outdated(replicas);
    }

    /// Returns whether the running fetchers could take the whole change of one topic.
    fn amend(&self, old: Option<&Rc<HostedTopic>>, new: Option<&Rc<HostedTopic>>, node_id: i32) -> bool {
        let fetcher = |leader| self.by_leader.get(&leader);
        let mut earlier = old.into_iter().flat_map(|old| followed(old, node_id));
        let Some(new) = new else {
            return earlier.all(|(leader, gone)| fetcher(leader).is_some_and(|fetcher| fetcher.try_drop(gone)));
        };
        let key = |(leader, partition): (i32, &Replica)| (partition.log.id(), leader, partition.leader_epoch);
        let mut earlier = earlier.map(key).peekable();
        let mut added = followed(new, node_id).filter(|&entry| earlier.next_if_eq(&key(entry)).is_none());
        added.all(|(leader, partition)| fetcher(leader).is_some_and(|fetcher| fetcher.try_add(partition)))
            && earlier.next().is_none()
    }

    fn replace_outdated(&mut self, replicas: &Rc<Replicas>) {
        let (hosted, mut wanted) = (replicas.hosted(), BTreeMap::<i32, Followed>::new());
        let replicated = hosted.topics().filter(|topic| topic.is_replicated);
        for (leader, partition) in replicated.flat_map(|topic| followed(topic, replicas.settings.node_id)) {
            wanted.entry(leader).or_default().insert(partition.log.id(), partition.clone());
        }
        self.by_leader.retain(|leader, fetcher| {
            let goes_on = wanted.get(leader).is_some_and(|partitions| fetcher.follows(partitions));
            if !goes_on {
                fetcher.stop();
            }
            goes_on
        });
        for (leader, partitions) in wanted {
            let start = || Fetcher::start(replicas, leader, self.broker_epoch, partitions);
            self.by_leader.entry(leader).or_insert_with(start);
        }
    }
}

/// The replicas on this shard that another broker leads, each with that broker, in order.
fn followed(topic: &HostedTopic, node_id: i32) -> impl Iterator<Item = (i32, &Replica)> {
    let replicas = topic.replicas(node_id).map(|partition| (topic.about(partition).leader, partition));
    replicas.filter(move |(leader, _)| ![node_id, NO_LEADER].contains(leader))
}
