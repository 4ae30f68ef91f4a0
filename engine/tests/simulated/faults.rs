//! What a running store does when its disk fails or fills.

use std::cell::Cell;
use std::path::Path;
use std::time::Duration;

use spool_engine::{AppendError, DiskHealth, Offset, StorageError};

use crate::world::{Effect, Op, Rig, batch, partition};

#[test]
fn a_failed_segment_takes_only_its_log_offline_and_loses_nothing() {
    for (seed, failing) in (0..).zip([Op::Create, Op::Write, Op::Sync, Op::SyncDirectory]) {
        let (mut rig, sick, healthy) = (Rig::started(seed), partition(0), partition(2));
        let directory = sick.topic.to_string();
        rig.disk.inject(Effect::Fail, move |op, path| op == failing && path.contains(&directory));
        let acknowledged = [1, 2, 3].map(|mark| rig.commit(sick, batch(mark, 500)));
        let ((store, log), unknown) = (rig.log(sick), rig.append(sick, &batch(4, 9000)).unwrap());
        let error = rig.scheduler.finish(store.durable(&log, unknown.end)).unwrap_err();
        assert!(error.to_string().contains(&sick.topic.to_string()), "{error}");
        assert!(matches!(rig.append(sick, &batch(5, 10)), Err(AppendError::Offline(_))));

        // Three laps of the journal overwrite the only other copy of the acknowledged batches.
        let others: Vec<_> = (0..100).map(|mark| rig.commit(healthy, batch(mark, 10))).collect();
        rig.disk.heal(Effect::Fail);
        rig.crash();
        assert!(rig.read_all(sick).starts_with(&acknowledged), "after a failed {failing:?}");
        assert!(rig.read_all(healthy) == others);
        rig.commit(sick, batch(6, 10));
    }
}

#[test]
fn a_failed_journal_or_checkpoint_stops_the_store() {
    let cases = [(Op::Write, ".journal"), (Op::Sync, ".journal"), (Op::Sync, ".draft"), (Op::Rename, ".checkpoint")];
    for (failing, file) in cases {
        let mut rig = Rig::started(0);
        let (store, _) = rig.log(partition(0));
        let stored = [rig.commit(partition(0), batch(1, 10))];
        rig.disk.inject(Effect::Fail, move |op, path| op == failing && path.ends_with(file));
        rig.append(partition(1), &batch(2, 10)).unwrap();
        rig.scheduler.pass(Duration::from_secs(1));
        assert!(rig.scheduler.finish(store.checkpoint()).is_err());
        assert!(
            matches!(&*rig.fatal.borrow(), Some(StorageError::Io { path, .. }) if path.starts_with("data/journal"))
        );
        assert!(rig.append(partition(0), &batch(3, 10)).is_err());
        rig.disk.heal(Effect::Fail);
        rig.crash();
        assert!(rig.read_all(partition(0)) == stored);
    }
}

/// A second try would succeed here, as it does on Linux, where it says nothing of the bytes that the first one lost.
#[test]
fn a_write_or_sync_that_fails_once_is_not_retried_into_a_success() {
    let journalled = [Op::Write, Op::Sync].map(|op| (op, ".journal", 10));
    let bypassed = [(Op::Write, ".log", 9000), (Op::Sync, ".log", 9000), (Op::SyncDirectory, "topics/", 9000)];
    for (failing, place, bytes) in journalled.into_iter().chain(bypassed) {
        let (rig, is_due) = (Rig::started(0), Cell::new(true));
        let (store, log) = rig.log(partition(0));
        rig.disk.inject(Effect::Fail, move |op, path| op == failing && path.contains(place) && is_due.take());
        let end = rig.append(partition(0), &batch(1, bytes)).unwrap().end;
        for _ in 0..2 {
            assert!(rig.scheduler.finish(store.durable(&log, end)).is_err(), "{failing:?} of {place}");
            rig.scheduler.pass(Duration::from_secs(120));
        }
        assert!(rig.append(partition(0), &batch(2, 10)).is_err(), "{failing:?} of {place}");
    }
}

#[test]
fn a_full_disk_is_refused_in_time_and_appends_resume_when_retention_frees_space() {
    for (slots, bytes) in [(1, 3000), (2, 3000), (2, 20_000)] {
        let mut rig = Rig::new(0);
        (rig.slots, rig.policy.segment_bytes) = (slots, 50_000);
        rig.start().unwrap();
        rig.disk.set_free_bytes(1 << 20);
        let mut accepted = 0;
        let refusal = loop {
            match rig.append(partition(accepted % 4), &batch(1, bytes)) {
                Ok(_) => accepted += 1,
                Err(error) => break error,
            }
            rig.scheduler.pass(Duration::from_micros(100));
        };
        assert!(matches!(refusal, AppendError::DiskFull), "{refusal}");
        assert!(accepted * bytes > 300_000, "only {accepted} batches were taken");
        // The fake disk fails the test if this, or the recovery after it, finds no room.
        rig.checkpoint();
        rig.crash();
        assert_eq!((0..4).map(|number| rig.read_all(partition(number)).len()).sum::<usize>(), accepted);

        rig.disk.set_free_bytes(rig.config.reserve_bytes);
        assert!(matches!(rig.append(partition(0), &batch(1, bytes)), Err(AppendError::DiskFull)));
        rig.policy.retention_ms = Some(1);
        (0..4).for_each(|number| rig.log(partition(number)).0.expire(1000));
        rig.scheduler.pass(Duration::from_secs(1));
        assert!(rig.log(partition(0)).1.bounds().unwrap().start > Offset(0));
        rig.commit(partition(0), batch(1, bytes));
    }
}

#[test]
fn a_sync_of_the_file_system_does_not_vouch_for_a_log_whose_own_sync_failed() {
    for seed in 0..10 {
        let mut rig = Rig::new(seed);
        rig.config.separate_syncs = 0;
        rig.start().unwrap();
        let (store, stored) = (rig.stores[0].clone(), [rig.commit(partition(0), batch(1, 3000))]);
        rig.disk.inject(Effect::Hold, |op, _| op == Op::SyncEverything);
        assert!(rig.scheduler.run(u64::MAX, Duration::from_secs(1), store.checkpoint()).is_none());
        rig.disk.inject(Effect::Fail, |op, path| op == Op::Sync && path.ends_with(".log"));
        rig.append(partition(0), &batch(2, 9000)).unwrap();
        rig.scheduler.pass(Duration::from_secs(1));
        [Effect::Hold, Effect::Fail].into_iter().for_each(|effect| rig.disk.heal(effect));
        rig.checkpoint();
        rig.crash();
        assert!(rig.read_all(partition(0)).starts_with(&stored), "seed {seed}");
    }
}

#[test]
fn a_disk_without_inodes_is_full() {
    let rig = Rig::started(0);
    let (store, _) = rig.log(partition(0));
    rig.disk.set_free_inodes(50);
    let accepted = (0..100).take_while(|&number| rig.append(partition(number), &batch(1, 10)).is_ok()).count();
    assert!((1..50 / 4).contains(&accepted), "{accepted} logs were begun");
    assert_eq!(store.health(), DiskHealth::Full);
    assert!(matches!(rig.append(partition(0), &batch(1, 10)), Err(AppendError::DiskFull)));
    rig.disk.set_free_inodes(1000);
    assert_eq!(store.health(), DiskHealth::Healthy);
    rig.commit(partition(0), batch(1, 10));
}

#[test]
fn a_disk_is_stalled_only_while_none_of_its_writes_complete() {
    for (file, bytes) in [(".journal", 10), (".log", 9000)] {
        let rig = Rig::started(0);
        let (store, _) = rig.log(partition(0));
        let hold_for = |seconds| {
            rig.disk.inject(Effect::Hold, move |op, path| op == Op::Write && path.ends_with(file));
            rig.append(partition(0), &batch(1, bytes)).unwrap();
            rig.scheduler.pass(Duration::from_secs(seconds));
            let seen = (store.health(), rig.append(partition(0), &batch(1, bytes)).err());
            rig.disk.heal(Effect::Hold);
            rig.scheduler.pass(Duration::from_millis(10));
            seen
        };
        (0..5).for_each(|_| assert!(matches!(hold_for(4), (DiskHealth::Healthy, None))));
        assert!(matches!(hold_for(6), (DiskHealth::Stalled, Some(AppendError::DiskStalled))));
        assert_eq!(store.health(), DiskHealth::Healthy);
    }
}

#[test]
fn logs_on_another_file_system_are_synced_too() {
    let topic = format!("data/topics/{}", partition(0).topic);
    for (seed, mount) in (0..30).zip(["data/topics", &topic, &format!("{topic}/0")].into_iter().cycle()) {
        let mut rig = Rig::new(seed);
        rig.config.separate_syncs = 0;
        rig.disk.mount(Path::new(mount));
        rig.start().unwrap();
        let mut stored = vec![rig.commit(partition(0), batch(1, 100))];
        rig.checkpoint();
        rig.crash();
        stored.push(rig.commit(partition(0), batch(2, 100)));
        rig.crash();
        rig.crash();
        assert!(rig.read_all(partition(0)) == stored, "{mount}");
    }
}
