//! Keeps this node in touch with the quorum's leader, and carries its requests there.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use openraft::raft::TransferLeaderRequest;
use spool_metadata::Refusal;
use spool_runtime::ThrottledWarning;
use tokio::time::{sleep, timeout};

use super::elections::STALL_CHECK_INTERVAL;
use crate::Quorum;
use crate::messages::{Answer, Ask, Declined, Outcome, PATIENCE, no_quorum, timed_out};
use crate::net::{Link, Request, Unmet};
use crate::node::consensus::Consensus;
use crate::types::{Address, RaftId, Vote};

/// A short timeout for DescribeQuorum, so that an operator soon learns that the quorum is lost.
const DESCRIBE_PATIENCE: Duration = Duration::from_secs(3);
const JOIN_INTERVAL: Duration = Duration::from_secs(1);
const JOIN_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub enum Route {
    /// No leader with a quorum has responded since this time.
    Lost(Instant),
    Local,
    Remote(Arc<Link>),
}

impl Route {
    fn leads_where(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Lost(_), Self::Lost(_)) | (Self::Local, Self::Local) => true,
            (Self::Remote(one), Self::Remote(other)) => one.peer.process == other.peer.process && one.is_open(),
            _ => false,
        }
    }

    async fn closed(&self) {
        match self {
            Self::Remote(link) => link.closed().await,
            Self::Lost(_) | Self::Local => std::future::pending().await,
        }
    }
}

impl Quorum {
    pub(super) async fn ask_leader(self: &Arc<Self>, ask: Ask) -> Result<Answer, Refusal> {
        let patience = if matches!(ask, Ask::Describe) { DESCRIBE_PATIENCE } else { PATIENCE };
        let mut routes = self.route.subscribe();
        let attempts = async {
            loop {
                let route = routes.borrow_and_update().clone();
                if matches!(route, Route::Lost(since) if since.elapsed() > patience) {
                    return None;
                }
                let is_replaced = |new: &Route| !matches!(new, Route::Lost(_)) && !new.leads_where(&route);
                let outcome = tokio::select! {
                    biased;
                    outcome = self.send(&route, ask.clone()) => outcome,
                    () = async { routes.wait_for(is_replaced).await.map(drop).unwrap_or(()) } => Err(Declined::Unknown),
                };
                return Some(match outcome {
                    Ok(answer) => Ok(answer),
                    Err(Declined::Refused(refusal)) => Err(refusal),
                    Err(Declined::Unknown) => Err(timed_out("The controller changed before it answered.")),
                    Err(Declined::NotNow(_)) => {
                        timeout(Duration::from_millis(50), routes.changed()).await.ok();
                        continue;
                    }
                });
            }
        };
        timeout(patience, attempts).await.ok().flatten().unwrap_or_else(|| Err(no_quorum()))
    }

    pub(crate) async fn catch_up(self: &Arc<Self>) {
        let mut routes = self.route.subscribe();
        loop {
            routes.wait_for(|route| !matches!(route, Route::Lost(_))).await.map(drop).ok();
            if let Ok(Answer::Done(version)) = self.ask(Ask::Join { is_listed: self.plan.is_listed() }).await {
                return self.until_applied(version).await;
            }
        }
    }

    async fn send(self: &Arc<Self>, route: &Route, ask: Ask) -> Outcome {
        match route {
            // In a task of its own, like a request from outside, so that a change of members is not dropped half-way.
            Route::Local => {
                let answer = self.spawn(self.clone().answer_as_leader(self.peers.hello(), ask));
                answer.await.ok().flatten().unwrap_or(Err(Declined::Unknown))
            }
            Route::Remote(link) if link.is_open() => {
                link.call(&Request::Leader(ask)).await.unwrap_or(Err(Declined::Unknown))
            }
            Route::Remote(_) | Route::Lost(_) => Err(Declined::NotNow(None)),
        }
    }

    /// Such a node gives up leadership, but Raft goes on naming it as the leader until it can store its new vote.
    async fn until_leading_with_stalled_log(&self) {
        while !(self.must_not_lead() && matches!(*self.route.borrow(), Route::Local)) {
            sleep(if self.plan.is_alone() { Duration::MAX } else { STALL_CHECK_INTERVAL }).await;
        }
    }

    fn set_route(&self, route: Route) {
        let leader = match &route {
            Route::Lost(_) => None,
            Route::Local => Some(self.plan.settings.node_id),
            Route::Remote(link) => Some(link.peer.node_id()),
        };
        if self.route.borrow().leads_where(&route) {
            return;
        }
        self.node.status.set_active_id(leader);
        self.route.send_replace(route);
        if let Some(leader) = leader.filter(|_| !self.plan.is_alone()) {
            tracing::info!("node {leader} is the active controller");
        }
    }
}

/// Why a node did not accept our request to join.
enum Miss {
    /// Its process is gone.
    Gone,
    Elsewhere(Address),
    Other(String),
    Final(Refusal),
}

struct Uplink {
    quorum: Arc<Quorum>,
    /// A vote whose leader is known to be gone, so that an election need not wait for the election timeout.
    void_vote: Vote,
    hints: BTreeSet<Address>,
    warning: ThrottledWarning,
}

pub(crate) async fn run(quorum: Arc<Quorum>) {
    // Whoever led before this node stopped may be gone too.
    let Ok(void_vote) = quorum.raft.with_raft_state(|state| *state.vote_ref()).await else { return };
    let warning = ThrottledWarning::after_grace();
    let mut uplink = Uplink { quorum: quorum.clone(), void_vote, hints: BTreeSet::new(), warning };
    loop {
        let view = quorum.view();
        tokio::select! {
            () = quorum.until_view(|new| (new.vote, new.current_leader) != (view.vote, view.current_leader)) => {}
            () = quorum.until_leading_with_stalled_log() => quorum.set_route(Route::Lost(Instant::now())),
            round = uplink.round(view.vote, view.current_leader) => if let Err(refusal) = round {
                return quorum.end(Err(refusal.into()));
            }
        }
    }
}

impl Uplink {
    async fn round(&mut self, vote: Vote, leader: Option<RaftId>) -> Result<(), Refusal> {
        // With a link to every voter, a node without a listener hears of a new leader at once.
        let mut addresses = self.controllers();
        addresses.iter().for_each(|address| drop(self.quorum.peers.meet(address)));
        match self.try_leader(leader).await {
            Ok(route) => return self.follow(route).await,
            Err(Miss::Final(refusal)) => return Err(refusal),
            Err(Miss::Gone) => self.void_vote = vote,
            Err(Miss::Elsewhere(_) | Miss::Other(_)) => {}
        }
        self.quorum.set_route(Route::Lost(Instant::now()));
        // Raft answers nothing while it waits to store a vote.
        if !self.quorum.must_not_lead() {
            self.hurry_election().await;
        }

        addresses.append(&mut self.hints);
        let (quorum, mut reasons) = (self.quorum.clone(), Vec::new());
        let mut attempts: FuturesUnordered<_> = addresses.iter().map(|address| try_address(&quorum, address)).collect();
        while let Some((address, outcome)) = attempts.next().await {
            match outcome {
                Ok(route) => return self.follow(route).await,
                Err(Miss::Final(refusal)) => return Err(refusal),
                Err(Miss::Elsewhere(hint)) => drop(self.hints.insert(hint)),
                Err(Miss::Gone) => reasons.push(format!("; {address}: {}", Unmet::Refused)),
                Err(Miss::Other(reason)) => reasons.push(format!("; {address}: {reason}")),
            }
        }
        if !addresses.is_empty() {
            let reasons = reasons.concat();
            self.warning.log(format_args!("waiting for the metadata quorum: it needs most of its voters{reasons}"));
        }
        let is_recent = matches!(*quorum.route.borrow(), Route::Lost(since) if since.elapsed() < PATIENCE);
        sleep(Duration::from_millis(fastrand::u64(if is_recent { 50..150 } else { 400..600 }))).await;
        Ok(())
    }

    async fn follow(&mut self, route: Route) -> Result<(), Refusal> {
        self.quorum.set_route(route.clone());
        self.warning = ThrottledWarning::after_grace();
        timeout(JOIN_INTERVAL, route.closed()).await.ok();
        Ok(())
    }

    /// The other listed controllers and voters.
    fn controllers(&self) -> BTreeSet<Address> {
        let (plan, members) = (&self.quorum.plan, self.quorum.view().membership_config);
        let voters = members.voter_ids().filter(|id| *id != plan.id);
        let voters = voters.filter_map(|id| plan.address_of(id, members.get_node(&id)?));
        voters.chain(plan.seeds.iter().map(|seed| seed.address.clone())).collect()
    }

    async fn try_leader(&self, leader: Option<RaftId>) -> Result<Route, Miss> {
        let (quorum, unknown) = (&self.quorum, || Miss::Other("no leader is known".into()));
        let id = leader.ok_or_else(unknown)?;
        if id == quorum.plan.id && quorum.must_not_lead() {
            return Err(unknown());
        } else if id == quorum.plan.id {
            return join(quorum, Route::Local).await;
        }
        let member = quorum.view().membership_config.get_node(&id).cloned().unwrap_or_default();
        let link = timeout(JOIN_TIMEOUT, quorum.peers.link(id, &member)).await.map_err(|_| unknown())??;
        join(quorum, Route::Remote(link)).await
    }

    /// A pre-vote changes nothing unless most voters have lost their leader too, so a wrong guess does no harm.
    async fn hurry_election(&self) {
        let Quorum { raft, plan, .. } = &*self.quorum;
        let vote = raft.with_raft_state(|state| *state.vote_ref()).await;
        if plan.settings.cluster.is_controller && vote.is_ok_and(|vote| vote == self.void_vote) {
            if self.void_vote.committed {
                // A transfer to a made-up node just ends Raft's leader lease, under which this node would refuse to
                // vote.
                raft.handle_transfer_leader(TransferLeaderRequest::new(self.void_vote, !plan.id, None)).await.ok();
            }
            raft.trigger().elect(true).await.ok();
        }
    }
}

async fn try_address<'a>(quorum: &Arc<Quorum>, address: &'a Address) -> (&'a Address, Result<Route, Miss>) {
    let attempt = async {
        let met = timeout(JOIN_TIMEOUT, quorum.peers.meet(address)).await.map_err(|_| silence())??;
        let link =
            met.link.ok_or_else(|| Miss::Other(format!("node {} is not in this cluster", met.hello.node_id())))?;
        join(quorum, Route::Remote(link)).await
    };
    (address, attempt.await)
}

async fn join(quorum: &Arc<Quorum>, route: Route) -> Result<Route, Miss> {
    let ask = Ask::Join { is_listed: quorum.plan.is_listed() };
    let outcome = timeout(JOIN_TIMEOUT, quorum.send(&route, ask)).await;
    match outcome {
        Ok(Ok(_)) => Ok(route),
        Ok(Err(Declined::Refused(refusal))) => Err(Miss::Final(refusal)),
        Ok(Err(Declined::NotNow(Some(address)))) => Err(Miss::Elsewhere(address)),
        Ok(Err(Declined::NotNow(None))) => Err(Miss::Other("running".into())),
        Ok(Err(Declined::Unknown)) | Err(_) => Err(silence()),
    }
}

fn silence() -> Miss {
    Miss::Other("no answer".into())
}

impl From<Unmet> for Miss {
    fn from(unmet: Unmet) -> Self {
        match unmet {
            Unmet::Refused => Self::Gone,
            Unmet::Failed(reason) => Self::Other(reason),
        }
    }
}
