//! SyncGroup: the leader's assignment is stored, then passed on.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use spool_protocol::text;

use super::member::Waiting;
use super::{ClassicGroup, Phase};
use crate::groups::turn::{GroupResponse, Identity, Ticket, Turn};

impl ClassicGroup {
    /// Unless this fails, `ticket` gets its reply in this turn or a later one.
    pub fn sync(&mut self, turn: &mut Turn, ticket: Ticket, request: &SyncGroupRequest) -> Result<(), ResponseError> {
        let sender = Identity::new(&request.member_id, &request.group_instance_id);
        self.current_member(sender, request.generation_id)?;
        if request.protocol_type.as_deref().is_some_and(|name| name != self.protocol_type)
            || request.protocol_name.as_deref().is_some_and(|name| Some(name) != self.protocol.as_deref())
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        if self.is_joining() {
            return Err(ResponseError::RebalanceInProgress);
        }
        if self.phase == Phase::Syncing && sender.member_id == self.leader {
            self.assign(turn, request)?;
        }

        let stable = self.phase == Phase::Stable;
        let member = self.member(sender)?;
        member.synced = true;
        if stable {
            member.renew_session(turn);
            turn.replies.push((ticket, self.assigned(sender.member_id)));
        } else {
            member.refuse_waiting(turn, sender.member_id, ResponseError::RebalanceInProgress);
            member.waiting = Some(Waiting::Sync(ticket));
        }
        Ok(())
    }

    fn assign(&mut self, turn: &mut Turn, request: &SyncGroupRequest) -> Result<(), ResponseError> {
        let known = request.assignments.iter().filter(|share| self.members.contains_key(share.member_id.as_str()));
        let shares: BTreeMap<&str, &[u8]> = known.map(|share| (&*share.member_id, &*share.assignment)).collect();
        let old_bytes = self.members.values().map(|member| member.profile.assignment.len()).sum();
        let new_bytes = shares.values().map(|share| share.len()).sum();
        if !self.reserve(turn, old_bytes, new_bytes) {
            tracing::warn!(group = ?self.id, bytes = new_bytes, "refused an assignment that is too large to keep");
            self.rebalance(turn);
            return Err(ResponseError::GroupMaxSizeReached);
        }

        let mut waiting = Vec::new();
        for (id, member) in &mut self.members {
            member.profile.assignment = Bytes::copy_from_slice(shares.get(id.as_str()).copied().unwrap_or_default());
            if let Some(Waiting::Sync(ticket)) = member.stop_waiting(turn) {
                waiting.push((ticket, id.clone()));
            }
        }
        self.phase = Phase::Stable;
        self.store(turn);
        turn.replies.extend(waiting.into_iter().map(|(ticket, id)| (ticket, self.assigned(&id))));
        Ok(())
    }

    fn assigned(&self, member_id: &str) -> GroupResponse {
        let response = SyncGroupResponse::default()
            .with_protocol_type(Some(text(&self.protocol_type)))
            .with_protocol_name(self.protocol.as_deref().map(text))
            .with_assignment(self.members[member_id].profile.assignment.clone());
        GroupResponse::Sync(response)
    }
}
