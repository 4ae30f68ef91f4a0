//! Idempotent producers: their retries, gaps and epochs, before and after a restart.

use spool_engine::{Append, AppendError, Offset};
use spool_records::{Batch, BatchBuilder, BatchProducer, Codec};

use crate::world::{Rig, batch, partition};

/// Sends one record as producer 7, and gives its offset once that is durable.
fn send(rig: &Rig, epoch: i16, sequence: i32) -> Result<i64, AppendError> {
    let mut bytes = batch(1, 10);
    spool_records::set_producer(&mut bytes, 7, epoch, sequence);
    let ((store, log), appended) = (rig.log(partition(0)), rig.append(partition(0), &bytes)?);
    rig.scheduler.finish(store.durable(&log, appended.end))?;
    Ok(appended.base.0)
}

fn after_sending(batches: i32) -> Rig {
    let rig = Rig::started(0);
    (0..batches).for_each(|sequence| assert_eq!(send(&rig, 0, sequence).unwrap(), i64::from(sequence)));
    rig
}

#[track_caller]
fn assert_expects(outcome: Result<i64, AppendError>, sequence: i32) {
    assert!(matches!(outcome, Err(AppendError::OutOfOrderSequence { expected, .. }) if expected == sequence));
}

#[test]
fn the_last_five_batches_may_be_retried_also_after_a_replay_or_a_checkpoint() {
    let mut rig = after_sending(7);
    for _ in 0..3 {
        (2..7).for_each(|sequence| assert_eq!(send(&rig, 0, sequence).unwrap(), i64::from(sequence)));
        assert_expects(send(&rig, 0, 1), 7);
        assert_eq!(rig.read_all(partition(0)).len(), 7);
        rig.crash();
    }
}

#[test]
fn a_gap_is_refused_until_it_is_filled() {
    let rig = after_sending(1);
    assert_expects(send(&rig, 0, 2), 1);
    assert_eq!([1, 2].map(|sequence| send(&rig, 0, sequence).unwrap()), [1, 2]);
}

#[test]
fn a_new_epoch_starts_at_zero_and_fences_the_old_one_even_after_its_records_are_gone() {
    let mut rig = after_sending(2);
    assert_expects(send(&rig, 1, 2), 0);
    assert_eq!(send(&rig, 1, 0).unwrap(), 2);
    let (store, log) = rig.log(partition(0));
    store.advance_start(&log, Offset(3)).unwrap();
    rig.checkpoint();
    rig.crash();
    assert!(matches!(send(&rig, 0, 2), Err(AppendError::StaleProducerEpoch { current: 1, found: 0 })));
    assert_eq!(send(&rig, 1, 1).unwrap(), 3);
}

#[test]
fn an_expired_producer_carries_on_and_its_sequence_wraps() {
    let mut rig = after_sending(1);
    rig.policy.producer_expiry_ms = 1000;
    let (store, log) = rig.log(partition(0));
    store.expire(rig.scheduler.now_ms() + 500);
    assert_eq!(log.producers().len(), 1);
    store.expire(rig.scheduler.now_ms() + 2000);
    assert_eq!([i32::MAX, 0].map(|sequence| send(&rig, 0, sequence).unwrap()), [1, 2]);
}

#[test]
fn a_truncated_batch_is_stored_anew_when_it_is_retried() {
    let rig = after_sending(3);
    rig.truncate(partition(0), Offset(1));
    rig.commit(partition(0), batch(2, 10));
    assert_expects(send(&rig, 0, 2), 1);
    assert_eq!(send(&rig, 0, 1).unwrap(), 2);
}

#[test]
fn a_truncation_into_a_batch_below_the_start_forgets_all_of_that_batch() {
    let rig = after_sending(0);
    let (mut builder, mut pair) = (BatchBuilder::new(Codec::None), Vec::new());
    (0..2).for_each(|timestamp| builder.push(timestamp, None, None));
    builder.finish_into(&mut pair, BatchProducer { id: 7, epoch: 0, base_sequence: 0 });
    rig.commit(partition(0), pair.clone());
    let (store, log) = rig.log(partition(0));
    store.advance_start(&log, Offset(2)).unwrap();
    rig.scheduler.finish(store.truncate(&log, Offset(1))).unwrap();
    assert_eq!(rig.append(partition(0), &pair).unwrap().base, Offset(1));
}

#[test]
fn a_producer_whose_remembered_batches_were_all_cut_is_judged_as_before_them() {
    // Above the watermark that needs no record of the log. Below it, the log is read.
    for (limit, start) in [(Some(Offset(3)), 3), (None, 0)] {
        let mut rig = Rig::started(0);
        rig.log(partition(0)).1.limit_commits(limit);
        let sent = (0..9).map(|sequence| (1, sequence)).chain((0..6).map(|sequence| (2, sequence)));
        sent.for_each(|(epoch, sequence)| assert!(send(&rig, epoch, sequence).is_ok()));
        let (store, log) = rig.log(partition(0));
        store.advance_start(&log, Offset(start)).unwrap();
        rig.restart();
        rig.truncate(partition(0), Offset(3));
        assert!(matches!(send(&rig, 0, 0), Err(AppendError::StaleProducerEpoch { current: 1, found: 0 })));
        assert_expects(send(&rig, 1, 4), 3);
        assert_eq!([0, 2, 3].map(|sequence| send(&rig, 1, sequence).unwrap()), [0, 2, 3]);
    }
}

#[test]
fn a_crowd_of_producers_is_refused_before_a_recent_one_is_forgotten() {
    let mut rig = after_sending(1);
    (rig.config.max_producers, rig.policy.crowded_producer_expiry_ms) = (16, 60_000);
    rig.crash();
    let arrive = |id: i64, number, later_ms| {
        let (mut bytes, (store, log)) = (batch(1, 10), rig.log(partition(number)));
        spool_records::set_producer(&mut bytes, id, 0, 0);
        let append = Append { leader_epoch: 0, now_ms: rig.scheduler.now_ms() + later_ms };
        store.append(&log, &Batch::parse(&bytes).unwrap(), append).map(|appended| appended.base.0)
    };
    assert_eq!((100..200).take_while(|&id| arrive(id, 0, 0).is_ok()).count(), 11);
    assert!(matches!(arrive(200, 0, 30_000), Err(AppendError::TooManyProducers { count: 12 })));
    assert_eq!((arrive(7, 0, 30_000).unwrap(), arrive(100, 0, 30_000).unwrap()), (0, 1), "retries are still known");
    assert_eq!(arrive(200, 1, 30_000).unwrap(), 0, "another log has its own share");

    let (store, log) = rig.log(partition(0));
    let (now_ms, mut copy) = (rig.scheduler.now_ms() + 30_000, batch(1, 10));
    let marker = spool_records::marker(300, 0, 0, false, now_ms);
    store.append(&log, &Batch::parse(&marker).unwrap(), Append { leader_epoch: 0, now_ms }).unwrap();
    spool_records::set_producer(&mut copy, 301, 0, 0);
    spool_records::set_base_offset(&mut copy, 13);
    store.append_copy(&log, &Batch::parse(&copy).unwrap(), now_ms).unwrap();

    assert_eq!(arrive(200, 0, 70_000).unwrap(), 14);
    assert!(log.producers().iter().map(|producer| producer.id).eq([200, 300, 301]));
}
