//! The leader's work: it decides on one image at a time, and answers only what a quorum has confirmed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::errors::{ClientWriteError, RaftError};
use openraft::{ReadPolicy, ServerState};
use spool_metadata::Draft;
use spool_metadata::controller::{self, ActiveController};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout, timeout_at};

use super::Quorum;
use super::messages::{Answer, Decision, Declined, Outcome};
use super::types::{Proposal, RaftId, Vote};
use crate::raft::probe;

/// Of each kind. Beyond it, nodes are told to ask again.
const MAX_WAITING: usize = 4096;
/// How long the log is kept still for a broker that drafts its change again.
const TURN: Duration = Duration::from_millis(300);
const RETRY: Duration = Duration::from_millis(20);

struct Job<T> {
    work: T,
    reply: oneshot::Sender<Outcome>,
}

type Control = Job<controller::Request>;
type Offer = Job<(RaftId, Proposal)>;

/// The way to the leader's loop.
pub(crate) struct Jobs {
    controls: mpsc::Sender<Control>,
    offers: mpsc::Sender<Offer>,
}

pub(crate) struct Queue {
    controls: mpsc::Receiver<Control>,
    offers: mpsc::Receiver<Offer>,
    /// Those that came during another broker's turn.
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

pub(crate) async fn run(quorum: Arc<Quorum>, mut queue: Queue) {
    loop {
        let reply = tokio::select! {
            biased;
            () = quorum.until_view(|view| view.state == ServerState::Leader) => {
                let term = Term { quorum: &quorum, vote: quorum.view().vote };
                tokio::select! {
                    _ = term.serve(&mut queue) => {}
                    () = probe::watch_brokers(&quorum) => {}
                }
                queue.put_off.drain(..).for_each(|job| drop(job.reply.send(Err(quorum.not_now()))));
                sleep(RETRY).await;
                continue;
            }
            Some(job) = queue.controls.recv() => job.reply,
            Some(job) = queue.offers.recv() => job.reply,
        };
        reply.send(Err(quorum.not_now())).ok();
    }
}

/// Something could not be committed, so what the controller remembers may be ahead of the log.
#[derive(Clone, Copy)]
enum Failure {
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

struct Term<'a> {
    quorum: &'a Quorum,
    vote: Vote,
}

impl Term<'_> {
    async fn serve(&self, queue: &mut Queue) -> Result<(), Failure> {
        // This also waits until all that earlier leaders committed is in the image.
        self.confirm().await?;
        let mut controller = ActiveController::new(&self.quorum.image(), &self.quorum.plan.settings, Instant::now());
        loop {
            let mut controls = Vec::new();
            if queue.put_off.is_empty() {
                tokio::select! {
                    () = self.ended() => return Ok(()),
                    () = tokio::time::sleep_until(controller.next_deadline().into()) => {}
                    job = queue.controls.recv() => controls.extend(job),
                    job = queue.offers.recv() => queue.put_off.extend(job),
                }
            }
            controls.extend(std::iter::from_fn(|| queue.controls.try_recv().ok()));
            self.decide(&mut controller, controls).await?;
            if let Some(offer) = queue.put_off.pop_front().or_else(|| queue.offers.try_recv().ok()) {
                self.give_turn(offer, queue).await?;
            }
        }
    }

    async fn decide(&self, controller: &mut ActiveController, jobs: Vec<Control>) -> Result<(), Failure> {
        let (settings, now) = (&self.quorum.plan.settings, Instant::now());
        let (base, mut draft) = (self.quorum.version(), Draft::new(self.quorum.image(), settings));
        let decide = |job: Control| (controller.handle(&mut draft, job.work, now), job.reply);
        let outcomes: Vec<_> = jobs.into_iter().map(decide).collect();
        controller.tick(&mut draft, now);
        let records = draft.into_records();
        if outcomes.is_empty() && records.is_empty() {
            return Ok(());
        }
        let committed = self.commit(Proposal { base, records }).await;
        let (version, session_timeout) = (self.quorum.version(), settings.cluster.session_timeout);
        for (outcome, reply) in outcomes {
            let answer = Answer::Decided(Decision { outcome, version, session_timeout });
            reply.send(committed.map(|()| answer).map_err(Declined::from)).ok();
        }
        committed
    }

    /// A stale proposal gets a second try with nothing in between, so that steady ISR changes cannot starve it.
    async fn give_turn(&self, offer: Offer, queue: &mut Queue) -> Result<(), Failure> {
        let (from, is_stale) = (offer.work.0, offer.work.1.base != self.quorum.version());
        self.settle(offer).await?;
        let deadline = Instant::now() + TURN;
        while is_stale && let Ok(Some(next)) = timeout_at(deadline.into(), queue.offers.recv()).await {
            if next.work.0 == from {
                return self.settle(next).await;
            }
            queue.put_off.push_back(next);
        }
        Ok(())
    }

    async fn settle(&self, Job { work: (_, proposal), reply }: Offer) -> Result<(), Failure> {
        if proposal.base != self.quorum.version() {
            reply.send(Ok(Answer::Stale(self.quorum.version()))).ok();
            return Ok(());
        }
        let committed = self.commit(proposal).await;
        reply.send(committed.map(|()| Answer::Done(self.quorum.version())).map_err(Declined::from)).ok();
        committed
    }

    /// A leader without a quorum still believes that it leads, so even an answer that changes nothing is confirmed.
    async fn commit(&self, proposal: Proposal) -> Result<(), Failure> {
        if proposal.records.is_empty() {
            return self.confirm().await;
        }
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
        let confirmed =
            timeout(crate::raft::uplink::PATIENCE, self.quorum.raft.ensure_linearizable(ReadPolicy::ReadIndex));
        let is_confirmed = matches!(confirmed.await, Ok(Ok(_))) && self.quorum.view().vote == self.vote;
        if is_confirmed { Ok(()) } else { Err(Failure::NotWritten) }
    }

    async fn ended(&self) {
        self.quorum.until_view(|view| view.vote != self.vote || view.state != ServerState::Leader).await;
    }
}
