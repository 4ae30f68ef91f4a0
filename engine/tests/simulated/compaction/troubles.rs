//! A pass that fails, or that something else overtakes.

use std::pin::pin;

use futures::FutureExt;
use spool_engine::Offset;

use super::*;
use crate::world::{Effect, Op};

const DIRTY: [&str; 4] = ["a=1 b=1", "a=2", "b=2", "end=1"];
const BEFORE: &str = "0:a=1 1:b=1 2:a=2 3:b=2 4:end=1";
const AFTER: &str = "2:a=2 3:b=2 4:end=1";
const OUTPUT: &str = ".1.log";

/// Its three sealed segments make one output.
fn dirty_rig() -> Rig {
    let mut rig = compacted_rig(1);
    write(&rig, 0, &DIRTY);
    rig.checkpoint();
    rig.policy.segment_bytes = 1000;
    rig
}

/// Runs `meanwhile` while the pass waits for its output to be synced.
fn overtake(rig: &Rig, meanwhile: impl FnOnce()) {
    rig.disk.inject(Effect::Hold, |op, path| op == Op::Sync && path.ends_with(OUTPUT));
    let mut pass = pin!(rounds(rig, ROOMY, 0));
    assert_eq!(rig.scheduler.run(u64::MAX, Duration::from_secs(1), pass.as_mut()), None);
    assert_eq!(rig.disk.paths(OUTPUT).len(), 1);
    meanwhile();
    rig.disk.heal(Effect::Hold);
    rig.scheduler.finish(pass);
}

#[test]
fn appends_reads_and_checkpoints_do_not_wait_for_a_pass() {
    let rig = dirty_rig();
    overtake(&rig, || {
        write(&rig, 0, &["c=1"]);
        rig.checkpoint();
        assert_eq!(shown(&rig), format!("{BEFORE} 5:c=1"));
    });
    assert_eq!(shown(&rig), format!("{AFTER} 5:c=1"));
}

#[test]
fn a_truncation_of_the_newer_records_saves_the_older_ones() {
    let mut rig = dirty_rig();
    overtake(&rig, || rig.truncate(ID, Offset(3)));
    assert!(rig.disk.paths(OUTPUT).is_empty());
    rig.crash();
    assert_eq!(shown(&rig), "0:a=1 1:b=1 2:a=2");
}

#[test]
fn a_compacted_log_can_be_truncated() {
    let mut rig = dirty_rig();
    compact(&rig, 0);
    rig.truncate(ID, Offset(3));
    rig.policy.segment_bytes = 1;
    write(&rig, 0, &["a=3", "end=2"]);
    compact(&rig, 0);
    rig.crash();
    assert_eq!(shown(&rig), "3:a=3 4:end=2");
}

#[test]
fn segments_that_left_during_a_pass_do_not_come_back() {
    let rig = dirty_rig();
    let (store, log) = rig.log(ID);
    overtake(&rig, || {
        store.advance_start(&log, Offset(3)).unwrap();
        rig.checkpoint();
    });
    assert_eq!((shown(&rig).as_str(), segment_files(&rig)), ("3:b=2 4:end=1", 2));
}

#[test]
fn a_log_that_is_deleted_during_a_pass_leaves_no_file() {
    let rig = dirty_rig();
    let (store, log) = rig.log(ID);
    overtake(&rig, || rig.scheduler.finish(store.remove(&log)).unwrap());
    assert_eq!(segment_files(&rig), 0);
}

#[test]
fn turning_compaction_off_stops_a_pass() {
    let rig = dirty_rig();
    let (_, log) = rig.log(ID);
    overtake(&rig, || log.set_policy(Default::default()));
    assert_eq!(shown(&rig), BEFORE);
}

#[test]
fn a_failed_output_is_removed_and_tried_again_much_later() {
    for failing in [Op::Create, Op::Write, Op::Sync, Op::SyncDirectory] {
        let rig = dirty_rig();
        let (mut compactor, (store, _)) = (Compactor::new(ROOMY, ROOMY), rig.log(ID));
        rig.disk.inject(Effect::Fail, move |op, path| op == failing && path.contains("topics"));
        rig.scheduler.finish(compactor.round(&store, &|| 0));
        rig.disk.heal(Effect::Fail);
        assert_eq!(compactor.round(&store, &|| 60_000).now_or_never(), Some(false));
        assert_eq!((shown(&rig).as_str(), segment_files(&rig)), (BEFORE, DIRTY.len()), "{failing:?}");
        rig.scheduler.finish(compactor.round(&store, &|| 600_000));
        assert_eq!(shown(&rig), AFTER);
    }
}

#[test]
fn compaction_leaves_the_last_free_space_to_producers() {
    let rig = dirty_rig();
    rig.disk.set_free_bytes(2 * rig.config.reserve_bytes);
    compact(&rig, 0);
    write(&rig, 0, &["c=1"]);
    assert_eq!(shown(&rig), format!("{BEFORE} 5:c=1"));
}

#[test]
fn damage_is_neither_compacted_away_nor_given_a_new_checksum() {
    const FIRST_BATCH: usize = 64;
    // The batch's offset and length, which its checksum does not cover, and its record's key.
    for damaged in [7, 9, 66] {
        let rig = dirty_rig();
        let files = rig.disk.paths(".log");
        let mut bytes = rig.disk.contents(&files[1]);
        bytes[FIRST_BATCH + damaged] ^= 3;
        rig.disk.tamper(&files[1], Some(bytes));
        compact(&rig, 0);
        assert_eq!(rig.disk.paths(".log"), files, "byte {damaged}");
        write(&rig, 0, &["c=1"]);
    }
}
