//! Which shard owns each partition. Ownership is fixed for the life of the process, and every shard computes it for
//! itself from the same images.

use std::rc::Rc;

use imbl::OrdMap;
use spool_engine::PartitionId;
use spool_metadata::Image;
use spool_runtime::ShardId;
use uuid::Uuid;

/// Assigns partitions to shards round-robin, with separate counters for those that this broker is to lead, to follow
/// and not to host. The controller also assigns round-robin, so a single counter could put all leaders on one shard.
#[derive(Clone)]
pub struct Owners {
    shards: usize,
    turns: OrdMap<Uuid, Rc<[usize]>>,
    next_turns: [usize; 3],
}

impl Owners {
    pub fn new(shards: usize) -> Self {
        Self { shards, turns: OrdMap::new(), next_turns: [0; 3] }
    }

    /// The assignment at startup.
    pub fn of(image: &Image, shards: usize, node_id: i32) -> Self {
        Self::new(shards).updated(&Image::default(), image, node_id)
    }

    /// The assignment for `image`. `before` is the image that `self` was computed for.
    pub fn updated(&self, before: &Image, image: &Image, node_id: i32) -> Self {
        let Self { shards, mut turns, mut next_turns } = self.clone();
        image.topics_gone_since(before).for_each(|topic| drop(turns.remove(&topic.id)));
        for topic in image.topics_changed_since(before) {
            let known = turns.get(&topic.id).cloned().unwrap_or_default();
            let added = topic.partitions[known.len()..].iter().map(|about| {
                let role = about.replicas.iter().position(|&id| id == node_id).map_or(2, |nth| nth.min(1));
                next_turns[role] += 1;
                next_turns[role] - 1
            });
            turns.insert(topic.id, known.iter().copied().chain(added).collect());
        }
        Self { shards, turns, next_turns }
    }

    pub fn owner(&self, id: PartitionId) -> Option<ShardId> {
        self.turn(id).map(|turn| ShardId(turn % self.shards))
    }

    /// The disk for a new log. Each shard's partitions take the disks in turn.
    pub fn disk(&self, id: PartitionId, disks: usize) -> usize {
        self.turn(id).map_or(0, |turn| (turn / self.shards + turn % self.shards) % disks)
    }

    fn turn(&self, id: PartitionId) -> Option<usize> {
        self.turns.get(&id.topic)?.get(usize::try_from(id.partition).ok()?).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use spool_config::Settings;
    use spool_metadata::{Draft, NewTopic};

    #[test]
    fn leaders_spread_over_the_shards_even_with_as_many_shards_as_brokers() {
        let settings = Settings::with_overrides(&[]);
        let mut draft = Draft::with_brokers(&settings, 3);
        let new = NewTopic { partitions: 18, replication_factor: 3, ..NewTopic::with_defaults("events") };
        let topic = draft.create_topic(Uuid::from_u128(1), new).unwrap();
        let (owners, mut led) = (Owners::of(draft.image(), 3, 1), [0; 3]);
        for (partition, _) in (0..).zip(&topic.partitions).filter(|(_, about)| about.leader == 1) {
            led[owners.owner(PartitionId { topic: topic.id, partition }).unwrap().0] += 1;
        }
        assert_eq!(led, [2, 2, 2]);
    }
}
