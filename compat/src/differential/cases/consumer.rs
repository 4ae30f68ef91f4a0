//! The consumer group protocol (KIP-848).

use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use spool_protocol::text;

use super::{Probe, TIMEOUT_MS};

/// The only member of a group. It subscribes to a topic of the group's name, which has two partitions.
pub struct Member {
    pub group: GroupId,
    pub id: StrBytes,
    pub epoch: i32,
}

fn join(group: &GroupId, id: &str) -> ConsumerGroupHeartbeatRequest {
    make!(ConsumerGroupHeartbeatRequest {
        group_id: group.clone(),
        member_id: text(id),
        rebalance_timeout_ms: TIMEOUT_MS,
        subscribed_topic_names: Some(vec![text(group)]),
        topic_partitions: Some(Vec::new()),
    })
}

fn beat(group: &GroupId, id: &str, member_epoch: i32) -> ConsumerGroupHeartbeatRequest {
    make!(ConsumerGroupHeartbeatRequest { group_id: group.clone(), member_id: text(id), member_epoch })
}

impl Member {
    pub fn joined(probe: &mut Probe, name: &str) -> Self {
        probe.topic(name, 2, &[]);
        probe.settle();
        let group = probe.group(name);
        let response = probe.send(1, join(&group, "first"));
        assert_eq!(response.error_code, 0);
        Self { group, id: text("first"), epoch: response.member_epoch }
    }
}

pub fn heartbeat(probe: &mut Probe) {
    let (topic, group) = (probe.topic("g", 2, &[]), probe.group("g"));
    let classic = super::classic::Member::stable(probe, "classic", "orders");
    probe.settle();
    let first = || join(&group, "first");
    for (label, request) in [
        ("empty group id", first().with_group_id(text(""))),
        ("no rebalance timeout", first().with_rebalance_timeout_ms(-1)),
        ("no subscription", first().with_subscribed_topic_names(None)),
        ("no list of partitions", first().with_topic_partitions(None)),
        ("unknown assignor", first().with_server_assignor(Some(text("dice")))),
        ("empty instance id", first().with_instance_id(Some(text("")))),
        ("empty rack", first().with_rack_id(Some(text("")))),
        ("impossible epoch", first().with_member_epoch(-3)),
        ("missing group", beat(&group, "first", 1)),
        ("static leave without an instance id", beat(&group, "first", -2)),
        ("classic group", join(&classic.group, "first")),
        ("no member id", join(&probe.name("anonymous"), "")),
    ] {
        probe.ask(label, request);
    }
    if probe.version >= 1 {
        probe.ask("bad pattern", first().with_subscribed_topic_regex(Some(text("["))));
    }

    let owning = |partitions| Some(vec![make!(TopicPartitions { topic_id: topic.id, partitions })]);
    let epoch = probe.ask("first joins", first().with_server_assignor(Some(text("range")))).member_epoch;
    probe.ask("first confirms", beat(&group, "first", epoch).with_topic_partitions(owning(vec![0, 1])));
    probe.ask("stranger", beat(&group, "stranger", epoch));
    probe.ask("future epoch", beat(&group, "first", epoch + 5));
    let second = || join(&group, "second").with_instance_id(Some(text("two")));
    let later = probe.ask("second joins", second()).member_epoch;
    probe.ask("instance id in use", second().with_member_id(text("third")));
    let kept = probe.ask("first is told to give up a partition", beat(&group, "first", epoch)).assignment;
    let kept = kept.iter().flat_map(|kept| &kept.topic_partitions).flat_map(|topic| topic.partitions.clone());
    probe.ask("first gives it up", beat(&group, "first", epoch).with_topic_partitions(owning(kept.collect())));
    probe.ask("second gets it", beat(&group, "second", later));
    probe.ask("second leaves for a while", beat(&group, "second", -2).with_instance_id(Some(text("two"))));
    probe.ask("second returns", second().with_member_id(text("third")));
    probe.ask("first leaves", beat(&group, "first", -1));
    probe.ask("first leaves again", beat(&group, "first", -1));
}

pub fn describe(probe: &mut Probe) {
    let (stable, left) = (Member::joined(probe, "stable"), Member::joined(probe, "empty"));
    probe.send(1, beat(&left.group, &left.id, -1));
    let classic = super::classic::Member::stable(probe, "classic", "orders");
    let group_ids = vec![stable.group, left.group, classic.group, probe.group("missing"), text("")];
    let request = make!(ConsumerGroupDescribeRequest { group_ids });
    probe.ask("each state", request.clone());
    probe.ask("operations", request.with_include_authorized_operations(true));
}
