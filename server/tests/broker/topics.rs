//! Creating, growing, describing and deleting topics.

use kafka_protocol::ResponseError;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_topic_partitions_request::Cursor;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use spool_client::Connection;
use spool_protocol::text;
use uuid::Uuid;

use crate::support::{Broker, Requests, new_topic};

fn error(code: i16) -> Option<ResponseError> {
    ResponseError::try_from_code(code)
}

fn asking_for(name: &str) -> MetadataRequest {
    MetadataRequest::default().with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(text(name)))]))
}

fn grow(client: &mut Connection, name: &str, count: i32) -> Option<ResponseError> {
    let topic = CreatePartitionsTopic::default().with_name(text(name)).with_count(count).with_assignments(None);
    error(client.send(&CreatePartitionsRequest::default().with_topics(vec![topic])).unwrap().results[0].error_code)
}

/// Each topic as `name:partitions`.
fn listing(client: &mut Connection) -> Vec<String> {
    client.topics().into_iter().map(|topic| format!("{}:{}", topic.name.unwrap().0, topic.partitions.len())).collect()
}

#[test]
fn topics_and_the_cluster_id_survive_a_kill() {
    let mut broker = Broker::start();
    let mut client = broker.connect();
    client.create_topic("grown", 1);
    client.create_topic("deleted", 2);
    assert_eq!(grow(&mut client, "grown", 3), None);
    client.delete_topic("deleted");
    let cluster_id = client.send(&DescribeClusterRequest::default()).unwrap().cluster_id;
    let topics = client.topics();
    assert_eq!(listing(&mut client), ["grown:3"]);

    broker.crash_and_restart();
    let mut client = broker.connect();
    assert_eq!(client.topics(), topics);
    assert_eq!(client.send(&MetadataRequest::default()).unwrap().cluster_id, Some(cluster_id));
}

#[test]
fn a_new_partition_takes_records_on_any_connection_as_soon_as_it_is_acknowledged() {
    let broker = Broker::start();
    let mut clients = [broker.connect(), broker.connect(), broker.connect()];
    clients[0].create_topic("growing", 1);
    for partition in 1..12 {
        assert_eq!(grow(&mut clients[partition as usize % 3], "growing", partition + 1), None);
        assert_eq!(clients[(partition as usize + 1) % 3].produce("growing", partition, &["first"]), 0);
    }
}

#[test]
fn a_recreated_topic_has_a_new_id_and_none_of_the_old_records() {
    let mut broker = Broker::start();
    let mut client = broker.connect();
    let old_id = client.create_topic("again", 1);
    client.produce("again", 0, &["old", "older"]);
    let by_id = DeleteTopicsRequest::default().with_topics(vec![DeleteTopicState::default().with_topic_id(old_id)]);
    assert_eq!(client.send(&by_id).unwrap().responses[0].name, Some(text("again")));
    assert_eq!(error(client.send(&by_id).unwrap().responses[0].error_code), Some(UnknownTopicId));
    assert_ne!(client.create_topic("again", 1), old_id);
    client.produce("again", 0, &["new"]);

    broker.crash_and_restart();
    assert_eq!(broker.connect().fetch("again", 0, 0), [(0, "new".into())]);
}

#[test]
fn each_topic_of_a_request_succeeds_or_fails_alone() {
    let broker = Broker::start();
    let mut client = broker.connect();
    client.create_topic("taken", 1);
    let replicated = new_topic("replicated", 1).with_replication_factor(3);
    let topics = vec![
        new_topic("good", 2),
        new_topic("taken", 1),
        new_topic("a b", 1),
        new_topic("twice", 1),
        new_topic("twice", 1),
        replicated,
    ];
    let expected = [
        None,
        Some(TopicAlreadyExists),
        Some(InvalidTopicException),
        Some(InvalidRequest),
        Some(InvalidReplicationFactor),
    ];
    for (validate_only, afterwards) in [(true, &["taken:1"][..]), (false, &["good:2", "taken:1"])] {
        let request = CreateTopicsRequest::default().with_topics(topics.clone()).with_validate_only(validate_only);
        let results = client.send(&request).unwrap().topics;
        assert_eq!(results.iter().map(|result| error(result.error_code)).collect::<Vec<_>>(), expected);
        assert_eq!(listing(&mut client), afterwards);
    }
}

#[test]
fn partition_counts_are_bounded() {
    let broker = Broker::start_with(&["spool.max.partitions=5"]);
    let mut client = broker.connect();
    let huge = CreateTopicsRequest::default().with_topics(vec![new_topic("huge", i32::MAX)]);
    assert_eq!(error(client.send(&huge).unwrap().topics[0].error_code), Some(PolicyViolation));
    client.create_topic("small", 4);
    assert_eq!(grow(&mut client, "small", 6), Some(PolicyViolation));
    assert_eq!(grow(&mut client, "small", 3), Some(InvalidPartitions));
    assert_eq!(grow(&mut client, "absent", 3), Some(UnknownTopicOrPartition));
}

#[test]
fn asking_for_a_topic_creates_it_only_if_both_sides_allow_that() {
    let mut broker = Broker::start_with(&["num.partitions=3"]);
    let mut client = broker.connect();
    let outcome =
        |client: &mut Connection, request: MetadataRequest| error(client.send(&request).unwrap().topics[0].error_code);
    assert_eq!(outcome(&mut client, asking_for("wanted")), None);
    assert_eq!(outcome(&mut client, asking_for("bad/name")), Some(InvalidTopicException));
    let only_looking = asking_for("unwanted").with_allow_auto_topic_creation(false);
    assert_eq!(outcome(&mut client, only_looking), Some(UnknownTopicOrPartition));

    broker.restart_with(&["auto.create.topics.enable=false", "delete.topic.enable=false"]);
    let mut client = broker.connect();
    assert_eq!(outcome(&mut client, asking_for("forbidden")), Some(UnknownTopicOrPartition));
    let deletion = DeleteTopicsRequest::default().with_topic_names(vec![text("wanted")]);
    assert_eq!(error(client.send_version(&deletion, 5).unwrap().responses[0].error_code), Some(TopicDeletionDisabled));
    assert_eq!(listing(&mut client), ["wanted:3"]);
}

#[test]
fn metadata_finds_a_topic_by_id() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let id = client.create_topic("known", 1);
    for (id, name, expected) in [(id, Some(text("known")), None), (Uuid::max(), None, Some(UnknownTopicId))] {
        let asked = MetadataRequestTopic::default().with_name(None).with_topic_id(id);
        let found = client.send(&MetadataRequest::default().with_topics(Some(vec![asked]))).unwrap().topics.remove(0);
        assert_eq!((found.topic_id, found.name, error(found.error_code)), (id, name, expected));
    }
}

#[test]
fn every_version_of_the_topic_requests_works() {
    let broker = Broker::start();
    let mut client = broker.connect();
    for step in 0..=13 {
        let name = format!("v{step}");
        let creation = CreateTopicsRequest::default().with_topics(vec![new_topic(&name, 1).with_replication_factor(1)]);
        assert_eq!(client.send_version(&creation, step.clamp(2, 7)).unwrap().topics[0].error_code, 0);
        let growth = CreatePartitionsTopic::default().with_name(text(&name)).with_count(2).with_assignments(None);
        client.send_version(&CreatePartitionsRequest::default().with_topics(vec![growth]), step.min(3)).unwrap();
        assert_eq!(client.send_version(&asking_for(&name), step).unwrap().topics[0].partitions.len(), 2);
        assert_eq!(client.send_version(&DescribeClusterRequest::default(), step.min(2)).unwrap().brokers.len(), 1);
        let deletion = DeleteTopicsRequest::default().with_topic_names(vec![text(&name)]);
        assert_eq!(client.send_version(&deletion, step.clamp(1, 5)).unwrap().responses[0].error_code, 0);
    }
}

#[test]
fn pages_of_any_size_describe_each_partition_once() {
    let broker = Broker::start();
    let mut client = broker.connect();
    client.create_topic("b", 2);
    client.create_topic("a", 3);
    for limit in 1..=6 {
        let mut request = DescribeTopicPartitionsRequest::default().with_response_partition_limit(limit);
        let mut seen = Vec::new();
        for _ in 0..5_u32.div_ceil(limit as u32) {
            let page = client.send(&request).unwrap();
            for topic in page.topics {
                let name = topic.name.unwrap().0;
                seen.extend(topic.partitions.iter().map(|partition| format!("{name}{}", partition.partition_index)));
            }
            request.cursor = page.next_cursor.map(|next| {
                Cursor::default().with_topic_name(next.topic_name).with_partition_index(next.partition_index)
            });
        }
        assert_eq!((seen.join(" ").as_str(), request.cursor), ("a0 a1 a2 b0 b1", None));
    }
}

#[test]
fn no_election_is_needed_and_no_partition_is_moving() {
    let broker = Broker::start();
    let mut client = broker.connect();
    client.create_topic("led", 1);
    let asked = TopicPartitions::default().with_topic(text("led")).with_partitions(vec![0, 1]);
    let mut response = client.send(&ElectLeadersRequest::default().with_topic_partitions(Some(vec![asked]))).unwrap();
    let results = response.replica_election_results.remove(0).partition_result;
    let errors: Vec<_> = results.iter().map(|result| error(result.error_code)).collect();
    assert_eq!(errors, [Some(ElectionNotNeeded), Some(UnknownTopicOrPartition)]);
    assert_eq!(client.send(&ListPartitionReassignmentsRequest::default()).unwrap().topics, []);
}
