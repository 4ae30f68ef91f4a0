//! The protocol of the controller listener. `docs/operating/cluster.md` has its outline.

mod frame;
mod link;
mod peers;
mod raft;
mod secure;

use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf};
use serde::{Deserialize, Serialize};
use spool_metadata::FeatureLevel;
use uuid::Uuid;

pub(crate) use self::link::{Incoming, Link};
pub(crate) use self::peers::{Peers, Unmet};
pub(crate) use self::raft::{Appended, Network};
use super::messages::Ask;
use super::types::{Contents, Member, RaftId, Types, Vote, node_id};

/// What each side of a new connection says of itself. The connection stays open only within one cluster.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hello {
    /// `None` until the node has formed or joined a cluster.
    pub cluster_id: Option<String>,
    pub id: RaftId,
    pub member: Member,
    /// New at every start.
    pub process: Uuid,
    /// The highest feature level that the node supports.
    #[serde(default)]
    pub feature_level: FeatureLevel,
    /// The last entry that the node knew to be committed when it connected.
    #[serde(default)]
    pub committed: Option<LogIdOf<Types>>,
    /// The epoch of the node's latest registration, according to its own copy of the metadata when it connected.
    #[serde(default)]
    pub broker_epoch: Option<i64>,
}

impl Hello {
    pub fn node_id(&self) -> i32 {
        node_id(self.id)
    }

    /// Whether this is another process of the same cluster.
    pub fn is_fellow_of(&self, other: &Self) -> bool {
        self.process != other.process && self.cluster_id.is_some() && self.cluster_id == other.cluster_id
    }
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Ping,
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Snapshot(Vote, SnapshotMetaOf<Types>, Contents),
    Transfer(TransferLeaderRequest<Types>),
    Leader(Ask),
}
