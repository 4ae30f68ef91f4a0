//! The barrier between two generations, and the timeouts that keep a group from waiting for ever.

use std::cmp::Reverse;
use std::time::Instant;

use kafka_protocol::ResponseError;

use super::member::{Member, Waiting};
use super::{ClassicGroup, Phase};
use crate::groups::turn::{GroupResponse, Turn};

impl ClassicGroup {
    pub fn next_deadline(&self) -> Option<Instant> {
        let sessions = self.members.values().filter_map(Member::session_end);
        sessions.chain(self.invited.values().copied()).chain(self.join_deadline()).chain(self.sync_deadline).min()
    }

    pub fn on_deadline(&mut self, turn: &mut Turn) {
        let now = turn.now;
        self.invited.retain(|_, lapses| *lapses > now);
        let sync_is_over = self.sync_deadline.take_if(|deadline| *deadline <= now).is_some();
        let is_gone = |member: &Member| member.session_end().is_some_and(|end| end <= now);
        if self.remove_where(turn, |_, member| is_gone(member) || sync_is_over && !member.synced) {
            tracing::info!(group = ?self.id, "removed members that timed out");
            self.rebalance(turn);
        }
        if self.join_deadline().is_some_and(|deadline| deadline <= now) {
            self.finish_join(turn);
        } else {
            self.finish_join_if_all_are_here(turn);
        }
    }

    fn join_deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Gathering { deadline, .. } | Phase::Joining { deadline } => Some(deadline),
            Phase::Empty | Phase::Syncing | Phase::Stable => None,
        }
    }

    /// The end of the longest rebalance timeout among the members.
    fn rebalance_deadline(&self, turn: &Turn) -> Instant {
        turn.after_ms(self.members.values().map(|member| member.profile.rebalance_timeout_ms).max().unwrap_or(0))
    }

    /// Starts a rebalance, or carries on with the one under way.
    pub(super) fn rebalance(&mut self, turn: &mut Turn) {
        if !self.is_joining() {
            for (id, member) in self.members.iter_mut().filter(|(_, member)| !member.has_joined()) {
                member.refuse_waiting(turn, id, ResponseError::RebalanceInProgress);
            }
            self.sync_deadline = None;
            let (limit, delay) = (self.rebalance_deadline(turn), turn.config.classic_initial_delay);
            self.phase = if self.is_empty() && !delay.is_zero() {
                Phase::Gathering { deadline: limit.min(turn.now + delay), limit }
            } else {
                Phase::Joining { deadline: limit }
            };
        }
        self.finish_join_if_all_are_here(turn);
    }

    pub(super) fn finish_join_if_all_are_here(&mut self, turn: &mut Turn) {
        let complete = match self.phase {
            Phase::Gathering { .. } => self.members.is_empty(),
            Phase::Joining { .. } => self.invited.is_empty() && self.members.values().all(Member::has_joined),
            Phase::Empty | Phase::Syncing | Phase::Stable => false,
        };
        if complete {
            self.finish_join(turn);
        }
    }

    fn finish_join(&mut self, turn: &mut Turn) {
        // An absent static member keeps its place until its session ends.
        self.remove_where(turn, |_, member| !member.has_joined() && member.profile.instance_id.is_none());
        if self.members.is_empty() {
            return self.become_empty(turn);
        }
        if !self.members.get(&self.leader).is_some_and(Member::has_joined) {
            let Some((id, _)) = self.members.iter().find(|(_, member)| member.has_joined()) else {
                // No rejoined member can lead. Wait for an absent static member to return, or for a session to expire.
                let first_session_end = self.members.values().filter_map(Member::session_end).min();
                let deadline = self.rebalance_deadline(turn).max(first_session_end.unwrap_or(turn.now));
                self.phase = Phase::Joining { deadline };
                return;
            };
            self.leader = id.clone();
        }

        self.start_generation(Phase::Syncing);
        self.sync_deadline = Some(self.rebalance_deadline(turn));
        let mut joined = Vec::new();
        for (id, member) in &mut self.members {
            member.synced = false;
            if let Some(Waiting::Join(ticket)) = member.stop_waiting(turn) {
                joined.push((ticket, id.clone()));
            }
        }
        turn.replies.extend(joined.into_iter().map(|(ticket, id)| (ticket, GroupResponse::Join(self.joined(&id)))));
    }

    fn become_empty(&mut self, turn: &mut Turn) {
        self.start_generation(Phase::Empty);
        self.leader.clear();
        self.empty_since_ms = Some(turn.unix_ms);
        self.store(turn);
    }

    fn start_generation(&mut self, phase: Phase) {
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.elect_protocol();
        self.phase = phase;
        tracing::debug!(group = ?self.id, generation = self.generation, members = self.members.len(), "new generation");
    }

    pub(super) fn all_offer(&self, protocol: &str) -> bool {
        self.members.values().all(|member| member.profile.metadata(protocol).is_some())
    }

    /// Each member votes for its favourite among the protocols that all offer. The leader breaks ties.
    pub(super) fn elect_protocol(&self) -> Option<String> {
        let offered = self.members.get(&self.leader)?.profile.protocols.iter().map(|protocol| &protocol.name);
        let mut votes: Vec<_> = offered.filter(|name| self.all_offer(name)).map(|name| (name, 0)).collect();
        for member in self.members.values() {
            let mut choices = member.profile.protocols.iter();
            let favourite = choices.find_map(|choice| votes.iter().position(|(name, _)| **name == choice.name))?;
            votes[favourite].1 += 1;
        }
        votes.into_iter().min_by_key(|&(_, count)| Reverse(count)).map(|(name, _)| name.clone())
    }
}
