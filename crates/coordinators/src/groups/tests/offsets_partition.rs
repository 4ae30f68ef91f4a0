//! The group coordinator as one of the partitions in the simulation of transactions.

use kafka_protocol::messages::txn_offset_commit_request::TxnOffsetCommitRequestPartition;

use super::transactional::request;
use super::*;
use crate::transactions::{Marker, ProducerIdAndEpoch, ProducerStatus};

/// Each transaction commits an offset for a partition of its own.
pub struct OffsetsPartition(World);

impl OffsetsPartition {
    pub fn new() -> Self {
        let mut world = World::new();
        world.set_topic("orders", 100_000);
        Self(world)
    }

    pub fn reload(&mut self) {
        self.0.restart();
    }

    pub fn producer_status(&self, producer_id: i64) -> ProducerStatus {
        self.0.coordinator.producer_status(producer_id)
    }

    pub fn commit(
        &mut self,
        producer: ProducerIdAndEpoch,
        partition: i32,
        checked: ProducerStatus,
    ) -> Result<(), ResponseError> {
        let mut request = request(producer, 1);
        request.topics[0].partitions = vec![TxnOffsetCommitRequestPartition::default().with_partition_index(partition)];
        self.0.turn(|coordinator, turn| coordinator.commit_in_transaction(turn, &request, checked))[0]
    }

    pub fn mark(&mut self, marker: &Marker) -> Result<(), ResponseError> {
        self.0.turn(|coordinator, turn| coordinator.end_transaction(turn, marker))
    }

    pub fn is_committed(&self, partition: i32) -> bool {
        self.0.offset("orders", partition).is_some()
    }
}
