//! Clients that get a new epoch for each transaction (KIP-890).

use super::*;

#[test]
fn nothing_that_was_sent_for_one_transaction_touches_the_next() {
    let (mut world, first) = World::begun();
    let second = world.end_v2(first, ABORT).unwrap();
    assert_eq!((second, world.deliver()), (next(first), (marker(second, ABORT, true), vec![0])));
    assert_eq!((world.add(first, 1), world.state()), (Err(ProducerFenced), "CompleteAbort"));

    world.add(second, 1).unwrap();
    assert_eq!(
        [world.end_v2(first, ABORT), world.end_v2(first, COMMIT), world.init(Some(first))],
        [Err(ProducerFenced); 3]
    );
    assert_eq!(world.state(), "Ongoing");
}

#[test]
fn a_repeated_end_gets_the_same_answer_from_any_coordinator() {
    let (mut world, first) = World::begun();
    let second = world.end_v2(first, COMMIT).unwrap();
    assert_eq!([world.end_v2(first, COMMIT), world.end_v2(first, ABORT)], [Ok(second), Err(InvalidTxnState)]);
    assert_eq!(world.end_v2(second, ABORT), Err(ConcurrentTransactions));
    world.deliver();
    world.fail_over().unwrap();
    assert_eq!([world.end_v2(first, COMMIT), world.end_v2(first, ABORT)], [Ok(second), Err(InvalidTxnState)]);
}

#[test]
fn aborting_a_transaction_that_never_began_still_shuts_out_its_writes() {
    let mut world = World::new();
    let first = world.init(None).unwrap();
    assert_eq!(world.end_v2(first, COMMIT), Err(InvalidTxnState));
    assert_eq!([world.end_v2(first, ABORT), world.end_v2(first, ABORT)], [Ok(next(first)); 2]);
    assert_eq!((world.add(first, 0), world.endings.len()), (Err(ProducerFenced), 0));
}

#[test]
fn after_a_timeout_a_producer_cannot_commit_but_may_abort_and_go_on() {
    let (mut world, first) = World::begun();
    world.wait_ms(TIMEOUT_MS.into());
    world.deliver();
    assert_eq!([world.end_v2(first, COMMIT), world.end_v2(first, ABORT)], [Err(ProducerFenced), Ok(next(first))]);
    assert_eq!(world.add(next(first), 0), Ok(()));
}

#[test]
fn a_replaced_producer_does_not_learn_its_successors_epoch() {
    let (mut world, old) = World::begun();
    assert_eq!(world.init(None), Err(ConcurrentTransactions));
    assert_eq!(world.end_v2(old, ABORT), Err(ProducerFenced));
    world.deliver();
    assert_eq!([world.end_v2(old, ABORT), world.init(Some(old))], [Err(ProducerFenced); 2]);
}
