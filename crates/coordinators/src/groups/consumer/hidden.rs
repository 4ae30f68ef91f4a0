//! Keeps the topics that a member may not describe out of what its pattern matches.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::ConsumerGroup;
use crate::groups::turn::{Client, Turn};

/// The topics that a member may not describe. Not stored: each heartbeat recomputes it before giving an assignment.
pub(super) type Hidden = Arc<BTreeSet<String>>;

impl ConsumerGroup {
    pub(super) fn hide_topics(&mut self, turn: &mut Turn, member_id: &str, client: &Client) {
        let member = &self.members[member_id];
        let is_hidden = |name: &&String| client.sees_topic.as_ref().is_some_and(|sees_topic| !sees_topic(name));
        let matched = member.state.subscription.pattern.iter().flat_map(|pattern| self.patterns.matches(pattern));
        let hidden: BTreeSet<&String> = matched.filter(is_hidden).collect();
        let is_same = |known: &&Hidden| known.iter().eq(hidden.iter().copied());
        if is_same(&&member.hidden) {
            return;
        }
        // Members mostly have the same rights, and then share one set.
        let known = self.members.values().map(|member| &member.hidden).find(is_same).cloned();
        let hidden = known.unwrap_or_else(|| Arc::new(hidden.into_iter().cloned().collect()));
        self.members.get_mut(member_id).expect("it was there a moment ago").hidden = hidden;
        // The target assignment is now out of date. Bump the group epoch, unless a new target is already due.
        if self.target_epoch == self.state.epoch {
            self.raise_epoch(turn);
        }
    }
}
