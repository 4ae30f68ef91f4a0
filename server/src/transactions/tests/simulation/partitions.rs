//! Partitions of records, as lists under the real rules, and last one of offsets under the real group coordinator.

use std::collections::{BTreeMap, BTreeSet};

use super::{Body, Network, Origin, Request, Write};
use crate::groups::OffsetsPartition;
use crate::transactions::tests::enrolment;
use crate::transactions::{Enrolment, Marker, Producer, Standing};

pub const COUNT: i32 = 4;
const OFFSETS: i32 = COUNT - 1;

#[derive(Default)]
struct Records {
    /// By producer id, with the transactions whose records wait for its next marker.
    producers: BTreeMap<i64, (Standing, Vec<usize>)>,
    /// Stands in for sequence numbers.
    appended: BTreeSet<usize>,
    committed: BTreeSet<usize>,
}

pub struct Partitions {
    records: Vec<Records>,
    offsets: OffsetsPartition,
    producer_ids: BTreeSet<i64>,
}

impl Partitions {
    pub fn new() -> Self {
        let records = (0..OFFSETS).map(|_| Records::default()).collect();
        Self { records, offsets: OffsetsPartition::new(), producer_ids: BTreeSet::new() }
    }

    pub fn fail_over(&mut self) {
        self.offsets.reload();
    }

    pub fn look_up(&mut self, origin: Origin, write: Write, network: &mut Network) {
        self.producer_ids.insert(write.producer.id);
        let checked = self.standing(write.partition, write.producer.id);
        if checked.is_open_for(write.producer.epoch) {
            return network.send(origin, Body::Append(write, checked));
        }
        let enrolment = Enrolment {
            transactional_id: write.name.to_owned(),
            verify_only: !network.rules.second_protocol,
            coordinator_epoch: checked.coordinator_epoch,
            ..enrolment(write.producer, &[write.partition])
        };
        network.send(origin, Body::ToCoordinator(Request::Enrol(enrolment, Some((write, checked)))));
    }

    pub fn append(&mut self, origin: Origin, write: &Write, checked: Standing, network: &mut Network) {
        let Write { producer, partition, transaction, .. } = *write;
        let checked = if network.rules.guard { checked } else { self.standing(partition, producer.id) };
        let outcome = match self.records.get_mut(partition as usize) {
            None => self.offsets.commit(producer, transaction as i32, checked),
            Some(records) => {
                let (standing, open) = records.producers.entry(producer.id).or_default();
                standing.admit(checked, producer.epoch).map(|()| {
                    if records.appended.insert(transaction) {
                        *standing = standing.opened(producer.epoch);
                        open.push(transaction);
                    }
                })
            }
        };
        network.send(origin, Body::Answer(outcome.map(|()| Producer::NONE)));
    }

    pub fn mark(&mut self, origin: Origin, marker: &Marker, partition: i32, network: &mut Network) {
        let outcome = match self.records.get_mut(partition as usize) {
            None => self.offsets.mark(marker),
            Some(records) => {
                let (standing, open) = records.producers.entry(marker.producer.id).or_default();
                standing.takes(marker).map(|is_new| {
                    if is_new {
                        *standing = standing.marked(marker);
                        records.committed.extend(open.drain(..).filter(|_| marker.commit));
                    }
                })
            }
        };
        if outcome.err().is_none_or(Marker::is_settled_by) {
            network.send(origin, Body::Marked(partition));
        }
    }

    /// Whether a reader finds the transaction's write.
    pub fn shows(&self, partition: i32, transaction: usize) -> bool {
        match self.records.get(partition as usize) {
            None => self.offsets.is_committed(transaction as i32),
            Some(records) => records.committed.contains(&transaction),
        }
    }

    pub fn has_open_transaction(&self) -> bool {
        self.producer_ids.iter().any(|&id| (0..COUNT).any(|partition| self.standing(partition, id).is_open))
    }

    fn standing(&self, partition: i32, producer_id: i64) -> Standing {
        match self.records.get(partition as usize) {
            None => self.offsets.standing(producer_id),
            Some(records) => records.producers.get(&producer_id).map(|(standing, _)| *standing).unwrap_or_default(),
        }
    }
}
