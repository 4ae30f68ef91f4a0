//! What a partition makes of writes and markers that come late.

use super::*;
use crate::transactions::first_batches::FirstBatches;

const PRODUCER: ProducerIdAndEpoch = ProducerIdAndEpoch { id: 7, epoch: 3 };

#[test]
fn a_marker_between_the_check_and_the_append_refuses_the_write() {
    let checked = ProducerStatus::default();
    assert_eq!(checked.admit(checked, PRODUCER.epoch, NotEnoughReplicas), Ok(()));
    assert_eq!(checked.opened(PRODUCER.epoch).admit(checked, PRODUCER.epoch, NotEnoughReplicas), Ok(()));

    let aborted = checked.marked(&marker(PRODUCER, ABORT, false));
    assert_eq!(aborted.admit(checked, PRODUCER.epoch, NotEnoughReplicas), Err(NotEnoughReplicas));
    assert_eq!(
        aborted.opened(PRODUCER.epoch).admit(checked, PRODUCER.epoch, NotEnoughReplicas),
        Err(NotEnoughReplicas)
    );
    let fenced = checked.marked(&marker(next(PRODUCER), ABORT, true));
    assert_eq!(fenced.admit(fenced, PRODUCER.epoch, NotEnoughReplicas), Err(InvalidProducerEpoch));
}

#[test]
fn a_late_marker_does_not_end_the_next_transaction() {
    let (open, commit) = (ProducerStatus::default().opened(PRODUCER.epoch), marker(next(PRODUCER), COMMIT, true));
    assert_eq!(open.takes(&commit), Ok(true));
    let reopened = open.marked(&commit).opened(PRODUCER.epoch + 1);
    assert_eq!(reopened.takes(&commit), Ok(false));
    assert_eq!(reopened.takes(&marker(PRODUCER, ABORT, true)), Err(InvalidProducerEpoch));

    let from_deposed = marker(PRODUCER, COMMIT, false);
    let reopened = open.marked(&Marker { coordinator_epoch: 1, ..from_deposed }).opened(PRODUCER.epoch);
    assert_eq!(reopened.takes(&from_deposed), Err(TransactionCoordinatorFenced));
}

#[test]
fn a_second_batch_waits_for_the_first_that_was_turned_back() {
    let mut batches = FirstBatches::default();
    assert_eq!([40, 45, 40].map(|sequence| batches.is_first(PRODUCER, sequence)), [true, false, true]);
    assert!(batches.is_first(next(PRODUCER), 50));
    batches.forget(PRODUCER);
    assert!(batches.is_first(PRODUCER, 60));
}
