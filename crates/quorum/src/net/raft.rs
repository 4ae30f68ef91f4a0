//! Carries Raft's requests over the links.

use std::sync::Arc;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Peers, Request};
use crate::types::{Contents, Member, RaftId, Types, Vote};

/// The wire form of the response to an append, which openraft leaves to us.
#[derive(Serialize, Deserialize)]
pub enum Appended {
    Success,
    Conflict,
    HigherVote(Vote),
}

impl From<AppendResult<Types>> for Appended {
    fn from(result: AppendResult<Types>) -> Self {
        match result {
            Ok(_) => Self::Success,
            Err(AppendError::Conflict { .. }) => Self::Conflict,
            Err(AppendError::HigherVote(vote)) => Self::HigherVote(vote),
        }
    }
}

pub struct Network(pub Arc<Peers>);

impl RaftNetworkFactory<Types> for Network {
    type Network = Target;

    async fn new_client(&mut self, id: RaftId, member: &Member) -> Target {
        Target { peers: self.0.clone(), id, member: member.clone() }
    }
}

pub struct Target {
    peers: Arc<Peers>,
    id: RaftId,
    member: Member,
}

impl Target {
    /// Ignores Raft's timeout for appends, which is one heartbeat and too short for a slow disk. The link has its own.
    async fn call<R: DeserializeOwned, E: From<Unreachable<Types>>>(&self, request: Request) -> Result<R, E> {
        let call = async {
            let link = self.peers.link(self.id, &self.member).await?;
            if matches!(request, Request::Vote(_) | Request::PreVote(_)) {
                self.peers.check_not_restored(&link.peer)?;
            }
            link.call::<Result<R, String>>(&request).await?.map_err(anyhow::Error::msg)
        };
        call.await.map_err(|error| Unreachable::from_string(format!("{error:#}")).into())
    }
}

impl RaftNetworkV2<Types> for Target {
    type SnapshotData = Contents;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let previous = request.prev_log_id;
        let last = request.entries.last().map(|entry| entry.log_id).or(previous);
        match (self.call::<_, RPCError<Types>>(Request::Append(request)).await?, previous) {
            (Appended::Success, _) => Ok(Ok(last)),
            (Appended::Conflict, Some(log_id)) => Ok(Err(AppendError::Conflict { log_id, hint: None })),
            (Appended::Conflict, None) => Err(Unreachable::from_string("a conflict with no earlier entry").into()),
            (Appended::HigherVote(vote), _) => Ok(Err(AppendError::HigherVote(vote))),
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(Request::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(Request::PreVote(request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, Contents>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            reply = self.call(Request::Snapshot(vote, snapshot.meta, snapshot.snapshot)) => reply,
            closed = cancel => Err(closed.into()),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call(Request::Transfer(request)).await
    }
}
