//! Which brokers the controller has heard from lately. None of this is stored.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::messages::BrokerState;

/// The controller ticks at least this often in a session timeout, so a longer gap means that it was paused.
const LOOKS_PER_SESSION: u32 = 3;

#[derive(Debug)]
struct BrokerSession {
    life: Life,
    state: BrokerState,
    reports: Reports,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Life {
    Until(Instant),
    /// The broker in the controller's own process never times out, so a lone node does not depend on heartbeats.
    Unending,
    Over,
}

/// What became of reports that a process's port is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reports {
    None,
    Believed,
    /// The broker sent a heartbeat afterwards, so a firewall or a wrong address is the cause. Later reports are
    /// ignored.
    Disproved,
}

#[derive(Debug)]
pub(super) struct Sessions {
    own_id: i32,
    timeout: Duration,
    last_look: Instant,
    by_broker: BTreeMap<i32, BrokerSession>,
}

impl Sessions {
    pub fn new(own_id: i32, timeout: Duration, now: Instant) -> Self {
        Self { own_id, timeout, last_look: now, by_broker: BTreeMap::new() }
    }

    /// Extends every session by any time for which the controller itself was paused and could not read heartbeats.
    pub fn advance(&mut self, now: Instant) {
        let stall = now.saturating_duration_since(self.last_look + self.timeout / LOOKS_PER_SESSION);
        self.last_look = self.last_look.max(now);
        for session in self.by_broker.values_mut() {
            if let Life::Until(end) = &mut session.life {
                *end += stall;
            }
        }
    }

    pub fn presume_alive(&mut self, node_id: i32, now: Instant) {
        let life = Life::Until(now + self.timeout);
        self.by_broker.insert(node_id, BrokerSession { life, state: BrokerState::Starting, reports: Reports::None });
    }

    /// Starts a session for a new process, which inherits nothing from the one before.
    pub fn begin(&mut self, node_id: i32, now: Instant) {
        self.by_broker.remove(&node_id);
        self.renew(node_id, BrokerState::Starting, now);
    }

    /// Returns the furthest state that the process has reported.
    pub fn renew(&mut self, node_id: i32, state: BrokerState, now: Instant) -> BrokerState {
        let session = BrokerSession { life: Life::Over, state, reports: Reports::None };
        let session = self.by_broker.entry(node_id).or_insert(session);
        session.state = session.state.max(state);
        session.life = match session.state {
            BrokerState::Stopped => Life::Over,
            _ if node_id == self.own_id => Life::Unending,
            _ => Life::Until(now + self.timeout),
        };
        if session.reports == Reports::Believed {
            session.reports = Reports::Disproved;
        }
        session.state
    }

    /// Returns whether the report of a closed port is believed.
    pub fn end_on_report(&mut self, node_id: i32) -> bool {
        let Some(session) = self.by_broker.get_mut(&node_id) else { return false };
        let is_believed = session.reports != Reports::Disproved && session.life != Life::Unending;
        if is_believed {
            (session.life, session.reports) = (Life::Over, Reports::Believed);
        }
        is_believed
    }

    pub fn is_own(&self, node_id: i32) -> bool {
        node_id == self.own_id
    }

    pub fn is_alive(&self, node_id: i32, now: Instant) -> bool {
        self.by_broker.get(&node_id).is_some_and(|session| match session.life {
            Life::Until(end) => now < end,
            Life::Unending => true,
            Life::Over => false,
        })
    }

    /// Ends the sessions that have run out, and returns their brokers.
    pub fn expire(&mut self, now: Instant) -> Vec<i32> {
        let mut expired = Vec::new();
        for (&node_id, session) in &mut self.by_broker {
            if matches!(session.life, Life::Until(end) if end <= now) {
                session.life = Life::Over;
                expired.push(node_id);
            }
        }
        expired
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let ends = self.by_broker.values().filter_map(|session| match session.life {
            Life::Until(end) => Some(end),
            Life::Unending | Life::Over => None,
        });
        ends.min().map(|end| end.min(self.last_look + self.timeout / LOOKS_PER_SESSION))
    }
}
