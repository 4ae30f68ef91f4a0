//! The one error of encoding and decoding.

use kafka_protocol::messages::ApiKey;

use crate::MAX_REQUEST_ELEMENTS;

/// Why a message could not be turned into bytes or back.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("the message ends before its fields do")]
    Truncated,
    #[error("the request lists more than {MAX_REQUEST_ELEMENTS} items")]
    TooManyElements,
    #[error("version {version} of {} is not supported", api_name(*api_key))]
    Unsupported { api_key: i16, version: i16 },
    #[error("the message is malformed: {0}")]
    Malformed(String),
    #[error("the message cannot be encoded: {0}")]
    Unencodable(String),
}

pub fn api_name(api_key: i16) -> String {
    ApiKey::try_from(api_key).map_or_else(|()| format!("API {api_key}"), |key| format!("{key:?}"))
}
