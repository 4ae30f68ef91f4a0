//! Partitions of records, as lists under the real rules, and last one of offsets under the real group coordinator.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;

use super::{Body, Network, Origin, Request, Rules, Write};
use crate::groups::tests::offsets_partition::OffsetsPartition;
use crate::transactions::tests::enrolment;
use crate::transactions::{Enrolment, Marker, ProducerIdAndEpoch, ProducerStatus};

pub const COUNT: i32 = 4;
const OFFSETS: i32 = COUNT - 1;

#[derive(Default)]
pub struct Records {
    /// By producer id, with the transactions whose records wait for its next marker.
    producers: BTreeMap<i64, (ProducerStatus, Vec<usize>)>,
    /// Stands in for sequence numbers.
    appended: BTreeSet<usize>,
    pub committed: BTreeSet<usize>,
}

impl Records {
    pub fn producer_status(&self, producer_id: i64) -> ProducerStatus {
        self.producers.get(&producer_id).map(|(producer_status, _)| *producer_status).unwrap_or_default()
    }

    /// Returns whether the write is new.
    pub fn append(&mut self, write: &Write, checked: ProducerStatus) -> Result<bool, ResponseError> {
        let (producer_status, open) = self.producers.entry(write.producer.id).or_default();
        producer_status.admit(checked, write.producer.epoch, ResponseError::InvalidTxnState)?;
        let is_new = self.appended.insert(write.transaction);
        if is_new {
            *producer_status = producer_status.opened(write.producer.epoch);
            open.push(write.transaction);
        }
        Ok(is_new)
    }

    /// Returns whether the marker is new.
    pub fn mark(&mut self, marker: &Marker) -> Result<bool, ResponseError> {
        let (producer_status, open) = self.producers.entry(marker.producer.id).or_default();
        let is_new = producer_status.takes(marker)?;
        if is_new {
            *producer_status = producer_status.marked(marker);
            self.committed.extend(open.drain(..).filter(|_| marker.commit));
        }
        Ok(is_new)
    }

    pub fn has_open_transaction(&self) -> bool {
        self.producers.values().any(|(producer_status, _)| producer_status.is_open)
    }
}

/// What a leader does with a write once it has the producer's standing.
pub fn after_look_up(write: Write, checked: ProducerStatus, rules: Rules) -> Body {
    if checked.is_open_for(write.producer.epoch) {
        return Body::Append(write, checked);
    }
    let enrolment = Enrolment {
        transactional_id: write.name.to_owned(),
        verify_only: !rules.second_protocol,
        coordinator_epoch: checked.coordinator_epoch,
        ..enrolment(write.producer, &[write.partition])
    };
    Body::ToCoordinator(Request::Enrol(enrolment, Some((write, checked))))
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
        let checked = self.producer_status(write.partition, write.producer.id);
        network.send(origin, after_look_up(write, checked, network.rules));
    }

    pub fn append(&mut self, origin: Origin, write: &Write, checked: ProducerStatus, network: &mut Network) {
        let Write { producer, partition, transaction, .. } = *write;
        let checked = if network.rules.guard { checked } else { self.producer_status(partition, producer.id) };
        let outcome = match self.records.get_mut(partition as usize) {
            None => self.offsets.commit(producer, transaction as i32, checked),
            Some(records) => records.append(write, checked).map(drop),
        };
        network.send(origin, Body::Answer(outcome.map(|()| ProducerIdAndEpoch::NONE)));
    }

    pub fn mark(&mut self, origin: Origin, marker: &Marker, partition: i32, network: &mut Network) {
        let outcome = match self.records.get_mut(partition as usize) {
            None => self.offsets.mark(marker),
            Some(records) => records.mark(marker).map(drop),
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
        self.records.iter().any(Records::has_open_transaction)
            || self.producer_ids.iter().any(|&id| self.offsets.producer_status(id).is_open)
    }

    fn producer_status(&self, partition: i32, producer_id: i64) -> ProducerStatus {
        let records = self.records.get(partition as usize);
        records
            .map_or_else(|| self.offsets.producer_status(producer_id), |records| records.producer_status(producer_id))
    }
}
