//! When this node stands for election, and whose votes and candidacies it accepts.
//!
//! Raft assumes that votes are quick and that no node forgets. A slow disk breaks the first assumption, and a node that
//! was restored from an older copy of its disk breaks the second.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use openraft::raft::{AppendEntriesRequest, VoteRequest};
use tokio::time::{sleep, timeout};

use super::uplink::Route;
use crate::Quorum;
use crate::net::Hello;
use crate::types::Types;

pub(super) const STALL_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// An election takes the candidate's write, a voter's, and the new leader's first entry.
const WRITES_PER_ELECTION: u32 = 4;
const LONGEST_BACKOFF_MS: u64 = 8000;
/// Voters that are started together meet within this time, and learn how far the log was committed.
const MEETING_TIME: Duration = Duration::from_secs(3);

impl Quorum {
    /// Keeps Raft from starting a new election while the last may still succeed. Each failed election doubles the wait,
    /// since the other voters' disks may be the slow ones.
    pub(crate) async fn pace_elections(self: Arc<Self>) {
        let (mut term, mut failures) = (0, 0);
        loop {
            let vote = self.view().vote;
            let changed = || self.until_view(|view| view.vote != vote);
            if vote.committed {
                failures = 0;
            } else if std::mem::replace(&mut term, vote.leader_id.term) != term {
                self.allow_elections(false);
                self.flush().await.ok();
                let backoff_ms = if failures == 0 { 0 } else { (1000 << failures.min(4)).min(LONGEST_BACKOFF_MS) };
                let backoff = Duration::from_millis(fastrand::u64(backoff_ms / 2..=backoff_ms));
                timeout(self.log.progress.last_write() * WRITES_PER_ELECTION + backoff, changed()).await.ok();
                failures += 1;
                self.allow_elections(true);
            }
            changed().await;
        }
    }

    /// A leader with a stalled disk cannot commit anything, yet its heartbeats would keep the others from replacing it.
    pub(crate) async fn step_down_when_stalled(self: Arc<Self>) {
        loop {
            sleep(STALL_CHECK_INTERVAL).await;
            if self.must_not_lead() && self.raft.is_leader() {
                tracing::warn!("giving up the lead of the metadata quorum: this node's disk is full or stalled");
                self.raft.runtime_config().heartbeat(false);
                self.allow_elections(false);
                self.hand_over().await;
                self.flush().await.ok();
                self.raft.runtime_config().heartbeat(true);
                self.allow_elections(true);
            }
        }
    }

    pub(super) fn must_not_lead(&self) -> bool {
        self.log.progress.is_stalled() && self.voters().len() > 1
    }

    pub(crate) fn stop_standing(&self) {
        self.is_leaving.store(true, Relaxed);
        self.allow_elections(false);
    }

    fn allow_elections(&self, is_allowed: bool) {
        let may_stand = self.plan.settings.cluster.is_controller && !self.is_leaving.load(Relaxed);
        self.raft.runtime_config().elect(is_allowed && may_stand);
    }

    /// Rejects candidates that may lack committed entries. If no node has lost data, this only delays an election.
    pub(crate) fn check_candidate(&self, candidate: &Hello, request: &VoteRequest<Types>) -> Result<()> {
        let links = self.peers.watch().borrow().clone();
        let committed = links.iter().filter_map(|link| link.peer.committed).max();
        ensure!(committed <= request.last_log_id, "another node has committed entries that the candidate lacks");
        self.peers.check_not_restored(candidate)?;
        let is_absent = |id| id != self.plan.id && self.peers.open_link(id).is_none();
        let is_starting = |since: Instant| since == self.opened_at && since.elapsed() < MEETING_TIME;
        let has_just_started = matches!(*self.route.borrow(), Route::Lost(since) if is_starting(since));
        ensure!(!has_just_started || !self.voters().into_iter().any(is_absent), "other voters may be starting");
        Ok(())
    }

    /// Rejects a leader whose entries differ from those that this node has committed. Raft itself does not check that.
    pub(crate) fn check_history(&self, request: &AppendEntriesRequest<Types>) -> Result<()> {
        let mut ids = request.prev_log_id.into_iter().chain(request.entries.iter().map(|entry| entry.log_id));
        ensure!(
            request.vote < self.view().vote || !ids.any(|id| self.log_reader.has_committed_other_than(id)),
            "the quorum's leader has other entries than those that this node has committed, so some voter was restored \
             from an older copy of its disk. This node's data is unchanged. Keep the history of either side, and empty \
             the nodes of the other"
        );
        Ok(())
    }
}
