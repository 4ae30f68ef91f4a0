//! The model of Raft: a log that loses nothing, whose leader comes and goes, and which each broker hears of late.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use futures::channel::oneshot;
use spool_config::Settings;
use spool_metadata::controller::Request;
use spool_metadata::{Draft, Image, Record, Refusal};
use spool_quorum::active::{Failure, Jobs, Term};
use spool_quorum::messages::{Answer, Ask, Declined, Outcome, PATIENCE, no_quorum};
use spool_quorum::{Consensus, LocalNode, Proposal, Version};
use spool_runtime::control_thread::{sleep, timeout};
use spool_runtime::simulation::{self, Host, Network, Scheduler};
use tokio::sync::watch;

pub const QUORUM: Host = 100;
const ROUND_TRIP: Duration = Duration::from_millis(2);
const RETRY: Duration = Duration::from_millis(50);

#[derive(Clone, Default)]
pub struct Metadata {
    pub version: Version,
    pub image: Arc<Image>,
}

pub struct Quorum {
    settings: Settings,
    committed: watch::Sender<Metadata>,
    /// Changes with each election. Even numbers have a leader.
    term: watch::Sender<u64>,
    jobs: Jobs,
    /// Keeps the requests to change an ISR on their way, even if their senders die.
    pub holds_isr_changes: watch::Sender<bool>,
    pub held: AtomicUsize,
    /// Sees the images before and after each committed record.
    pub check: Mutex<fn(&Image, &Image)>,
}

impl Quorum {
    pub fn start(scheduler: &Scheduler, settings: Settings) -> Arc<Self> {
        let (jobs, mut queue) = Jobs::new();
        let (committed, term, holds_isr_changes, held) = Default::default();
        let quorum =
            Arc::new(Self { settings, committed, term, jobs, holds_isr_changes, held, check: Mutex::new(|_, _| ()) });
        let this = quorum.clone();
        scheduler.spawn_on(QUORUM, async move {
            loop {
                tokio::select! {
                    biased;
                    () = until(&this.term, |term| term.is_multiple_of(2)) => {}
                    never = queue.decline_all(|| Declined::NotNow(None)) => match never {},
                }
                let number = *this.term.borrow();
                queue.serve(&ModelTerm { quorum: &this, number }).await.ok();
                queue.decline_put_off(|| Declined::NotNow(None));
            }
        });
        quorum
    }

    pub fn metadata(&self) -> Metadata {
        self.committed.borrow().clone()
    }

    /// Commits a change without a broker's help.
    pub fn change<T>(&self, change: impl FnOnce(&mut Draft) -> T) -> T {
        let mut draft = Draft::new(self.metadata().image, &self.settings);
        let outcome = change(&mut draft);
        self.commit(draft.into_records());
        outcome
    }

    /// All that the controller knew is gone when it loses its leader.
    pub fn set_has_leader(&self, has_leader: bool) {
        self.term.send_if_modified(|term| {
            let changes = term.is_multiple_of(2) != has_leader;
            *term += u64::from(changes);
            changes
        });
    }

    /// As the leader's probe does, truly or not.
    pub fn report_closed_port(self: &Arc<Self>, node_id: i32) {
        let (this, epoch) = (self.clone(), self.metadata().image.broker_epoch(node_id));
        on_quorum(async move { drop(this.jobs.control(Request::PortClosed { node_id, epoch }).await) });
    }

    fn commit(&self, records: Vec<Record>) {
        let Metadata { version, image: before } = self.metadata();
        let mut image = Image::clone(&before);
        for record in records {
            let earlier = image.clone();
            image.apply(record);
            self.check.lock().unwrap()(&earlier, &image);
        }
        image.topics_changed_since(&before).for_each(|topic| tracing::debug!("{}: {:?}", topic.name, topic.partitions));
        self.committed.send_replace(Metadata { version: version + 1, image: Arc::new(image) });
    }

    async fn answer(&self, from: Host, ask: Ask) -> Outcome {
        Network::travel(from, QUORUM).await;
        if matches!(ask, Ask::Control(Request::AlterIsr { .. })) && *self.holds_isr_changes.borrow() {
            self.held.fetch_add(1, Relaxed);
            until(&self.holds_isr_changes, |holds| !holds).await;
        }
        let outcome = match ask {
            Ask::Control(request) => self.jobs.control(request).await,
            Ask::Propose(proposal) => self.jobs.propose(from.into(), proposal).await,
            other => unreachable!("the model has no voters to ask {other:?} of"),
        };
        Network::travel(QUORUM, from).await;
        outcome
    }
}

struct ModelTerm<'a> {
    quorum: &'a Quorum,
    number: u64,
}

impl Term for ModelTerm<'_> {
    fn settings(&self) -> &Settings {
        &self.quorum.settings
    }

    fn image(&self) -> Arc<Image> {
        self.quorum.metadata().image
    }

    fn version(&self) -> Version {
        self.quorum.metadata().version
    }

    async fn append(&self, proposal: Proposal) -> Result<(), Failure> {
        let is_leader = self.confirm().await.is_ok();
        if proposal.base != self.version() {
            return Err(Failure::NotWritten);
        }
        // The next leader may or may not have the entry.
        if is_leader || fastrand::bool() {
            self.quorum.commit(proposal.records);
        }
        if is_leader { Ok(()) } else { Err(Failure::Unknown) }
    }

    async fn confirm(&self) -> Result<(), Failure> {
        sleep(ROUND_TRIP).await;
        if *self.quorum.term.borrow() == self.number { Ok(()) } else { Err(Failure::NotWritten) }
    }

    async fn ended(&self) {
        until(&self.quorum.term, |term| *term != self.number).await;
    }
}

/// One process's copy of the log.
pub struct Observer {
    node: LocalNode,
    host: Host,
    quorum: Arc<Quorum>,
    /// It is on the machine's disk.
    applied: watch::Sender<Metadata>,
    pub ending: watch::Sender<Option<Result<(), String>>>,
}

impl Observer {
    pub fn new(quorum: Arc<Quorum>, settings: &Settings, applied: watch::Sender<Metadata>) -> Arc<Self> {
        let node = LocalNode::new(settings, spool_runtime::random_uuid(), false, Arc::default());
        Arc::new(Self { node, host: settings.node_id as Host, quorum, applied, ending: Default::default() })
    }

    /// Returns once it has all that is committed now, and then goes on copying.
    pub async fn catch_up(self: &Arc<Self>) {
        let this = self.clone();
        self.spawn_task(async move {
            loop {
                until(&this.quorum.committed, |committed| committed.version > this.version()).await;
                let committed = this.quorum.metadata();
                Network::travel(QUORUM, this.host).await;
                this.applied.send_replace(committed);
            }
        });
        self.until_applied(self.quorum.metadata().version).await;
    }
}

impl Consensus for Observer {
    type Route = u64;

    fn node(&self) -> &LocalNode {
        &self.node
    }

    fn image(&self) -> Arc<Image> {
        self.applied.borrow().image.clone()
    }

    fn version(&self) -> Version {
        self.applied.borrow().version
    }

    async fn until_applied(&self, version: Version) {
        until(&self.applied, |applied| applied.version >= version).await;
    }

    async fn ask(self: &Arc<Self>, ask: Ask) -> Result<Answer, Refusal> {
        let attempts = async {
            loop {
                let (quorum, host, ask) = (self.quorum.clone(), self.host, ask.clone());
                let (answer, answered) = oneshot::channel();
                on_quorum(async move { drop(answer.send(quorum.answer(host, ask).await)) });
                match answered.await.ok()? {
                    Ok(answer) => return Some(Ok(answer)),
                    Err(Declined::Refused(refusal)) => return Some(Err(refusal)),
                    Err(Declined::Unknown) => return None,
                    Err(Declined::NotNow(_)) => sleep(RETRY).await,
                }
            }
        };
        timeout(PATIENCE, attempts).await.flatten().unwrap_or_else(|| Err(no_quorum()))
    }

    fn routes(&self) -> watch::Receiver<u64> {
        self.quorum.term.subscribe()
    }

    fn reaches_most_voters(&self) -> bool {
        self.quorum.term.borrow().is_multiple_of(2)
    }

    async fn resign(&self) {}

    fn spawn_task(&self, task: impl Future<Output = ()> + Send + 'static) {
        spool_runtime::spawn(task);
    }

    fn end(&self, outcome: Result<()>) {
        self.ending.send_replace(Some(outcome.map_err(|error| format!("{error:#}"))));
    }
}

fn on_quorum(task: impl Future<Output = ()> + 'static) {
    simulation::current().expect("the simulation runs").spawn_on(QUORUM, task);
}

pub async fn until<T>(value: &watch::Sender<T>, holds: impl FnMut(&T) -> bool) {
    value.subscribe().wait_for(holds).await.map(drop).expect("the sender is borrowed");
}
