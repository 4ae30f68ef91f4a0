//! Who receives the metadata log, and who votes. All of this runs on the leader.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ClientWriteError, RaftError};
use openraft::{ChangeMembers, Instant as _, LinearizerOption, LogIdOptionExt};
use spool_metadata::{FeatureLevel, Record, Refusal};
use tokio::time::timeout;

use crate::Quorum;
use crate::messages::{Declined, MemberStatus, QuorumStatus, VoterKey};
use crate::net::{Hello, Request};
use crate::node::consensus::Consensus;
use crate::types::{Member, Proposal, RaftId, node_id, raft_id};

const RIVAL_TIMEOUT: Duration = Duration::from_secs(2);
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(2);
/// A new voter that is further behind would hold up commits.
const MAX_LAG_ENTRIES: u64 = 16;

fn refuse<T>(error: ResponseError, message: String) -> Result<T, Declined> {
    Err(Declined::Refused(Refusal::new(error, message)))
}

impl Quorum {
    /// Makes the node a learner, and a voter when that is due. Every node requests this each second.
    pub(crate) async fn admit(&self, node: &Hello, is_listed: bool) -> Result<(), Declined> {
        self.require_majority().await?;
        self.refuse_if_duplicate(node).await?;
        self.refuse_if_outdated(node)?;
        let is_known = self.view().membership_config.get_node(&node.id) == Some(&node.member);
        let _turn = match self.changing_members.try_lock() {
            Ok(turn) => turn,
            Err(_) if is_known => return Ok(()),
            Err(_) => self.changing_members.lock().await,
        };
        if !is_known {
            self.refuse_if_outdated(node)?;
            self.change(ChangeMembers::SetNodes(BTreeMap::from([(node.id, node.member.clone())]))).await?;
        }
        // The node is admitted. Whatever fails from here on is retried at its next request.
        self.raise_feature_level().await.ok();
        if node.id == self.plan.id {
            self.tidy().await.ok();
        } else {
            self.promote_if_due(node, is_listed).await.ok();
        }
        Ok(())
    }

    pub(crate) async fn add_voter(&self, key: VoterKey) -> Result<(), Declined> {
        self.require_majority().await?;
        let (_turn, node) = (self.changing_members.lock().await, key.node_id);
        let mut voters = self.voters();
        if voters.iter().any(|voter| node_id(*voter) == node) {
            return refuse(ResponseError::DuplicateVoter, format!("Node {node} is a voter already."));
        }
        let Some((id, member)) = self.member(key).filter(|(id, _)| self.peers.open_link(*id).is_some()) else {
            let message = format!("Node {node} with that directory id is not following the quorum. Start it first.");
            return refuse(ResponseError::InvalidRequest, message);
        };
        if member.address.is_none() {
            return refuse(ResponseError::InvalidRequest, format!("Node {node} lacks the controller role."));
        }
        if !self.is_caught_up(id) {
            return Err(Declined::NotNow(None));
        }
        voters.insert(id);
        self.set_voters(voters).await
    }

    pub(crate) async fn remove_voter(&self, key: VoterKey) -> Result<(), Declined> {
        self.require_majority().await?;
        let (_turn, node) = (self.changing_members.lock().await, key.node_id);
        let mut voters = self.voters();
        if !self.member(key).is_some_and(|(id, _)| voters.remove(&id)) {
            return refuse(ResponseError::VoterNotFound, format!("Node {node} with that directory id is not a voter."));
        }
        if voters.is_empty() {
            return refuse(ResponseError::InvalidRequest, format!("Node {node} is the only voter."));
        }
        self.set_voters(voters).await
    }

    pub(crate) async fn status(&self) -> Result<QuorumStatus, Declined> {
        self.require_majority().await?;
        let (metrics, now_ms) = (self.raft.metrics().borrow_watched().clone(), chrono::Utc::now().timestamp_millis());
        let (voters, answers) = (self.voters(), metrics.heartbeat.unwrap_or_default());
        let describe = |(id, member): (&RaftId, &Member)| {
            let silence = answers.get(id).and_then(|time| Some(time.as_ref()?.elapsed().as_millis() as i64));
            MemberStatus {
                node_id: node_id(*id),
                member: member.clone(),
                is_voter: voters.contains(id),
                entries: self.entries_at(*id),
                last_answer_ms: if *id == self.plan.id { Some(now_ms) } else { silence.map(|ms| now_ms - ms) },
            }
        };
        let mut members: Vec<MemberStatus> = metrics.membership_config.nodes().map(describe).collect();
        members.sort_by_key(|member| member.node_id);
        let (leader_id, committed) = (self.plan.settings.node_id, metrics.local_committed.next_index());
        Ok(QuorumStatus { leader_id, term: metrics.current_term, committed, members })
    }

    /// If this node leads, passes that to the voter with the longest log, and waits a short while for it to take over.
    pub async fn hand_over(&self) {
        let others = self.voters().into_iter().filter(|id| self.peers.open_link(*id).is_some());
        let successor = others.max_by_key(|id| self.entries_at(*id));
        if let Some(successor) = successor.filter(|_| self.raft.is_leader())
            && self.raft.trigger().transfer_leader(successor).await.is_ok()
        {
            let replaced = self.until_view(|view| view.current_leader.is_some_and(|id| id != self.plan.id));
            timeout(TRANSFER_TIMEOUT, replaced).await.ok();
        }
    }

    /// The members that will vote once any change in progress is complete.
    pub(crate) fn voters(&self) -> BTreeSet<RaftId> {
        self.view().membership_config.get_joint_config().last().cloned().unwrap_or_default()
    }

    pub(crate) fn reaches_most_of(&self, voters: &BTreeSet<RaftId>) -> bool {
        let reached = voters.iter().filter(|id| **id == self.plan.id || self.peers.open_link(**id).is_some());
        reached.count() * 2 > voters.len()
    }

    /// A recent response from a majority is enough here, since safety does not depend on this check.
    async fn require_majority(&self) -> Result<(), Declined> {
        self.raft.ensure_linearizable(LinearizerOption::new(None, true)).await.map(drop).map_err(|_| self.not_now())
    }

    /// Of two running processes with one `node.id`, the existing member stays, or else the one that connected first.
    async fn refuse_if_duplicate(&self, node: &Hello) -> Result<(), Declined> {
        let refuse_for = |rival: &Member| {
            let place = rival.address.as_ref().map(|address| format!(" at {address}")).unwrap_or_default();
            let message = format!(
                "node.id={} is in use by a running node{place}. Give this node an id of its own, or stop that one",
                node.node_id()
            );
            refuse(ResponseError::DuplicateBrokerRegistration, message)
        };
        if node.node_id() == self.plan.settings.node_id {
            return if node.process == self.plan.process { Ok(()) } else { refuse_for(&self.plan.member) };
        }
        let members = self.view().membership_config;
        if members.get_node(&node.id).is_none() {
            let namesakes: Vec<_> = members.nodes().filter(|(id, _)| node_id(**id) == node.node_id()).collect();
            for (id, member) in namesakes {
                timeout(RIVAL_TIMEOUT, self.peers.link(*id, member)).await.ok();
            }
        }
        let mut links = self.peers.links_of(node.node_id());
        links.sort_by_key(|link| members.get_node(&link.peer.id).is_none());
        let Some(rival) = links.into_iter().next().filter(|first| first.peer.process != node.process) else {
            return Ok(());
        };
        match timeout(RIVAL_TIMEOUT, rival.call::<()>(&Request::Ping)).await {
            Ok(Ok(())) => refuse_for(&rival.peer.member),
            // Retry later: by then the other process has responded, or its link has timed out.
            _ => Err(Declined::NotNow(None)),
        }
    }

    fn refuse_if_outdated(&self, node: &Hello) -> Result<(), Declined> {
        let (FeatureLevel(supported), FeatureLevel(needed)) = (node.feature_level, self.image().feature_level);
        if supported >= needed {
            return Ok(());
        }
        let message =
            format!("The cluster is at feature level {needed}, and this Spool supports {supported}. Upgrade it");
        refuse(ResponseError::UnsupportedVersion, message)
    }

    /// Turns new formats and messages on, once every member and every registered broker runs a release that has them.
    async fn raise_feature_level(&self) -> Result<(), Declined> {
        let (base, image, members) = (self.version(), self.image(), self.view().membership_config);
        let supports = |node| {
            let links = self.peers.links_of(node);
            let is_new = links.iter().all(|link| link.peer.feature_level >= FeatureLevel::SUPPORTED);
            node == self.plan.settings.node_id || (is_new && !links.is_empty())
        };
        let mut nodes = members.nodes().map(|(id, _)| node_id(*id)).chain(image.brokers().map(|broker| broker.id));
        if image.feature_level < FeatureLevel::SUPPORTED && nodes.all(supports) {
            let records = vec![Record::FeatureLevel(FeatureLevel::SUPPORTED)];
            self.jobs.propose(self.plan.id, Proposal { base, records }).await?;
            if self.image().feature_level > image.feature_level && !image.cluster_id.is_empty() {
                tracing::info!("the cluster is now at feature level {}", FeatureLevel::SUPPORTED.0);
            }
        }
        Ok(())
    }

    /// A node that was emptied has forgotten its votes and entries, so it counts as a different voter. It replaces its
    /// old identity by a joint change, which a majority of the old voters must commit without it.
    async fn promote_if_due(&self, node: &Hello, is_listed: bool) -> Result<(), Declined> {
        let mut voters = self.voters();
        let is_new = !voters.contains(&node.id) && !self.applied.borrow().ever_voters.contains(&node.id);
        let count = voters.len();
        voters.retain(|voter| node_id(*voter) != node.node_id());
        let is_wanted = is_listed || voters.len() < count;
        // Until it has registered, it may be the old voter with its disk unmounted, which must keep its vote.
        let known = self.image().directories(node.node_id()).to_vec();
        let is_settled = known.is_empty() || known.iter().any(|directory| directory.id == node.member.directory_id);
        if is_new && is_wanted && is_settled && node.member.address.is_some() && self.is_caught_up(node.id) {
            voters.insert(node.id);
            self.set_voters(voters).await?;
        }
        Ok(())
    }

    /// Completes what an earlier leader left half done, and forgets the learners that have left.
    async fn tidy(&self) -> Result<(), Declined> {
        let (members, image) = (self.view().membership_config, self.image());
        if members.get_joint_config().len() > 1 {
            return self.change(ChangeMembers::ReplaceAllVoters(self.voters())).await;
        }
        if !self.voters().contains(&self.plan.id) {
            self.hand_over().await;
            return Ok(());
        }
        let is_serving = |id| {
            image
                .broker(node_id(id))
                .is_some_and(|broker| !broker.fenced && raft_id(broker.id, broker.directory_id) == id)
        };
        let has_left = |id: &RaftId| self.peers.open_link(*id).is_none() && !is_serving(*id);
        let left: BTreeSet<RaftId> = members.membership().non_write_voter_ids().filter(has_left).collect();
        if left.is_empty() { Ok(()) } else { self.change(ChangeMembers::RemoveNodes(left)).await }
    }

    async fn set_voters(&self, voters: BTreeSet<RaftId>) -> Result<(), Declined> {
        let nodes: BTreeSet<i32> = voters.iter().copied().map(node_id).collect();
        if !self.reaches_most_of(&voters) {
            let message = format!("Most of the voters {nodes:?} must be running, or the quorum would be lost.");
            return refuse(ResponseError::InvalidRequest, message);
        }
        self.change(ChangeMembers::ReplaceAllVoters(voters)).await?;
        tracing::info!("the voters are now nodes {nodes:?}");
        Ok(())
    }

    /// A voter that is removed goes on as a learner.
    async fn change(&self, change: ChangeMembers<RaftId, Member>) -> Result<(), Declined> {
        match self.raft.change_membership(change, true).await {
            Ok(_) => Ok(()),
            Err(RaftError::APIError(ClientWriteError::ChangeMembershipError(_))) => Err(Declined::NotNow(None)),
            Err(_) => Err(Declined::Unknown),
        }
    }

    fn member(&self, key: VoterKey) -> Option<(RaftId, Member)> {
        let id = raft_id(key.node_id, key.directory_id);
        let member = self.view().membership_config.get_node(&id).cloned();
        member.filter(|member| member.directory_id == key.directory_id).map(|member| (id, member))
    }

    fn entries_at(&self, id: RaftId) -> Option<u64> {
        let matched = *self.raft.metrics().borrow_watched().replication.as_ref()?.get(&id)?;
        matched.map(|last| last.index + 1)
    }

    fn is_caught_up(&self, id: RaftId) -> bool {
        self.entries_at(id).is_some_and(|entries| Some(entries + MAX_LAG_ENTRIES) >= self.entries_at(self.plan.id))
    }
}
