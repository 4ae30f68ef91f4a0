//! What a node needs of the metadata log. Raft provides it, and the simulator has a model.

use std::sync::Arc;

use anyhow::Result;
use spool_config::Settings;
use spool_metadata::{Image, Refusal};
use tokio::sync::watch;
use uuid::Uuid;

use super::status::NodeStatus;
use crate::messages::{Answer, Ask};
use crate::storage::log_progress::LogProgress;
use crate::types::Version;

pub trait Consensus: Send + Sync + 'static {
    /// Identifies the current connection to the active controller.
    type Route: Send + Sync;

    fn node(&self) -> &LocalNode;

    /// The newest image that this node has applied.
    fn image(&self) -> Arc<Image>;

    fn version(&self) -> Version;

    fn until_applied(&self, version: Version) -> impl Future<Output = ()> + Send;

    /// Waits for a leader if there is none. After `RequestTimedOut`, the request's outcome is unknown.
    fn ask(self: &Arc<Self>, ask: Ask) -> impl Future<Output = Result<Answer, Refusal>> + Send;

    fn routes(&self) -> watch::Receiver<Self::Route>;

    fn reaches_most_voters(&self) -> bool;

    /// Stands for no more elections, and hands the lead over if this node has it.
    fn resign(&self) -> impl Future<Output = ()> + Send;

    /// Runs the task until the log is closed.
    fn spawn_task(&self, task: impl Future<Output = ()> + Send + 'static);

    /// Has the node stop.
    fn end(&self, outcome: Result<()>);
}

/// This process, as a member of the cluster.
pub struct LocalNode {
    pub(crate) settings: Settings,
    pub(crate) process: Uuid,
    /// No other node can reach this one, nor it any other.
    pub(crate) is_alone: bool,
    pub(crate) status: Arc<NodeStatus>,
    pub(crate) log_progress: Arc<LogProgress>,
    /// The version of the newest image that every shard has.
    pub(crate) published: watch::Sender<Version>,
}

impl LocalNode {
    pub fn new(settings: &Settings, process: Uuid, is_alone: bool, log_progress: Arc<LogProgress>) -> Self {
        let status = Arc::new(NodeStatus::new(settings.node_id, is_alone));
        Self { settings: settings.clone(), process, is_alone, status, log_progress, published: Default::default() }
    }

    pub(crate) async fn until_published(&self, version: Version) {
        self.published.subscribe().wait_for(|published| *published >= version).await.map(drop).ok();
    }
}
