//! Lets a healed cluster come to rest, and then holds every replica against the ledger.

use std::collections::{BTreeMap, BTreeSet};

use spool_engine::{Horizon, Offset, PartitionId, ReadLimit};

use super::cluster::Cluster;
use super::ledger::{Fate, Ledger, Stored, Topic, decode};
use crate::replica::Replica;

const EVERYTHING: ReadLimit = ReadLimit { max_bytes: 1 << 20, at_least_one: true, horizon: Horizon::Committed };

/// What one replica holds.
pub struct Contents {
    pub topic: Topic,
    broker: i32,
    pub start: i64,
    pub records: Vec<Stored>,
}

impl Cluster {
    /// Heals, and waits until every replica of the topics is in sync, has no open transaction, and can be read whole.
    #[track_caller]
    pub fn recover(&mut self, topics: &[Topic]) -> Vec<Contents> {
        self.repeat_until("the cluster has recovered", |cluster| {
            // Again and again, since a broker may have been on its way to a stop.
            cluster.heal();
            let is_at_rest =
                || cluster.all_serve() && topics.iter().all(|topic| cluster.is_at_rest(cluster.id_of(topic)));
            let version = cluster.quorum.metadata().version;
            // Reading takes time, in which a damaged log may be emptied.
            let contents = is_at_rest().then(|| cluster.read_all(topics))?;
            contents.filter(|_| is_at_rest() && cluster.quorum.metadata().version == version)
        })
    }

    pub fn id_of(&self, topic: Topic) -> PartitionId {
        PartitionId { topic: self.image().topic(topic).expect("no topic is deleted").id, partition: 0 }
    }

    /// Replicas that have moved away must be empty.
    fn is_at_rest(&self, id: PartitionId) -> bool {
        let about = self.about(id);
        let bounds = |node_id: i32| self.machines[node_id as usize - 1].replica(id)?.log.bounds().ok();
        let Some(leader) = about.isr.first().and_then(|_| bounds(about.leader)) else { return false };
        let is_level = |node_id| match about.replicas.contains(&node_id) {
            true => bounds(node_id)
                .is_some_and(|it| (it.stable, it.log_end_offset) == (leader.log_end_offset, leader.log_end_offset)),
            false => bounds(node_id).is_none_or(|it| it.log_end_offset == Offset(0)),
        };
        // A log that must first be loaded from the bucket does not lead yet.
        let leads = self.machines[about.leader as usize - 1].replica(id).is_some_and(|it| it.as_leader(|_| ()).is_ok());
        leads
            && about.isr.len() == about.replicas.len()
            && !about.is_reassigning()
            && self.machines.iter().all(|machine| is_level(machine.id))
    }

    /// A read that finds damage starts its repair, so a later call may succeed.
    fn read_all(&self, topics: &[Topic]) -> Option<Vec<Contents>> {
        let mut all = Vec::new();
        for &topic in topics {
            for broker in self.about(self.id_of(topic)).replicas {
                let replica = self.machines[broker as usize - 1].replica(self.id_of(topic))?;
                let (bounds, start) = (replica.log.bounds().ok()?, replica.client_bounds().ok()?.start.0);
                let (mut offset, mut records) =
                    (start.max(bounds.start.0), self.read_bucket(topic, start..bounds.start.0));
                let Replica { store, log, .. } = replica;
                while offset < bounds.log_end_offset.0 {
                    let bytes = self.scheduler.finish(store.read_bytes(&log, Offset(offset), EVERYTHING)).ok()?;
                    if bytes.is_empty() {
                        break;
                    }
                    let aborted = log.aborted(Offset(offset)..bounds.log_end_offset);
                    records.extend(decode(&bytes, &mut offset, self.is_compacted(topic), &aborted));
                }
                all.push(Contents { topic, broker, start, records });
            }
        }
        Some(all)
    }

    pub fn is_compacted(&self, topic: Topic) -> bool {
        self.image().topic(topic).is_some_and(|topic| topic.configs.contains_key("cleanup.policy"))
    }

    pub fn audit(&self, ledger: &Ledger, replicas: &[Contents]) {
        for same_topic in replicas.chunk_by(|a, b| a.topic == b.topic) {
            let (first, is_compacted) = (&same_topic[0], self.is_compacted(same_topic[0].topic));
            let start = same_topic.iter().map(|replica| replica.start).max().unwrap_or(0);
            for replica in same_topic {
                let place = format!("{} on broker {}", replica.topic, replica.broker);
                replica.check_committed(ledger, is_compacted, &place);
                if is_compacted {
                    replica.check_table(ledger, &place);
                    assert_eq!(replica.table(), first.table(), "{place} differs from broker {}", first.broker);
                } else {
                    replica.check_order(&place);
                    assert!(replica.from(start).eq(first.from(start)), "{place} differs from broker {}", first.broker);
                }
            }
        }
    }
}

impl Contents {
    fn from(&self, offset: i64) -> impl Iterator<Item = &Stored> {
        self.records.iter().filter(move |stored| stored.offset >= offset)
    }

    fn visible(&self) -> impl Iterator<Item = &Stored> {
        self.records.iter().filter(|stored| !stored.is_aborted)
    }

    fn table(&self) -> BTreeMap<&str, &(String, u32)> {
        let latest = BTreeMap::from_iter(self.visible().map(|it| (it.record.key.as_str(), &it.record.value)));
        latest.into_iter().filter_map(|(key, value)| Some((key, value.as_ref()?))).collect()
    }

    fn check_committed(&self, ledger: &Ledger, is_compacted: bool, place: &str) {
        let deletion = ledger.deletions.get(self.topic).copied().unwrap_or_default();
        let is_allowed = (deletion.acknowledged..=deletion.requested).contains(&self.start);
        assert!(is_allowed, "{place} starts at {}, after a deletion up to {}", self.start, deletion.acknowledged);
        let held = BTreeMap::from_iter(self.records.iter().map(|stored| (stored.offset, &stored.record)));
        for ((_, offset), record) in ledger.committed.range((self.topic, self.start)..=(self.topic, i64::MAX)) {
            let found = held.get(offset).copied();
            let is_kept = found == Some(record) || (is_compacted && found.is_none());
            assert!(is_kept, "{place} has {found:?} at offset {offset}, where {record:?} was committed");
        }
    }

    fn check_table(&self, ledger: &Ledger, place: &str) {
        let table = self.table();
        for (key, value) in &ledger.table {
            assert_eq!(table.get(key.as_str()).copied(), value.as_ref(), "the key {key} of {place}");
        }
    }

    fn check_order(&self, place: &str) {
        let mut last = BTreeMap::new();
        let values = self.records.iter().filter_map(|stored| stored.record.value.as_ref());
        for (writer, number) in values.filter(|(writer, _)| writer.starts_with("Idempotent")) {
            let is_next = last.insert(writer, number).is_none_or(|last| last + 1 == *number);
            assert!(is_next, "{place} has record {number} of {writer} twice or out of order");
        }
    }
}

/// Each transaction is on all of the `replicas`, or on none. Returns those that are.
pub fn check_transactions(ledger: &Ledger, replicas: &[Contents], topics: &[Topic]) -> BTreeSet<(String, u32)> {
    let replicas = replicas.iter().filter(|replica| topics.contains(&replica.topic));
    let shown = Vec::from_iter(replicas.map(|replica| {
        (replica, BTreeSet::from_iter(replica.visible().filter_map(|stored| stored.record.value.clone())))
    }));
    let mut committed = BTreeSet::new();
    for (transaction, &fate) in &ledger.transactions {
        let is_committed = match fate {
            Fate::Aborted => false,
            Fate::Unknown => shown[0].1.contains(transaction),
            Fate::Committed => true,
        };
        for (Contents { topic, broker, .. }, values) in &shown {
            assert_eq!(values.contains(transaction), is_committed, "{transaction:?}, {fate:?}, in {topic} on {broker}");
        }
        assert!(is_committed || !ledger.read.contains(transaction), "the aborted {transaction:?} was read");
        committed.extend(is_committed.then(|| transaction.clone()));
    }
    committed
}

/// A queue that has been drained has had each record accepted, or has written it to the dead-letter topic.
pub fn check_queue(ledger: &Ledger, replica: &Contents, dead_letters: &BTreeSet<(String, i64)>) {
    // A leader may apply a deletion, and be replaced before it can acknowledge that.
    let deleted = ledger.deletions.get(replica.topic).map_or(0, |deletion| deletion.requested);
    for Stored { offset, .. } in replica.visible().filter(|stored| stored.offset >= deleted) {
        let is_finished = ledger.accepted.contains_key(&(replica.topic, *offset))
            || dead_letters.contains(&(replica.topic.into(), *offset));
        assert!(is_finished, "the queue has lost offset {offset} of {}", replica.topic);
    }
}
