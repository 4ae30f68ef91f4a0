//! What leaders and followers ask of a log: the watermark, horizons, copies and the reset.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures::FutureExt;
use spool_engine::{Horizon, Offset, PartitionId, Piece, ReadLimit, Records, StorageError, Watcher};
use spool_records::Batch;
use uuid::Uuid;

use crate::world::{Effect, Op, Rig, batch, placed};

const ID: PartitionId = PartitionId { topic: Uuid::from_u128(1), partition: 0 };

/// Collects the tokens, each of which is one bit.
#[derive(Default)]
struct Told(AtomicU32);

impl Watcher for Told {
    fn changed(&self, token: u32) {
        self.0.fetch_or(token, Ordering::Relaxed);
    }
}

fn limited(limit: i64, batches: u8, bytes: usize) -> Rig {
    let rig = Rig::started(0);
    rig.log(ID).1.limit_commits(Some(Offset(limit)));
    (0..batches).for_each(|mark| drop(rig.commit(ID, batch(mark, bytes))));
    rig
}

fn watermark(rig: &Rig) -> i64 {
    rig.log(ID).1.bounds().unwrap().end.0
}

#[test]
fn reads_stop_at_their_horizon_in_memory_and_on_disk() {
    let mut rig = limited(2, 4, 100);
    rig.disk.inject(Effect::Hold, |_, path| path.ends_with(".journal"));
    rig.append(ID, &batch(9, 100)).unwrap();
    let counts = |rig: &Rig| [Horizon::Committed, Horizon::Appended].map(|horizon| rig.read_up_to(ID, horizon).len());
    assert_eq!((counts(&rig), rig.log(ID).1.bounds().unwrap().durable), ([2, 5], Offset(4)));
    assert_eq!(rig.log(ID).1.end_of_epoch(0), Some((0, Offset(5))));
    rig.disk.heal(Effect::Hold);
    rig.close();
    rig.start().unwrap();
    assert_eq!(counts(&rig), [2, 5]);
}

#[test]
fn the_watermark_passes_neither_its_limit_nor_the_durable_end_and_never_falls() {
    let rig = limited(2, 4, 100);
    for (limit, expected) in [(1, 2), (3, 3), (9, 4), (0, 4)] {
        rig.log(ID).1.limit_commits(Some(Offset(limit)));
        assert_eq!(watermark(&rig), expected);
    }
}

#[test]
fn a_log_that_crashed_before_its_first_checkpoint_commits_nothing_by_that() {
    let mut rig = limited(0, 3, 100);
    rig.crash();
    rig.checkpoint();
    rig.crash();
    rig.log(ID).1.limit_commits(Some(Offset(1)));
    assert_eq!(watermark(&rig), 1);
}

#[test]
fn retention_and_a_moved_start_stay_below_the_watermark() {
    let mut rig = limited(2, 0, 0);
    (rig.policy.segment_bytes, rig.policy.retention_ms) = (1, Some(1));
    (0..4).for_each(|mark| drop(rig.commit(ID, batch(mark, 100))));
    let (store, log) = rig.log(ID);
    store.expire(1000);
    assert!(store.advance_start(&log, Offset(3)).is_err());
    assert_eq!(log.bounds().unwrap().start, Offset(2));
}

#[test]
fn followers_are_told_of_an_append_and_consumers_of_its_commit() {
    let rig = limited(0, 0, 0);
    let (log, told) = (rig.log(ID).1, Arc::new(Told::default()));
    let watcher: Arc<dyn Watcher> = told.clone();
    log.watch(&watcher, 1, Horizon::Appended);
    log.watch(&watcher, 2, Horizon::Committed);
    rig.commit(ID, batch(1, 100));
    assert_eq!(told.0.swap(0, Ordering::Relaxed), 1);
    log.watch(&watcher, 1, Horizon::Appended);
    log.limit_commits(Some(Offset(1)));
    assert_eq!(told.0.load(Ordering::Relaxed), 3);
}

#[test]
fn a_wait_for_the_watermark_is_never_satisfied_by_other_records() {
    let rig = limited(0, 2, 100);
    let (store, log) = rig.log(ID);
    let mut first = Box::pin(store.committed(&log, Offset(1)));
    assert!(first.as_mut().now_or_never().is_none());
    log.limit_commits(Some(Offset(1)));
    rig.scheduler.finish(first).unwrap();

    let deposed = store.committed(&log, Offset(2));
    log.interrupt_waits();
    assert!(matches!(rig.scheduler.finish(deposed), Err(StorageError::Interrupted)));
    let cut = store.committed(&log, Offset(2));
    rig.scheduler.finish(store.truncate(&log, Offset(1))).unwrap();
    log.limit_commits(None);
    rig.commit(ID, batch(9, 100));
    assert!(matches!(rig.scheduler.finish(cut), Err(StorageError::Interrupted)));
}

#[test]
fn a_torn_copy_after_a_large_gap_does_not_come_back_at_a_lower_offset() {
    let mut rig = Rig::started(0);
    // The second batch would have all but the last byte of its offset in one sector.
    let bytes = (0..500).find(|&bytes| (64 + batch(1, bytes).len()) % 512 == 505).unwrap();
    let stored = [rig.commit(ID, batch(1, bytes))];
    rig.checkpoint();
    let (store, log) = rig.log(ID);
    let copy = placed(batch(2, 9000), Offset(0x105), 0);
    let end = store.append_copy(&log, &Batch::parse(&copy).unwrap(), 0).unwrap().end;
    rig.scheduler.finish(store.durable(&log, end)).unwrap();
    rig.lose_power();
    let path = rig.disk.paths(".log").remove(0);
    let mut torn = rig.disk.contents(&path);
    torn[505..512].fill(0);
    rig.disk.tamper(&path, Some(torn));
    rig.start().unwrap();
    assert!(rig.read_all(ID) == [&stored[..], &[copy]].concat());
}

#[test]
fn a_range_that_is_being_sent_keeps_its_bytes_through_a_truncation_and_a_reset() {
    let mut rig = limited(8, 8, 9000);
    rig.crash();
    let ((store, log), mut records) = (rig.log(ID), Records::default());
    let limit = ReadLimit { max_bytes: usize::MAX, at_least_one: true, horizon: Horizon::Appended };
    rig.scheduler.finish(store.read(&log, Offset(0), limit, &mut records)).unwrap();
    let Piece::File(file, range) = &records.pieces[0] else { panic!("a large read gives a file range") };
    let read = file.send(range.clone()).unwrap();
    let counters = store.counters();
    assert_eq!((counters.cache_misses, counters.file_range_bytes), (1, read.len() as u64));

    rig.scheduler.finish(store.truncate(&log, Offset(1))).unwrap();
    rig.commit(ID, batch(9, 90_000));
    assert!(file.send(range.clone()).unwrap() == read);
    rig.scheduler.finish(store.reset(&log, Offset(0))).unwrap();
    rig.commit(ID, batch(9, 90_000));
    assert!(file.send(range.clone()).unwrap() == read);
}

#[test]
fn commits_and_cache_hits_are_counted_and_outlast_their_log() {
    let rig = limited(2, 1, 100);
    let bytes = rig.commit(ID, batch(1, 9000)).len() as u64;
    rig.read_all(ID);
    let (store, log) = rig.log(ID);
    store.retire(&log);
    let counters = store.counters();
    assert_eq!((counters.commits, counters.sync_buckets.iter().sum(), counters.cache_hits), (2, 2u64, 1));
    assert!((bytes + 100..bytes + 400).contains(&counters.commit_bytes), "{counters:?}");
}

/// Offline since its start, with entries stranded in the checkpoint and a stray segment of the next generation.
fn wrecked(seed: u64) -> Rig {
    let mut rig = Rig::started(seed);
    [9000, 100].into_iter().for_each(|bytes| drop(rig.commit(ID, batch(1, bytes))));
    rig.lose_power();
    let segment = rig.disk.paths(".log").remove(0);
    let mut stray = rig.disk.contents(&segment);
    stray[43] = 1;
    rig.disk.tamper(&segment.with_file_name("00000000000000000000.1.log"), Some(stray));
    rig.disk.flip_bit(&segment, 1000);
    rig.start().unwrap();
    assert!(rig.log(ID).1.bounds().is_err());
    rig
}

#[test]
fn a_reset_of_an_offline_log_happens_wholly_or_not_at_all() {
    let mut outcomes = [0; 2];
    for polls in 0..120 {
        let mut rig = wrecked(polls);
        let (store, log) = rig.log(ID);
        let finished =
            rig.scheduler.run(polls, Duration::from_secs(60), store.reset(&log, Offset(0))).map(Result::unwrap);
        rig.crash();
        let is_online = rig.log(ID).1.bounds().is_ok();
        assert!(is_online || finished.is_none(), "after {polls} polls");
        outcomes[usize::from(is_online)] += 1;
        if is_online {
            let stored = rig.commit(ID, batch(2, 9000));
            rig.crash();
            assert!(rig.read_all(ID) == [stored] && rig.disk.paths(".log").len() == 1, "after {polls} polls");
        }
    }
    assert!(outcomes.iter().all(|&count| count > 0), "{outcomes:?}");
}

#[test]
fn a_log_whose_write_failed_is_online_after_a_reset_but_a_deleted_one_is_not() {
    let mut rig = limited(0, 2, 100);
    let (store, log) = rig.log(ID);
    rig.disk.inject(Effect::Fail, |op, path| op == Op::Write && path.ends_with(".log"));
    let end = rig.append(ID, &batch(1, 9000)).unwrap().end;
    assert!(rig.scheduler.finish(store.committed(&log, end)).is_err());
    rig.disk.heal(Effect::Fail);
    rig.scheduler.finish(store.reset(&log, Offset(50))).unwrap();
    assert_eq!((log.last_epoch(), watermark(&rig), rig.disk.paths(".log").len()), (None, 50, 0));
    let stored = [100, 9000].map(|bytes| rig.commit(ID, batch(2, bytes)));
    rig.crash();
    assert!(rig.read_up_to(ID, Horizon::Appended) == stored && watermark(&rig) == 50);

    let (store, log) = rig.log(ID);
    store.retire(&log);
    assert!(matches!(rig.scheduler.finish(store.reset(&log, Offset(0))), Err(StorageError::Closed)));
}
