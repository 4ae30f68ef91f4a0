//! What a broker tells of itself and of its partitions' leaders.

use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Decodable;
use spool_protocol::text;

use super::{Probe, TIMEOUT_MS};

pub fn api_versions(probe: &mut Probe) {
    let from = |name: &str| {
        make!(ApiVersionsRequest { client_software_name: text(name), client_software_version: text("1.0") })
    };
    let only_shared = |response: &mut ApiVersionsResponse| {
        response.api_keys.retain(|api| super::CASES.iter().any(|(key, _)| *key as i16 == api.api_key));
    };
    probe.ask_about("valid", from("compat"), only_shared);
    probe.ask_about("bad software name", from("two words"), |response| response.api_keys.clear());
    // Behind the correlation id, the refusal comes in version 0.
    let refusal = probe.send_raw(999, &[0]).expect("an unknown version of ApiVersions gets an answer");
    probe.note("version from the future", &ApiVersionsResponse::decode(&mut &refusal[4..], 0).unwrap());
}

pub fn metadata(probe: &mut Probe) {
    let (topic, missing) = (probe.topic("a", 2, &[]), probe.missing_topic());
    let version = probe.version;
    let about = |names: &[&TopicName]| {
        let topics = names.iter().map(|&name| make!(MetadataRequestTopic { name: Some(name.clone()) }));
        make!(MetadataRequest { topics: Some(topics.collect()), allow_auto_topic_creation: version < 4 })
    };
    probe.ask("one topic", about(&[&topic.name]));
    probe.ask("a topic twice", about(&[&topic.name, &topic.name]));
    probe.ask("bad names", about(&[&text("no spaces"), &text(""), &text("..")]));
    let only_ours = |response: &mut MetadataResponse| response.topics.retain(|t| t.name.as_ref() == Some(&topic.name));
    probe.ask_about("empty list", about(&[]), only_ours);
    if version >= 1 {
        probe.ask_about("all topics", about(&[]).with_topics(None), only_ours);
    }
    if version >= 4 {
        probe.ask("missing topic", about(&[&missing.name, &text("__transaction_state")]));
    }
    if version >= 8 {
        let request = about(&[&topic.name, &missing.name]).with_include_topic_authorized_operations(true);
        probe.ask("operations", request.with_include_cluster_authorized_operations(version <= 10));
    }
    if version >= 10 {
        let topics = [topic.id, missing.id].map(|topic_id| make!(MetadataRequestTopic { topic_id, name: None }));
        probe.ask("by id", about(&[]).with_topics(Some(topics.into())));
    }
    let create = about(&[&probe.name("new")]).with_allow_auto_topic_creation(true);
    probe.ask("first mention", create.clone());
    probe.wait_for("the topic", |probe| (probe.send(version, create.clone()).topics[0].error_code == 0).then_some(()));
    probe.ask("later mention", create);
    probe.ask_raw("cut short", version, &[0, 0, 0]);
    probe.ask_raw("version from the future", 999, &[0]);
}

pub fn describe_cluster(probe: &mut Probe) {
    probe.ask("plain", DescribeClusterRequest::default());
    probe.ask("operations", make!(DescribeClusterRequest { include_cluster_authorized_operations: true }));
    if probe.version >= 1 {
        probe.ask("controllers", make!(DescribeClusterRequest { endpoint_type: 2 }));
        probe.ask("unknown endpoint type", make!(DescribeClusterRequest { endpoint_type: 9 }));
    }
    if probe.version >= 2 {
        probe.ask("fenced brokers", make!(DescribeClusterRequest { include_fenced_brokers: true }));
    }
}

pub fn describe_topic_partitions(probe: &mut Probe) {
    let [a, b] = ["a", "b"].map(|name| probe.topic(name, 3, &[]).name);
    let about = |names: &[&TopicName]| {
        let topics = names.iter().map(|&name| make!(TopicRequest { name: name.clone() })).collect();
        make!(DescribeTopicPartitionsRequest { topics })
    };
    let from = |name: &TopicName, partition_index| Some(make!(Cursor { topic_name: name.clone(), partition_index }));
    probe.ask("two topics", about(&[&b, &a]));
    probe.ask("missing and bad names", about(&[&probe.name("missing"), &text("no spaces")]));
    for limit in [0, 2, 3, 4] {
        probe.ask(&format!("limit {limit}"), about(&[&a, &b]).with_response_partition_limit(limit));
    }
    probe.ask("cursor", about(&[&a, &b]).with_cursor(from(&b, 1)));
    probe.ask("cursor in another topic", about(&[&a]).with_cursor(from(&b, 0)));
    probe.ask("negative cursor", about(&[&a]).with_cursor(from(&a, -1)));
    probe.ask("all topics", about(&[]).with_cursor(from(&a, 2)).with_response_partition_limit(2));
}

pub fn elect_leaders(probe: &mut Probe) {
    let topics = [probe.topic("a", 1, &[]).name, probe.name("missing")];
    let topics = topics.map(|topic| make!(TopicPartitions { topic, partitions: vec![0, 7] }));
    let request = make!(ElectLeadersRequest { topic_partitions: Some(topics.into()), timeout_ms: TIMEOUT_MS });
    probe.ask("preferred", request.clone());
    probe.ask_about("all", request.clone().with_topic_partitions(None), |response| {
        response.replica_election_results.retain(|topic| !topic.partition_result.is_empty());
    });
    if probe.version >= 1 {
        probe.ask("unclean", request.clone().with_election_type(1));
        probe.ask("unknown type", request.with_election_type(9));
    }
}
