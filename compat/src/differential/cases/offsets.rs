//! Committed offsets, and the groups that hold them.

use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
use kafka_protocol::messages::offset_fetch_request::*;
use kafka_protocol::messages::*;
use spool_protocol::text;

use super::{Probe, classic, consumer};

/// Commits for partition 0, as an operator's tool does.
fn commit(group: &GroupId, topic: &TopicName, committed_offset: i64) -> OffsetCommitRequest {
    let partitions = vec![make!(OffsetCommitRequestPartition { committed_offset, committed_leader_epoch: 0 })];
    let topics = vec![make!(OffsetCommitRequestTopic { name: topic.clone(), partitions })];
    make!(OffsetCommitRequest { group_id: group.clone(), topics })
}

/// Without topics, it asks for all.
fn fetch(version: i16, group: &GroupId, names: Option<&[&TopicName]>) -> OffsetFetchRequest {
    let (group_id, names) = (group.clone(), names.map(|names| names.iter().copied().cloned()));
    if version < 8 {
        let topic = |name| make!(OffsetFetchRequestTopic { name, partition_indexes: vec![0, 1, 7] });
        return make!(OffsetFetchRequest { group_id, topics: names.map(|names| names.map(topic).collect()) });
    }
    let topic = |name| make!(OffsetFetchRequestTopics { name, partition_indexes: vec![0, 1, 7] });
    let group = make!(OffsetFetchRequestGroup { group_id, topics: names.map(|names| names.map(topic).collect()) });
    make!(OffsetFetchRequest { groups: vec![group] })
}

/// A group that has an offset and never had a member.
fn simple_group(probe: &mut Probe, topic: &TopicName) -> GroupId {
    let group = probe.group("simple");
    assert_eq!(probe.send(8, commit(&group, topic, 5)).topics[0].partitions[0].error_code, 0);
    group
}

pub fn offset_commit(probe: &mut Probe) {
    let (topic, group) = (probe.topic("a", 2, &[]).name, probe.group("g"));
    let (old, new) = (classic::Member::stable(probe, "classic", &topic), consumer::Member::joined(probe, "consumer"));
    let by = |group, member: &str, generation| {
        commit(group, &topic, 9).with_member_id(text(member)).with_generation_id_or_member_epoch(generation)
    };
    let with = |partition_index, metadata: Option<&str>| {
        let mut request = commit(&group, &topic, 6);
        let partition = &mut request.topics[0].partitions[0];
        (partition.partition_index, partition.committed_metadata) = (partition_index, metadata.map(text));
        request
    };
    for (label, request) in [
        ("member of a missing group", by(&group, "stranger", 1)),
        ("no member", commit(&group, &topic, 5)),
        ("negative offset", commit(&group, &topic, -5)),
        ("metadata", with(0, Some("note"))),
        ("null metadata", with(1, None)),
        ("long metadata", with(1, Some(&"x".repeat(4097)))),
        ("missing partition", with(7, None)),
        ("missing topic", commit(&group, &probe.name("missing"), 5)),
        ("empty group id", commit(&text(""), &topic, 5)),
        ("classic member", by(&old.group, &old.id, 1)),
        ("classic stranger", by(&old.group, "stranger", 1)),
        ("classic member in another generation", by(&old.group, &old.id, 2)),
        ("no member in a busy classic group", commit(&old.group, &topic, 5)),
        ("consumer member", by(&new.group, &new.id, new.epoch)),
        ("consumer stranger", by(&new.group, "stranger", new.epoch)),
        ("consumer member in another epoch", by(&new.group, &new.id, new.epoch + 1)),
        ("no member in a busy consumer group", commit(&new.group, &topic, 5)),
    ] {
        probe.ask(label, request);
    }
    if probe.version >= 7 {
        probe.ask("fenced", by(&old.group, "stranger", 1).with_group_instance_id(Some(text("one"))));
    }
    for (label, group) in [("simple", &group), ("classic", &old.group), ("consumer", &new.group)] {
        probe.check(&format!("{label} offsets afterwards"), 7, fetch(7, group, None));
    }
}

pub fn offset_fetch(probe: &mut Probe) {
    let (topic, missing, version) = (probe.topic("a", 2, &[]).name, probe.group("missing"), probe.version);
    let group = simple_group(probe, &topic);
    probe.ask("named topics", fetch(version, &group, Some(&[&topic, &probe.name("missing")])));
    probe.ask("no topic", fetch(version, &group, Some(&[])));
    probe.ask("missing group", fetch(version, &missing, Some(&[&topic])));
    if version >= 2 {
        probe.ask("all topics", fetch(version, &group, None).with_require_stable(version >= 7));
        probe.ask("all topics of a missing group", fetch(version, &missing, None));
    }
    if version >= 9 {
        let member = consumer::Member::joined(probe, "consumer");
        for (label, id, ahead) in [("member", "first", 0), ("stranger", "stranger", 0), ("other epoch", "first", 1)] {
            let mut request = fetch(version, &member.group, Some(&[&topic]));
            (request.groups[0].member_id, request.groups[0].member_epoch) = (Some(text(id)), member.epoch + ahead);
            probe.ask(label, request);
        }
    }
}

pub fn offset_delete(probe: &mut Probe) {
    let [a, b] = ["a", "b"].map(|name| probe.topic(name, 2, &[]).name);
    let (group, missing) = (simple_group(probe, &a), probe.group("missing"));
    let (old, new) = (classic::Member::stable(probe, "classic", &a), consumer::Member::joined(probe, "consumer"));
    let names = [a, b, probe.name("consumer"), probe.name("missing")];
    for (label, group_id) in [
        ("simple group", group.clone()),
        ("classic group", old.group),
        ("consumer group", new.group),
        ("missing group", missing),
        ("empty group id", text("")),
    ] {
        let partitions = [0, 7].map(|partition_index| make!(OffsetDeleteRequestPartition { partition_index }));
        let topics =
            names.clone().map(|name| make!(OffsetDeleteRequestTopic { name, partitions: partitions.to_vec() }));
        probe.ask(label, make!(OffsetDeleteRequest { group_id, topics: topics.into() }));
    }
    probe.check("offsets afterwards", 7, fetch(7, &group, None));
}

/// A simple group, a stable one of each protocol, and one that its member has left.
fn groups_of_each_kind(probe: &mut Probe) -> Vec<GroupId> {
    let (new, topic) = (consumer::Member::joined(probe, "consumer"), probe.name("consumer"));
    let [old, left] = ["classic", "empty"].map(|name| classic::Member::stable(probe, name, "orders"));
    left.leave(probe);
    vec![simple_group(probe, &topic), new.group, old.group, left.group]
}

pub fn list_groups(probe: &mut Probe) {
    let groups = groups_of_each_kind(probe);
    let only_ours =
        |response: &mut ListGroupsResponse| response.groups.retain(|found| groups.contains(&found.group_id));
    probe.ask_about("all", ListGroupsRequest::default(), only_ours);
    for filter in ["Stable", "empty", "CLASSIC", "consumer", "nonsense"] {
        let (by_state, by_type) = (format!("state {filter}"), format!("type {filter}"));
        if probe.version >= 4 {
            probe.ask_about(&by_state, make!(ListGroupsRequest { states_filter: vec![text(filter)] }), only_ours);
        }
        if probe.version >= 5 {
            probe.ask_about(&by_type, make!(ListGroupsRequest { types_filter: vec![text(filter)] }), only_ours);
        }
    }
}

pub fn delete_groups(probe: &mut Probe) {
    let mut groups = groups_of_each_kind(probe);
    groups.extend([probe.group("missing"), groups[0].clone()]);
    probe.ask("each kind", make!(DeleteGroupsRequest { groups_names: groups.clone() }));
    probe.ask("again", make!(DeleteGroupsRequest { groups_names: groups.clone() }));
    probe.check("offsets afterwards", 7, fetch(7, &groups[0], None));
}
