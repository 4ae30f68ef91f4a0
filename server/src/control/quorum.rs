//! The Raft group that holds the metadata log. This node is its only voter.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{Config, EmptyNode, Raft, RaftNetworkFactory, RaftNetworkV2, ServerState, SnapshotPolicy};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use uuid::Uuid;

use super::log_store::LogStore;
use super::state_machine::StateMachine;
use super::stored;
use crate::metadata::{Image, Record};

pub(super) const ENTRIES_PER_SNAPSHOT: u64 = 500;
/// Winning alone takes a few syncs, so only a stuck disk comes near this.
const ELECTION_LIMIT: Duration = Duration::from_secs(120);

openraft::declare_raft_types!(pub(super) Types: D = Records, R = (), Node = EmptyNode);

/// The content of a log entry or a snapshot.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Records(pub Vec<Record>);

impl fmt::Display for Records {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} metadata records", self.0.len())
    }
}

/// Runs on the tokio runtime that opened it.
pub struct Quorum {
    raft: Raft<Types, StateMachine>,
    images: watch::Receiver<Arc<Image>>,
}

impl Quorum {
    /// Opens or creates the log in `directory`, and returns once all that it holds is committed and applied.
    pub async fn open(directory: &Path, node_id: i32, directory_id: Uuid) -> Result<Self> {
        stored::create_directory(directory).map_err(stored::naming(directory))?;
        let has = |name| directory.join(name).exists();
        ensure!(has("log") || !has("snapshot"), "{} has a snapshot but no log; restore it", directory.display());
        let (log, machine) = (LogStore::open(directory)?, StateMachine::open(directory)?);
        let images = machine.images();
        let id = voter_id(node_id, directory_id);
        let raft = Raft::new(id, Arc::new(config().validate()?), NoPeers, log, machine).await?;
        if raft.is_initialized().await? {
            let is_voter = raft.with_raft_state(move |state| {
                state.membership_state.effective().membership().voter_ids().any(|voter| voter == id)
            });
            ensure!(is_voter.await?, "{} was written by another broker", directory.display());
            raft.trigger().elect(false).await?;
        } else {
            raft.initialize(BTreeMap::from([(id, EmptyNode::new())])).await?;
        }
        raft.wait(Some(ELECTION_LIMIT)).state(ServerState::Leader, "lead the metadata log").await?;
        // Leading proves nothing until a write of this term commits.
        raft.write_blank().await?;
        Ok(Self { raft, images })
    }

    pub fn image(&self) -> Arc<Image> {
        self.images.borrow().clone()
    }

    /// Makes the records durable as one entry, and applies them to the image.
    pub async fn commit(&self, records: Vec<Record>) -> Result<()> {
        self.raft.client_write(Records(records)).await.map(drop).context("cannot write the metadata log")
    }

    pub async fn close(self) -> Result<()> {
        self.raft.shutdown().await.context("cannot close the metadata log")
    }
}

/// Includes part of the directory's random id, so that a node whose disk was wiped is not the voter that it was.
fn voter_id(node_id: i32, directory_id: Uuid) -> u64 {
    u64::from(directory_id.as_fields().0) << 32 | u64::from(node_id.cast_unsigned())
}

fn config() -> Config {
    Config {
        // Without peers there is no heartbeat to send or miss, and an idle broker need not wake.
        enable_tick: false,
        enable_leader_restore: Some(false),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_PER_SNAPSHOT),
        max_in_snapshot_log_to_keep: 0,
        ..Config::default()
    }
}

/// The network of a quorum of one.
struct NoPeers;

fn no_peer<T, E: From<Unreachable<Types>>>() -> Result<T, E> {
    Err(Unreachable::from_string("this node has no peers").into())
}

impl RaftNetworkFactory<Types> for NoPeers {
    type Network = Self;

    async fn new_client(&mut self, _: u64, _: &EmptyNode) -> Self {
        Self
    }
}

impl RaftNetworkV2<Types> for NoPeers {
    type SnapshotData = Records;

    async fn append_entries(
        &mut self,
        _: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        no_peer()
    }

    async fn vote(&mut self, _: VoteRequest<Types>, _: RPCOption) -> Result<VoteResponse<Types>, RPCError<Types>> {
        no_peer()
    }

    async fn full_snapshot(
        &mut self,
        _: VoteOf<Types>,
        _: SnapshotOf<Types, Records>,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        no_peer()
    }
}
