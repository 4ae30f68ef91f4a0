//! Runs the active controller whenever this node leads the Raft group.

use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{ClientWriteError, RaftError};
use openraft::{ReadPolicy, ServerState};
use spool_config::Settings;
use spool_metadata::Image;
use tokio::time::{sleep, timeout};

use super::probe;
use super::quorum::Quorum;
use crate::active::{Failure, Queue, Term};
use crate::messages::PATIENCE;
use crate::node::consensus::Consensus;
use crate::types::{Proposal, Version, Vote};

const RETRY: Duration = Duration::from_millis(20);

pub(super) async fn run(quorum: Arc<Quorum>, mut queue: Queue) {
    loop {
        tokio::select! {
            biased;
            () = quorum.until_view(|view| view.state == ServerState::Leader) => {}
            never = queue.decline_all(|| quorum.not_now()) => match never {},
        }
        let term = RaftTerm { quorum: &quorum, vote: quorum.view().vote };
        tokio::select! {
            _ = queue.serve(&term) => {}
            () = probe::watch_brokers(&quorum) => {}
        }
        queue.decline_put_off(|| quorum.not_now());
        sleep(RETRY).await;
    }
}

struct RaftTerm<'a> {
    quorum: &'a Quorum,
    vote: Vote,
}

impl Term for RaftTerm<'_> {
    fn settings(&self) -> &Settings {
        &self.quorum.plan.settings
    }

    fn image(&self) -> Arc<Image> {
        self.quorum.image()
    }

    fn version(&self) -> Version {
        self.quorum.version()
    }

    async fn append(&self, proposal: Proposal) -> Result<(), Failure> {
        let written = tokio::select! {
            biased;
            written = self.quorum.raft.client_write(proposal) => written,
            // The next leader usually commits the entry, or drops it, within moments.
            () = async { self.ended().await; sleep(Duration::from_secs(1)).await } => return Err(Failure::Unknown),
        };
        match written {
            Ok(response) if response.data => Ok(()),
            Ok(_) | Err(RaftError::APIError(ClientWriteError::ForwardToLeader(_))) => Err(Failure::NotWritten),
            Err(_) => Err(Failure::Unknown),
        }
    }

    async fn confirm(&self) -> Result<(), Failure> {
        let confirmed = timeout(PATIENCE, self.quorum.raft.ensure_linearizable(ReadPolicy::ReadIndex));
        let is_confirmed = matches!(confirmed.await, Ok(Ok(_))) && self.quorum.view().vote == self.vote;
        if is_confirmed { Ok(()) } else { Err(Failure::NotWritten) }
    }

    async fn ended(&self) {
        self.quorum.until_view(|view| view.vote != self.vote || view.state != ServerState::Leader).await;
    }
}
