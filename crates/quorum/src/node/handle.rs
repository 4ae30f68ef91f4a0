//! A shard's handle to the active controller, whichever node that runs on.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use futures::channel::mpsc;
use kafka_protocol::ResponseError;
use spool_engine::PartitionId;
use spool_metadata::controller::{ControllerResponse, Request};
use spool_metadata::{Draft, Image, IsrChange, LogReport, NewTopic, Refusal, Topic, new_public_id};
use spool_runtime::reply;
use uuid::Uuid;

use super::consensus::LocalNode;
use super::inbox::{Change, Drafting, Inbox, Question};
use super::status::NodeStatus;
use crate::messages::{Answer, Ask, QuorumStatus, VoterKey, timed_out, unexpected};
use crate::storage::log_progress::LogProgress;

/// Each call returns once its change is committed and every shard of this broker has the new image.
#[derive(Clone, Debug)]
pub struct Controller {
    /// Both channels are bounded in effect by the requests that each connection may have in flight. Once the inbox is
    /// gone, a request is dropped, which cancels its response.
    changes: mpsc::UnboundedSender<Box<dyn Change>>,
    questions: mpsc::UnboundedSender<Question>,
    status: Arc<NodeStatus>,
    log_progress: Arc<LogProgress>,
}

fn stopping<T>(_: impl Sized) -> Result<T, Refusal> {
    Err(timed_out("The broker is stopping."))
}

impl Controller {
    pub fn new(node: &LocalNode) -> (Self, Inbox) {
        let (changes, questions) = (mpsc::unbounded(), mpsc::unbounded());
        let inbox = Inbox { changes: changes.1, questions: questions.1 };
        let (status, log_progress) = (node.status.clone(), node.log_progress.clone());
        (Self { changes: changes.0, questions: questions.0, status, log_progress }, inbox)
    }

    /// The node that leads the quorum, if this one is in touch with it.
    pub fn active_id(&self) -> Option<i32> {
        self.status.active_id()
    }

    /// Whether this broker holds its *lease*: the time after a heartbeat in which the controller will not fence it, and
    /// so will not replace it as any partition's leader.
    pub fn has_lease(&self, now: Instant) -> bool {
        self.status.has_lease(now)
    }

    /// Whether the disk that holds this node's metadata has stopped taking writes.
    pub fn is_log_stalled(&self) -> bool {
        self.log_progress.is_stalled()
    }

    /// Makes [`Self::is_log_stalled`] use a shorter timeout for a while.
    pub fn note_stalled_data_directory(&self) {
        self.log_progress.suspect();
    }

    /// Whether this broker has known for a while of newer metadata than its shards have.
    pub fn is_behind(&self, now: Instant) -> bool {
        self.status.is_behind(now)
    }

    /// Runs `change` on the newest metadata and commits what it did. If another change comes between, a copy of it runs
    /// again. An error means that the outcome is unknown.
    pub async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Draft) -> T + Clone + Send + 'static,
    ) -> Result<T, Refusal> {
        let (reply, answer) = reply::channel();
        self.changes.unbounded_send(Box::new(Drafting { change, outcome: None, reply })).ok();
        answer.await.unwrap_or_else(stopping)
    }

    /// Runs `change` for each item, in one commit, and returns the outcomes in order.
    pub async fn change_each<I: Clone + Send + 'static, T: Send + 'static>(
        &self,
        items: Vec<Result<I, Refusal>>,
        validate_only: bool,
        change: impl Fn(&mut Draft, I) -> Result<T, Refusal> + Clone + Send + 'static,
    ) -> Vec<Result<T, Refusal>> {
        if items.iter().all(Result::is_err) {
            return items.into_iter().filter_map(Result::err).map(Err).collect();
        }
        let count = items.len();
        let change_all = move |draft: &mut Draft| items.into_iter().map(|item| change(draft, item?)).collect();
        let outcomes = self.change(move |draft| draft.attempt(validate_only, change_all)).await;
        outcomes.unwrap_or_else(|refusal| (0..count).map(|_| Err(refusal.clone())).collect())
    }

    /// A block of producer ids that no broker has had or will have.
    pub async fn allocate_producer_ids(&self) -> Result<Range<i64>, Refusal> {
        self.change(|draft| draft.allocate_producer_ids()).await
    }

    /// Returns the topic, after creating it if there is none of that name.
    pub async fn ensure_topic(
        &self,
        name: &str,
        partitions: i32,
        configs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<Arc<Topic>, Refusal> {
        let configs = configs.into_iter().map(|(name, value)| (name.into(), Some(value.into()))).collect();
        let new = NewTopic { partitions, configs, ..NewTopic::with_defaults(name) };
        self.change(|draft| ensure_topic(draft, new)).await?
    }

    /// The outcome of each change, in order. If the whole request fails, the outcomes are unknown.
    pub async fn alter_isr(&self, changes: Vec<IsrChange>) -> Result<Vec<Result<(), ResponseError>>, Refusal> {
        let (node_id, epoch) = (self.status.node_id, self.status.broker_epoch());
        let outcome = |code| ResponseError::try_from_code(code).map_or(Ok(()), Err);
        match self.control(Request::AlterIsr { node_id, epoch, changes }).await? {
            ControllerResponse::IsrAltered(codes) => Ok(codes.into_iter().map(outcome).collect()),
            other => Err(unexpected(&other)),
        }
    }

    /// Says that this broker's logs of these partitions are offline.
    pub async fn report_failed(&self, partitions: Vec<PartitionId>) -> Result<(), Refusal> {
        let (node_id, epoch) = (self.status.node_id, self.status.broker_epoch());
        self.control(Request::ReplicasFailed { node_id, epoch, partitions: as_pairs(partitions) }).await.map(drop)
    }

    /// Says that this broker's logs of these partitions are on a disk that is full or stalled.
    pub async fn report_sick(&self, partitions: Vec<PartitionId>) -> Result<(), Refusal> {
        let (node_id, epoch) = (self.status.node_id, self.status.broker_epoch());
        self.control(Request::ReplicasSick { node_id, epoch, partitions: as_pairs(partitions) }).await.map(drop)
    }

    pub async fn report_logs(&self, reports: Vec<LogReport>) -> Result<(), Refusal> {
        let (node_id, epoch) = (self.status.node_id, self.status.broker_epoch());
        self.control(Request::ReportLogs { node_id, epoch, reports }).await.map(drop)
    }

    /// Says that the leaders in these epochs lack records that this broker knows to be committed.
    pub async fn report_lacking_leaders(&self, leader_epochs: BTreeMap<PartitionId, i32>) -> Result<(), Refusal> {
        let (node_id, epoch) = (self.status.node_id, self.status.broker_epoch());
        let partitions = leader_epochs.into_iter().map(|(id, led_in)| (id.topic, id.partition, led_in)).collect();
        self.control(Request::LeadersLackRecords { node_id, epoch, partitions }).await.map(drop)
    }

    pub async fn describe_quorum(&self) -> Result<QuorumStatus, Refusal> {
        match self.ask(Ask::Describe).await? {
            Answer::Status(status) => Ok(status),
            other => Err(unexpected(&other)),
        }
    }

    pub async fn add_voter(&self, image: &Image, cluster_id: Option<&str>, key: VoterKey) -> Result<(), Refusal> {
        require_cluster(image, cluster_id)?;
        self.ask(Ask::AddVoter(key)).await.map(drop)
    }

    pub async fn remove_voter(&self, image: &Image, cluster_id: Option<&str>, key: VoterKey) -> Result<(), Refusal> {
        require_cluster(image, cluster_id)?;
        self.ask(Ask::RemoveVoter(key)).await.map(drop)
    }

    async fn control(&self, request: Request) -> Result<ControllerResponse, Refusal> {
        match self.ask(Ask::Control(request)).await? {
            Answer::Decided(decision) => decision.outcome,
            other => Err(unexpected(&other)),
        }
    }

    async fn ask(&self, ask: Ask) -> Result<Answer, Refusal> {
        let (reply, answer) = reply::channel();
        self.questions.unbounded_send((ask, reply)).ok();
        answer.await.unwrap_or_else(stopping)
    }
}

fn as_pairs(partitions: Vec<PartitionId>) -> Vec<(Uuid, i32)> {
    partitions.into_iter().map(|id| (id.topic, id.partition)).collect()
}

fn require_cluster(image: &Image, cluster_id: Option<&str>) -> Result<(), Refusal> {
    let Some(other) = cluster_id.filter(|id| *id != image.cluster_id) else { return Ok(()) };
    let message = format!("The request is for cluster {other:.100}, but this is cluster {}.", image.cluster_id);
    Err(Refusal::new(ResponseError::InconsistentClusterId, message))
}

pub fn ensure_topic(draft: &mut Draft, new: NewTopic) -> Result<Arc<Topic>, Refusal> {
    match draft.image().topic(&new.name) {
        Some(topic) => Ok(topic.clone()),
        None => draft.create_topic(new_public_id(), new),
    }
}
