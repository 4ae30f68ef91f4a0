//! Clients that add their partitions themselves, and keep one epoch.

use super::*;

#[test]
fn a_commit_sends_a_marker_to_each_partition_before_the_next_transaction_begins() {
    let (mut world, producer) = World::begun();
    world.add(producer, 2).unwrap();
    assert_eq!((world.end_v1(producer, COMMIT), world.state()), (Ok(()), "PrepareCommit"));
    assert_eq!(world.add(producer, 1), Err(ConcurrentTransactions));
    assert_eq!(world.deliver(), (marker(producer, COMMIT, false), vec![0, 2]));
    assert_eq!(world.state(), "CompleteCommit");

    world.add(producer, 1).unwrap();
    world.end_v1(producer, ABORT).unwrap();
    assert_eq!(world.deliver(), (marker(producer, ABORT, false), vec![1]));
}

#[test]
fn an_end_may_be_repeated_but_not_reversed() {
    let (mut world, producer) = World::begun();
    world.end_v1(producer, COMMIT).unwrap();
    assert_eq!([world.end_v1(producer, COMMIT), world.end_v1(producer, ABORT)], [Ok(()), Err(InvalidTxnState)]);
    world.deliver();
    assert_eq!([world.end_v1(producer, COMMIT), world.end_v1(producer, ABORT)], [Ok(()), Err(InvalidTxnState)]);
    let producer = world.init(None).unwrap();
    assert_eq!(world.end_v1(producer, ABORT), Err(InvalidTxnState));
    assert!(world.endings.is_empty());
}

#[test]
fn a_repeated_end_is_confirmed_by_a_write_which_a_deposed_coordinator_cannot_commit() {
    let (mut world, producer) = World::begun();
    world.end_v1(producer, COMMIT).unwrap();
    world.deliver();
    let stored = world.log.len();
    world.end_v1(producer, COMMIT).unwrap();
    assert_eq!((world.log.len(), world.endings.len()), (stored + 1, 0));
}

#[test]
fn a_write_is_verified_only_while_its_partition_is_in_an_open_transaction() {
    let (mut world, producer) = World::begun();
    let stored = world.log.len();
    assert_eq!([world.verify(producer, 0), world.verify(producer, 1)], [Ok(()), Err(TransactionAbortable)]);
    assert_eq!(world.log.len(), stored);
    world.end_v1(producer, ABORT).unwrap();
    assert_eq!(world.verify(producer, 0), Err(TransactionAbortable));
    world.deliver();
    assert_eq!(world.verify(producer, 0), Err(TransactionAbortable));
}

#[test]
fn a_deposed_coordinator_vouches_for_nothing_that_its_successor_has_marked() {
    let (mut world, producer) = World::begun();
    let asked = Enrolment { verify_only: true, coordinator_epoch: 1, ..enrolment(producer, &[0]) };
    assert_eq!(world.enrol(&asked), Err(NotCoordinator));
    world.fail_over().unwrap();
    assert_eq!(world.enrol(&asked), Ok(vec![Ok(())]));
}

#[test]
fn one_unknown_partition_keeps_the_others_out() {
    let mut world = World::new();
    let producer = world.init(None).unwrap();
    let outcomes = world.enrol(&enrolment(producer, &[0, 4]));
    assert_eq!(outcomes, Ok(vec![Err(OperationNotAttempted), Err(UnknownTopicOrPartition)]));
    assert_eq!(world.state(), "Empty");
}

#[test]
fn the_next_coordinator_sends_the_markers_that_were_due() {
    let (mut world, producer) = World::begun();
    world.end_v1(producer, COMMIT).unwrap();
    world.fail_over().unwrap();
    assert_eq!(world.deliver(), (Marker { coordinator_epoch: 1, ..marker(producer, COMMIT, false) }, vec![0]));
    world.fail_over().unwrap();
    assert_eq!((world.state(), world.endings.len()), ("CompleteCommit", 0));
}

#[test]
fn a_timeout_runs_from_the_first_partition_and_across_a_failover() {
    let (mut world, producer) = World::begun();
    world.wait_ms(i64::from(TIMEOUT_MS) - 1);
    world.add(producer, 1).unwrap();
    world.fail_over().unwrap();
    assert_eq!(world.state(), "Ongoing");
    world.wait_ms(1);
    assert_eq!(world.deliver(), (Marker { coordinator_epoch: 1, ..marker(next(producer), ABORT, true) }, vec![0, 1]));
    assert_eq!([world.end_v1(producer, COMMIT), world.add(producer, 0)], [Err(ProducerFenced); 2]);
    assert_eq!(world.init(Some(producer)), Ok(next(producer)), "nobody has replaced it, so it may recover");
}
