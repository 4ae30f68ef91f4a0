//! Every sync is needed, and is waited for. The first half shows that the tests notice when one is missing.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::Duration;

use spool_engine::Offset;

use crate::random::Trial;
use crate::world::{Effect, Op, Rig, batch, partition, placed};

const SEEDS: u64 = 300;

/// What a sync is of.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Target {
    Journal,
    Segment,
    PartitionFolder,
    TopicFolder,
    TopicsFolder,
    Everything,
    SlotCheckpoint,
    BaseCheckpoint,
    JournalFolder,
    Root,
    AboveRoot,
}

fn target(op: Op, path: &str) -> Option<Target> {
    Some(match (op, &path.split('/').collect::<Vec<_>>()[..]) {
        (Op::SyncEverything, _) => Target::Everything,
        (Op::Sync, [_, "topics", ..]) => Target::Segment,
        (Op::Sync, [.., "base.draft"]) => Target::BaseCheckpoint,
        (Op::Sync, _) if path.ends_with(".draft") => Target::SlotCheckpoint,
        (Op::Sync, _) => Target::Journal,
        (Op::SyncFolder, [".", ..]) => Target::AboveRoot,
        (Op::SyncFolder, [_]) => Target::Root,
        (Op::SyncFolder, [_, "journal"]) => Target::JournalFolder,
        (Op::SyncFolder, [_, _]) => Target::TopicsFolder,
        (Op::SyncFolder, [_, _, _]) => Target::TopicFolder,
        (Op::SyncFolder, _) => Target::PartitionFolder,
        _ => return None,
    })
}

/// Where the engine is when it syncs.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    /// Recovery has read nothing yet.
    Listing,
    /// It has read, but not yet renamed a checkpoint.
    Replaying,
    RenamedSlot,
    RenamedBase,
    Serving,
}

/// Turns the syncs of `chosen` into nothing during `stages`.
fn remove_sync(rig: &Rig, chosen: Target, stages: &'static [Stage]) {
    let (stage, recovering) = (Rc::new(Cell::new(Stage::Listing)), rig.recovering.clone());
    let seen = stage.clone();
    rig.disk.observe(move |op, path| {
        seen.update(|before| match op {
            _ if !recovering.get() => Stage::Serving,
            Op::List => Stage::Listing,
            Op::Open if path.ends_with(".journal") => Stage::Replaying,
            Op::Rename if path.ends_with("base.checkpoint") => Stage::RenamedBase,
            Op::Rename if path.ends_with(".checkpoint") => Stage::RenamedSlot,
            _ => before,
        });
    });
    rig.disk.inject(Effect::Ignore, move |op, path| target(op, path) == Some(chosen) && stages.contains(&stage.get()));
}

/// `story` must fail for some seed once the sync is gone, and pass for that seed with it.
#[track_caller]
fn assert_needed(chosen: Target, stages: &'static [Stage], story: fn(Rig)) {
    let fails = |&seed: &u64| {
        let rig = Rig::new(seed);
        remove_sync(&rig, chosen, stages);
        catch_unwind(AssertUnwindSafe(|| story(rig))).is_err()
    };
    let seed = (0..SEEDS).find(fails).unwrap_or_else(|| panic!("nobody missed the sync of {chosen:?} in {stages:?}"));
    println!("seed {seed} misses the sync of {chosen:?} in {stages:?}");
    story(Rig::new(seed));
}

fn random_work(rig: Rig) {
    Trial::new(rig).run();
}

#[test]
fn every_sync_of_a_running_store_is_missed() {
    use Target::*;
    for chosen in
        [Journal, Segment, PartitionFolder, TopicFolder, TopicsFolder, Everything, SlotCheckpoint, JournalFolder]
    {
        assert_needed(chosen, &[Stage::Serving], random_work);
    }
}

#[test]
fn every_sync_of_replayed_logs_is_missed() {
    use Target::*;
    for chosen in [Segment, PartitionFolder, TopicFolder, TopicsFolder, Everything] {
        assert_needed(chosen, &[Stage::Replaying], |mut rig| {
            rig.config.separate_syncs = rig.scheduler.rng().usize(..2);
            rig.start().unwrap();
            let stored = [rig.commit(partition(0), batch(1, 100))];
            rig.crash();
            rig.crash();
            assert!(rig.read_all(partition(0)) == stored);
        });
    }
}

#[test]
fn every_sync_that_begins_an_era_is_missed() {
    use Target::*;
    for chosen in [Journal, SlotCheckpoint, BaseCheckpoint, Root, AboveRoot] {
        assert_needed(chosen, &[Stage::Listing, Stage::Replaying, Stage::RenamedSlot], random_work);
    }
    assert_needed(JournalFolder, &[Stage::RenamedBase], random_work);
    assert_needed(JournalFolder, &[Stage::RenamedSlot], power_fails_as_a_slot_is_added);
}

/// Runs `future` until it is stuck on an operation that `chosen` accepts, and kills the process there.
fn kill_at(rig: &mut Rig, chosen: impl Fn(Op, &str) -> bool + 'static, future: impl AsyncFnOnce(&mut Rig)) {
    rig.disk.inject(Effect::Hold, chosen);
    assert!(rig.scheduler.clone().run(u64::MAX, Duration::from_secs(1), future(rig)).is_none());
    rig.kill();
    rig.disk.heal_latest();
}

async fn boot(rig: &mut Rig) {
    rig.boot().await.unwrap();
}

/// The base checkpoint must not name a slot whose files may be missing.
fn power_fails_as_a_slot_is_added(mut rig: Rig) {
    let renamed = Cell::new(false);
    let after_rename = move |op, path: &str| {
        renamed.update(|before| before || (op == Op::Rename && path.ends_with("base.checkpoint")));
        op == Op::SyncFolder && renamed.get()
    };
    kill_at(&mut rig, after_rename, boot);
    rig.crash();
}

#[test]
fn recovery_syncs_the_checkpoint_that_it_relies_on() {
    assert_needed(Target::JournalFolder, &[Stage::Listing], |mut rig| {
        rig.start().unwrap();
        let stored = [rig.commit(partition(0), batch(1, 100))];
        rig.checkpoint();
        let (store, log) = rig.log(partition(0));
        store.advance_start(&log, Offset(1)).unwrap();
        let folder_sync = |op, path: &str| target(op, path) == Some(Target::JournalFolder);
        kill_at(&mut rig, folder_sync, async |_| store.checkpoint().await.unwrap());
        // This one removes the segment, which the older checkpoint still lists.
        kill_at(&mut rig, |op, _| op == Op::Rename, boot);
        rig.crash();
        assert!(stored.starts_with(&rig.read_all(partition(0))));
    });
}

#[test]
fn recovery_syncs_what_a_killed_recovery_erased() {
    assert_needed(Target::Everything, &[Stage::Listing], |mut rig| {
        let id = partition(0);
        rig.start().unwrap();
        // The first batch of a bypass is torn, and the second is whole.
        let ((store, log), appended) = (rig.log(id), [1, 2].map(|mark| rig.append(id, &batch(mark, 5000)).unwrap()));
        rig.scheduler.finish(store.durable(&log, appended[1].end)).unwrap();
        rig.lose_power();
        rig.disk.flip_bit(&rig.disk.paths(".log")[0], 1000);
        kill_at(&mut rig, |op, path| target(op, path) == Some(Target::PartitionFolder), boot);
        rig.start().unwrap();
        let stored = [rig.commit(id, batch(3, 5000))];
        rig.crash();
        assert!(rig.read_all(id) == stored, "a batch that had been dropped is back");
    });
}

#[test]
fn nothing_is_acknowledged_or_readable_while_its_sync_is_held_back() {
    use Target::*;
    for (held, bytes) in
        [(Journal, 10), (Segment, 9000), (PartitionFolder, 9000), (TopicFolder, 9000), (TopicsFolder, 9000)]
    {
        let rig = Rig::started(0);
        let (store, log) = rig.log(partition(0));
        rig.disk.inject(Effect::Hold, move |op, path| target(op, path) == Some(held));
        let first = rig.append(partition(0), &batch(1, bytes)).unwrap();
        rig.scheduler.pass(Duration::from_millis(50));
        // A later, small batch must not slip past the gap through the journal.
        let second = rig.append(partition(0), &batch(2, 10)).unwrap();
        let early = rig.scheduler.run(u64::MAX, Duration::from_secs(120), store.durable(&log, first.end));
        assert!(early.is_none() && rig.read_all(partition(0)).is_empty(), "the sync of {held:?} was not awaited");
        rig.disk.heal(Effect::Hold);
        rig.scheduler.finish(store.durable(&log, second.end)).unwrap();
        assert_eq!(rig.read_all(partition(0)).len(), 2);
    }
}

#[test]
fn the_journal_is_not_reused_while_a_checkpoint_is_held_back() {
    for held in [Target::Segment, Target::PartitionFolder, Target::SlotCheckpoint, Target::JournalFolder] {
        let mut rig = Rig::started(0);
        let ((store, log), mut stored) = (rig.log(partition(0)), Vec::new());
        rig.disk.inject(Effect::Hold, move |op, path| target(op, path) == Some(held));
        for mark in 0..100 {
            let appended = rig.append(partition(0), &batch(mark, 10)).unwrap();
            if rig.scheduler.run(u64::MAX, Duration::from_secs(60), store.durable(&log, appended.end)).is_none() {
                break;
            }
            stored.push(placed(batch(mark, 10), appended.base, 0));
        }
        assert!((10..32).contains(&stored.len()), "{} commits fitted 32 blocks", stored.len());
        rig.disk.heal(Effect::Hold);
        rig.crash();
        assert!(rig.read_all(partition(0)).starts_with(&stored));
    }
}
