//! What a partition checks before it takes a transaction's records or its marker.

use kafka_protocol::ResponseError;

use crate::codec::stored_as;

/// One life of a producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProducerIdAndEpoch {
    pub id: i64,
    pub epoch: i16,
}

stored_as!(ProducerIdAndEpoch { id, epoch });

impl ProducerIdAndEpoch {
    /// How requests and responses say that there is none.
    pub const NONE: Self = Self { id: -1, epoch: -1 };
}

/// Ends a producer's open transaction on a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub producer: ProducerIdAndEpoch,
    pub coordinator_epoch: i32,
    pub commit: bool,
    /// Whether its epoch is above that of the transaction's records, and may be that of the next one's.
    pub raises_epoch: bool,
}

impl Marker {
    /// Whether a partition that refuses a marker with `error` needs none. A later epoch gets there only after the
    /// transactions of earlier ones have ended, and an internal topic takes no producer's records.
    pub fn is_settled_by(error: ResponseError) -> bool {
        matches!(error, ResponseError::InvalidProducerEpoch | ResponseError::InvalidTopicException)
    }
}

/// What a partition knows of a producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerStatus {
    pub epoch: i16,
    /// That of its latest marker.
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
    /// If so, the coordinator has been asked already, and a marker is sure to come.
    pub fn is_open_for(self, epoch: i16) -> bool {
        self.is_open && self.epoch == epoch
    }

    /// Decides on a write that was found to be part of a transaction when the standing was `checked`.
    ///
    /// If that transaction's marker has come in between, the write would open one that nobody ever ends (KIP-890).
    /// But the marker may be the last transaction's, so the answer is `try_again`, which brings a new check.
    pub fn admit(self, checked: Self, epoch: i16, try_again: ResponseError) -> Result<(), ResponseError> {
        if epoch < self.epoch {
            Err(ResponseError::InvalidProducerEpoch)
        } else if self.last_marker != checked.last_marker {
            Err(try_again)
        } else {
            Ok(())
        }
    }

    /// Whether the marker is to be written. One that is not has been written before, and a second copy could end the
    /// producer's next transaction.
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
