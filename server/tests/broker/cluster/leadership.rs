//! What any broker of a cluster tells of leaders, and the requests that change them.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::*;
use spool_client::Connection;
use spool_protocol::text;

use crate::support::{Nodes, Requests, broker_ids, eventually, placed_topic, wait_until};

/// Of the cluster's only topic.
fn partition(client: &mut Connection) -> MetadataResponsePartition {
    client.topics().remove(0).partitions.remove(0)
}

fn reassign(client: &mut Connection, target: Option<&[i32]>) -> i16 {
    let partition = ReassignablePartition::default().with_replicas(target.map(broker_ids));
    let topic = ReassignableTopic::default().with_name(text("chat")).with_partitions(vec![partition]);
    let response = client.send(&AlterPartitionReassignmentsRequest::default().with_topics(vec![topic])).unwrap();
    response.responses[0].partitions[0].error_code
}

/// The replicas being added and removed, for each partition that is moving.
fn moves(client: &mut Connection) -> Vec<[Vec<BrokerId>; 2]> {
    let topics = client.send(&ListPartitionReassignmentsRequest::default().with_topics(None)).unwrap().topics;
    topics.into_iter().flat_map(|topic| topic.partitions).map(|it| [it.adding_replicas, it.removing_replicas]).collect()
}

fn elect_all(client: &mut Connection, election_type: i8) -> Vec<i16> {
    let request = ElectLeadersRequest::default().with_election_type(election_type).with_topic_partitions(None);
    let topics = client.send(&request).unwrap().replica_election_results;
    topics.iter().flat_map(|topic| &topic.partition_result).map(|result| result.error_code).collect()
}

fn unregister(client: &mut Connection, id: i32) -> i16 {
    client.send(&UnregisterBrokerRequest::default().with_broker_id(BrokerId(id))).unwrap().error_code
}

fn listed(client: &mut Connection, with_fenced: bool) -> Vec<(i32, bool)> {
    let response = client.send(&DescribeClusterRequest::default().with_include_fenced_brokers(with_fenced)).unwrap();
    response.brokers.iter().map(|broker| (broker.broker_id.0, broker.is_fenced)).collect()
}

#[test]
fn a_partition_without_a_leader_is_described_elected_moved_and_its_dead_broker_forgotten() {
    let mut nodes = Nodes::start_apart(1, 3, &["auto.leader.rebalance.enable=false"]);
    let mut client = nodes.connect(3);
    client.create(placed_topic("chat", 1, &[1, 2]), &[]);
    assert_eq!(unregister(&mut client, 1), InvalidRequest.code());

    nodes.stop(2);
    nodes.kill(1);
    let leaderless = eventually("no broker leads", || Some(partition(&mut client)).filter(|it| it.leader_id == -1));
    assert_eq!((leaderless.error_code, leaderless.offline_replicas), (LeaderNotAvailable.code(), broker_ids(&[1, 2])));
    let described = client.send(&DescribeTopicPartitionsRequest::default()).unwrap();
    assert_eq!(described.topics[0].partitions[0].eligible_leader_replicas, Some(broker_ids(&[1])));
    assert_eq!(listed(&mut client, true), [(1, true), (2, true), (3, false)]);
    assert_eq!(listed(&mut client, false), [(3, false)]);

    assert_eq!(reassign(&mut client, Some(&[3, 2])), 0);
    assert_eq!(moves(&mut client), [[broker_ids(&[3]), broker_ids(&[1])]]);
    assert_eq!([reassign(&mut client, None), reassign(&mut client, None)], [0, NoReassignmentInProgress.code()]);
    assert_eq!(elect_all(&mut client, 1), [EligibleLeadersNotAvailable.code()]);
    nodes.restart(2);
    wait_until("the unclean election is made", || elect_all(&mut client, 1) == [0]);

    assert_eq!(reassign(&mut client, Some(&[3, 2])), 0);
    wait_until("the move is complete", || moves(&mut client).is_empty());
    assert_eq!(partition(&mut client).leader_id, 2);
    assert_eq!([elect_all(&mut client, 0), elect_all(&mut client, 0)], [vec![0], vec![]]);
    assert_eq!(partition(&mut client).leader_id, 3);
    assert_eq!([unregister(&mut client, 1), unregister(&mut client, 1)], [0, BrokerIdNotRegistered.code()]);
    assert_eq!(listed(&mut client, true), [(2, false), (3, false)]);
}

#[test]
fn every_broker_names_the_same_coordinators_whose_state_has_three_copies() {
    let nodes = Nodes::start(3, &["offsets.topic.num.partitions=3"]);
    let request = FindCoordinatorRequest::default().with_coordinator_keys(["a", "b", "c"].map(text).into());
    let answers = [1, 2, 3].map(|id| {
        eventually("the groups have coordinators", || {
            let found = nodes.connect(id).send(&request).unwrap().coordinators;
            let addresses = found.iter().map(|it| format!("{}:{}", it.host, it.port));
            found.iter().all(|it| it.error_code == 0).then(|| addresses.collect::<Vec<_>>())
        })
    });
    assert!(answers.iter().all(|answer| *answer == answers[0]), "{answers:?}");
    let all = BTreeSet::from([1, 2, 3].map(|id| nodes.address(id)));
    assert_eq!(answers[0].iter().map(String::as_str).collect::<BTreeSet<_>>(), all);
    assert_eq!(partition(&mut nodes.connect(1)).replica_nodes.len(), 3);
}
