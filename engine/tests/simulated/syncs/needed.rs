//! Each sync in turn is made to do nothing, and some story must then fail. So the simulation would notice its loss.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::Duration;

use spool_engine::Offset;

use super::{Target, target};
use crate::random::Trial;
use crate::world::{Effect, Op, Rig, batch, partition};

const SEEDS: u64 = 300;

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
fn a_running_store_needs_every_sync() {
    use Target::*;
    for chosen in [
        Journal,
        Segment,
        PartitionDirectory,
        TopicDirectory,
        TopicsDirectory,
        Everything,
        SlotCheckpoint,
        JournalDirectory,
    ] {
        assert_needed(chosen, &[Stage::Serving], random_work);
    }
}

#[test]
fn replayed_logs_need_every_sync() {
    use Target::*;
    for chosen in [Segment, PartitionDirectory, TopicDirectory, TopicsDirectory, Everything] {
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
fn the_start_of_an_era_needs_every_sync() {
    use Target::*;
    for chosen in [Journal, SlotCheckpoint, BaseCheckpoint, Root, AboveRoot] {
        assert_needed(chosen, &[Stage::Listing, Stage::Replaying, Stage::RenamedSlot], random_work);
    }
    assert_needed(JournalDirectory, &[Stage::RenamedBase], random_work);
    assert_needed(JournalDirectory, &[Stage::RenamedSlot], power_fails_as_a_slot_is_added);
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
        op == Op::SyncDirectory && renamed.get()
    };
    kill_at(&mut rig, after_rename, boot);
    rig.crash();
}

#[test]
fn recovery_syncs_the_checkpoint_that_it_relies_on() {
    assert_needed(Target::JournalDirectory, &[Stage::Listing], |mut rig| {
        rig.start().unwrap();
        let stored = [rig.commit(partition(0), batch(1, 100))];
        rig.checkpoint();
        let (store, log) = rig.log(partition(0));
        store.advance_start(&log, Offset(1)).unwrap();
        let directory_sync = |op, path: &str| target(op, path) == Some(Target::JournalDirectory);
        kill_at(&mut rig, directory_sync, async |_| store.checkpoint().await.unwrap());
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
        kill_at(&mut rig, |op, path| target(op, path) == Some(Target::PartitionDirectory), boot);
        rig.start().unwrap();
        let stored = [rig.commit(id, batch(3, 5000))];
        rig.crash();
        assert!(rig.read_all(id) == stored, "a batch that had been dropped is back");
    });
}
