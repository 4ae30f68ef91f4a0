//! Kafka frames, bounded decoding and a small blocking client.
//!
//! Requests and responses are the types of the `kafka-protocol` crate.

mod connection;
mod consumer_protocol;
mod error;
mod frame;
mod reader;
mod shape;

pub use connection::{ClientOptions, Connection};
pub use consumer_protocol::{decode_assignment, decode_subscription};
pub use error::{ClientError, WireError};
pub use frame::{RequestHead, decode_request, decode_response, encode_request, encode_response};
pub use shape::MAX_REQUEST_ELEMENTS;

/// Copies `text` into the string type of requests and responses, or into a wrapper such as `TopicName`.
pub fn text<T: From<kafka_protocol::protocol::StrBytes>>(text: &str) -> T {
    kafka_protocol::protocol::StrBytes::from_string(text.to_owned()).into()
}
