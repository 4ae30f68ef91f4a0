//! What Raft is told about our log entries and nodes.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use spool_metadata::Record;
use uuid::Uuid;

openraft::declare_raft_types!(pub Types: D = Proposal, R = bool, Node = Member);

pub(crate) type Vote = openraft::type_config::alias::VoteOf<Types>;

/// Includes part of the directory's random id, so that a node whose disk was wiped counts as a different voter.
pub type RaftId = u64;

pub(crate) fn raft_id(node_id: i32, directory_id: Uuid) -> RaftId {
    u64::from(directory_id.as_fields().0) << 32 | u64::from(node_id.cast_unsigned())
}

pub(crate) fn node_id(id: RaftId) -> i32 {
    (id as u32).cast_signed()
}

/// Names an image by the index of the last entry that changed it.
pub type Version = u64;

/// A log entry. Its records were checked against one image, so they apply to that one or not at all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proposal {
    pub base: Version,
    pub records: Vec<Record>,
}

impl fmt::Display for Proposal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} metadata records", self.records.len())
    }
}

/// The content of a snapshot.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Contents {
    pub version: Version,
    pub records: Vec<Record>,
    pub ever_voters: BTreeSet<RaftId>,
}

/// A node that receives the metadata log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// The id of the directory that holds the node's metadata log.
    pub directory_id: Uuid,
    /// The node's controller listener. A node without one is reached over the connections that it opens itself.
    pub address: Option<Address>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(formatter, "[{host}]:{port}") } else { write!(formatter, "{host}:{port}") }
    }
}
