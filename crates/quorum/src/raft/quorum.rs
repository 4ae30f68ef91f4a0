//! This node's part in the Raft group that holds the metadata log.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use futures::FutureExt;
use openraft::async_runtime::WatchReceiver;
use openraft::metrics::RaftServerMetrics;
use openraft::{Config, Raft, Snapshot, SnapshotPolicy};
use spool_config::Settings;
use spool_metadata::{Image, Refusal};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;

use super::uplink::Route;
use super::{leader, trim};
use crate::active;
use crate::messages::{Answer, Ask, Declined, Outcome};
use crate::net::{Hello, Incoming, Network, Peers, Request};
use crate::node::consensus::{Consensus, LocalNode};
use crate::plan::Plan;
use crate::storage::disk::RealFiles;
use crate::storage::log_store::{LogReader, LogStore};
use crate::storage::log_writer::LogWriter;
use crate::storage::state_machine::{Applied, StateMachine};
use crate::storage::{stored, two_copies};
use crate::types::{Types, Version};

pub(crate) const ENTRIES_PER_SNAPSHOT: u64 = 500;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// Runs on the tokio runtime that opened it, until it is closed.
pub struct Quorum {
    pub(crate) plan: Arc<Plan>,
    pub(crate) raft: Raft<Types, StateMachine>,
    pub(crate) peers: Arc<Peers>,
    pub(crate) applied: watch::Receiver<Applied>,
    pub(crate) route: watch::Sender<Route>,
    pub(crate) node: LocalNode,
    pub(crate) jobs: active::Jobs,
    /// Raft takes one change of members at a time.
    pub(crate) changing_members: tokio::sync::Mutex<()>,
    pub(crate) log: LogWriter,
    pub(crate) log_reader: LogReader,
    pub(crate) opened_at: Instant,
    pub(crate) is_leaving: AtomicBool,
    is_closed: watch::Sender<bool>,
    ending: watch::Sender<Option<Result<(), String>>>,
}

impl Quorum {
    /// Opens or creates the log in `directory`, and greets other nodes. It takes no part until [`Self::enter`].
    pub async fn open(
        directory: &Path,
        directory_id: uuid::Uuid,
        settings: &Settings,
        listener: Option<TcpListener>,
    ) -> Result<Arc<Self>> {
        if !directory.exists() {
            // The log holds users' credentials.
            let private = || std::fs::set_permissions(directory, Permissions::from_mode(0o700));
            stored::create_directory(directory).and_then(|()| private()).map_err(stored::naming(directory))?;
        }
        let has = |name| two_copies::exists(&directory.join(name));
        ensure!(has("log") || !has("snapshot"), "{} has a snapshot but no log; restore it", directory.display());
        let store = LogStore::open(Arc::new(RealFiles), directory)?;
        let (log, machine) = (store.writer(), StateMachine::open(Arc::new(RealFiles), directory, store.writer())?);
        let (plan, applied) = (Arc::new(Plan::new(settings, directory_id)), machine.subscribe());
        let (log_reader, opened_at) = (store.reader(), Instant::now());
        let (peers, requests) = Peers::new(plan.clone(), log_reader.clone(), applied.clone());
        let raft = Raft::new(plan.id, Arc::new(config(&plan).validate()?), Network(peers.clone()), store, machine);
        let (jobs, queue) = active::Jobs::new();
        let quorum = Arc::new(Self {
            raft: raft.await?,
            node: LocalNode::new(settings, plan.process, plan.is_alone(), log.progress.clone()),
            route: watch::Sender::new(Route::Lost(opened_at)),
            changing_members: Default::default(),
            is_closed: Default::default(),
            ending: Default::default(),
            plan,
            peers,
            applied,
            jobs,
            log,
            log_reader,
            opened_at,
            is_leaving: AtomicBool::new(false),
        });
        if let Some(listener) = listener {
            quorum.spawn(quorum.peers.clone().accept(listener));
        }
        quorum.spawn(quorum.clone().serve(requests));
        quorum.spawn(leader::run(quorum.clone(), queue));
        quorum.spawn(trim::run(quorum.clone(), quorum.log.file_bytes.clone()));
        quorum.spawn(quorum.clone().watch_raft());
        if !quorum.plan.is_alone() {
            quorum.spawn(quorum.clone().pace_elections());
            quorum.spawn(quorum.clone().step_down_when_stalled());
        }
        Ok(quorum)
    }

    /// Completes when the node must stop. Removal by an operator is not an error.
    pub async fn ended(&self) -> Result<()> {
        let ending = self.ending.subscribe().wait_for(Option::is_some).await?.clone();
        ending.unwrap_or(Ok(())).map_err(|reason| anyhow!(reason))
    }

    pub async fn close(&self) -> Result<()> {
        self.is_closed.send_replace(true);
        let close = async {
            self.raft.shutdown().await.context("cannot close the metadata log")?;
            self.peers.close();
            self.flush().await
        };
        tokio::time::timeout(CLOSE_TIMEOUT, close).await.context("the disk of the metadata log is full or stalled")?
    }

    pub(crate) async fn flush(&self) -> Result<()> {
        self.log.flushed().await.context("cannot write the metadata log")
    }

    /// The task gives `None` if the quorum is closed first. A panic in it ends the node.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Option<T>> {
        let (mut is_closed, ending) = (self.is_closed.subscribe(), self.ending.clone());
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = is_closed.wait_for(|is_closed| *is_closed) => None,
                outcome = AssertUnwindSafe(task).catch_unwind() => {
                    outcome.inspect_err(|_| drop(ending.send_replace(Some(Err("the controller panicked".into()))))).ok()
                }
            }
        })
    }

    /// The vote, the role, the leader and the members.
    pub(crate) fn view(&self) -> RaftServerMetrics<Types> {
        self.raft.server_metrics().borrow_watched().clone()
    }

    /// Never completes once Raft has stopped, which ends the node in any case.
    pub(crate) async fn until_view(&self, is_wanted: impl Fn(&RaftServerMetrics<Types>) -> bool) {
        let mut views = self.raft.server_metrics();
        while !is_wanted(&views.borrow_and_update()) {
            if views.changed().await.is_err() {
                std::future::pending().await
            }
        }
    }

    pub(crate) fn not_now(&self) -> Declined {
        let view = self.view();
        let leader = view.current_leader.filter(|id| *id != self.plan.id);
        Declined::NotNow(leader.and_then(|id| self.plan.address_of(id, view.membership_config.get_node(&id)?)))
    }

    async fn watch_raft(self: Arc<Self>) {
        let mut metrics = self.raft.metrics();
        while metrics.borrow_and_update().running_state.is_ok() && metrics.changed().await.is_ok() {}
        let failure = metrics.borrow_watched().running_state.clone().err();
        let cause = failure.map_or_else(|| anyhow!("Raft has stopped"), anyhow::Error::new);
        self.end(Err(cause.context("cannot write the metadata log")));
    }

    async fn serve(self: Arc<Self>, mut requests: mpsc::UnboundedReceiver<(Request, Incoming)>) {
        while let Some((request, incoming)) = requests.recv().await {
            self.spawn(self.clone().answer(request, incoming));
        }
    }

    async fn answer(self: Arc<Self>, request: Request, incoming: Incoming) {
        fn plain<T>(outcome: Result<T, impl ToString>) -> Result<T, String> {
            outcome.map_err(|error| error.to_string())
        }
        let raft = &self.raft;
        if let Request::Vote(vote) | Request::PreVote(vote) = &request
            && let refusal @ Err(_) = self.check_candidate(&incoming.link.peer, vote)
        {
            return incoming.answer(&plain(refusal));
        }
        if let Request::Append(append) = &request
            && let divergence @ Err(_) = self.check_history(append)
        {
            return self.end(divergence);
        }
        match request {
            Request::Ping => incoming.answer(&()),
            Request::Append(request) => {
                incoming.answer(&plain(raft.append_entries(request).await.map(crate::net::Appended::from)))
            }
            Request::Vote(request) => incoming.answer(&plain(raft.vote(request).await)),
            Request::PreVote(request) => incoming.answer(&plain(raft.pre_vote(request).await)),
            Request::Transfer(request) => incoming.answer(&plain(raft.handle_transfer_leader(request).await)),
            Request::Snapshot(vote, meta, snapshot) => {
                incoming.answer(&plain(raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await));
            }
            Request::Leader(ask) => {
                let outcome = self.clone().answer_as_leader(incoming.link.peer.clone(), ask).await;
                incoming.answer(&outcome);
            }
        }
    }

    pub(crate) async fn answer_as_leader(self: Arc<Self>, from: Hello, ask: Ask) -> Outcome {
        if !self.raft.is_leader() {
            return Err(self.not_now());
        }
        match ask {
            Ask::Control(request) => return self.jobs.control(request).await,
            Ask::Propose(proposal) => return self.jobs.propose(from.id, proposal).await,
            Ask::Describe => return self.status().await.map(Answer::Status),
            Ask::Join { is_listed } => self.admit(&from, is_listed).await?,
            Ask::AddVoter(key) => self.add_voter(key).await?,
            Ask::RemoveVoter(key) => self.remove_voter(key).await?,
        }
        Ok(Answer::Done(self.version()))
    }
}

impl Consensus for Quorum {
    type Route = Route;

    fn node(&self) -> &LocalNode {
        &self.node
    }

    fn image(&self) -> Arc<Image> {
        self.applied.borrow().image.clone()
    }

    fn end(&self, outcome: Result<()>) {
        let outcome = outcome.map_err(|error| format!("{error:#}"));
        self.ending.send_modify(|ending| *ending = ending.take().or(Some(outcome)));
    }

    fn version(&self) -> Version {
        self.applied.borrow().version
    }

    async fn until_applied(&self, version: Version) {
        if self.applied.clone().wait_for(|applied| applied.version >= version).await.is_err() {
            std::future::pending().await
        }
    }

    async fn ask(self: &Arc<Self>, ask: Ask) -> Result<Answer, Refusal> {
        self.ask_leader(ask).await
    }

    fn routes(&self) -> watch::Receiver<Route> {
        self.route.subscribe()
    }

    fn reaches_most_voters(&self) -> bool {
        self.reaches_most_of(&self.voters())
    }

    async fn resign(&self) {
        self.stop_standing();
        if self.reaches_most_voters() {
            self.hand_over().await;
        }
    }

    fn spawn_task(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn(task);
    }
}

/// A follower stands for election after three to four seconds of silence, which a busy machine does not reach. It does
/// not wait that long for a leader whose process is gone: see `uplink`.
fn config(plan: &Plan) -> Config {
    Config {
        heartbeat_interval: 500,
        election_timeout_min: 1000,
        election_timeout_max: 2000,
        enable_pre_vote: Some(true),
        enable_elect: plan.settings.cluster.is_controller,
        // Without peers there is no heartbeat to send or miss, and an idle broker need not wake for them.
        enable_tick: !plan.is_alone(),
        enable_leader_restore: Some(false),
        // A follower that was restored from an older copy gets its entries again.
        allow_log_reversion: Some(true),
        backoff: Some("20ms 40ms ...500ms".into()),
        max_payload_entries: 32,
        install_snapshot_timeout: 120_000,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_PER_SNAPSHOT),
        max_in_snapshot_log_to_keep: 32,
        ..Config::default()
    }
}
