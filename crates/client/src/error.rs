//! Why a call to a broker failed.

use std::io;
use std::time::Duration;

use kafka_protocol::ResponseError;
use spool_auth::LoginError;
use spool_protocol::{WireError, api_name};
use spool_records::BatchError;

/// Why a call to a broker failed.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot connect to {address}: {cause}")]
    Connect { address: String, cause: io::Error },
    #[error("lost the connection to {address}: {cause}")]
    Disconnected { address: String, cause: io::Error },
    #[error("{address} did not answer within {timeout:?}")]
    TimedOut { address: String, timeout: Duration },
    #[error("TLS with {address} failed: {cause}")]
    Tls { address: String, cause: io::Error },
    #[error("cannot log in to {address}: {cause}")]
    Login { address: String, cause: LoginError },
    #[error("{address} does not answer as a plaintext Kafka listener does")]
    NotKafka { address: String },
    #[error("{address} offers no usable version of {}", api_name(*api_key))]
    Unsupported { address: String, api_key: i16 },
    #[error("the topic {0:?} does not exist")]
    UnknownTopic(String),
    #[error("cannot read partition {partition} of {topic} at offset {offset}: {cause}")]
    CorruptBatch { topic: String, partition: i32, offset: i64, cause: BatchError },
    #[error(transparent)]
    Wire(#[from] WireError),
    /// The broker answered with an error code, and perhaps an explanation.
    #[error("{}", refusal(error, message))]
    Refused { error: ResponseError, message: Option<String> },
}

impl ClientError {
    /// Turns a response's error code into a result.
    pub fn check(error_code: i16, message: Option<&str>) -> Result<(), Self> {
        match ResponseError::try_from_code(error_code) {
            None => Ok(()),
            Some(error) => Err(Self::Refused { error, message: message.filter(|m| !m.is_empty()).map(str::to_owned) }),
        }
    }

    /// The broker's error code, if it answered with one.
    pub fn code(&self) -> Option<ResponseError> {
        match self {
            Self::Refused { error, .. } => Some(*error),
            _ => None,
        }
    }

    /// Whether the same call may succeed later, perhaps at another broker.
    pub fn is_retriable(&self) -> bool {
        match self {
            Self::Connect { .. } | Self::Disconnected { .. } | Self::TimedOut { .. } => true,
            Self::NotKafka { .. } | Self::Unsupported { .. } | Self::UnknownTopic(_) | Self::Wire(_) => false,
            Self::Tls { .. } | Self::Login { .. } | Self::CorruptBatch { .. } => false,
            Self::Refused { error, .. } => error.is_retriable(),
        }
    }
}

impl From<ResponseError> for ClientError {
    fn from(error: ResponseError) -> Self {
        Self::Refused { error, message: None }
    }
}

fn refusal(error: &ResponseError, message: &Option<String>) -> String {
    match message {
        Some(message) => format!("{message} ({error})"),
        None => format!("the broker answered {error}"),
    }
}
