//! Keeps a shard's fetchers in step with the metadata.
//!
//! Creating or deleting a partition amends a running fetcher. Any other change replaces the affected fetchers, so that
//! no response from an earlier leader epoch can reach a log.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use spool_metadata::NO_LEADER;
use uuid::Uuid;

use super::fetcher::Fetcher;
use super::rebuild::Lane;
use super::session::Followed;
use crate::replica::{Hosted, HostedTopic, Replica, Replicas};

/// Replacing a fetcher takes time for each of its partitions, so replicas that catch up change lanes in batches.
const LANE_CHANGE_INTERVAL: Duration = Duration::from_millis(100);

/// A leader, and a lane to it.
type Route = (i32, Lane);

#[derive(Default)]
pub(super) struct Fetchers {
    broker_epoch: i64,
    by_route: BTreeMap<Route, Rc<Fetcher>>,
    /// A replica has left its fetcher, and no other has it yet.
    has_stray: bool,
    lanes_changed_at: Option<Instant>,
}

impl Fetchers {
    pub fn on_image(&mut self, replicas: &Rc<Replicas>, before: &Hosted, touched: &[Uuid]) {
        let (hosted, node_id) = (replicas.hosted(), replicas.settings.node_id);
        let broker_epoch = replicas.image().broker_epoch(node_id);
        let has_new_epoch = std::mem::replace(&mut self.broker_epoch, broker_epoch) != broker_epoch;
        if has_new_epoch {
            self.restart(replicas);
        } else if self.has_stray || !touched.iter().all(|&id| self.amend(before.topic(id), hosted.topic(id), node_id)) {
            self.replace_outdated(replicas);
        }
    }

    pub fn note_stray(&mut self) {
        self.has_stray = true;
    }

    /// Gives the replicas that have caught up a fetcher, unless that was done a moment ago.
    pub fn collect_strays(&mut self, replicas: &Rc<Replicas>, now: Instant) {
        if self.has_stray && self.lanes_changed_at.is_none_or(|at| now >= at + LANE_CHANGE_INTERVAL) {
            self.lanes_changed_at = Some(now);
            self.replace_outdated(replicas);
        }
    }

    /// Replaces all fetchers, so that one that is stuck on a stalled disk stops holding up its other partitions.
    pub fn restart(&mut self, replicas: &Rc<Replicas>) {
        std::mem::take(&mut self.by_route).values().for_each(|fetcher| fetcher.stop());
        self.replace_outdated(replicas);
    }

    /// Returns whether the running fetchers could take the whole change of one topic.
    fn amend(&self, old: Option<&Rc<HostedTopic>>, new: Option<&Rc<HostedTopic>>, node_id: i32) -> bool {
        let fetcher = |route| self.by_route.get(&route);
        let mut earlier = old.into_iter().flat_map(|old| followed(old, node_id));
        let Some(new) = new else {
            return earlier.all(|(route, gone)| fetcher(route).is_some_and(|fetcher| fetcher.try_drop(gone)));
        };
        let key = |(route, partition): (Route, &Replica)| (partition.log.id(), route, partition.leader_epoch);
        let mut earlier = earlier.map(key).peekable();
        let mut added = followed(new, node_id).filter(|&entry| earlier.next_if_eq(&key(entry)).is_none());
        added.all(|(route, partition)| fetcher(route).is_some_and(|fetcher| fetcher.try_add(partition)))
            && earlier.next().is_none()
    }

    fn replace_outdated(&mut self, replicas: &Rc<Replicas>) {
        self.has_stray = false;
        let (hosted, mut wanted) = (replicas.hosted(), BTreeMap::<Route, Followed>::new());
        let replicated = hosted.topics().filter(|topic| topic.is_replicated);
        for (route, partition) in replicated.flat_map(|topic| followed(topic, replicas.settings.node_id)) {
            wanted.entry(route).or_default().insert(partition.log.id(), partition.clone());
        }
        self.by_route.retain(|route, fetcher| {
            let goes_on = wanted.get(route).is_some_and(|partitions| fetcher.follows(partitions));
            if !goes_on {
                fetcher.stop();
            }
            goes_on
        });
        for (route, partitions) in wanted {
            let start = || Fetcher::start(replicas, route, self.broker_epoch, partitions);
            self.by_route.entry(route).or_insert_with(start);
        }
    }
}

/// The replicas on this shard that another broker leads, each with the way to that broker, in order.
fn followed(topic: &HostedTopic, node_id: i32) -> impl Iterator<Item = (Route, &Replica)> {
    topic.replicas(node_id).filter_map(move |partition| {
        let leader = Some(topic.about(partition).leader).filter(|leader| ![node_id, NO_LEADER].contains(leader))?;
        Some(((leader, Lane::of(topic, partition, node_id)), partition))
    })
}
