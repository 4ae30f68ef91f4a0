//! Who may join an ISR, and who may lead.

use super::*;

#[test]
fn three_replicas_survive_two_losses_and_wait_for_the_last_to_return() {
    let mut cluster = Cluster::with_chat(&[]);
    for (dead, leader) in [(1, 2), (2, 3), (3, NO_LEADER)] {
        cluster.kill(dead);
        assert_eq!((cluster.chat().leader, cluster.chat().leader_epoch), (leader, dead));
    }
    cluster.start(1);
    cluster.start(2);
    cluster.pass(10 * SESSION);
    assert_eq!(cluster.state(), (NO_LEADER, vec![], vec![3]));
    cluster.start(3);
    assert_eq!(cluster.state(), (3, vec![3], vec![]));
}

#[test]
fn an_isr_change_that_is_late_or_from_a_deposed_leader_is_refused() {
    let mut cluster = Cluster::with_chat(&[]);
    let delayed = cluster.proposal(&[1, 2]);
    assert_eq!(cluster.propose(&[1, 2, 3]), Ok(()));
    assert_eq!(cluster.send(delayed), Err(InvalidUpdateVersion), "proposing the same ISR voids it");
    for nonsense in [&[2, 3][..], &[1, 2, 2], &[1, 4]] {
        assert_eq!(cluster.propose(nonsense), Err(InvalidRequest), "{nonsense:?}");
    }
    let deposed = cluster.proposal(&[1]);
    cluster.beat(1, BrokerState::Stopping);
    assert_eq!(cluster.send(deposed), Err(FencedLeaderEpoch));
    assert_eq!(cluster.state(), (2, vec![2, 3], vec![]));
}

#[test]
fn a_fenced_or_stopping_follower_that_catches_up_stays_out_of_the_isr() {
    let mut cluster = Cluster::with_chat(&[]);
    cluster.kill(2);
    cluster.beat(3, BrokerState::Stopping);
    assert_eq!([cluster.propose(&[1, 2]), cluster.propose(&[1, 3])], [Err(IneligibleReplica); 2]);
    cluster.start(2);
    assert_eq!(cluster.propose(&[1, 2]), Ok(()));
}

#[test]
fn a_delayed_request_does_not_add_a_broker_that_has_since_lost_its_disk() {
    let mut cluster = Cluster::with_chat(&[]);
    cluster.propose(&[1]).unwrap();
    let delayed = cluster.proposal(&[1, 2]);
    cluster.kill(2);
    cluster.wipe(2);
    cluster.start(2);
    assert_eq!(cluster.send(delayed), Err(IneligibleReplica));
    cluster.kill(1);
    assert_eq!(cluster.state(), (NO_LEADER, vec![], vec![1]));
}

#[test]
fn a_replica_that_left_below_the_minimum_leads_when_the_last_one_comes_back_empty() {
    let mut cluster = Cluster::with_chat(MIN_TWO);
    [3, 2, 1].into_iter().for_each(|node_id| cluster.kill(node_id));
    assert_eq!(cluster.state(), (NO_LEADER, vec![], vec![1, 2]));
    cluster.wipe(1);
    cluster.start(1);
    cluster.start(3);
    assert_eq!(cluster.state(), (NO_LEADER, vec![], vec![2]));
    cluster.start(2);
    assert_eq!(cluster.state(), (2, vec![2], vec![]));
}

#[test]
fn a_replica_is_eligible_only_while_nothing_can_commit_without_it() {
    let mut cluster = Cluster::with_chat(MIN_TWO);
    cluster.propose(&[1]).unwrap();
    assert_eq!(cluster.state(), (1, vec![1], vec![2, 3]));
    cluster.propose(&[1, 3]).unwrap();
    cluster.propose(&[1]).unwrap();
    assert_eq!(cluster.state(), (1, vec![1], vec![3]));
    cluster.configure(ConfigOwner::Topic(CHAT.topic), "min.insync.replicas", "1");
    assert_eq!(cluster.state(), (1, vec![1], vec![]));
}

#[test]
fn the_minimum_comes_from_the_brokers_files_and_the_lowest_counts() {
    let mut cluster = Cluster::of(0, &["min.insync.replicas=3"]);
    (1..=3).for_each(|node_id| cluster.start_as(node_id, |new| new.min_insync_replicas = 2));
    cluster.create_chat(&[1, 2, 3], &[]);
    cluster.kill(3);
    cluster.kill(2);
    assert_eq!(cluster.state(), (1, vec![1], vec![2]));
    cluster.configure(ConfigOwner::Broker(1), "min.insync.replicas", "1");
    assert_eq!(cluster.state(), (1, vec![1], vec![]));
}

#[test]
fn a_failed_log_leaves_the_isr_in_a_new_leader_epoch_unless_it_is_the_last() {
    let mut cluster = Cluster::with_chat(MIN_TWO);
    for (node_id, leader, isr, leader_epoch) in [(3, 1, vec![1, 2], 1), (1, 2, vec![2], 2), (2, 2, vec![2], 2)] {
        let (epoch, partitions) = (cluster.epoch(node_id), vec![(CHAT.topic, 0), (CHAT.topic, 9)]);
        cluster.ask(Request::ReplicasFailed { node_id, epoch, partitions }).unwrap();
        assert_eq!((cluster.state(), cluster.chat().leader_epoch), ((leader, isr, vec![]), leader_epoch));
    }
}

#[test]
fn an_only_replica_that_lost_its_disk_begins_again_and_one_more_disk_costs_nothing() {
    let mut cluster = Cluster::of(1, &[]);
    cluster.create_chat(&[1], &[]);
    cluster.start_as(1, |new| new.directories.extend(Registration::sample(1, 0, 7).directories));
    assert_eq!(cluster.chat().leader_epoch, 0);
    cluster.start(1);
    assert_eq!((cluster.state(), cluster.chat().leader_epoch), ((1, vec![1], vec![]), 1));
}

#[test]
fn an_unclean_election_takes_a_request_or_a_setting_and_passes_over_an_empty_disk() {
    let ways: [fn(&mut Cluster); 3] = [
        |cluster| cluster.elect(Election::Unclean).unwrap(),
        |cluster| cluster.configure(ConfigOwner::Topic(CHAT.topic), "unclean.leader.election.enable", "true"),
        |cluster| cluster.configure(ConfigOwner::Cluster, "unclean.leader.election.enable", "true"),
    ];
    for allow in ways {
        let mut cluster = Cluster::with_chat(&[]);
        assert_eq!(cluster.elect(Election::Unclean), Err(ElectionNotNeeded));
        [3, 2, 1].into_iter().for_each(|node_id| cluster.kill(node_id));
        assert_eq!(cluster.elect(Election::Unclean), Err(EligibleLeadersNotAvailable));
        cluster.wipe(2);
        cluster.start(2);
        cluster.start(3);
        assert_eq!(cluster.chat().leader, NO_LEADER);
        allow(&mut cluster);
        assert_eq!(cluster.state(), (3, vec![3], vec![]));
    }
}

#[test]
fn a_preferred_leader_returns_once_it_is_in_sync_by_itself_or_on_request() {
    for by_itself in [true, false] {
        let mut cluster = Cluster::of(2, &[&format!("auto.leader.rebalance.enable={by_itself}")]);
        let interval = cluster.settings.cluster.leader_imbalance_check_interval;
        cluster.create_chat(&[1, 2], &[]);
        cluster.start(1);
        cluster.pass(interval);
        assert_eq!(cluster.elect(Election::Preferred), Err(PreferredLeaderNotAvailable));
        cluster.propose(&[2, 1]).unwrap();
        cluster.pass(interval);
        assert_eq!(cluster.elect(Election::Preferred), if by_itself { Err(ElectionNotNeeded) } else { Ok(()) });
        assert_eq!((cluster.state(), cluster.chat().leader_epoch), ((1, vec![2, 1], vec![]), 2));
    }
}

/// If each change copied its topic, this would take minutes.
#[test]
fn changing_every_partition_of_a_wide_topic_one_by_one_copies_it_once() {
    let mut cluster = Cluster::of(3, &[]);
    let topic = cluster.create("wide", 10_000, 3).unwrap();
    let places = cluster.change(|draft| {
        let mut places = BTreeSet::new();
        for (partition, Partition { leader, .. }) in (0..).zip(&topic.partitions) {
            let (id, leader) = (PartitionId { topic: topic.id, partition }, *leader);
            let change = IsrChange { id, leader, leader_epoch: 0, partition_epoch: 0, isr: vec![(leader, -1)] };
            draft.alter_isr(&change).unwrap();
            places.insert(draft.image().topic("wide").unwrap().partitions.as_ptr());
        }
        places.len()
    });
    assert_eq!(places, 1);
}
