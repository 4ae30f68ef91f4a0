//! Markers, the last stable offset and aborted ranges, and what each of a log's changes does to them.

use spool_engine::{AppendError, Horizon, Offset};
use spool_records::marker;

use crate::world::{Rig, abort, batch, commit, partition, transactional};

/// Each batch gets a segment of its own.
fn holding(limit: Option<i64>, batches: impl IntoIterator<Item = Vec<u8>>) -> Rig {
    let mut rig = Rig::started(0);
    rig.policy.segment_bytes = 1;
    rig.log(partition(0)).1.limit_commits(limit.map(Offset));
    batches.into_iter().for_each(|batch| drop(rig.commit(partition(0), batch)));
    rig
}

fn stable(rig: &Rig) -> i64 {
    rig.log(partition(0)).1.bounds().unwrap().stable.0
}

/// Each as its producer and first offset.
fn aborted(rig: &Rig, from: i64, to: i64) -> Vec<(i64, i64)> {
    let aborted = rig.log(partition(0)).1.aborted(Offset(from)..Offset(to));
    aborted.iter().map(|abort| (abort.producer_id, abort.first_offset.0)).collect()
}

fn refusal(rig: &Rig, batch: Vec<u8>) -> AppendError {
    rig.append(partition(0), &batch).unwrap_err()
}

#[test]
fn a_transaction_is_unstable_until_its_marker_is_committed() {
    let mut rig = holding(Some(3), [batch(1, 1), transactional(7, 0, 0), batch(1, 1), commit(7, 0)]);
    rig.checkpoint();
    rig.crash();
    assert_eq!((stable(&rig), rig.read_up_to(partition(0), Horizon::Stable).len()), (1, 1));
    rig.log(partition(0)).1.limit_commits(Some(Offset(4)));
    assert_eq!((stable(&rig), rig.read_up_to(partition(0), Horizon::Stable).len()), (4, 4));
}

#[test]
fn aborts_are_listed_where_they_overlap_after_a_replay_and_after_a_checkpoint() {
    let (long, short) = (transactional(7, 0, 0), transactional(8, 0, 0));
    let mut rig =
        holding(None, [long, short, abort(8, 0), transactional(8, 0, 1), commit(8, 0), abort(7, 0), abort(9, 0)]);
    for _ in 0..3 {
        assert_eq!(aborted(&rig, 0, 1), [(7, 0)]);
        assert_eq!(aborted(&rig, 1, 7), [(8, 1), (7, 0)]);
        assert_eq!(aborted(&rig, 3, 4), [(7, 0)]);
        assert_eq!((aborted(&rig, 6, 7), stable(&rig)), (vec![], 7));
        rig.crash();
    }
}

#[test]
fn a_start_that_moves_into_a_transaction_keeps_it_open_and_then_aborted() {
    let mut rig = holding(None, [transactional(7, 0, 0), transactional(7, 0, 1)]);
    rig.policy.producer_expiry_ms = 1;
    let (store, log) = rig.log(partition(0));
    store.advance_start(&log, Offset(1)).unwrap();
    store.expire(i64::MAX);
    assert_eq!((stable(&rig), log.producer(7).unwrap().open_transaction), (1, Some(Offset(0))));
    rig.commit(partition(0), abort(7, 0));
    store.expire(i64::MAX);
    assert_eq!((log.producer(7), aborted(&rig, 1, 2)), (None, vec![(7, 0)]));
    store.advance_start(&log, Offset(3)).unwrap();
    assert_eq!(aborted(&rig, 0, 3), []);
}

#[test]
fn cutting_a_marker_reopens_its_transaction_above_or_below_the_watermark() {
    for (limit, ending) in [Some(1), None].into_iter().flat_map(|limit| [(limit, abort(7, 1)), (limit, commit(7, 1))]) {
        let mut rig = holding(limit, [batch(1, 1), transactional(7, 0, 0), ending, transactional(7, 1, 0)]);
        rig.restart();
        rig.truncate(partition(0), Offset(2));
        rig.crash();
        rig.log(partition(0)).1.limit_commits(None);
        assert_eq!((stable(&rig), aborted(&rig, 0, 2)), (1, vec![]));
        rig.commit(partition(0), transactional(7, 0, 1));
        rig.commit(partition(0), abort(7, 1));
        assert_eq!((stable(&rig), aborted(&rig, 0, 4)), (4, vec![(7, 1)]));
    }
}

#[test]
fn a_marker_that_raises_the_epoch_fences_late_records_even_after_retention() {
    let mut rig = holding(None, [transactional(7, 0, 0), abort(7, 1)]);
    let (store, log) = rig.log(partition(0));
    store.advance_start(&log, Offset(2)).unwrap();
    rig.restart();
    for late in [transactional(7, 0, 0), transactional(7, 0, 1), commit(7, 0)] {
        assert!(matches!(refusal(&rig, late), AppendError::StaleProducerEpoch { current: 1, found: 0 }));
    }
    assert!(matches!(refusal(&rig, transactional(7, 1, 1)), AppendError::OutOfOrderSequence { expected: 0, .. }));
    assert_eq!(rig.append(partition(0), &transactional(7, 1, 0)).unwrap().base, Offset(2));
}

#[test]
fn a_marker_of_the_same_epoch_keeps_the_sequence_and_its_retries() {
    let rig = holding(None, [transactional(7, 0, 0), commit(7, 0)]);
    let base = |sequence| rig.append(partition(0), &transactional(7, 0, sequence)).unwrap().base.0;
    assert_eq!([base(0), base(1)], [0, 2]);
    assert_eq!(rig.log(partition(0)).1.producer(7).unwrap().last_marker, Some(Offset(1)));
}

#[test]
fn a_deposed_coordinator_and_a_plain_batch_inside_a_transaction_are_refused() {
    let rig = holding(None, [marker(7, 0, 5, true, 0), transactional(7, 0, 0)]);
    let deposed = refusal(&rig, marker(7, 0, 4, true, 0));
    assert!(matches!(deposed, AppendError::StaleCoordinatorEpoch { current: 5, found: 4 }));
    let mut plain = batch(1, 1);
    spool_records::set_producer(&mut plain, 7, 0, 1);
    assert!(matches!(refusal(&rig, plain), AppendError::TransactionOpen));
    assert!(matches!(refusal(&rig, commit(-1, 0)), AppendError::InvalidMarker));
}

#[test]
fn a_coordinators_batches_need_no_sequence_numbers() {
    let rig = holding(None, [transactional(7, 1, -1), transactional(7, 1, -1)]);
    assert_eq!((stable(&rig), rig.read_all(partition(0)).len()), (0, 2));
    assert!(matches!(refusal(&rig, transactional(7, 0, -1)), AppendError::StaleProducerEpoch { .. }));
}
