//! What survives a change of leader, and what a deposed leader may no longer do.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{FindCoordinatorRequest, ProduceRequest};
use spool_client::{GroupMember, Offsets};
use spool_protocol::text;

use super::replicas::{send, unless_transient};
use super::traffic::{Traffic, numbered, producer_id};
use super::{FEW_GROUP_PARTITIONS, SETTINGS, STEADY_LEADERS};
use crate::support::{Nodes, Pipeline, WITH_NAMES, batch_of, eventually, produce_request};

#[test]
fn a_new_leader_knows_the_batches_that_a_producer_sends_again() {
    let mut nodes = Nodes::start(3, SETTINGS);
    let chat = nodes.place("chat", &[1, 2, 3], &[]);
    let id = producer_id(&mut nodes.client());
    let batches = [0, 1, 2, 3].map(|sequence| numbered(id, sequence));
    let offsets = |nodes: &Nodes, count| -> Vec<_> {
        batches[..count].iter().map(|batch| nodes.write_batch(chat, batch.clone())).collect()
    };
    assert_eq!(offsets(&nodes, 3), [0, 1, 2]);

    nodes.kill(1);
    nodes.await_without(chat, 1);
    assert_eq!(offsets(&nodes, 4), [0, 1, 2, 3]);
    let gap = send(&mut nodes.client(), chat, &produce_request("chat", [(0, numbered(id, 5))]));
    assert_eq!(gap.unwrap_err().code(), Some(ResponseError::OutOfOrderSequenceNumber));
    assert_eq!(nodes.values(chat), ["0", "1", "2", "3"]);
    assert_ne!(producer_id(&mut nodes.client()), id);
}

#[test]
fn a_group_keeps_its_members_and_offsets_when_its_coordinator_dies() {
    let mut nodes = Nodes::start(3, SETTINGS);
    nodes.place("chat", &[1, 2, 3], &[]);
    let at = |offset| Offsets::from([("chat".to_owned(), [(0, offset)].into())]);
    let mut member = GroupMember::new(nodes.client(), "billing", &["chat"]);
    eventually("the member joins", || unless_transient(member.join()));

    for offset in [7, 8] {
        // A member that the new coordinator did not know would be refused.
        assert!(eventually("the member commits", || unless_transient(member.commit(&at(offset)))));
        let request = FindCoordinatorRequest::default().with_key(text("billing"));
        let found = || Some(nodes.connect(1).send_version(&request, 3).unwrap().node_id.0).filter(|id| *id >= 0);
        let coordinator = eventually("the group has a coordinator", found);
        nodes.kill(coordinator);
        assert_eq!(eventually("the offsets are read", || unless_transient(member.committed())), at(offset));
        nodes.start_all();
        (0..3).for_each(|index| drop(nodes.await_in_sync(("__consumer_offsets", index))));
    }
    assert!(eventually("the member commits", || unless_transient(member.commit(&at(9)))));
}

#[test]
fn a_rolling_restart_hands_leadership_over_and_preferred_leaders_return() {
    let mut nodes = Nodes::start(3, &[FEW_GROUP_PARTITIONS, "leader.imbalance.check.interval.seconds=1"]);
    let chat = nodes.place("chat", &[1, 2, 3], &[("min.insync.replicas", "2")]);
    let traffic = Traffic::start(&nodes, &[chat]);
    for id in 1..=3 {
        nodes.stop(id);
        assert_eq!(nodes.await_without(chat, id).in_sync_replicas.len(), 2);
        traffic.carries_on();
        nodes.start_all();
        nodes.await_in_sync(chat);
        nodes.await_state(chat, "has its preferred leader", |state| state.leader == Some(1));
    }
    assert_eq!(traffic.finish(), nodes.values(chat));
}

#[test]
fn a_stopping_leader_serves_until_the_controller_has_relieved_it() {
    let mut nodes = Nodes::start_apart(1, 2, SETTINGS);
    let chat = nodes.place("chat", &[1, 2], &[]);
    nodes.pause(101);
    nodes.process(1).signal(libc::SIGTERM);
    for offset in 0..10 {
        let request = produce_request("chat", [(0, batch_of(&["still here"]))]);
        assert_eq!(send(&mut nodes.client(), chat, &request).unwrap(), offset);
    }
    nodes.resume(101);
    assert!(nodes.process(1).wait().success());
    assert_eq!(nodes.await_without(chat, 1).leader, Some(2));
    assert_eq!(nodes.values(chat).len(), 10);
}

#[test]
fn below_the_minimum_of_replicas_nothing_is_committed() {
    let mut nodes = Nodes::start_apart(1, 2, SETTINGS);
    let chat = nodes.place("chat", &[1, 2], &[("min.insync.replicas", "2")]);
    nodes.write(chat, &["on both"]);
    nodes.kill(2);
    nodes.await_without(chat, 2);

    let request = |value, acks| produce_request("chat", [(0, batch_of(&[value]))]).with_acks(acks);
    let refusal = send(&mut nodes.client(), chat, &request("refused", -1)).unwrap_err();
    assert_eq!(refusal.code(), Some(ResponseError::NotEnoughReplicas));
    assert_eq!(send(&mut nodes.client(), chat, &request("on one", 1)).unwrap(), 1);
    assert_eq!(nodes.values(chat), ["on both"]);

    nodes.restart(2);
    nodes.await_in_sync(chat);
    nodes.write(chat, &["on both again"]);
    assert_eq!(nodes.identical_values(chat), ["on both", "on one", "on both again"]);
}

#[test]
fn a_replica_that_lacks_acknowledged_records_is_not_elected() {
    let mut nodes = Nodes::start_apart(1, 2, SETTINGS);
    let chat = nodes.place("chat", &[1, 2], &[]);
    nodes.kill(2);
    nodes.await_without(chat, 2);
    nodes.write(chat, &["only on 1"]);
    nodes.kill(1);

    nodes.restart(2);
    nodes.wait_for_brokers();
    assert_eq!(nodes.client().topic("chat").unwrap().partitions[0].leader, None);
    nodes.restart(1);
    assert_eq!(nodes.identical_values(chat), ["only on 1"]);
}

#[test]
fn a_leader_that_was_paused_beyond_its_session_acknowledges_nothing_and_then_serves_again() {
    let mut nodes = Nodes::start(3, &[STEADY_LEADERS, "broker.session.timeout.ms=3000"]);
    let victim = nodes.controller();
    let chat = nodes.place("chat", &[victim, victim % 3 + 1, (victim + 1) % 3 + 1], &[]);
    nodes.write(chat, &["before"]);
    let mut waiting = [1, -1].map(|acks| (acks, Pipeline::connect(nodes.address(victim))));

    nodes.pause(victim);
    nodes.await_without(chat, victim);
    nodes.write(chat, &["after"]);
    for (acks, pipeline) in &mut waiting {
        pipeline.send(0, WITH_NAMES, &produce_request("chat", [(0, batch_of(&["too late"]))]).with_acks(*acks));
    }
    nodes.resume(victim);
    for (acks, pipeline) in &mut waiting {
        let (_, response) = pipeline.receive::<ProduceRequest>(WITH_NAMES);
        let error = ResponseError::try_from_code(response.responses[0].partition_responses[0].error_code);
        assert!(error.is_some_and(|error| error.is_retriable()), "acks={acks} was answered with {error:?}");
    }
    assert_eq!(nodes.identical_values(chat), ["before", "after"]);
}

#[test]
fn a_write_that_waits_for_a_paused_follower_completes_when_the_isr_shrinks() {
    let mut nodes = Nodes::start_apart(1, 2, &["replica.lag.time.max.ms=2000", "broker.session.timeout.ms=600000"]);
    let chat = nodes.place("chat", &[1, 2], &[]);
    nodes.pause(2);
    let mut pipeline = Pipeline::connect(nodes.address(1));
    pipeline.send(0, WITH_NAMES, &produce_request("chat", [(0, batch_of(&["waits"]))]));
    assert_eq!(pipeline.receive::<ProduceRequest>(WITH_NAMES).1.responses[0].partition_responses[0].error_code, 0);
    nodes.await_without(chat, 2);
    nodes.resume(2);
    assert_eq!(nodes.identical_values(chat), ["waits"]);
}
