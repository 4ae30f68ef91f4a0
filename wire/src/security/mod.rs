//! Encryption and authentication, as far as a client needs them. Brokers are clients of each other.

mod protocol;

pub use protocol::SecurityProtocol;
