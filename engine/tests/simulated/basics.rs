//! The plain paths, one at a time.

use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{Either, select};
use spool_engine::{Horizon, LogPolicy, Offset, ReadLimit, TimedOffset};
use spool_records::Batch;

use crate::world::{Rig, batch, partition, placed};

#[test]
fn journalled_and_bypassed_records_survive_a_loss_of_power() {
    for seed in 0..20 {
        let (mut rig, id) = (Rig::started(seed), partition(0));
        rig.policy.segment_bytes = 20_000;
        let sizes = [10, 9000, 300, 5000, 40_000, 1].into_iter().cycle().take(30);
        let stored: Vec<_> = sizes.zip(1..).map(|(bytes, mark)| rig.commit(id, batch(mark, bytes))).collect();
        assert!(rig.read_all(id) == stored, "seed {seed}");
        rig.crash();
        assert!(rig.read_all(id) == stored, "seed {seed}");
        rig.close();
        rig.slots = 3;
        rig.start().unwrap();
        assert!(rig.read_all(id) == stored, "seed {seed}");
    }
}

#[test]
fn a_log_that_bypasses_without_pause_does_not_keep_checkpoints_out() {
    let rig = Rig::started(1);
    let ((store, log), scheduler) = (rig.log(partition(0)), &rig.scheduler);
    let flood = async {
        for _ in 0..2000 {
            rig.append(partition(0), &batch(1, 7000)).unwrap();
            scheduler.sleep(Duration::from_micros(40)).await;
        }
    };
    let checkpoint = async {
        store.durable(&log, Offset(1)).await.unwrap();
        store.checkpoint().await.unwrap();
    };
    assert!(matches!(scheduler.finish(select(pin!(flood), pin!(checkpoint))), Either::Right(_)));
}

#[test]
fn retention_removes_whole_segments_by_size_and_by_age() {
    let (mut rig, id) = (Rig::started(0), partition(0));
    rig.policy.segment_bytes = 2500;
    let stored: Vec<_> = (0..10).map(|mark| rig.commit(id, batch(mark, 1000))).collect();
    for (retention_bytes, retention_ms, start) in [(Some(5000), None, 4), (None, Some(93), 6), (None, Some(1), 10)] {
        rig.policy = LogPolicy { retention_bytes, retention_ms, ..rig.policy };
        rig.log(id).0.expire(100);
        rig.scheduler.pass(Duration::from_secs(1));
        assert_eq!(rig.disk.paths(".log").len(), (10 - start) / 2);
        rig.crash();
        assert!(rig.read_all(id) == stored[start..]);
    }
    assert_eq!(rig.append(id, &batch(1, 1)).unwrap().base, Offset(10));
}

#[test]
fn a_truncation_takes_epochs_and_timestamps_with_it() {
    let mut rig = Rig::started(0);
    let (store, log) = rig.log(partition(0));
    for (base, epoch) in [(0, 1), (5, 3), (6, 4)] {
        let copy = placed(batch(10 + base, 10), Offset(base.into()), epoch);
        store.append_copy(&log, &Batch::parse(&copy).unwrap(), 0).unwrap();
    }
    rig.scheduler.finish(store.truncate(&log, Offset(6))).unwrap();
    rig.crash();
    let (store, log) = rig.log(partition(0));
    assert_eq!([0, 2, 4].map(|epoch| log.end_of_epoch(epoch)), [None, Some((1, Offset(5))), Some((3, Offset(6)))]);
    let latest = rig.scheduler.finish(store.latest_by_time(&log, usize::MAX)).unwrap();
    assert_eq!(latest, Some(TimedOffset { offset: Offset(5), timestamp: 15 }));
}

#[test]
fn batches_and_journal_entries_may_span_the_steps_of_a_write_and_of_a_scan() {
    for seed in 0..4 {
        let (mut rig, id) = (Rig::new(seed), partition(0));
        rig.config.checkpoint_appended_bytes = u64::MAX;
        rig.start().unwrap();
        let sizes = [(1 << 20) - 2000, 5000, 5 << 20, 10];
        let stored: Vec<_> =
            sizes.into_iter().zip(1..).map(|(bytes, mark)| rig.commit(id, batch(mark, bytes))).collect();
        rig.append(id, &batch(5, 3 << 20)).unwrap();
        rig.scheduler.pass(Duration::from_micros(100 * seed));
        rig.crash();
        assert!(rig.read_all(id).starts_with(&stored), "seed {seed}");
    }
}

#[test]
fn a_read_that_is_dropped_halfway_does_not_block_checkpoints() {
    let mut rig = Rig::started(0);
    rig.commit(partition(0), batch(1, 10));
    rig.crash();
    let (store, log) = rig.log(partition(0));
    let limit = ReadLimit { max_bytes: 1, at_least_one: true, horizon: Horizon::Committed };
    assert!(store.read_bytes(&log, Offset(0), limit).now_or_never().is_none());
    store.advance_start(&log, Offset(1)).unwrap();
    rig.checkpoint();
    assert!(rig.disk.paths(".log").is_empty());
}
