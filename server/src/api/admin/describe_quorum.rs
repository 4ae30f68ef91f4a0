//! DescribeQuorum. Kafka keeps its metadata in a partition, so the Raft log is described as one: indexes are offsets.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_quorum_response::{Listener, Node, PartitionData, ReplicaState, TopicData};
use kafka_protocol::messages::{BrokerId, DescribeQuorumRequest, DescribeQuorumResponse};
use spool_metadata::{Operation, Refusal};
use spool_protocol::codes::METADATA_TOPIC;
use spool_protocol::text;
use spool_quorum::{MemberStatus, QuorumStatus};

use crate::api::authorization::{Access, Verdict, denied, refuse_if};
use crate::api::{Api, Context};

pub struct DescribeQuorum;

impl Api for DescribeQuorum {
    type Request = DescribeQuorumRequest;
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    fn authorize(access: &Access, _: &mut DescribeQuorumRequest) -> Verdict<DescribeQuorumResponse> {
        refuse_if(access.denies_on_cluster(Operation::Describe), || denied!(DescribeQuorumResponse))
    }

    async fn handle(cx: &Context, request: DescribeQuorumRequest) -> DescribeQuorumResponse {
        let is_metadata = match request.topics.as_slice() {
            [topic] => {
                topic.topic_name.as_str() == METADATA_TOPIC
                    && topic.partitions.iter().map(|each| each.partition_index).eq([0])
            }
            _ => false,
        };
        if !is_metadata {
            let refusal = Refusal::unknown_topic();
            let topics = request.topics.into_iter().map(|topic| {
                let refused =
                    topic.partitions.iter().map(|each| refuse(&refusal).with_partition_index(each.partition_index));
                TopicData::default().with_partitions(refused.collect()).with_topic_name(topic.topic_name)
            });
            return DescribeQuorumResponse::default().with_topics(topics.collect());
        }
        let (partition, nodes) = match cx.controller().describe_quorum().await {
            Ok(status) => (describe(cx, &status), if cx.version >= 2 { voter_nodes(cx, &status) } else { Vec::new() }),
            Err(refusal) => (
                refuse(&Refusal { error: ResponseError::NotLeaderOrFollower, ..refusal }).with_leader_id(BrokerId(-1)),
                vec![],
            ),
        };
        let topic = TopicData::default().with_topic_name(text(METADATA_TOPIC)).with_partitions(vec![partition]);
        DescribeQuorumResponse::default().with_topics(vec![topic]).with_nodes(nodes)
    }
}

fn refuse(refusal: &Refusal) -> PartitionData {
    PartitionData::default().with_error_code(refusal.code()).with_error_message(Some(text(&refusal.message)))
}

fn describe(cx: &Context, status: &QuorumStatus) -> PartitionData {
    let state = |each: &MemberStatus| {
        let last_answer_ms = each.last_answer_ms.unwrap_or(-1);
        let is_caught_up = each.entries >= Some(status.committed);
        ReplicaState::default()
            .with_replica_id(BrokerId(each.node_id))
            .with_replica_directory_id(if cx.version >= 2 { each.member.directory_id } else { uuid::Uuid::nil() })
            .with_log_end_offset(each.entries.map_or(-1, |entries| entries as i64))
            .with_last_fetch_timestamp(last_answer_ms)
            .with_last_caught_up_timestamp(if is_caught_up { last_answer_ms } else { -1 })
    };
    let states = |is_voter| status.members.iter().filter(|each| each.is_voter == is_voter).map(state).collect();
    PartitionData::default()
        .with_leader_id(BrokerId(status.leader_id))
        .with_leader_epoch(i32::try_from(status.term).unwrap_or(i32::MAX))
        .with_high_watermark(status.committed as i64)
        .with_current_voters(states(true))
        .with_observers(states(false))
}

fn voter_nodes(cx: &Context, status: &QuorumStatus) -> Vec<Node> {
    let names = cx.settings().given("controller.listener.names").and_then(|names| names.split(',').next());
    let name = names.unwrap_or("CONTROLLER").trim().to_ascii_uppercase();
    let node = |voter: &MemberStatus| {
        let listeners = voter.member.address.iter().map(|address| {
            Listener::default().with_name(text(&name)).with_host(text(&address.host)).with_port(address.port)
        });
        Node::default().with_node_id(BrokerId(voter.node_id)).with_listeners(listeners.collect())
    };
    status.members.iter().filter(|each| each.is_voter).map(node).collect()
}
