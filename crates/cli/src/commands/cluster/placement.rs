//! Chooses brokers for replicas that already exist, moving as few as it can. No I/O happens here.

use std::collections::{BTreeMap, HashMap};

/// The brokers that may be given replicas, with their racks.
pub type Racks = BTreeMap<i32, Option<String>>;

/// A partition's replicas, the preferred leader first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placed {
    pub topic: usize,
    pub replicas: Vec<i32>,
}

/// Counts replicas or leaders. Evenness within a topic comes first, since topics differ in traffic far more than
/// the partitions of one topic do.
#[derive(Default)]
struct Load {
    by_topic: HashMap<(usize, i32), i64>,
    total: HashMap<i32, i64>,
}

impl Load {
    /// Counts the first `counted` replicas of each partition.
    fn new(partitions: &[Placed], counted: usize) -> Self {
        let mut load = Self::default();
        for partition in partitions {
            partition.replicas.iter().take(counted).for_each(|&broker| load.add(partition.topic, broker, 1));
        }
        load
    }

    fn add(&mut self, topic: usize, broker: i32, count: i64) {
        *self.by_topic.entry((topic, broker)).or_default() += count;
        *self.total.entry(broker).or_default() += count;
    }

    fn shift(&mut self, topic: usize, from: i32, to: i32) {
        self.add(topic, from, -1);
        self.add(topic, to, 1);
    }

    fn on(&self, topic: usize, broker: i32) -> (i64, i64) {
        (self.by_topic.get(&(topic, broker)).copied().unwrap_or(0), self.total.get(&broker).copied().unwrap_or(0))
    }

    /// Every move that this allows lowers the sum of the squared counts, so rebalancing terminates.
    fn is_evened_by(&self, topic: usize, from: i32, to: i32) -> bool {
        let (from, to) = (self.on(topic, from), self.on(topic, to));
        (from.0 - 1, from.1 - 1) > to
    }
}

/// How many of the partition's replicas, other than the one in `slot`, are in the rack of `broker`.
fn rack_mates(racks: &Racks, replicas: &[i32], slot: usize, broker: i32) -> usize {
    let rack = |broker| racks.get(&broker).and_then(Option::as_ref);
    let others = replicas.iter().enumerate().filter(|&(other, _)| other != slot);
    others.filter(|&(_, &other)| rack(other).is_some() && rack(other) == rack(broker)).count()
}

/// The broker that would best take over the replica in `slot`.
fn successor(racks: &Racks, load: &Load, partition: &Placed, slot: usize) -> Option<i32> {
    let free = racks.keys().copied().filter(|broker| !partition.replicas.contains(broker));
    free.min_by_key(|&broker| (rack_mates(racks, &partition.replicas, slot, broker), load.on(partition.topic, broker)))
}

/// Replaces `leaving` wherever it is a replica. Fails with the place of a partition that no other broker can take.
pub fn evacuate(racks: &Racks, partitions: &mut [Placed], leaving: i32) -> Result<(), usize> {
    let mut load = Load::new(partitions, usize::MAX);
    for (place, partition) in partitions.iter_mut().enumerate() {
        if let Some(slot) = partition.replicas.iter().position(|&broker| broker == leaving) {
            partition.replicas[slot] = successor(racks, &load, partition, slot).ok_or(place)?;
            load.shift(partition.topic, leaving, partition.replicas[slot]);
        }
    }
    Ok(())
}

pub fn rebalance(racks: &Racks, partitions: &mut [Placed]) {
    even_replicas(racks, partitions);
    even_leaders(partitions);
}

fn even_replicas(racks: &Racks, partitions: &mut [Placed]) {
    let mut load = Load::new(partitions, usize::MAX);
    let mut sizes = HashMap::<usize, usize>::new();
    partitions.iter().for_each(|partition| *sizes.entry(partition.topic).or_default() += partition.replicas.len());
    // Brokers above their share give first, so that none gives a replica away only to be handed another.
    for above_share_only in [true, false] {
        let mut has_moved = true;
        while std::mem::take(&mut has_moved) {
            for partition in partitions.iter_mut() {
                let topic = partition.topic;
                let share = if above_share_only { sizes[&topic].div_ceil(racks.len().max(1)) as i64 } else { 0 };
                let moves = partition.replicas.iter().enumerate().filter_map(|(slot, &from)| {
                    let to = successor(racks, &load, partition, slot)?;
                    let [before, after] = [from, to].map(|broker| rack_mates(racks, &partition.replicas, slot, broker));
                    let evens = load.on(topic, from).0 > share && load.is_evened_by(topic, from, to);
                    (after < before || (after == before && evens)).then_some((slot, from, to))
                });
                if let Some((slot, from, to)) = moves.max_by_key(|&(_, from, _)| load.on(topic, from)) {
                    (partition.replicas[slot], has_moved) = (to, true);
                    load.shift(topic, from, to);
                }
            }
        }
    }
}

fn even_leaders(partitions: &mut [Placed]) {
    let mut load = Load::new(partitions, 1);
    let mut has_moved = true;
    while std::mem::take(&mut has_moved) {
        for Placed { topic, replicas } in partitions.iter_mut() {
            if let Some(slot) = (1..replicas.len()).min_by_key(|&slot| load.on(*topic, replicas[slot]))
                && load.is_evened_by(*topic, replicas[0], replicas[slot])
            {
                load.shift(*topic, replicas[0], replicas[slot]);
                replicas.swap(0, slot);
                has_moved = true;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn brokers(racks: &[&str]) -> Racks {
        (1..).zip(racks.iter().map(|rack| Some(rack.to_string()).filter(|rack| !rack.is_empty()))).collect()
    }

    /// A topic that was spread over the brokers 1 to 3.
    fn topic(topic: usize, partitions: i32, replicas: i32) -> Vec<Placed> {
        let placed = |first| Placed { topic, replicas: (0..replicas).map(|slot| (first + slot) % 3 + 1).collect() };
        (0..partitions).map(placed).collect()
    }

    fn counts(partitions: &[Placed], counted: usize) -> [i64; 4] {
        [1, 2, 3, 4].map(|broker| Load::new(partitions, counted).on(0, broker).1)
    }

    #[test]
    fn a_new_broker_gets_its_share_of_each_topic_and_nothing_else_moves() {
        let before = [topic(0, 12, 3), topic(1, 12, 1)].concat();
        let mut after = before.clone();
        rebalance(&brokers(&[""; 4]), &mut after);
        assert_eq!([counts(&after[..12], 3), counts(&after[12..], 3)], [[9; 4], [3; 4]]);
        assert_eq!(counts(&after, 1), [6; 4]);
        for (old, new) in before.iter().zip(&after) {
            assert!(new.replicas.iter().all(|broker| *broker == 4 || old.replicas.contains(broker)), "{new:?}");
        }
        let settled = after.clone();
        rebalance(&brokers(&[""; 4]), &mut after);
        assert_eq!(after, settled);
    }

    #[test]
    fn topics_of_one_partition_are_spread_too() {
        let mut partitions: Vec<_> = (0..8).map(|topic| Placed { topic, replicas: vec![1] }).collect();
        rebalance(&brokers(&[""; 4]), &mut partitions);
        assert_eq!(counts(&partitions, 1), [2; 4]);
    }

    #[test]
    fn racks_count_for_more_than_evenness() {
        let mut partitions = topic(0, 6, 2);
        rebalance(&brokers(&["a", "a", "a", "b"]), &mut partitions);
        assert_eq!(counts(&partitions, 2), [2, 2, 2, 6]);
    }

    #[test]
    fn a_leaving_broker_is_replaced_if_another_is_free() {
        let mut racks = brokers(&[""; 4]);
        racks.remove(&2);
        let mut partitions = topic(0, 6, 2);
        assert_eq!(evacuate(&racks, &mut partitions, 2), Ok(()));
        assert_eq!(counts(&partitions, 2), [4, 0, 4, 4]);
        racks.remove(&4);
        assert_eq!(evacuate(&racks, &mut [topic(0, 1, 1), topic(1, 1, 3)].concat(), 2), Err(1));
    }
}
