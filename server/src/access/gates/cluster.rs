//! Gates of the APIs that need one operation on the cluster.

use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_response::DeleteAclsFilterResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::DescribeUserScramCredentialsResult;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::*;
use spool_metadata::Operation::{Alter, AlterConfigs, Describe, DescribeConfigs};
use spool_metadata::{CLUSTER_NAME, ResourceType};

use super::{Access, CLUSTER_DENIED, Verdict, amend, message, narrow, refuse_if};

/// A response or a part of one, with the code and the message of the refusal.
macro_rules! denied {
    ($answer:ty) => {
        <$answer>::default().with_error_code(CLUSTER_DENIED).with_error_message(message(CLUSTER_DENIED))
    };
}

/// Gates whose refusal is nothing more than that.
macro_rules! plain_gates {
    ($($name:ident: $operation:ident, $request:ty => $response:ty;)*) => {$(
        pub(super) fn $name(access: &Access, _: &mut $request) -> Verdict<$response> {
            refuse_if(access.denies_on_cluster($operation), || denied!($response))
        }
    )*};
}

plain_gates! {
    add_raft_voter: Alter, AddRaftVoterRequest => AddRaftVoterResponse;
    alter_reassignments: Alter, AlterPartitionReassignmentsRequest => AlterPartitionReassignmentsResponse;
    describe_acls: Describe, DescribeAclsRequest => DescribeAclsResponse;
    describe_client_quotas: DescribeConfigs, DescribeClientQuotasRequest => DescribeClientQuotasResponse;
    describe_quorum: Describe, DescribeQuorumRequest => DescribeQuorumResponse;
    list_reassignments: Describe, ListPartitionReassignmentsRequest => ListPartitionReassignmentsResponse;
    remove_raft_voter: Alter, RemoveRaftVoterRequest => RemoveRaftVoterResponse;
    unregister_broker: Alter, UnregisterBrokerRequest => UnregisterBrokerResponse;
}

/// Anyone may learn the brokers' addresses, as from Metadata.
pub(super) fn describe(_: &Access, _: &mut DescribeClusterRequest) -> Verdict<DescribeClusterResponse> {
    amend(|access, response: &mut DescribeClusterResponse| {
        narrow(&mut response.cluster_authorized_operations, || operations(access));
    })
}

pub(super) fn operations(access: &Access) -> i32 {
    if access.allows_on_cluster(Describe) { access.operations(ResourceType::Cluster, CLUSTER_NAME) } else { 0 }
}

/// Before version 3 there is no code, and clients take an empty answer for the refusal.
pub(super) fn describe_log_dirs(access: &Access, _: &mut DescribeLogDirsRequest) -> Verdict<DescribeLogDirsResponse> {
    refuse_if(access.denies_on_cluster(Describe), || DescribeLogDirsResponse::default().with_error_code(CLUSTER_DENIED))
}

pub(super) fn list_config_resources(
    access: &Access,
    _: &mut ListConfigResourcesRequest,
) -> Verdict<ListConfigResourcesResponse> {
    refuse_if(access.denies_on_cluster(DescribeConfigs), || {
        ListConfigResourcesResponse::default().with_error_code(CLUSTER_DENIED)
    })
}

pub(super) fn elect_leaders(access: &Access, request: &mut ElectLeadersRequest) -> Verdict<ElectLeadersResponse> {
    refuse_if(access.denies_on_cluster(Alter), || {
        let topics = request.topic_partitions.iter().flatten().map(|asked| {
            let partitions = asked.partitions.iter().map(|&index| denied!(PartitionResult).with_partition_id(index));
            ReplicaElectionResult::default().with_topic(asked.topic.clone()).with_partition_result(partitions.collect())
        });
        let code = if access.version > 0 { CLUSTER_DENIED } else { 0 };
        ElectLeadersResponse::default().with_error_code(code).with_replica_election_results(topics.collect())
    })
}

pub(super) fn create_acls(access: &Access, request: &mut CreateAclsRequest) -> Verdict<CreateAclsResponse> {
    refuse_if(access.denies_on_cluster(Alter), || {
        CreateAclsResponse::default().with_results(vec![denied!(AclCreationResult); request.creations.len()])
    })
}

pub(super) fn delete_acls(access: &Access, request: &mut DeleteAclsRequest) -> Verdict<DeleteAclsResponse> {
    refuse_if(access.denies_on_cluster(Alter), || {
        DeleteAclsResponse::default().with_filter_results(vec![denied!(DeleteAclsFilterResult); request.filters.len()])
    })
}

pub(super) fn alter_client_quotas(
    access: &Access,
    request: &mut AlterClientQuotasRequest,
) -> Verdict<AlterClientQuotasResponse> {
    refuse_if(access.denies_on_cluster(AlterConfigs), || {
        let refused = |entry| crate::api::quota_outcome(entry, (CLUSTER_DENIED, message(CLUSTER_DENIED)));
        AlterClientQuotasResponse::default().with_entries(request.entries.iter().map(refused).collect())
    })
}

pub(super) fn describe_credentials(
    access: &Access,
    request: &mut DescribeUserScramCredentialsRequest,
) -> Verdict<DescribeUserScramCredentialsResponse> {
    refuse_if(access.denies_on_cluster(Describe), || {
        let users = request.users.iter().flatten();
        let results = users.map(|user| denied!(DescribeUserScramCredentialsResult).with_user(user.name.clone()));
        denied!(DescribeUserScramCredentialsResponse).with_results(results.collect())
    })
}

pub(super) fn alter_credentials(
    access: &Access,
    request: &mut AlterUserScramCredentialsRequest,
) -> Verdict<AlterUserScramCredentialsResponse> {
    refuse_if(access.denies_on_cluster(Alter), || {
        let deleted = request.deletions.iter().map(|deletion| &deletion.name);
        let users: std::collections::BTreeSet<_> =
            deleted.chain(request.upsertions.iter().map(|new| &new.name)).collect();
        let results = users.into_iter().map(|user| denied!(AlterUserScramCredentialsResult).with_user(user.clone()));
        AlterUserScramCredentialsResponse::default().with_results(results.collect())
    })
}
