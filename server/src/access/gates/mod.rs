//! Each API's gate, and the few moves that gates are made of.

mod cluster;
mod configs;
mod groups;
mod offsets;
pub(super) mod records;
mod topics;
mod transactions;

use std::any::Any;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, SaslAuthenticateRequest, SaslHandshakeRequest};
use kafka_protocol::protocol::{Request, StrBytes};

use super::{Access, Verdict};

type Gate<R> = fn(&Access, &mut R) -> Verdict<<R as Request>::Response>;

const TOPIC_DENIED: i16 = 29;
const GROUP_DENIED: i16 = 30;
const CLUSTER_DENIED: i16 = 31;
const TRANSACTION_DENIED: i16 = 53;

/// Produce and Fetch are not here: they have no plain handler, and their dispatch calls their checks.
pub(super) fn find<R: Request + 'static>(key: ApiKey) -> Option<Gate<R>> {
    fn gate<R: Request + 'static>(gate: Gate<R>) -> Box<dyn Any> {
        Box::new(gate)
    }
    let found = match key {
        ApiKey::AddOffsetsToTxn => gate(transactions::add_offsets),
        ApiKey::AddPartitionsToTxn => gate(transactions::add_partitions),
        ApiKey::AddRaftVoter => gate(cluster::add_raft_voter),
        ApiKey::AlterClientQuotas => gate(cluster::alter_client_quotas),
        ApiKey::AlterConfigs => gate(configs::alter),
        ApiKey::AlterPartitionReassignments => gate(cluster::alter_reassignments),
        ApiKey::AlterUserScramCredentials => gate(cluster::alter_credentials),
        ApiKey::ApiVersions => gate(open::<ApiVersionsRequest>),
        ApiKey::ConsumerGroupDescribe => gate(groups::consumer_describe),
        ApiKey::ConsumerGroupHeartbeat => gate(groups::consumer_heartbeat),
        ApiKey::CreateAcls => gate(cluster::create_acls),
        ApiKey::CreatePartitions => gate(topics::create_partitions),
        ApiKey::CreateTopics => gate(topics::create),
        ApiKey::DeleteAcls => gate(cluster::delete_acls),
        ApiKey::DeleteGroups => gate(groups::delete),
        ApiKey::DeleteRecords => gate(records::delete),
        ApiKey::DeleteTopics => gate(topics::delete),
        ApiKey::DescribeAcls => gate(cluster::describe_acls),
        ApiKey::DescribeClientQuotas => gate(cluster::describe_client_quotas),
        ApiKey::DescribeCluster => gate(cluster::describe),
        ApiKey::DescribeConfigs => gate(configs::describe),
        ApiKey::DescribeGroups => gate(groups::describe),
        ApiKey::DescribeLogDirs => gate(cluster::describe_log_dirs),
        ApiKey::DescribeProducers => gate(records::describe_producers),
        ApiKey::DescribeQuorum => gate(cluster::describe_quorum),
        ApiKey::DescribeTopicPartitions => gate(topics::describe_partitions),
        ApiKey::DescribeTransactions => gate(transactions::describe),
        ApiKey::DescribeUserScramCredentials => gate(cluster::describe_credentials),
        ApiKey::ElectLeaders => gate(cluster::elect_leaders),
        ApiKey::EndTxn => gate(transactions::end),
        ApiKey::FindCoordinator => gate(groups::find_coordinator),
        ApiKey::Heartbeat => gate(groups::heartbeat),
        ApiKey::IncrementalAlterConfigs => gate(configs::alter_incrementally),
        ApiKey::InitProducerId => gate(transactions::init_producer_id),
        ApiKey::JoinGroup => gate(groups::join),
        ApiKey::LeaveGroup => gate(groups::leave),
        ApiKey::ListConfigResources => gate(cluster::list_config_resources),
        ApiKey::ListGroups => gate(groups::list),
        ApiKey::ListOffsets => gate(records::list_offsets),
        ApiKey::ListPartitionReassignments => gate(cluster::list_reassignments),
        ApiKey::ListTransactions => gate(transactions::list),
        ApiKey::Metadata => gate(topics::metadata),
        ApiKey::OffsetCommit => gate(offsets::commit),
        ApiKey::OffsetDelete => gate(offsets::delete),
        ApiKey::OffsetFetch => gate(offsets::fetch),
        ApiKey::OffsetForLeaderEpoch => gate(records::offset_for_leader_epoch),
        ApiKey::RemoveRaftVoter => gate(cluster::remove_raft_voter),
        ApiKey::SaslAuthenticate => gate(open::<SaslAuthenticateRequest>),
        ApiKey::SaslHandshake => gate(open::<SaslHandshakeRequest>),
        ApiKey::SyncGroup => gate(groups::sync),
        ApiKey::TxnOffsetCommit => gate(offsets::commit_in_transaction),
        ApiKey::UnregisterBroker => gate(cluster::unregister_broker),
        ApiKey::WriteTxnMarkers => gate(transactions::write_markers),
        _ => return None,
    };
    found.downcast_ref().copied()
}

/// For what a client needs before it has said who it is.
fn open<R: Request>(_: &Access, _: &mut R) -> Verdict<R::Response> {
    Verdict::Pass
}

fn refuse_if<T>(denied: bool, response: impl FnOnce() -> T) -> Verdict<T> {
    if denied { Verdict::Refuse(response()) } else { Verdict::Pass }
}

fn amend<T>(change: impl FnOnce(&Access, &mut T) + 'static) -> Verdict<T> {
    Verdict::Amend(Box::new(change))
}

/// Takes out the items that have a refusal, and returns those refusals.
fn sift<I, A>(items: &mut Vec<I>, mut refusal: impl FnMut(&I) -> Option<A>) -> Vec<A> {
    let mut refusals = Vec::new();
    items.retain(|item| refusal(item).map(|answer| refusals.push(answer)).is_none());
    refusals
}

/// Adds the refusals to one list of the handler's answer.
fn append<T: 'static, A: 'static>(refusals: Vec<A>, list: fn(&mut T) -> &mut Vec<A>) -> Verdict<T> {
    if refusals.is_empty() { Verdict::Pass } else { amend(move |_, response| list(response).extend(refusals)) }
}

/// Kafka's text for a code.
fn message(code: i16) -> Option<StrBytes> {
    Some(StrBytes::from_static_str(match ResponseError::try_from_code(code)? {
        ResponseError::TopicAuthorizationFailed => "Topic authorization failed.",
        ResponseError::GroupAuthorizationFailed => "Group authorization failed.",
        ResponseError::ClusterAuthorizationFailed => "Cluster authorization failed.",
        ResponseError::TransactionalIdAuthorizationFailed => "Transactional Id authorization failed.",
        _ => return None,
    }))
}

/// Fills in an authorized-operations field, unless the handler left it at the value that means "not asked for".
fn narrow(operations: &mut i32, allowed: impl FnOnce() -> i32) {
    if *operations != i32::MIN {
        *operations = allowed();
    }
}
