//! Nodes that die, stand still or stop, as the quorum notices it.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{CreateTopicsRequest, MetadataRequest, UnregisterBrokerRequest};

use super::{create_everywhere, wait_for_members, wait_for_topic};
use crate::support::{DEFAULTS, Nodes, Requests, Roles, new_topic, wait_until};

/// No test waits this long, so whoever is fenced under it was not fenced for silence.
const ENDLESS_SESSION: &[&str] = &["broker.session.timeout.ms=3600000"];

#[test]
fn a_killed_broker_is_fenced_without_waiting_for_its_session_also_if_it_was_the_controller() {
    let mut nodes = Nodes::start(3, ENDLESS_SESSION);
    for is_controller in [false, true] {
        let leader = nodes.controller();
        nodes.kill(if is_controller { leader } else { leader % 3 + 1 });
        nodes.wait_for_brokers();
        create_everywhere(&nodes, &is_controller.to_string());
        nodes.start_all();
        wait_for_topic(&nodes, &is_controller.to_string());
    }
}

#[test]
fn a_broker_that_stands_still_keeps_its_place_for_its_session() {
    let mut nodes = Nodes::start(3, ENDLESS_SESSION);
    let old = nodes.controller();
    nodes.pause(old);
    wait_until("another node leads", || nodes.controller() != old);
    create_everywhere(&nodes, "meanwhile");
    let metadata = nodes.connect(old % 3 + 1).send(&MetadataRequest::default());
    assert_eq!(metadata.unwrap().brokers.len(), 3);
    nodes.resume(old);
    wait_for_topic(&nodes, "meanwhile");
}

#[test]
fn a_broker_that_stands_still_beyond_its_session_is_fenced_and_returns() {
    let mut nodes = Nodes::start_apart(1, 2, &["broker.session.timeout.ms=3000"]);
    nodes.pause(2);
    nodes.wait_for_brokers();
    nodes.process(101).wait_for_log("fencing broker 2: no heartbeat");
    nodes.resume(2);
    nodes.wait_for_brokers();
    create_everywhere(&nodes, "after");
}

#[test]
fn a_broker_that_was_replaced_while_it_stood_still_exits_when_it_wakes() {
    let mut nodes = Nodes::start_apart(1, 2, &["broker.session.timeout.ms=3000"]);
    nodes.pause(2);
    nodes.add(3, Roles::Broker);
    nodes.set(3, "node.id=2");
    nodes.restart(3);
    nodes.resume(2);
    assert_eq!(nodes.process(2).wait().code(), Some(1));
    nodes.process(2).wait_for_log("node.id=2");
    create_everywhere(&nodes, "after");
}

#[test]
fn a_broker_that_is_removed_stops_cleanly() {
    let mut nodes = Nodes::start_apart(1, 2, DEFAULTS);
    let response = nodes.connect(1).send(&UnregisterBrokerRequest::default().with_broker_id(2.into())).unwrap();
    assert_eq!(response.error_code, 0);
    assert!(nodes.process(2).wait().success());
    wait_for_members(&nodes, &[101], &[1]);
}

#[test]
fn a_stopping_controller_hands_over_before_it_goes() {
    let mut nodes = Nodes::start(3, ENDLESS_SESSION);
    let old = nodes.controller();
    nodes.stop(old);
    let log = nodes.process(old).log();
    assert!(!log.contains("without handing over"), "{log}");
    nodes.wait_for_brokers();
    let new = nodes.controller();
    let log = nodes.process(new).log();
    assert!(new != old && !log.contains("fencing"), "{log}");
}

#[test]
fn separate_controllers_outlive_most_brokers_and_brokers_follow_a_new_controller() {
    let mut nodes = Nodes::start_apart(3, 3, &[ENDLESS_SESSION, &["min.insync.replicas=1"]].concat());
    wait_for_members(&nodes, &[101, 102, 103], &[1, 2, 3]);
    nodes.kill(nodes.controller());
    nodes.kill(1);
    nodes.kill(2);
    nodes.wait_for_brokers();
    create_everywhere(&nodes, "on-one");
    nodes.connect(3).produce("on-one", 0, &["value"]);

    nodes.wipe(1);
    nodes.start_all();
    wait_for_topic(&nodes, "on-one");
    wait_for_members(&nodes, &[101, 102, 103], &[1, 2, 3]);
}

#[test]
fn with_the_quorum_lost_records_still_flow_and_changes_wait() {
    let mut nodes = Nodes::start_apart(1, 1, DEFAULTS);
    let mut client = nodes.connect(1);
    client.create_topic("kept", 1);
    nodes.kill(101);
    nodes.process(1).wait_for_log("waiting for the metadata quorum");
    assert_eq!(nodes.describe_quorum().leader_id, -1);
    let response = client.send(&CreateTopicsRequest::default().with_topics(vec![new_topic("new", 1)])).unwrap();
    assert_eq!(response.topics[0].error_code, ResponseError::RequestTimedOut.code());
    // The lease has run out by now.
    client.produce("kept", 0, &["value"]);
    assert_eq!(client.fetch("kept", 0, 0), [(0, "value".into())]);

    nodes.restart(101);
    create_everywhere(&nodes, "new");
    nodes.kill(101);
    nodes.stop(1);
    let log = nodes.process(1).log();
    assert!(log.contains("without handing over") && !log.contains("ERROR"), "{log}");
}
