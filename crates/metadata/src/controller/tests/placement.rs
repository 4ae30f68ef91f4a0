//! Where new partitions go, and how many copies they get.

use super::*;

/// The difference between the brokers with the most and the fewest: of leaders, and of replicas.
fn spread(cluster: &Cluster) -> (usize, usize) {
    let partitions = || cluster.image.topics().flat_map(|topic| &topic.partitions);
    let spread = |counts: &dyn Fn(&Partition, i32) -> bool| {
        let each = || cluster.image.brokers().map(|broker| partitions().filter(|it| counts(it, broker.id)).count());
        each().max().unwrap() - each().min().unwrap()
    };
    (spread(&|partition, id| partition.leader == id), spread(&|partition, id| partition.replicas.contains(&id)))
}

fn in_racks(racks: &[&str]) -> Cluster {
    let mut cluster = Cluster::of(0, &[]);
    (1..).zip(racks).for_each(|(node_id, rack)| cluster.start_as(node_id, |new| new.rack = Some(rack.to_string())));
    cluster
}

#[test]
fn leaders_and_replicas_are_even_in_one_growing_topic_and_over_many_small_ones() {
    for (brokers, factor) in (1..=7).flat_map(|brokers| (1..=brokers.min(4)).map(move |factor| (brokers, factor))) {
        let (mut one, mut many) = (Cluster::of(brokers, &[]), Cluster::of(brokers, &[]));
        one.create("one", 1, factor as i16).unwrap();
        many.create("first", 1, factor as i16).unwrap();
        for count in 2..=4 * brokers {
            one.change(|draft| draft.create_partitions("one", count, None)).unwrap();
            many.create(&format!("small{count}"), 1, factor as i16).unwrap();
            for (leaders, replicas) in [spread(&one), spread(&many)] {
                assert!(leaders <= 1 && replicas <= 2, "{count} x {factor} on {brokers}: {leaders}, {replicas}");
            }
        }
    }
}

#[test]
fn replicas_are_in_different_racks_as_far_as_there_are_any() {
    for (racks, factor) in
        [(&["a", "a", "b", "b", "c", "c"][..], 3), (&["a", "a", "a", "b"], 2), (&["a", "a", "b", "b"], 3)]
    {
        let mut cluster = in_racks(racks);
        for partition in &cluster.create("wide", 24, factor).unwrap().partitions {
            let used = BTreeSet::from_iter(partition.replicas.iter().map(|&id| racks[id as usize - 1]));
            assert_eq!(used, racks.iter().copied().collect(), "{partition:?}");
        }
        assert_eq!(spread(&cluster).0, 0, "{racks:?}");
    }
}

#[test]
fn a_dead_brokers_partitions_are_shared_among_the_others() {
    for brokers in 3..=6 {
        for dead in 1..=brokers {
            let mut cluster = Cluster::of(brokers, &[]);
            let before = cluster.create("wide", 12 * brokers, 3).unwrap();
            cluster.kill(dead);
            let after = &cluster.image.topic("wide").unwrap().partitions;
            let most = (1..=brokers).map(|id| after.iter().filter(|partition| partition.leader == id).count()).max();
            // Each led 12 before, and none is to take much more than half of what the dead one led.
            assert!(most <= Some(12 + 7), "{dead} of {brokers}: {most:?} {:?}", before.partitions);
        }
    }
}

#[test]
fn a_broker_that_is_down_gets_replicas_only_when_it_must_and_then_its_share_of_preferred_leaders() {
    let mut cluster = Cluster::of(3, &["default.replication.factor=2"]);
    cluster.kill(1);
    for (name, factor, copies, preferring) in [("default", -1, 2, 0), ("all", 3, 3, 2)] {
        let topic = cluster.create(name, 6, factor).unwrap();
        assert_eq!(topic.partitions.iter().filter(|partition| partition.replicas[0] == 1).count(), preferring);
        for partition in &topic.partitions {
            assert_eq!((partition.replicas.len(), partition.isr.len()), (copies, 2));
            assert!(!partition.isr.contains(&1) && partition.isr.contains(&partition.leader), "{partition:?}");
        }
    }
    assert_eq!(cluster.create("more", 1, 4).unwrap_err().error, InvalidReplicationFactor);
    for bad in [vec![vec![1]], vec![vec![2, 3], vec![2]]] {
        let new = NewTopic { assignments: (0..).zip(bad).collect(), ..NewTopic::with_defaults("assigned") };
        assert_eq!(
            cluster.change(|draft| draft.create_topic(Uuid::max(), new)).unwrap_err().error,
            InvalidReplicaAssignment
        );
    }
}

#[test]
fn an_internal_topic_gets_three_copies_or_one_for_each_broker_that_is_expected() {
    const VOTERS: &[&str] = &[
        "node.id=1",
        "controller.quorum.voters=1@a:9093,2@b:9093,3@c:9093",
        "controller.listener.names=CONTROLLER",
        "listeners=PLAINTEXT://a:9092,CONTROLLER://a:9093",
    ];
    let copies =
        |cluster: &mut Cluster, name| cluster.create(name, 1, -1).ok().map(|it| it.partitions[0].replicas.len());
    for (brokers, overrides, expected) in [
        (1, &[][..], Some(1)),
        (2, &[], Some(2)),
        (5, &[], Some(3)),
        (2, VOTERS, None),
        (3, VOTERS, Some(3)),
        (3, &["offsets.topic.replication.factor=4", "transaction.state.log.replication.factor=4"], None),
        (3, &["offsets.topic.replication.factor=1", "transaction.state.log.replication.factor=1"], Some(1)),
    ] {
        for name in ["__consumer_offsets", "__transaction_state"] {
            assert_eq!(copies(&mut Cluster::of(brokers, overrides), name), expected, "{brokers} {overrides:?}");
        }
    }
    let mut cluster = Cluster::of(2, VOTERS);
    let only_votes = Registration { is_broker: false, ..cluster.new_process(3) };
    assert_eq!(cluster.ask(Request::Register(only_votes)), Ok(ControllerResponse::Registered { epoch: -1 }));
    assert_eq!(copies(&mut cluster, "__consumer_offsets"), Some(2));
}
