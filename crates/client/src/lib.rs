//! A small blocking Kafka client, for the commands, the tests and loadgen's admin calls.

mod cluster;
mod connection;
mod error;
mod member;
mod offsets;
mod topics;

pub use cluster::{Cluster, Route};
pub use connection::{ClientOptions, Connection};
pub use error::ClientError;
pub use member::{Assignment, GroupMember};
pub use offsets::Offsets;
pub use topics::{NewTopic, Partition, Position, Topic};
