//! How records leave a log: from its start by retention, from its end by a truncation, or all at once by a reset.

use std::time::Duration;

use spool_engine::{Horizon, LogPolicy, Offset, PartitionId, StorageError, TimedOffset};
use spool_records::Batch;

use crate::world::{Effect, Op, Rig, batch, partition, placed};

const ID: PartitionId = partition(0);

#[test]
fn retention_removes_whole_segments_by_size_and_by_age() {
    let mut rig = Rig::started(0);
    rig.policy.segment_bytes = 2500;
    let stored: Vec<_> = (0..10).map(|mark| rig.commit(ID, batch(mark, 1000))).collect();
    for (retention_bytes, retention_ms, start) in [(Some(5000), None, 4), (None, Some(93), 6), (None, Some(1), 10)] {
        rig.policy = LogPolicy { retention_bytes, retention_ms, ..rig.policy };
        rig.log(ID).0.expire(100);
        rig.scheduler.pass(Duration::from_secs(1));
        assert_eq!(rig.disk.paths(".log").len(), (10 - start) / 2);
        rig.crash();
        assert!(rig.read_all(ID) == stored[start..]);
    }
    assert_eq!(rig.append(ID, &batch(1, 1)).unwrap().base, Offset(10));
}

#[test]
fn a_truncation_takes_epochs_and_timestamps_with_it() {
    let mut rig = Rig::started(0);
    let (store, log) = rig.log(ID);
    for (base, epoch) in [(0, 1), (5, 3), (6, 4)] {
        let copy = placed(batch(10 + base, 10), Offset(base.into()), epoch);
        store.append_copy(&log, &Batch::parse(&copy).unwrap(), 0).unwrap();
    }
    rig.scheduler.finish(store.truncate(&log, Offset(6))).unwrap();
    rig.crash();
    let (store, log) = rig.log(ID);
    assert_eq!([0, 2, 4].map(|epoch| log.end_of_epoch(epoch)), [None, Some((1, Offset(5))), Some((3, Offset(6)))]);
    let latest = rig.scheduler.finish(store.latest_by_time(&log, usize::MAX)).unwrap();
    assert_eq!(latest, Some(TimedOffset { offset: Offset(5), timestamp: 15 }));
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
    let mut rig = Rig::with_watermark_limit(Offset(0), 2, 100);
    let (store, log) = rig.log(ID);
    rig.disk.inject(Effect::Fail, |op, path| op == Op::Write && path.ends_with(".log"));
    let end = rig.append(ID, &batch(1, 9000)).unwrap().end;
    assert!(rig.scheduler.finish(store.committed(&log, end)).is_err());
    rig.disk.heal(Effect::Fail);
    rig.scheduler.finish(store.reset(&log, Offset(50))).unwrap();
    assert_eq!(
        (log.last_epoch(), log.bounds().unwrap().high_watermark, rig.disk.paths(".log").len()),
        (None, Offset(50), 0)
    );
    let stored = [100, 9000].map(|bytes| rig.commit(ID, batch(2, bytes)));
    rig.crash();
    assert!(rig.read_up_to(ID, Horizon::Appended) == stored);
    let (store, log) = rig.log(ID);
    assert_eq!(log.bounds().unwrap().high_watermark, Offset(50));

    store.retire(&log);
    assert!(matches!(rig.scheduler.finish(store.reset(&log, Offset(0))), Err(StorageError::Closed)));
}
