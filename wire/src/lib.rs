//! Kafka frames, bounded decoding and a small blocking client.
//!
//! Requests and responses are the types of the `kafka-protocol` crate.

mod cluster;
mod connection;
mod consumer_protocol;
mod error;
mod frame;
#[doc(hidden)]
pub mod fuzzing;
mod member;
mod offsets;
mod reader;
pub mod security;
mod shape;
pub mod text_file;
mod topics;
mod wary;

pub use cluster::{Cluster, Route};
pub use connection::{ClientOptions, Connection};
pub use consumer_protocol::{decode_assignment, decode_subscription};
pub use error::{ClientError, WireError};
pub use frame::{RequestHead, decode_request, decode_response, encode_request, encode_response};
pub use member::{Assignment, GroupMember};
pub use offsets::Offsets;
pub use shape::MAX_REQUEST_ELEMENTS;
pub use topics::{NewTopic, Partition, Position, Topic};

/// Copies `text` into the string type of requests and responses, or into a wrapper such as `TopicName`.
pub fn text<T: From<kafka_protocol::protocol::StrBytes>>(text: &str) -> T {
    kafka_protocol::protocol::StrBytes::from_string(text.to_owned()).into()
}

/// The result in a response to a request about one thing.
pub fn only<T>(results: &[T]) -> Result<&T, WireError> {
    match results {
        [result] => Ok(result),
        _ => Err(WireError::Malformed(format!("it has {} results instead of one", results.len()))),
    }
}
