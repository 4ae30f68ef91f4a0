//! The transaction coordinator, and what a partition checks before it takes a transaction's records.

pub mod coordinator;
mod first_batches;
mod guard;
mod requests;
#[cfg(test)]
pub(crate) mod tests;
mod transaction;

use kafka_protocol::ResponseError;

pub use self::coordinator::{Config, Coordinator, Ending, Enrolment, Turn};
pub use self::first_batches::FirstBatches;
pub use self::guard::{Marker, ProducerIdAndEpoch, ProducerStatus};
pub use self::requests::{COORDINATOR_EPOCH_TAG, RAISES_EPOCH_TAG};
pub use self::transaction::Transaction;

/// The level of Kafka's feature `transaction.version`, from which clients learn that they may use KIP-890.
pub const PROTOCOL_LEVEL: i16 = 2;

/// One for each partition that was named, in order.
pub type Outcomes = Vec<Result<(), ResponseError>>;
