//! Reads the requests that brokers send each other about transactions.

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarker;

use super::{Enrolment, Marker, ProducerIdAndEpoch};

/// A tagged field of Spool's own, present if [`Marker::raises_epoch`].
pub const RAISES_EPOCH_TAG: i32 = 10_000;
/// A tagged field of Spool's own, which holds [`Enrolment::coordinator_epoch`].
pub const COORDINATOR_EPOCH_TAG: i32 = 10_000;

impl From<&WritableTxnMarker> for Marker {
    fn from(marker: &WritableTxnMarker) -> Self {
        Self {
            producer: ProducerIdAndEpoch { id: marker.producer_id.0, epoch: marker.producer_epoch },
            coordinator_epoch: marker.coordinator_epoch,
            commit: marker.transaction_result,
            raises_epoch: marker.unknown_tagged_fields.contains_key(&RAISES_EPOCH_TAG),
        }
    }
}

impl From<&AddPartitionsToTxnTransaction> for Enrolment {
    fn from(asked: &AddPartitionsToTxnTransaction) -> Self {
        let partitions =
            asked.topics.iter().flat_map(|topic| topic.partitions.iter().map(|&n| (topic.name.clone(), n)));
        let coordinator_epoch =
            asked.unknown_tagged_fields.get(&COORDINATOR_EPOCH_TAG).and_then(|tag| tag.first_chunk());
        Self {
            transactional_id: asked.transactional_id.to_string(),
            producer: ProducerIdAndEpoch { id: asked.producer_id.0, epoch: asked.producer_epoch },
            partitions: partitions.collect(),
            verify_only: asked.verify_only,
            coordinator_epoch: coordinator_epoch.map_or(-1, |bytes| i32::from_be_bytes(*bytes)),
        }
    }
}
