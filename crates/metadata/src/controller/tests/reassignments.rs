//! Moving partitions between brokers.

use super::*;

impl Cluster {
    fn reassign(&mut self, target: &[i32]) -> Result<(), ResponseError> {
        self.change(|draft| draft.reassign(CHAT, target.into(), true)).map_err(|refusal| refusal.error)
    }

    fn cancel(&mut self) -> Result<(), ResponseError> {
        self.change(|draft| draft.cancel_reassignment(CHAT)).map_err(|refusal| refusal.error)
    }

    /// The replicas, those being added and those being removed.
    fn plan(&self) -> [&[i32]; 3] {
        [&self.chat().replicas, &self.chat().adding, &self.chat().removing]
    }
}

#[test]
fn the_old_replicas_go_once_all_of_the_new_ones_are_in_sync() {
    let mut cluster = Cluster::with_chat(&[]);
    cluster.reassign(&[4, 5, 3]).unwrap();
    cluster.propose(&[1, 2, 3, 4]).unwrap();
    assert_eq!(cluster.plan(), [&[4, 5, 3, 1, 2][..], &[4, 5], &[1, 2]]);
    assert_eq!((cluster.chat().leader, cluster.chat().leader_epoch), (1, 0));
    cluster.propose(&[1, 2, 3, 4, 5]).unwrap();
    assert_eq!(cluster.plan(), [&[4, 5, 3][..], &[], &[]]);
    assert_eq!((cluster.state(), cluster.chat().leader_epoch), ((4, vec![3, 4, 5], vec![]), 1));
    assert_eq!(Image::from_iter(cluster.image.to_records()), *cluster.image);
}

#[test]
fn a_move_waits_until_the_partition_would_take_writes_without_the_old_replicas() {
    let mut cluster = Cluster::with_chat(&[("min.insync.replicas", "2")]);
    cluster.kill(3);
    cluster.reassign(&[2, 3]).unwrap();
    assert_eq!(cluster.plan(), [&[2, 3, 1][..], &[], &[1]]);
    cluster.start(3);
    cluster.propose(&[1, 2, 3]).unwrap();
    assert_eq!(cluster.state(), (2, vec![2, 3], vec![]));
}

#[test]
fn a_move_to_fewer_replicas_keeps_a_live_copy_until_all_that_stay_are_in_sync() {
    let mut cluster = Cluster::with_chat(&[]);
    cluster.kill(3);
    cluster.reassign(&[1, 3]).unwrap();
    assert_eq!((cluster.plan(), cluster.state()), ([&[1, 3, 2][..], &[], &[2]], (1, vec![1, 2], vec![])));
    cluster.start(3);
    cluster.propose(&[1, 2, 3]).unwrap();
    assert_eq!((cluster.plan(), cluster.state()), ([&[1, 3][..], &[], &[]], (1, vec![1, 3], vec![])));
}

#[test]
fn an_internal_topic_grows_onto_new_brokers_but_not_back_onto_one_that_it_was_moved_off() {
    const OFFSETS: &str = "__consumer_offsets";
    let mut cluster = Cluster::of(1, &[]);
    cluster.change(|draft| draft.set_level(crate::cluster::FeatureLevel::V2));
    cluster.change(|draft| draft.create_topic(CHAT.topic, NewTopic::with_defaults(OFFSETS))).unwrap();
    let grow = |cluster: &mut Cluster| {
        assert!(cluster.image.can_grow(cluster.image.topic(OFFSETS).unwrap(), &cluster.settings));
        cluster.change(|draft| draft.grow_internal_topic(OFFSETS));
        cluster.propose(&cluster.chat().replicas.clone()).unwrap();
        assert!(!cluster.image.can_grow(cluster.image.topic(OFFSETS).unwrap(), &cluster.settings));
        cluster.chat().replicas.clone()
    };
    cluster.start(2);
    assert_eq!(grow(&mut cluster), [1, 2]);
    cluster.reassign(&[2]).unwrap();
    cluster.start(3);
    assert_eq!(grow(&mut cluster), [2, 3]);
    [4, 5].into_iter().for_each(|node_id| cluster.start(node_id));
    assert_eq!(grow(&mut cluster).len(), 3);
}

#[test]
fn a_new_order_or_fewer_replicas_take_effect_at_once() {
    let mut cluster = Cluster::with_chat(&[]);
    cluster.reassign(&[3, 2, 1]).unwrap();
    assert_eq!((cluster.plan(), cluster.chat().leader_epoch), ([&[3, 2, 1][..], &[], &[]], 0));
    let refusal = cluster.change(|draft| draft.reassign(CHAT, vec![1], false)).unwrap_err();
    assert_eq!(refusal.error, InvalidReplicationFactor);
    cluster.reassign(&[1]).unwrap();
    assert_eq!((cluster.state(), cluster.chat().leader_epoch), ((1, vec![1], vec![]), 1));
    for bad in [&[][..], &[1, 1], &[9]] {
        assert_eq!(cluster.reassign(bad), Err(InvalidReplicaAssignment));
    }
}

#[test]
fn a_move_can_be_redirected_and_cancelled() {
    let mut cluster = Cluster::with_chat(&[]);
    assert_eq!(cluster.cancel(), Err(NoReassignmentInProgress));
    cluster.reassign(&[1, 2, 4]).unwrap();
    cluster.reassign(&[1, 2, 5]).unwrap();
    assert_eq!(cluster.plan(), [&[1, 2, 5, 3][..], &[5], &[3]]);
    cluster.cancel().unwrap();
    assert_eq!((cluster.plan(), cluster.chat().leader_epoch), ([&[1, 2, 3][..], &[], &[]], 2));
}

#[test]
fn a_move_is_not_cancelled_when_only_a_new_replica_has_the_records() {
    let mut cluster = Cluster::of(3, &[]);
    cluster.create_chat(&[1], &[]);
    cluster.reassign(&[2, 3]).unwrap();
    cluster.propose(&[1, 2]).unwrap();
    cluster.kill(1);
    assert_eq!(cluster.cancel(), Err(InvalidReplicaAssignment));
    cluster.reassign(&[1]).unwrap();
    assert_eq!((cluster.plan(), cluster.chat().leader), ([&[1, 2][..], &[], &[2]], 2));
}

#[test]
fn a_move_is_cancelled_only_if_that_costs_no_copy_that_the_minimum_needs() {
    for (has_caught_up, outcome) in [(false, Ok(())), (true, Err(InvalidReplicaAssignment))] {
        let mut cluster = Cluster::of(4, &[]);
        cluster.create_chat(&[1, 2], &[("min.insync.replicas", "2")]);
        cluster.change(|draft| draft.replica_failed(2, CHAT));
        cluster.reassign(&[3, 4]).unwrap();
        if has_caught_up {
            cluster.propose(&[1, 3]).unwrap();
        }
        assert_eq!(cluster.cancel(), outcome);
    }
}

#[test]
fn an_only_replica_that_is_down_is_waited_for() {
    let mut cluster = Cluster::of(2, &[]);
    cluster.create_chat(&[1], &[]);
    cluster.kill(1);
    cluster.reassign(&[2]).unwrap();
    assert_eq!(cluster.state(), (NO_LEADER, vec![], vec![1]));
    cluster.start(1);
    cluster.propose(&[1, 2]).unwrap();
    assert_eq!((cluster.plan(), cluster.chat().leader), ([&[2][..], &[], &[]], 2));
}
