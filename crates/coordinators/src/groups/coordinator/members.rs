//! Routes members' requests to their group. An empty group takes on the protocol of its first member.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, HeartbeatRequest, JoinGroupRequest, SyncGroupRequest,
};

use super::{Coordinator, check_group_id, not_found};
use crate::groups::classic::ClassicGroup;
use crate::groups::consumer::{ConsumerGroup, check_heartbeat};
use crate::groups::group::Membership;
use crate::groups::turn::{Client, GroupResponse, Identity, Refusal, Ticket, Turn};

impl Coordinator {
    /// `ticket` gets exactly one reply, in this turn or a later one.
    pub fn join(&mut self, turn: &mut Turn, ticket: Ticket, client: &Client, request: &JoinGroupRequest) {
        if let Err(error) = self.try_join(turn, ticket, client, request) {
            turn.replies.push((ticket, GroupResponse::join_error(&request.member_id, error)));
        }
    }

    fn try_join(
        &mut self,
        turn: &mut Turn,
        ticket: Ticket,
        client: &Client,
        request: &JoinGroupRequest,
    ) -> Result<(), ResponseError> {
        let id = request.group_id.as_str();
        check_group_id(id)?;
        if !self.admits(turn, id) {
            return Err(ResponseError::GroupMaxSizeReached);
        }
        self.change(id, |group| match &mut group.membership {
            Membership::Classic(classic) => classic.join(turn, ticket, client, request),
            Membership::Consumer(consumer) if consumer.is_empty() => {
                let mut classic = ClassicGroup::new(id);
                classic.join(turn, ticket, client, request)?;
                group.switch_to(turn, Membership::Classic(classic));
                Ok(())
            }
            Membership::Consumer(_) => Err(ResponseError::InconsistentGroupProtocol),
        })
    }

    /// `ticket` gets exactly one reply, in this turn or a later one.
    pub fn sync(&mut self, turn: &mut Turn, ticket: Ticket, request: &SyncGroupRequest) {
        if let Err(error) = self.classic(&request.group_id).and_then(|group| group.sync(turn, ticket, request)) {
            turn.replies.push((ticket, GroupResponse::sync_error(error)));
        }
        self.settle(&request.group_id);
    }

    pub fn heartbeat(&mut self, turn: &Turn, request: &HeartbeatRequest) -> Result<(), ResponseError> {
        let sender = Identity::new(&request.member_id, &request.group_instance_id);
        self.classic(&request.group_id)?.heartbeat(turn, sender, request.generation_id)
    }

    /// Returns an outcome for each of `leavers`.
    pub fn leave(
        &mut self,
        turn: &mut Turn,
        id: &str,
        leavers: &[MemberIdentity],
    ) -> Result<Vec<Result<(), ResponseError>>, ResponseError> {
        check_group_id(id)?;
        let leavers = leavers.iter().map(|leaver| Identity::new(&leaver.member_id, &leaver.group_instance_id));
        Ok(self.change(id, |group| match &mut group.membership {
            Membership::Classic(group) => leavers.map(|leaver| group.leave(turn, leaver)).collect(),
            Membership::Consumer(group) => leavers.map(|leaver| group.remove(turn, leaver)).collect(),
        }))
    }

    fn classic(&mut self, id: &str) -> Result<&mut ClassicGroup, ResponseError> {
        check_group_id(id)?;
        match self.groups.get_mut(id).map(|group| &mut group.membership) {
            Some(Membership::Classic(group)) => Ok(group),
            _ => Err(ResponseError::UnknownMemberId),
        }
    }

    pub fn consumer_heartbeat(
        &mut self,
        turn: &mut Turn,
        client: &Client,
        request: &ConsumerGroupHeartbeatRequest,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        check_heartbeat(client, request)?;
        let id = request.group_id.as_str();
        match self.groups.get_mut(id).map(|group| &mut group.membership) {
            Some(Membership::Consumer(group)) => {
                let stored = turn.records.len();
                let outcome = group.heartbeat(turn, client, request);
                // Most heartbeats only extend a deadline, and must not cost a visit to every member.
                if turn.records.len() > stored {
                    self.settle(id);
                }
                return outcome;
            }
            Some(Membership::Classic(group)) if !group.is_empty() => {
                return Err(not_found(id, "has members that use group.protocol=classic. Stop them all first"));
            }
            _ if request.member_epoch != 0 => return Err(not_found(id, "is not known as a consumer group")),
            _ => {}
        }
        if !self.admits(turn, id) {
            return Err(Refusal::memory_full());
        }
        let mut consumer = ConsumerGroup::new(id, Default::default());
        let response = consumer.heartbeat(turn, client, request)?;
        self.change(id, |group| group.switch_to(turn, Membership::Consumer(consumer)));
        Ok(response)
    }
}
