//! What a partition checks before it takes a transaction's records or its marker.

use kafka_protocol::ResponseError;

use crate::codec::stored_as;

/// One incarnation of a producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProducerIdAndEpoch {
    pub id: i64,
    pub epoch: i16,
}

stored_as!(ProducerIdAndEpoch { id, epoch });

impl ProducerIdAndEpoch {
    /// The wire's value for "no producer".
    pub const NONE: Self = Self { id: -1, epoch: -1 };
}

/// Ends a producer's open transaction on a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub producer: ProducerIdAndEpoch,
    pub coordinator_epoch: i32,
    pub commit: bool,
    /// Whether the marker's producer epoch is above that of the transaction's records, and so may be the next one's.
    pub raises_epoch: bool,
}

impl Marker {
    /// Whether a partition that rejects a marker with `error` needs none. A later producer epoch reaches a partition
    /// only after the transactions of earlier ones have ended, and an internal topic takes no producer's records.
    pub fn is_settled_by(error: ResponseError) -> bool {
        matches!(error, ResponseError::InvalidProducerEpoch | ResponseError::InvalidTopicException)
    }
}

/// What a partition knows of a producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerStatus {
    pub epoch: i16,
    /// The coordinator epoch of the producer's latest marker.
    pub coordinator_epoch: i32,
    pub is_open: bool,
    /// Differs after each marker.
    pub last_marker: i64,
}

stored_as!(ProducerStatus { epoch, coordinator_epoch, is_open, last_marker });

impl Default for ProducerStatus {
    fn default() -> Self {
        Self { epoch: -1, coordinator_epoch: -1, is_open: false, last_marker: -1 }
    }
}

impl ProducerStatus {
    /// Whether this epoch's transaction is open here. If so, the coordinator has confirmed it and a marker will follow.
    pub fn is_open_for(self, epoch: i16) -> bool {
        self.is_open && self.epoch == epoch
    }

    /// Decides on a write that the coordinator confirmed when the producer's status was `checked`.
    ///
    /// If the transaction's marker has been written since, the write would open a transaction that nobody ends
    /// (KIP-890). But the marker may belong to the previous transaction, so the error is `try_again`, which brings a
    /// new check.
    pub fn admit(self, checked: Self, epoch: i16, try_again: ResponseError) -> Result<(), ResponseError> {
        if epoch < self.epoch {
            Err(ResponseError::InvalidProducerEpoch)
        } else if self.last_marker != checked.last_marker {
            Err(try_again)
        } else {
            Ok(())
        }
    }

    /// Whether to write the marker. False for a duplicate, which could otherwise end the producer's next transaction.
    pub fn takes(self, marker: &Marker) -> Result<bool, ResponseError> {
        if marker.producer.epoch < self.epoch {
            Err(ResponseError::InvalidProducerEpoch)
        } else if marker.coordinator_epoch < self.coordinator_epoch {
            Err(ResponseError::TransactionCoordinatorFenced)
        } else {
            Ok(!marker.raises_epoch || marker.producer.epoch > self.epoch)
        }
    }

    pub fn opened(self, epoch: i16) -> Self {
        Self { epoch, is_open: true, ..self }
    }

    pub fn marked(self, marker: &Marker) -> Self {
        let (epoch, coordinator_epoch) = (marker.producer.epoch, marker.coordinator_epoch);
        Self { epoch, coordinator_epoch, is_open: false, last_marker: self.last_marker + 1 }
    }
}
