//! The messages that consumers pass to each other inside JoinGroup and SyncGroup.

use bytes::{Buf, Bytes};
use kafka_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use kafka_protocol::protocol::{Decodable, Encodable, Message};

use crate::shape::{self, Field};
use crate::{WireError, frame};

/// Decodes a consumer's JoinGroup metadata, version prefix included, with the bounds of [`crate::decode_request`].
pub fn decode_subscription(bytes: Bytes) -> Result<ConsumerProtocolSubscription, WireError> {
    decode(shape::SUBSCRIPTION, bytes)
}

/// Decodes a consumer's SyncGroup assignment likewise. No bytes at all mean no partitions.
pub fn decode_assignment(bytes: Bytes) -> Result<ConsumerProtocolAssignment, WireError> {
    if bytes.is_empty() { Ok(ConsumerProtocolAssignment::default()) } else { decode(shape::ASSIGNMENT, bytes) }
}

fn decode<M: Message + Decodable>(fields: &[Field], mut bytes: Bytes) -> Result<M, WireError> {
    // Later versions only add fields at the end.
    let version = bytes.try_get_i16().map_err(|_| WireError::Truncated)?.min(M::VERSIONS.max);
    shape::check(fields, &bytes, version, false)?;
    frame::decode(&mut bytes, version)
}

/// Encodes either message in version 0, which every consumer reads.
pub fn encode(message: &impl Encodable) -> Result<Bytes, WireError> {
    let mut bytes = 0_i16.to_be_bytes().to_vec();
    message.encode(&mut bytes, 0).map_err(|cause| WireError::Unencodable(format!("{cause:#}")))?;
    Ok(bytes.into())
}
