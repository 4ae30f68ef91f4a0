//! What the ledger makes of the records that a reader finds.

use spool_records::{BatchBuilder, Codec, set_base_offset};

use super::*;
use crate::scenario::test_flow;
use crate::traffic::{Payloads, Values};

const TAG: u32 = 0x80_0001;

fn batch(tag: u32, writer: u16, offset: i64, sequences: &[u64]) -> Vec<u8> {
    let flow = test_flow("");
    let mut payloads = Payloads::new(&flow, Values::new(&flow).into(), 1, 1);
    let mut builder = BatchBuilder::new(Codec::None);
    for &sequence in sequences {
        builder.push(0, None, Some(payloads.stamped(Stamp { tag, due: 0, untimed: false, writer, sequence }, 0)));
    }
    let mut bytes = builder.finish();
    set_base_offset(&mut bytes, offset);
    bytes
}

fn read(ledger: &Ledger, batch: &[u8]) -> Result<(), BatchError> {
    ledger.read(0, &Batch::parse(batch)?, 77, &mut Vec::new(), |_, _| ())
}

fn ledger_after(sequences: &[u64]) -> Ledger {
    let ledger = Ledger::tail(TAG, 2, &[0]);
    read(&ledger, &batch(TAG, 0, 0, sequences)).unwrap();
    ledger
}

fn written(writer: u16, count: u64) -> Written {
    Written { partition: 0, writer, count, unacked: Vec::new() }
}

/// Lost, duplicated, reordered and unread.
fn counts(faults: Faults) -> [u64; 4] {
    [faults.lost, faults.duplicated, faults.reordered, faults.unread]
}

#[test]
fn each_kind_of_fault_is_told_from_the_others() {
    let cases: [(&[u64], _); 7] = [
        (&[0, 1, 2, 3, 4], [0, 0, 0, 0]),
        (&[0, 3, 4], [2, 0, 0, 0]),
        (&[1, 2], [3, 0, 0, 0]),
        (&[0, 1, 2, 1, 2, 3, 4], [0, 2, 0, 0]),
        (&[0, 3, 4, 1, 2], [0, 0, 2, 0]),
        (&[4, 2, 2], [3, 1, 1, 0]),
        (&[4, 3, 2, 1, 0], [0, 0, 4, 0]),
    ];
    for (sequences, expected) in cases {
        assert_eq!(counts(ledger_after(sequences).faults(&[written(0, 5)], true)), expected, "{sequences:?}");
    }
}

#[test]
fn a_record_that_was_never_acknowledged_is_not_lost() {
    let stream = Written { unacked: vec![2..3, 5..7], ..written(0, 7) };
    assert_eq!(counts(ledger_after(&[0, 3]).faults(&[stream], true)), [2, 0, 0, 0]);
}

#[test]
fn a_reader_that_gave_up_proves_only_the_gaps_behind_it() {
    assert_eq!(counts(ledger_after(&[0, 2]).faults(&[written(0, 10)], false)), [1, 0, 0, 7]);
}

#[test]
fn writers_are_counted_apart_and_other_runs_are_ignored() {
    let ledger = ledger_after(&[0, 1]);
    read(&ledger, &batch(TAG + 1, 0, 2, &[0, 1, 2])).unwrap();
    read(&ledger, &batch(TAG, 1, 5, &[0, 2])).unwrap();
    assert_eq!(counts(ledger.faults(&[written(0, 2), written(1, 3)], true)), [1, 0, 0, 0]);
    assert_eq!((ledger.seen(), ledger.passed(), ledger.position(0)), (4, 5, 7));
}

#[test]
fn fetching_the_same_offsets_again_is_no_duplicate() {
    let ledger = ledger_after(&[0, 1]);
    read(&ledger, &batch(TAG, 0, 0, &[0, 1])).unwrap();
    assert_eq!(counts(ledger.faults(&[written(0, 2)], true)), [0, 0, 0, 0]);
}

#[test]
fn retention_excuses_only_the_gap_that_it_made() {
    let ledger = ledger_after(&[0, 1]);
    ledger.mark_out_of_range(0);
    assert_eq!(ledger.take_out_of_range(), [(0, 2)]);
    ledger.reset(0, 2, 5..9, 0);
    read(&ledger, &batch(TAG, 0, 5, &[5, 7])).unwrap();
    assert_eq!(counts(ledger.faults(&[written(0, 8)], true)), [1, 0, 0, 3]);
}

#[test]
fn a_damaged_batch_is_refused() {
    let mut bytes = batch(TAG, 0, 0, &[0]);
    bytes[120] ^= 1;
    assert_eq!(read(&Ledger::tail(TAG, 1, &[0]), &bytes), Err(BatchError::CrcMismatch));
}

#[test]
fn a_catch_up_reader_finishes_at_the_end_of_its_range() {
    let ledger = Ledger::catch_up(TAG, 1, &[0, 4], &[2, 4]);
    assert_eq!((ledger.is_finished(), ledger.wanted(0), ledger.wanted(1)), (false, Some(0), None));
    read(&ledger, &batch(TAG, 0, 0, &[0, 1])).unwrap();
    assert_eq!((ledger.is_finished(), ledger.finished_at()), (true, Some(77)));
}

#[test]
fn a_queue_may_repeat_a_record_only_until_its_acceptance_is_confirmed() {
    let ledger = Ledger::tail(1 << 23, 1, &[0]).for_queue();
    let take_asked_at = |offset: i64, asked_at| {
        let value = Stamp { tag: 1 << 23, due: 0, untimed: false, writer: 0, sequence: offset as u64 }.to_bytes();
        let record = Record { offset, timestamp: 0, key: None, value: Some(&value), headers: Default::default() };
        ledger.take_job(0, &record, asked_at).is_some()
    };
    let take = |offset| take_asked_at(offset, 30);
    assert_eq!([2, 0, 1, 4, 2].map(take), [true, true, true, true, false]);
    [(2..3, 10), (0..1, 10), (1..2, 20)].into_iter().for_each(|(offsets, now)| ledger.confirm_jobs(0, offsets, now));
    assert_eq!([0, 2, 4].map(take), [false; 3]);
    // This response was on its way while offset 1 was accepted, but offset 0 had been accepted before.
    assert_eq!([0, 1].map(|offset| take_asked_at(offset, 15)), [false; 2]);

    let written = [Written { partition: 0, writer: 0, count: 5, unacked: Vec::new() }];
    assert_eq!(
        (ledger.faults(&written, true), ledger.redelivered()),
        (Faults { lost: 1, duplicated: 3, ..Faults::default() }, 3)
    );
    assert_eq!(ledger.faults(&written, false), Faults { unread: 1, duplicated: 3, ..Faults::default() });
}

#[test]
fn jobs_that_retention_deletes_before_their_turn_are_unread_and_not_lost() {
    let ledger = Ledger::tail(1 << 23, 1, &[0]).for_queue();
    let written = [Written { partition: 0, writer: 0, count: 5, unacked: Vec::new() }];
    ledger.note_start_offset(0, 2);
    ledger.note_log_starts(&[2]);
    assert_eq!(ledger.faults(&written, true), Faults { lost: 5, ..Faults::default() });
    ledger.note_log_starts(&[3]);
    assert_eq!(ledger.faults(&written, true), Faults { unread: 5, ..Faults::default() });
}
