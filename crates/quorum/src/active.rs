//! The quorum leader's loop: it decides on one image at a time, and responds only with what a quorum has confirmed.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use spool_config::Settings;
use spool_metadata::controller::{self, ActiveController};
use spool_metadata::{Draft, Image};
use spool_runtime::control_thread::{sleep_until, timeout_at};
use spool_runtime::now;
use tokio::sync::{mpsc, oneshot};

use super::messages::{Answer, Decision, Declined, Outcome};
use super::types::{Proposal, RaftId, Version};

/// The most queued requests of each kind. Beyond it, nodes are told to retry.
const MAX_WAITING: usize = 4096;
/// The length of a *turn*: how long other changes are held off while a broker redrafts a stale proposal.
const REDRAFT_WINDOW: Duration = Duration::from_millis(300);

struct Job<T> {
    work: T,
    reply: oneshot::Sender<Outcome>,
}

type Control = Job<controller::Request>;
type Offer = Job<(RaftId, Proposal)>;

/// The sending end of the queues to the leader's loop.
pub struct Jobs {
    controls: mpsc::Sender<Control>,
    offers: mpsc::Sender<Offer>,
}

pub struct Queue {
    controls: mpsc::Receiver<Control>,
    offers: mpsc::Receiver<Offer>,
    /// Proposals that arrived during another broker's turn.
    put_off: VecDeque<Offer>,
}

impl Jobs {
    pub fn new() -> (Self, Queue) {
        let (controls, offers) = (mpsc::channel(MAX_WAITING), mpsc::channel(MAX_WAITING));
        let queue = Queue { controls: controls.1, offers: offers.1, put_off: VecDeque::new() };
        (Self { controls: controls.0, offers: offers.0 }, queue)
    }

    pub async fn control(&self, request: controller::Request) -> Outcome {
        submit(&self.controls, request).await
    }

    pub async fn propose(&self, from: RaftId, proposal: Proposal) -> Outcome {
        submit(&self.offers, (from, proposal)).await
    }
}

async fn submit<T>(queue: &mpsc::Sender<Job<T>>, work: T) -> Outcome {
    let (reply, outcome) = oneshot::channel();
    queue.try_send(Job { work, reply }).map_err(|_| Declined::NotNow(None))?;
    outcome.await.unwrap_or(Err(Declined::Unknown))
}

/// Something could not be committed, so what the controller remembers may be ahead of the log.
#[derive(Clone, Copy)]
pub enum Failure {
    NotWritten,
    Unknown,
}

impl From<Failure> for Declined {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::NotWritten => Self::NotNow(None),
            Failure::Unknown => Self::Unknown,
        }
    }
}

/// One Raft term in which this node leads the metadata log.
pub trait Term: Sync {
    fn settings(&self) -> &Settings;

    /// The newest image that is committed.
    fn image(&self) -> Arc<Image>;

    fn version(&self) -> Version;

    /// Completes once the proposal is committed and in the image.
    fn append(&self, proposal: Proposal) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Succeeds if a majority still follows this leader, once all that earlier leaders committed is in the image.
    fn confirm(&self) -> impl Future<Output = Result<(), Failure>> + Send;

    fn ended(&self) -> impl Future<Output = ()> + Send;
}

impl Queue {
    /// Acts as the active controller until the term ends, or something cannot be committed.
    pub async fn serve(&mut self, term: &impl Term) -> Result<(), Failure> {
        term.confirm().await?;
        let mut controller = ActiveController::new(&term.image(), term.settings(), now());
        loop {
            let mut controls = Vec::new();
            if self.put_off.is_empty() {
                tokio::select! {
                    biased;
                    () = term.ended() => return Ok(()),
                    () = sleep_until(controller.next_deadline()) => {}
                    job = self.controls.recv() => controls.extend(job),
                    job = self.offers.recv() => self.put_off.extend(job),
                }
            }
            controls.extend(std::iter::from_fn(|| self.controls.try_recv().ok()));
            decide(term, &mut controller, controls).await?;
            if let Some(offer) = self.put_off.pop_front().or_else(|| self.offers.try_recv().ok()) {
                self.give_turn(term, offer).await?;
            }
        }
    }

    /// A stale proposal gets a second try with nothing in between, so that steady ISR changes cannot starve it.
    async fn give_turn(&mut self, term: &impl Term, offer: Offer) -> Result<(), Failure> {
        let (from, is_stale) = (offer.work.0, offer.work.1.base != term.version());
        settle(term, offer).await?;
        let deadline = now() + REDRAFT_WINDOW;
        while is_stale && let Some(Some(next)) = timeout_at(deadline, self.offers.recv()).await {
            if next.work.0 == from {
                return settle(term, next).await;
            }
            self.put_off.push_back(next);
        }
        Ok(())
    }

    /// Declines every request. Runs while this node does not lead.
    pub async fn decline_all(&mut self, reason: impl Fn() -> Declined) -> Infallible {
        loop {
            let reply = tokio::select! {
                biased;
                Some(job) = self.controls.recv() => job.reply,
                Some(job) = self.offers.recv() => job.reply,
                else => std::future::pending().await,
            };
            reply.send(Err(reason())).ok();
        }
    }

    /// Declines the deferred proposals when a term ends.
    pub fn decline_put_off(&mut self, reason: impl Fn() -> Declined) {
        self.put_off.drain(..).for_each(|job| drop(job.reply.send(Err(reason()))));
    }
}

async fn decide(term: &impl Term, controller: &mut ActiveController, jobs: Vec<Control>) -> Result<(), Failure> {
    let (settings, now) = (term.settings(), spool_runtime::now());
    let (base, mut draft) = (term.version(), Draft::new(term.image(), settings));
    let decide = |job: Control| (controller.handle(&mut draft, job.work, now), job.reply);
    let outcomes: Vec<_> = jobs.into_iter().map(decide).collect();
    controller.tick(&mut draft, now);
    let records = draft.into_records();
    if outcomes.is_empty() && records.is_empty() {
        return Ok(());
    }
    let committed = commit(term, Proposal { base, records }).await;
    let (version, session_timeout) = (term.version(), settings.cluster.session_timeout);
    for (outcome, reply) in outcomes {
        let answer = Answer::Decided(Decision { outcome, version, session_timeout });
        reply.send(committed.map(|()| answer).map_err(Declined::from)).ok();
    }
    committed
}

async fn settle(term: &impl Term, Job { work: (_, proposal), reply }: Offer) -> Result<(), Failure> {
    if proposal.base != term.version() {
        reply.send(Ok(Answer::Stale(term.version()))).ok();
        return Ok(());
    }
    let committed = commit(term, proposal).await;
    reply.send(committed.map(|()| Answer::Done(term.version())).map_err(Declined::from)).ok();
    committed
}

/// A leader that has lost its quorum may not know it, so even a decision that changes nothing must be confirmed.
async fn commit(term: &impl Term, proposal: Proposal) -> Result<(), Failure> {
    if proposal.records.is_empty() { term.confirm().await } else { term.append(proposal).await }
}
