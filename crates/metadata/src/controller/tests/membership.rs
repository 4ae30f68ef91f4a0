//! Registration, sessions and fencing.

use super::*;

#[test]
fn a_node_of_another_cluster_is_refused_by_name() {
    let mut cluster = Cluster::of(1, &[]);
    let stranger = Registration { cluster_id: "other".into(), ..cluster.new_process(1) };
    let refusal = cluster.ask(Request::Register(stranger)).unwrap_err();
    assert_eq!(refusal.error, InconsistentClusterId);
    assert!(refusal.message.starts_with("node 1 belongs to cluster other, but this is cluster cluster"), "{refusal}");
    // A new node belongs to no cluster yet.
    cluster.start_as(2, |new| new.cluster_id.clear());
}

#[test]
fn a_second_node_with_the_same_id_is_refused_while_the_first_runs() {
    let mut cluster = Cluster::of(2, &[]);
    let second = Request::Register(Registration::sample(1, 9, 9));
    cluster.pass(2 * SESSION);
    let refusal = cluster.ask(second.clone()).unwrap_err();
    assert_eq!(refusal.error, DuplicateBrokerRegistration);
    assert!(refusal.message.starts_with("node.id=1 is in use by a running broker at broker1:9092"), "{refusal}");

    cluster.fail_over();
    assert!(cluster.ask(second.clone()).is_err());
    cluster.running.remove(&1);
    cluster.pass(SESSION);
    assert_eq!(cluster.ask(second), Ok(ControllerResponse::Registered { epoch: 3 }));
}

#[test]
fn a_restarted_process_replaces_its_old_self_at_once_and_leads_only_in_a_new_epoch() {
    let mut cluster = Cluster::of(2, &[]);
    cluster.create_chat(&[1, 2], &[]);
    cluster.kill(2);
    let (old_epoch, leader_epoch) = (cluster.epoch(1), cluster.chat().leader_epoch);
    let [late, restart] = [(); 2].map(|()| Request::Register(cluster.new_process(1)));
    let reply = cluster.ask(restart.clone());
    assert_eq!(cluster.state(), (NO_LEADER, vec![], vec![1]));
    cluster.beat(1, BrokerState::Starting);
    assert!(cluster.is_fenced(1));
    cluster.beat(1, BrokerState::Serving);
    assert_eq!(cluster.state(), (1, vec![1], vec![]));
    assert!(cluster.chat().leader_epoch > leader_epoch);

    assert_eq!(cluster.ask(restart), reply, "a repeated request changes nothing");
    assert_eq!(cluster.ask(late).unwrap_err().error, DuplicateBrokerRegistration);
    for stale in [
        Request::Heartbeat { node_id: 1, epoch: old_epoch, state: BrokerState::Stopped },
        Request::PortClosed { node_id: 1, epoch: old_epoch },
    ] {
        assert_eq!(cluster.ask(stale).unwrap_err().error, StaleBrokerEpoch);
    }
    assert!(!cluster.is_fenced(1));
}

#[test]
fn a_broker_paused_beyond_its_session_loses_the_lead_and_serves_again_as_a_follower() {
    let mut cluster = Cluster::with_chat(&[]);
    let from_before_the_pause = cluster.proposal(&[1]);
    cluster.running.remove(&1);
    cluster.pass(SESSION - Duration::from_millis(1));
    assert_eq!(cluster.chat().leader, 1);
    cluster.pass(Duration::from_millis(1));
    assert_eq!(cluster.state(), (2, vec![2, 3], vec![]));

    cluster.beat(1, BrokerState::Serving);
    assert_eq!(cluster.send(from_before_the_pause), Err(FencedLeaderEpoch));
    assert_eq!(cluster.propose(&[2, 3, 1]), Ok(()));
}

#[test]
fn a_new_controller_gives_every_broker_a_whole_session() {
    let mut cluster = Cluster::of(2, &[]);
    cluster.running.remove(&1);
    cluster.pass(SESSION - BEAT);
    cluster.fail_over();
    cluster.pass(SESSION - BEAT);
    assert!(!cluster.is_fenced(1));
    cluster.pass(BEAT);
    assert!(cluster.is_fenced(1) && !cluster.is_fenced(2));
}

#[test]
fn a_controller_that_stood_still_fences_nobody_for_it() {
    let mut cluster = Cluster::of(2, &[]);
    cluster.now += 10 * SESSION;
    cluster.tick();
    assert!(!cluster.is_fenced(1) && !cluster.is_fenced(2));
    cluster.running.remove(&1);
    cluster.pass(SESSION);
    assert!(cluster.is_fenced(1) && !cluster.is_fenced(2));
}

#[test]
fn a_report_of_a_closed_port_that_proved_false_is_not_believed_again() {
    let mut cluster = Cluster::of(2, &[]);
    cluster.kill(1);
    assert!(cluster.is_fenced(1));
    cluster.beat(1, BrokerState::Serving);
    cluster.kill(1);
    assert!(!cluster.is_fenced(1));
    cluster.start(1);
    cluster.kill(1);
    assert!(cluster.is_fenced(1));
}

#[test]
fn a_stopping_broker_hands_over_what_it_can_and_serves_the_rest_until_it_has_stopped() {
    let mut cluster = Cluster::with_chat(&[]);
    cluster.beat(1, BrokerState::Stopping);
    assert_eq!(cluster.state(), (2, vec![2, 3], vec![]));
    cluster.beat(3, BrokerState::Stopping);
    cluster.beat(2, BrokerState::Stopping);
    assert_eq!(cluster.state(), (2, vec![2], vec![]));
    cluster.beat(2, BrokerState::Stopped);
    assert_eq!(cluster.state(), (NO_LEADER, vec![], vec![2]));

    cluster.fail_over();
    cluster.beat(2, BrokerState::Serving);
    assert!(cluster.is_fenced(2), "a heartbeat that comes late revives nothing");
    cluster.start(2);
    assert_eq!(cluster.state(), (2, vec![2], vec![]));
}

#[test]
fn a_node_alone_needs_no_heartbeats_and_its_restart_changes_no_partition() {
    let mut cluster = Cluster::of(1, &["node.id=1"]);
    let topic = cluster.create("wide", 10_000, 1).unwrap();
    cluster.running.clear();
    cluster.pass(3 * SESSION);
    assert!(!cluster.is_fenced(1));

    let records = cluster.records;
    cluster.beat(1, BrokerState::Stopped);
    assert_eq!(cluster.image.leader_of(&topic.partitions[0]), None);
    cluster.fail_over();
    cluster.start(1);
    assert_eq!((cluster.records - records, cluster.image.topic("wide")), (3, Some(&topic)));
}

#[test]
fn a_broker_can_be_unregistered_once_it_is_stopped_or_empty() {
    let mut cluster = Cluster::of(3, &[]);
    cluster.create_chat(&[1, 2], &[]);
    let unregister =
        |cluster: &mut Cluster, id| cluster.change(|draft| draft.unregister_broker(id)).map_err(|it| it.error);
    assert_eq!(unregister(&mut cluster, 2), Err(InvalidRequest));
    assert_eq!(unregister(&mut cluster, 3), Ok(()));
    assert_eq!(unregister(&mut cluster, 3), Err(BrokerIdNotRegistered));
    let heartbeat = Request::Heartbeat { node_id: 3, epoch: 3, state: BrokerState::Serving };
    assert_eq!(cluster.ask(heartbeat).unwrap_err().error, BrokerIdNotRegistered);
    cluster.kill(2);
    cluster.kill(1);
    assert_eq!(unregister(&mut cluster, 1), Ok(()));
    assert_eq!(unregister(&mut cluster, 2), Err(InvalidRequest));

    assert_eq!(Image::from_iter(cluster.image.to_records()), *cluster.image);
    cluster.start(1);
    assert_eq!((cluster.epoch(1), cluster.chat().leader), (4, 1));
}
