//! The active controller's decisions: who is a member, who is alive, and what follows for the partitions. No I/O.
//!
//! Each call changes a draft. The driver sends a reply only once that draft is committed, and if it cannot be, drops
//! the [`ActiveController`] and makes another when it next leads.

mod comparisons;
mod messages;
mod sessions;
#[cfg(test)]
mod tests;

use std::time::Instant;

use kafka_protocol::ResponseError;
use spool_config::{ClusterSettings, Settings};
use spool_engine::PartitionId;

use self::comparisons::Comparisons;
pub use self::messages::{BrokerState, ControllerResponse, Request};
use self::sessions::Sessions;
use crate::cluster::{Broker, Draft, Image, IsrChange, Refusal, Registration};

/// Lives for as long as this node leads the quorum in one term.
#[derive(Debug)]
pub struct ActiveController {
    settings: ClusterSettings,
    sessions: Sessions,
    comparisons: Comparisons,
    next_review: Instant,
}

impl ActiveController {
    /// `image` must hold all that earlier controllers committed. Every broker that serves gets a whole new session.
    pub fn new(image: &Image, settings: &Settings, now: Instant) -> Self {
        let mut sessions = Sessions::new(settings.node_id, settings.cluster.session_timeout, now);
        image.brokers().filter(|broker| !broker.fenced).for_each(|broker| sessions.presume_alive(broker.id, now));
        let settings = settings.cluster.clone();
        let comparisons = Comparisons::new(settings.session_timeout);
        Self { sessions, comparisons, next_review: now + settings.leader_imbalance_check_interval, settings }
    }

    pub fn handle(&mut self, draft: &mut Draft, request: Request, now: Instant) -> Result<ControllerResponse, Refusal> {
        self.sessions.advance(now);
        match request {
            Request::Register(registration) => return self.register(draft, registration, now),
            Request::Heartbeat { node_id, epoch, state } => {
                current(draft.image(), node_id, epoch)?;
                self.heartbeat(draft, node_id, state, now);
            }
            Request::PortClosed { node_id, epoch } => {
                // A broker that is starting may not listen yet.
                if !current(draft.image(), node_id, epoch)?.fenced && self.sessions.end_on_report(node_id) {
                    // For this node's own id the report concerns its previous process, which needs no warning.
                    if !self.sessions.is_own(node_id) {
                        tracing::warn!("fencing broker {node_id}: its port refuses connections");
                    }
                    draft.fence_broker(node_id);
                }
            }
            Request::AlterIsr { node_id, epoch, changes } => {
                current(draft.image(), node_id, epoch)?;
                let alter = |change: &IsrChange| match change.leader == node_id {
                    true => draft.alter_isr(change).err().map_or(0, |error| error.code()),
                    false => ResponseError::InvalidRequest.code(),
                };
                return Ok(ControllerResponse::IsrAltered(changes.iter().map(alter).collect()));
            }
            Request::ReplicasFailed { node_id, epoch, partitions } => {
                current(draft.image(), node_id, epoch)?;
                for (topic, partition) in partitions {
                    draft.replica_failed(node_id, PartitionId { topic, partition });
                }
            }
            Request::ReplicasSick { node_id, epoch, partitions } => {
                current(draft.image(), node_id, epoch)?;
                for (topic, partition) in partitions {
                    draft.replica_sick(node_id, PartitionId { topic, partition });
                }
            }
            Request::ReportLogs { node_id, epoch, reports } => {
                current(draft.image(), node_id, epoch)?;
                for report in reports {
                    self.comparisons.note(draft.image(), (node_id, epoch), report);
                }
                self.comparisons.conclude(draft, |node_id| self.sessions.is_alive(node_id, now), now);
            }
            Request::LeadersLackRecords { node_id, epoch, partitions } => {
                current(draft.image(), node_id, epoch)?;
                for (topic, partition, leader_epoch) in partitions {
                    draft.leader_lacks_records(node_id, PartitionId { topic, partition }, leader_epoch);
                }
            }
        }
        Ok(ControllerResponse::Done)
    }

    /// When [`Self::tick`] is next due. Calling it sooner is cheap and harmless.
    pub fn next_deadline(&self) -> Instant {
        self.sessions.next_deadline().map_or(self.next_review, |deadline| deadline.min(self.next_review))
    }

    pub fn tick(&mut self, draft: &mut Draft, now: Instant) {
        self.sessions.advance(now);
        for node_id in self.sessions.expire(now) {
            if draft.image().broker(node_id).is_some_and(|broker| !broker.fenced) {
                tracing::warn!("fencing broker {node_id}: no heartbeat for {:?}", self.settings.session_timeout);
                draft.fence_broker(node_id);
            }
        }
        if now >= self.next_review {
            self.next_review = now + self.settings.leader_imbalance_check_interval;
            draft.review_leaders(self.settings.auto_leader_rebalance);
        }
    }

    fn register(&mut self, draft: &mut Draft, new: Registration, now: Instant) -> Result<ControllerResponse, Refusal> {
        draft.image().check_cluster(&new)?;
        let node_id = new.node_id;
        if let Some(old) = draft.image().broker(node_id) {
            if old.process.id == new.process.id {
                let epoch = old.epoch;
                draft.complete_registration(&new);
                return Ok(ControllerResponse::Registered { epoch });
            }
            // A process that holds the lock on the same directory proves that the previous one is gone. The start times
            // keep a dead process's late request from replacing its successor.
            let is_successor = old.directory_id == new.directory_id && old.process.started_ms <= new.process.started_ms;
            if !is_successor && self.sessions.is_alive(node_id, now) {
                return Err(duplicate(old));
            }
        }
        let epoch = draft.register(new)?;
        self.sessions.begin(node_id, now);
        Ok(ControllerResponse::Registered { epoch })
    }

    fn heartbeat(&mut self, draft: &mut Draft, node_id: i32, state: BrokerState, now: Instant) {
        match self.sessions.renew(node_id, state, now) {
            BrokerState::Starting => {}
            BrokerState::Serving => draft.unfence_broker(node_id),
            BrokerState::Stopping => draft.relieve_broker(node_id),
            BrokerState::Stopped => draft.retire_broker(node_id),
        }
    }
}

fn current(image: &Image, node_id: i32, epoch: i64) -> Result<&Broker, Refusal> {
    let broker = image.broker(node_id).ok_or_else(|| {
        Refusal::new(ResponseError::BrokerIdNotRegistered, format!("broker {node_id} was removed from the cluster"))
    })?;
    if broker.epoch != epoch {
        let message = format!("another process{} has registered with node.id={node_id}", place(broker));
        return Err(Refusal::new(ResponseError::StaleBrokerEpoch, message));
    }
    Ok(broker)
}

fn duplicate(running: &Broker) -> Refusal {
    let message = format!(
        "node.id={} is in use by a running broker{}. Give this node an id of its own, or stop that one",
        running.id,
        place(running)
    );
    Refusal::new(ResponseError::DuplicateBrokerRegistration, message)
}

fn place(broker: &Broker) -> String {
    broker.endpoints.first().map(|first| format!(" at {}:{}", first.host, first.port)).unwrap_or_default()
}
