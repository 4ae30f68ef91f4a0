//! A consumer's membership of a group, by the classic protocol with range assignment.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::{IllegalGeneration, MemberIdRequired, RebalanceInProgress, UnknownMemberId};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest,
    SyncGroupRequest,
};
use kafka_protocol::protocol::Request;
use spool_protocol::consumer_protocol::encode;
use spool_protocol::{decode_assignment, decode_subscription, text};

use crate::admin::groups::Assignment;
use crate::admin::offsets::Offsets;
use crate::cluster::{Cluster, Route};
use crate::error::ClientError;

const SESSION_TIMEOUT_MS: i32 = 30_000;
const REBALANCE_TIMEOUT_MS: i32 = 60_000;
/// A rebalance lasts up to the longest rebalance timeout among the members, and Java consumers allow five minutes.
const REBALANCE_WAIT: Duration = Duration::from_secs(305);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// Later versions name the member in another field.
const LEAVE_GROUP_VERSION: i16 = 2;

/// One member of a consumer group. It has no thread: call [`Self::heartbeat`] at least every few seconds.
#[derive(Debug)]
pub struct GroupMember {
    cluster: Cluster,
    group: String,
    topics: Vec<String>,
    member_id: String,
    generation: i32,
    next_heartbeat: Instant,
    /// The partition counts that this member's last assignment was based on, if it leads the group.
    assigned_counts: BTreeMap<String, usize>,
}

impl GroupMember {
    /// A member that has yet to [`Self::join`].
    pub fn new(cluster: Cluster, group: &str, topics: &[&str]) -> Self {
        Self {
            cluster,
            group: group.to_owned(),
            topics: topics.iter().map(|topic| topic.to_string()).collect(),
            member_id: String::new(),
            generation: -1,
            next_heartbeat: Instant::now(),
            assigned_counts: BTreeMap::new(),
        }
    }

    /// Gives up any partitions, waits for the group to rebalance, and returns the member's new share.
    pub fn join(&mut self) -> Result<Assignment, ClientError> {
        loop {
            match self.join_and_sync() {
                Err(error) if error.code() == Some(UnknownMemberId) => self.member_id.clear(),
                Err(error) if error.code() == Some(MemberIdRequired) || must_rejoin(&error) => {}
                outcome => return outcome,
            }
        }
    }

    /// Keeps the session alive, with at most one request a second. `false` means that it is time to commit and join.
    pub fn heartbeat(&mut self) -> Result<bool, ClientError> {
        if Instant::now() < self.next_heartbeat {
            return Ok(true);
        }
        let request = HeartbeatRequest::default()
            .with_group_id(text(&self.group))
            .with_generation_id(self.generation)
            .with_member_id(text(&self.member_id));
        let route = Route::Coordinator(&self.group);
        let beat = self.cluster.retry(|cluster| ClientError::check(cluster.send(route, &request)?.error_code, None));
        // The coordinator does not watch topics for a classic group: its leader must notice new partitions.
        let counts = partition_counts(&mut self.cluster, self.assigned_counts.keys());
        let is_current = still_member(beat)? && counts? == self.assigned_counts;
        if is_current {
            self.next_heartbeat = Instant::now() + HEARTBEAT_INTERVAL;
        }
        Ok(is_current)
    }

    /// Commits `offsets`. `false` means that the group has moved on, so nothing was committed and it is time to join.
    pub fn commit(&mut self, offsets: &Offsets) -> Result<bool, ClientError> {
        still_member(self.cluster.commit_as(&self.group, &self.member_id, self.generation, offsets))
    }

    /// All that the group has committed.
    pub fn committed(&mut self) -> Result<Offsets, ClientError> {
        self.cluster.committed_offsets(&self.group)
    }

    /// Leaves, so that the others take over at once instead of waiting for the session to expire.
    pub fn leave(mut self) -> Result<(), ClientError> {
        let request =
            LeaveGroupRequest::default().with_group_id(text(&self.group)).with_member_id(text(&self.member_id));
        let response = self.cluster.send_up_to(Route::Coordinator(&self.group), &request, LEAVE_GROUP_VERSION)?;
        still_member(ClientError::check(response.error_code, None)).map(drop)
    }

    fn join_and_sync(&mut self) -> Result<Assignment, ClientError> {
        let topics = self.topics.iter().map(|topic| text(topic)).collect();
        let subscription = encode(&ConsumerProtocolSubscription::default().with_topics(topics))?;
        let protocol = JoinGroupRequestProtocol::default().with_name("range".into()).with_metadata(subscription);
        let request = JoinGroupRequest::default()
            .with_group_id(text(&self.group))
            .with_session_timeout_ms(SESSION_TIMEOUT_MS)
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
            .with_member_id(text(&self.member_id))
            .with_protocol_type("consumer".into())
            .with_protocols(vec![protocol]);
        let joined = self.await_group(&request, |response| response.error_code)?;
        if !joined.member_id.is_empty() {
            self.member_id = joined.member_id.to_string();
        }
        ClientError::check(joined.error_code, None)?;
        self.generation = joined.generation_id;

        let request = SyncGroupRequest::default()
            .with_group_id(text(&self.group))
            .with_generation_id(self.generation)
            .with_member_id(text(&self.member_id))
            .with_protocol_type(Some(request.protocol_type))
            .with_protocol_name(joined.protocol_name)
            .with_assignments(self.assign(&joined.members)?);
        let synced = self.await_group(&request, |response| response.error_code)?;
        ClientError::check(synced.error_code, None)?;
        self.next_heartbeat = Instant::now() + HEARTBEAT_INTERVAL;
        let topics = decode_assignment(synced.assignment)?.assigned_partitions;
        Ok(topics.into_iter().map(|owned| (owned.topic.to_string(), owned.partitions)).collect())
    }

    /// Sends a request that is answered only when the other members have sent theirs. Retriable codes are retried.
    fn await_group<R: Request>(
        &mut self,
        request: &R,
        error_code: impl Fn(&R::Response) -> i16,
    ) -> Result<R::Response, ClientError> {
        let timeout = self.cluster.options().timeout;
        self.cluster.retry(|cluster| {
            let response = cluster.with_connection(Route::Coordinator(&self.group), |connection| {
                connection.set_timeout(REBALANCE_WAIT)?;
                let response = connection.send(request)?;
                connection.set_timeout(timeout).map(|()| response)
            })?;
            match ClientError::check(error_code(&response), None) {
                Err(error) if error.is_retriable() => Err(error),
                _ => Ok(response),
            }
        })
    }

    /// Only the group's leader is sent the list of members, so the others assign nothing.
    fn assign(&mut self, members: &[JoinGroupResponseMember]) -> Result<Vec<SyncGroupRequestAssignment>, ClientError> {
        let mut subscriptions = BTreeMap::new();
        for member in members {
            let topics = decode_subscription(member.metadata.clone())?.topics;
            subscriptions.insert(member.member_id.as_str(), topics.iter().map(|topic| topic.to_string()).collect());
        }
        let topics: BTreeSet<&String> = subscriptions.values().flatten().collect();
        self.assigned_counts = partition_counts(&mut self.cluster, topics)?;
        let share = |(member_id, assignment): (&str, Assignment)| {
            let topics = (assignment.into_iter()).map(|(topic, partitions)| {
                TopicPartition::default().with_topic(text(&topic)).with_partitions(partitions)
            });
            let encoded = encode(&ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect()))?;
            Ok(SyncGroupRequestAssignment::default().with_member_id(text(member_id)).with_assignment(encoded))
        };
        assign_ranges(&subscriptions, &self.assigned_counts).into_iter().map(share).collect()
    }
}

fn must_rejoin(error: &ClientError) -> bool {
    matches!(error.code(), Some(RebalanceInProgress | IllegalGeneration | UnknownMemberId))
}

fn still_member(outcome: Result<(), ClientError>) -> Result<bool, ClientError> {
    match outcome {
        Err(error) if must_rejoin(&error) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

fn partition_counts<'a>(
    cluster: &mut Cluster,
    topics: impl IntoIterator<Item = &'a String>,
) -> Result<BTreeMap<String, usize>, ClientError> {
    let count = |name: &String| match cluster.topic(name) {
        Err(ClientError::UnknownTopic(_)) => Ok((name.clone(), 0)),
        topic => Ok((name.clone(), topic?.partitions.len())),
    };
    topics.into_iter().map(count).collect()
}

/// Gives each topic's subscribers, in order, a run of its partitions. The first ones take any remainder.
fn assign_ranges<'a>(
    subscriptions: &BTreeMap<&'a str, BTreeSet<String>>,
    partition_counts: &BTreeMap<String, usize>,
) -> BTreeMap<&'a str, Assignment> {
    let mut shares: BTreeMap<_, _> = subscriptions.keys().map(|member| (*member, Assignment::new())).collect();
    for (topic, &count) in partition_counts {
        let takers: Vec<_> = shares.iter_mut().filter(|(member, _)| subscriptions[*member].contains(topic)).collect();
        let mut unassigned = 0..count as i32;
        for (takers_left, (_, share)) in (1..=takers.len()).rev().zip(takers) {
            let run = unassigned.len().div_ceil(takers_left);
            if run > 0 {
                share.insert(topic.clone(), unassigned.by_ref().take(run).collect());
            }
        }
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_go_to_subscribers_only_and_the_first_take_the_remainder() {
        let names = |topics: &[&str]| topics.iter().map(|topic| topic.to_string()).collect();
        let subscriptions = [("a", names(&["x", "y"])), ("b", names(&["x", "y"])), ("c", names(&["x", "gone"]))].into();
        let counts = [("x".into(), 7), ("y".into(), 1), ("gone".into(), 0)].into();

        let shares = assign_ranges(&subscriptions, &counts);

        assert_eq!(shares["a"], [("x".into(), vec![0, 1, 2]), ("y".into(), vec![0])].into());
        assert_eq!(shares["b"], [("x".into(), vec![3, 4])].into());
        assert_eq!(shares["c"], [("x".into(), vec![5, 6])].into());
    }
}
