//! Creating, growing and deleting topics.

use kafka_protocol::messages::create_partitions_request::{CreatePartitionsAssignment, CreatePartitionsTopic};
use kafka_protocol::messages::create_topics_request::*;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::*;
use spool_protocol::text;
use uuid::Uuid;

use super::{Probe, TIMEOUT_MS};

/// Compares the partition count of each of the case's topics.
fn note_topics(probe: &mut Probe) {
    probe.settle();
    let mut topics = probe.cluster.topics().unwrap();
    topics.retain(|topic| probe.owns(&topic.name));
    let sizes: Vec<_> = topics.iter().map(|topic| format!("{} {}", topic.name, topic.partitions.len())).collect();
    probe.note("topics afterwards", &sizes);
}

fn brokers(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}

pub fn create_topics(probe: &mut Probe) {
    probe.topic("taken_1", 1, &[]);
    let sized = |name: &str, num_partitions, replication_factor| {
        make!(CreatableTopic { name: probe.name(name), num_partitions, replication_factor })
    };
    let configured = |name, key: &str, value: Option<&str>| {
        sized(name, 1, 1).with_configs(vec![make!(CreatableTopicConfig { name: text(key), value: value.map(text) })])
    };
    let placed = |name, replicas: &[(i32, &[i32])]| {
        let assignments = replicas.iter().map(|&(partition_index, ids)| {
            make!(CreatableReplicaAssignment { partition_index, broker_ids: brokers(ids) })
        });
        sized(name, -1, -1).with_assignments(assignments.collect())
    };
    let valid = vec![
        sized("plain", 2, 1),
        sized("defaults", -1, -1),
        configured("configured", "retention.ms", Some("1000")),
        placed("placed", &[(1, &[1]), (0, &[1])]),
    ];
    let mut invalid = vec![
        sized("taken_1", 1, 1),
        sized("taken.1", 1, 1),
        sized("twice", 1, 1),
        sized("twice", 1, 1),
        sized("no-partitions", 0, 1),
        sized("negative-partitions", -2, 1),
        sized("no-replicas", 1, 0),
        sized("two-replicas", 1, 2),
        sized("no spaces", 1, 1),
        configured("unknown-key", "no.such.key", Some("1")),
        configured("bad-number", "retention.ms", Some("soon")),
        configured("out-of-range", "segment.bytes", Some("1")),
        configured("bad-policy", "cleanup.policy", Some("shred")),
        configured("null-value", "retention.ms", None),
        placed("unknown-broker", &[(0, &[9])]),
        placed("broker-twice", &[(0, &[1, 1])]),
        placed("no-broker", &[(0, &[])]),
        placed("gap", &[(1, &[1])]),
        placed("placed-and-sized", &[(0, &[1])]).with_num_partitions(1),
    ];
    let bad_names = ["", ".", "..", "__cluster_metadata", &"x".repeat(250)];
    invalid.extend(bad_names.map(|name| sized("", 1, 1).with_name(text(name))));
    let (checked, huge) = (vec![sized("checked", 3, 1)], vec![sized("huge", i32::MAX, 1)]);

    let request = |topics| make!(CreateTopicsRequest { topics, timeout_ms: TIMEOUT_MS });
    probe.ask("valid", request(valid));
    probe.ask("invalid", request(invalid));
    probe.ask("validate only", request(checked).with_validate_only(true));
    probe.ask("too many partitions", request(huge));
    probe.ask("nothing", request(Vec::new()));
    note_topics(probe);
}

pub fn create_partitions(probe: &mut Probe) {
    let name = probe.topic("a", 2, &[]).name;
    let to = |count| make!(CreatePartitionsTopic { name: name.clone(), count, assignments: None });
    let placed = |count, replicas: &[&[i32]]| {
        let assignments = replicas.iter().map(|ids| make!(CreatePartitionsAssignment { broker_ids: brokers(ids) }));
        to(count).with_assignments(Some(assignments.collect()))
    };
    let request = |topics| make!(CreatePartitionsRequest { topics, timeout_ms: TIMEOUT_MS });
    probe.ask("validate only", request(vec![to(9)]).with_validate_only(true));
    for (label, topics) in [
        ("same", vec![to(2)]),
        ("fewer", vec![to(1)]),
        ("twice", vec![to(3), to(4)]),
        ("missing", vec![to(3).with_name(probe.name("missing"))]),
        ("too few assignments", vec![placed(4, &[&[1]])]),
        ("unknown broker", vec![placed(3, &[&[9]])]),
        ("more", vec![to(3)]),
        ("placed", vec![placed(4, &[&[1]])]),
    ] {
        probe.ask(label, request(topics));
    }
    note_topics(probe);
}

pub fn delete_topics(probe: &mut Probe) {
    let ([a, b], missing) = (["a", "b"].map(|name| probe.topic(name, 1, &[])), probe.missing_topic());
    let state = |name: Option<&TopicName>, topic_id| make!(DeleteTopicState { name: name.cloned(), topic_id });
    let by_state = |topics| make!(DeleteTopicsRequest { topics, timeout_ms: TIMEOUT_MS });
    let version = probe.version;
    let by_name = |names: &[&TopicName]| match version {
        6.. => by_state(names.iter().map(|&name| state(Some(name), Uuid::nil())).collect()),
        _ => by_state(Vec::new()).with_topic_names(names.iter().copied().cloned().collect()),
    };
    probe.ask("twice", by_name(&[&a.name, &a.name]));
    probe.ask("by name", by_name(&[&a.name, &missing.name, &text("no spaces")]));
    probe.ask("again", by_name(&[&a.name]));
    if version >= 6 {
        probe.ask("name and id", by_state(vec![state(Some(&b.name), b.id)]));
        probe.ask("neither name nor id", by_state(vec![state(None, Uuid::nil())]));
        probe.ask("by id", by_state(vec![state(None, b.id), state(None, missing.id)]));
    }
    note_topics(probe);
}
