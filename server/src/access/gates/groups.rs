//! Gates of the APIs for membership and for looking at groups.

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::*;
use spool_metadata::Operation::{ClusterAction, Delete, Describe, Read};
use spool_metadata::ResourceType::{Group, Topic, TransactionalId};
use spool_protocol::codes::coordinator::{FIRST_BATCHED_VERSION, GROUP_KEY, TRANSACTION_KEY};

use super::{
    Access, CLUSTER_DENIED, GROUP_DENIED, TOPIC_DENIED, TRANSACTION_DENIED, Verdict, amend, append, message, narrow,
    refuse_if, sift,
};

macro_rules! member_gates {
    ($($name:ident: $request:ty => $response:ty;)*) => {$(
        pub(super) fn $name(access: &Access, request: &mut $request) -> Verdict<$response> {
            let denied = access.denies(Read, Group, &request.group_id);
            refuse_if(denied, || <$response>::default().with_error_code(GROUP_DENIED))
        }
    )*};
}

member_gates! {
    join: JoinGroupRequest => JoinGroupResponse;
    sync: SyncGroupRequest => SyncGroupResponse;
    heartbeat: HeartbeatRequest => HeartbeatResponse;
    leave: LeaveGroupRequest => LeaveGroupResponse;
}

/// The coordinator itself keeps hidden topics out of what a regular expression matches.
pub(super) fn consumer_heartbeat(
    access: &Access,
    request: &mut ConsumerGroupHeartbeatRequest,
) -> Verdict<ConsumerGroupHeartbeatResponse> {
    let code = if access.denies(Read, Group, &request.group_id) {
        GROUP_DENIED
    } else if request.subscribed_topic_names.iter().flatten().any(|name| access.denies(Describe, Topic, name)) {
        TOPIC_DENIED
    } else {
        return Verdict::Pass;
    };
    Verdict::Refuse(ConsumerGroupHeartbeatResponse::default().with_error_code(code).with_error_message(message(code)))
}

pub(super) fn find_coordinator(
    access: &Access,
    request: &mut FindCoordinatorRequest,
) -> Verdict<FindCoordinatorResponse> {
    let key_type = request.key_type;
    let denial = |key: &str| match key_type {
        GROUP_KEY => access.denies(Describe, Group, key).then_some(GROUP_DENIED),
        TRANSACTION_KEY => access.denies(Describe, TransactionalId, key).then_some(TRANSACTION_DENIED),
        _ => access.denies_on_cluster(ClusterAction).then_some(CLUSTER_DENIED),
    };
    let response = FindCoordinatorResponse::default();
    if access.version < FIRST_BATCHED_VERSION {
        let Some(code) = denial(&request.key) else { return Verdict::Pass };
        let response = response.with_error_code(code).with_error_message(message(code));
        return Verdict::Refuse(response.with_node_id(BrokerId(-1)).with_port(-1));
    }
    let refusals = sift(&mut request.coordinator_keys, |key| {
        let code = denial(key)?;
        let refusal = Coordinator::default().with_key(key.clone()).with_node_id(BrokerId(-1)).with_port(-1);
        Some(refusal.with_error_code(code).with_error_message(message(code)))
    });
    // Even with no key, the handler would create the coordinator's topic.
    if request.coordinator_keys.is_empty() {
        return Verdict::Refuse(response.with_coordinators(refusals));
    }
    append(refusals, |response| &mut response.coordinators)
}

pub(super) fn list(access: &Access, _: &mut ListGroupsRequest) -> Verdict<ListGroupsResponse> {
    if access.allows_on_cluster(Describe) {
        return Verdict::Pass;
    }
    amend(|access, response: &mut ListGroupsResponse| {
        response.groups.retain(|group| access.allows(Describe, Group, &group.group_id));
    })
}

pub(super) fn describe(access: &Access, request: &mut DescribeGroupsRequest) -> Verdict<DescribeGroupsResponse> {
    let refusals = sift(&mut request.groups, |id| {
        let denied = describe_groups_response::DescribedGroup::default().with_error_code(GROUP_DENIED);
        access.denies(Describe, Group, id).then(|| denied.with_group_id(id.clone()))
    });
    amend(move |access, response: &mut DescribeGroupsResponse| {
        for group in &mut response.groups {
            narrow(&mut group.authorized_operations, || access.operations(Group, &group.group_id));
        }
        response.groups.extend(refusals);
    })
}

pub(super) fn consumer_describe(
    access: &Access,
    request: &mut ConsumerGroupDescribeRequest,
) -> Verdict<ConsumerGroupDescribeResponse> {
    let refusal = |id: &GroupId, code| {
        let group = consumer_group_describe_response::DescribedGroup::default().with_group_id(id.clone());
        group.with_error_code(code).with_error_message(message(code))
    };
    let refusals =
        sift(&mut request.group_ids, |id| access.denies(Describe, Group, id).then(|| refusal(id, GROUP_DENIED)));
    amend(move |access, response: &mut ConsumerGroupDescribeResponse| {
        for group in &mut response.groups {
            let assignments = group.members.iter().flat_map(|member| [&member.assignment, &member.target_assignment]);
            // A topic that was deleted has no name.
            let names = assignments.flat_map(|assignment| &assignment.topic_partitions).map(|topic| &topic.topic_name);
            if names.filter(|name| !name.is_empty()).any(|name| access.denies(Describe, Topic, name)) {
                *group = refusal(&group.group_id, TOPIC_DENIED);
            }
            group
                .members
                .iter_mut()
                .for_each(|member| member.subscribed_topic_names.retain(|name| access.sees_topic(name)));
            narrow(&mut group.authorized_operations, || access.operations(Group, &group.group_id));
        }
        response.groups.extend(refusals);
    })
}

pub(super) fn delete(access: &Access, request: &mut DeleteGroupsRequest) -> Verdict<DeleteGroupsResponse> {
    let refusals = sift(&mut request.groups_names, |id| {
        let denied = DeletableGroupResult::default().with_error_code(GROUP_DENIED);
        access.denies(Delete, Group, id).then(|| denied.with_group_id(id.clone()))
    });
    append(refusals, |response| &mut response.results)
}
