//! Voters that are added, removed, emptied or left behind.

use std::net::TcpStream;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{
    AddRaftVoterRequest, DescribeQuorumRequest, IncrementalAlterConfigsRequest, RemoveRaftVoterRequest,
};
use spool_protocol::text;
use uuid::Uuid;

use super::{create_everywhere, directory_of, ids, wait_for_members, wait_for_topic};
use crate::support::{Broker, DEFAULTS, Nodes, Roles, eventually, own_address, wait_until};

fn add(nodes: &Nodes, id: i32, directory: Uuid) -> Option<ResponseError> {
    let request = AddRaftVoterRequest::default().with_cluster_id(None).with_voter_id(id);
    let response = nodes.connect(nodes.brokers()[0]).send(&request.with_voter_directory_id(directory));
    ResponseError::try_from_code(response.unwrap().error_code)
}

fn remove(nodes: &Nodes, id: i32, directory: Uuid) -> Option<ResponseError> {
    let request = RemoveRaftVoterRequest::default().with_cluster_id(None).with_voter_id(id);
    let response = nodes.connect(nodes.brokers()[0]).send(&request.with_voter_directory_id(directory));
    ResponseError::try_from_code(response.unwrap().error_code)
}

#[test]
fn a_wiped_voter_has_no_vote_until_the_others_give_it_its_old_place() {
    let mut nodes = Nodes::start(3, DEFAULTS);
    create_everywhere(&nodes, "before");
    let old = directory_of(&nodes, 1);
    nodes.kill(3);
    nodes.kill(1);
    nodes.wipe(1);
    nodes.give_up_data(1);

    // Node 1 is the one that would form a new cluster, and with node 2 it would be a majority.
    nodes.launch(1);
    nodes.process(1).wait_for_log("it needs most of its voters");
    assert!(TcpStream::connect(nodes.address(1)).is_err(), "node 1 serves");
    nodes.start_all();
    wait_until("node 1 votes from its new directory", || directory_of(&nodes, 1) != old);
    wait_for_members(&nodes, &[1, 2, 3], &[]);
    wait_for_topic(&nodes, "before");

    nodes.stop(2);
    create_everywhere(&nodes, "after");
}

#[test]
fn nodes_that_are_behind_the_log_get_a_snapshot() {
    let mut nodes = Nodes::start(3, DEFAULTS);
    nodes.stop(3);
    create_everywhere(&nodes, "missed");
    let mut client = nodes.connect(nodes.controller());
    for value in 1000..1550 {
        let config =
            AlterableConfig::default().with_name(text("retention.ms")).with_value(Some(text(&value.to_string())));
        let topic = AlterConfigsResource::default().with_resource_type(2).with_resource_name(text("missed"));
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![topic.with_configs(vec![config])]);
        assert_eq!(client.send(&request).unwrap().responses[0].error_code, 0);
    }
    for id in [1, 2] {
        let log = nodes.data_dir(id).join("metadata/log");
        wait_until("the log is shortened", || !std::fs::read_to_string(&log).unwrap().contains("missed"));
    }
    nodes.add(4, Roles::Broker);
    nodes.start_all();
    wait_for_topic(&nodes, "missed");

    nodes.kill(3);
    nodes.restart(3);
    nodes.stop(1);
    create_everywhere(&nodes, "later");
    wait_for_topic(&nodes, "missed");
}

#[test]
fn an_operator_adds_and_removes_voters() {
    let mut nodes = Nodes::start(2, DEFAULTS);
    nodes.add(3, Roles::Both);
    nodes.add(4, Roles::Broker);
    nodes.start_all();
    wait_for_members(&nodes, &[1, 2], &[3, 4]);
    let directories = [1, 2, 3, 4].map(|id| directory_of(&nodes, id));
    let directory = |id: i32| directories[id as usize - 1];

    assert_eq!(add(&nodes, 1, directory(1)), Some(ResponseError::DuplicateVoter));
    assert_eq!(add(&nodes, 3, Uuid::max()), Some(ResponseError::InvalidRequest));
    assert_eq!(add(&nodes, 4, directory(4)), Some(ResponseError::InvalidRequest));
    assert_eq!(remove(&nodes, 3, directory(3)), Some(ResponseError::VoterNotFound));
    let foreign = RemoveRaftVoterRequest::default().with_cluster_id(Some(text("other")));
    assert_eq!(nodes.connect(1).send(&foreign).unwrap().error_code, ResponseError::InconsistentClusterId.code());
    assert_eq!(add(&nodes, 3, directory(3)), None);
    wait_for_members(&nodes, &[1, 2, 3], &[4]);

    // The leader passes on its office, and stays out although its settings still list it.
    let leader = nodes.controller();
    let rest: Vec<i32> = (1..=3).filter(|id| *id != leader).collect();
    assert_eq!(remove(&nodes, leader, directory(leader)), None);
    wait_until("another node leads", || nodes.controller() != leader);
    nodes.restart(leader);
    wait_for_members(&nodes, &rest, &[leader, 4]);

    assert_eq!(remove(&nodes, rest[0], directory(rest[0])), None);
    let refusal = eventually("the last voter has taken over", || {
        remove(&nodes, rest[1], directory(rest[1])).filter(|error| !error.is_retriable())
    });
    assert_eq!(refusal, ResponseError::InvalidRequest);
    wait_until("the last voter leads", || nodes.controller() == rest[1]);
    create_everywhere(&nodes, "after");
}

#[test]
fn a_controller_that_lists_itself_becomes_a_voter_and_keeps_that_at_a_new_address() {
    let mut nodes = Nodes::start(1, DEFAULTS);
    nodes.voters.extend([2, 3]);
    nodes.add(2, Roles::Controller);
    nodes.add(3, Roles::Controller);
    nodes.start_all();
    wait_for_members(&nodes, &[1, 2, 3], &[]);

    let (first, moved) = (nodes.controller_address(1).to_owned(), own_address());
    nodes.set(3, &format!("listeners=CONTROLLER://{moved}"));
    nodes.set(3, &format!("controller.quorum.voters=1@{first},3@{moved}"));
    nodes.restart(3);
    nodes.stop(2);
    create_everywhere(&nodes, "after");
}

#[test]
fn every_version_describes_a_node_alone_as_a_quorum_of_one() {
    let broker = Broker::start();
    let about = |name| {
        let topic = TopicData::default().with_topic_name(text(name)).with_partitions(vec![PartitionData::default()]);
        DescribeQuorumRequest::default().with_topics(vec![topic])
    };
    for version in 0..=2 {
        let ask =
            |name| broker.connect().send_version(&about(name), version).unwrap().topics.remove(0).partitions.remove(0);
        let quorum = ask("__cluster_metadata");
        assert_eq!((quorum.error_code, quorum.leader_id.0, ids(&quorum.current_voters)), (0, 1, vec![1]));
        assert_eq!(quorum.current_voters[0].log_end_offset, quorum.high_watermark);
        assert_eq!(ask("other").error_code, ResponseError::UnknownTopicOrPartition.code());
    }
}

#[test]
fn a_controller_leaves_its_directory_id_where_kafkas_tool_looks() {
    let nodes = Nodes::start(1, DEFAULTS);
    let file = std::fs::read_to_string(nodes.data_dir(1).join("meta.properties")).unwrap();
    let id = BASE64_URL_SAFE_NO_PAD.encode(directory_of(&nodes, 1));
    assert!(file.contains(&format!("\nnode.id=1\ndirectory.id={id}\n")), "{file}");
}

#[test]
fn a_removal_that_would_lose_the_quorum_is_refused() {
    let mut nodes = Nodes::start(3, DEFAULTS);
    let (running, stopped) = (directory_of(&nodes, 2), directory_of(&nodes, 3));
    nodes.stop(3);
    nodes.controller();
    assert_eq!(remove(&nodes, 2, running), Some(ResponseError::InvalidRequest));
    assert_eq!(remove(&nodes, 3, stopped), None);
    wait_for_members(&nodes, &[1, 2], &[]);
}
