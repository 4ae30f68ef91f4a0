//! What was ever committed anywhere, against which the promises are checked.

use std::collections::BTreeMap;

use spool_engine::{Offset, PartitionId};
use spool_metadata::{Image, NO_LEADER};

use super::log::{Entry, Log, Record};
use super::node::Node;

#[derive(Default)]
pub struct Ledger {
    committed: BTreeMap<PartitionId, Vec<Entry>>,
    /// How far each broker's log has been compared.
    compared: BTreeMap<(i32, PartitionId), Offset>,
    /// The sequence number that each producer must commit next.
    next_sequences: BTreeMap<usize, u64>,
}

impl Ledger {
    pub fn committed(&self, id: PartitionId) -> &[Entry] {
        self.committed.get(&id).map_or(&[], Vec::as_slice)
    }

    pub fn check_acknowledgement(&self, id: PartitionId, record: Record, offset: Offset) {
        let found = self.committed(id).get(offset.0 as usize).map(|entry| entry.record);
        assert_eq!(found, Some(record), "offset {offset} of {id} was acknowledged, but is not what was committed");
    }

    /// Whatever lies below a watermark may have been read, so it must be the same everywhere and for ever.
    pub fn observe(&mut self, node: &Node) {
        for (&id, replica) in &node.replicas {
            let bounds = replica.log.bounds();
            let compared = self.compared.insert((node.id, id), bounds.end).unwrap_or_default().max(bounds.start);
            let committed = self.committed.entry(id).or_default();
            for (offset, &entry) in (compared.0..bounds.end.0).zip(replica.log.from(compared)) {
                if offset as usize == committed.len() {
                    let next = self.next_sequences.entry(entry.record.producer).or_default();
                    assert_eq!(entry.record.sequence, *next, "{entry:?} is committed twice or out of order in {id}");
                    *next += 1;
                    committed.push(entry);
                }
                let first = committed.get(offset as usize);
                assert_eq!(Some(&entry), first, "broker {} commits something else at {offset} of {id}", node.id);
            }
        }
    }

    /// Whoever the metadata would let lead has every committed record on its disk, unless the loss of that disk is
    /// still to be learnt. And the leader's latest offset never goes back.
    pub fn check_holders(&self, image: &Image, nodes: &[Node]) {
        for (&id, committed) in self.committed.iter().filter(|(_, committed)| !committed.is_empty()) {
            let (about, end) = (image.partition(id).expect("no topic is deleted"), Offset(committed.len() as i64));
            assert_eq!(about.leader == NO_LEADER, about.isr.is_empty(), "{id}: {about:?}");
            for node in nodes.iter().filter(|node| about.isr.contains(&node.id) || about.eligible.contains(&node.id)) {
                if image.broker(node.id).is_some_and(|broker| broker.directory_id != node.directory_id) {
                    continue;
                }
                let replica = node.replicas.get(&id);
                let bounds = replica.map(|replica| replica.log.bounds());
                let has_all = replica.is_some_and(|replica| ends_with(&replica.log, committed));
                assert!(has_all, "broker {} has {bounds:?} of {id}, with {end} committed and {about:?}", node.id);
                let current = replica.filter(|replica| replica.about.leader_epoch == about.leader_epoch);
                let latest = current.and_then(|replica| replica.latest_offset());
                assert!(latest.is_none_or(|latest| latest >= end), "{id} ends at {latest:?} after {end} was committed");
            }
        }
    }

    /// For a cluster at rest.
    pub fn check_identical(&self, id: PartitionId, node: &Node) {
        let log = &node.replicas[&id].log;
        let start = log.bounds().start;
        assert_eq!(log.from(start), &self.committed(id)[start.0 as usize..], "{id} on broker {}", node.id);
    }

    /// After an unclean election, which gives up the records from `end` on.
    pub fn forget_from(&mut self, id: PartitionId, end: Offset) {
        self.committed.entry(id).or_default().truncate(end.0 as usize);
    }
}

fn ends_with(log: &Log, committed: &[Entry]) -> bool {
    let (bounds, last) = (log.bounds(), Offset(committed.len() as i64 - 1));
    last < bounds.durable && (last < bounds.start || log.from(last).first() == committed.last())
}
