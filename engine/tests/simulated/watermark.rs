//! The watermark: how far it rises, what stops at it, and who waits for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use futures::FutureExt;
use spool_engine::{Horizon, Offset, PartitionId, StorageError, Watcher};

use crate::world::{Effect, Rig, batch, partition};

const ID: PartitionId = partition(0);

/// Collects the tokens, each of which is one bit.
#[derive(Default)]
struct Told(AtomicU32);

impl Watcher for Told {
    fn changed(&self, token: u32) {
        self.0.fetch_or(token, Ordering::Relaxed);
    }
}

fn watermark(rig: &Rig) -> i64 {
    rig.log(ID).1.bounds().unwrap().high_watermark.0
}

#[test]
fn reads_stop_at_their_horizon_in_memory_and_on_disk() {
    let mut rig = Rig::with_watermark_limit(Offset(2), 4, 100);
    rig.disk.inject(Effect::Hold, |_, path| path.ends_with(".journal"));
    rig.append(ID, &batch(9, 100)).unwrap();
    let counts = |rig: &Rig| [Horizon::Committed, Horizon::Appended].map(|horizon| rig.read_up_to(ID, horizon).len());
    assert_eq!((counts(&rig), rig.log(ID).1.bounds().unwrap().durable), ([2, 5], Offset(4)));
    assert_eq!(rig.log(ID).1.end_of_epoch(0), Some((0, Offset(5))));
    rig.disk.heal(Effect::Hold);
    rig.restart();
    assert_eq!(counts(&rig), [2, 5]);
}

#[test]
fn the_watermark_passes_neither_its_limit_nor_the_durable_end_and_never_falls() {
    let rig = Rig::with_watermark_limit(Offset(2), 4, 100);
    for (limit, expected) in [(1, 2), (3, 3), (9, 4), (0, 4)] {
        rig.log(ID).1.limit_commits(Some(Offset(limit)));
        assert_eq!(watermark(&rig), expected);
    }
}

#[test]
fn a_log_that_crashed_before_its_first_checkpoint_commits_nothing_by_that() {
    let mut rig = Rig::with_watermark_limit(Offset(0), 3, 100);
    rig.crash();
    rig.checkpoint();
    rig.crash();
    rig.log(ID).1.limit_commits(Some(Offset(1)));
    assert_eq!(watermark(&rig), 1);
}

#[test]
fn retention_and_a_moved_start_stay_below_the_watermark() {
    let mut rig = Rig::with_watermark_limit(Offset(2), 0, 0);
    (rig.policy.segment_bytes, rig.policy.retention_ms) = (1, Some(1));
    (0..4).for_each(|mark| drop(rig.commit(ID, batch(mark, 100))));
    let (store, log) = rig.log(ID);
    store.expire(1000);
    assert!(store.advance_start(&log, Offset(3)).is_err());
    assert_eq!(log.bounds().unwrap().start, Offset(2));
}

#[test]
fn followers_are_told_of_an_append_and_consumers_of_its_commit() {
    let rig = Rig::with_watermark_limit(Offset(0), 0, 0);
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
    let rig = Rig::with_watermark_limit(Offset(0), 2, 100);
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
