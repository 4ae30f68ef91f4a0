//! What recovery makes of files that are torn, damaged, missing or too new. `docs/internals/format.md` has the same
//! cases.

use std::path::{Path, PathBuf};
use std::time::Duration;

use spool_engine::{Offset, ReadError, StorageError};
use spool_records::Batch;

use crate::world::{Rig, batch, partition, placed};

const SMALL: usize = 100;
const BYPASSED: usize = 9000;

/// Commits a batch of each size to partition 0, and one to partition 1, which must never be affected.
fn filled(mut rig: Rig, sizes: &[usize]) -> (Rig, Vec<Vec<u8>>) {
    rig.start().unwrap();
    rig.commit(partition(1), batch(9, BYPASSED));
    let stored = sizes.iter().zip(1..).map(|(&bytes, mark)| rig.commit(partition(0), batch(mark, bytes))).collect();
    (rig, stored)
}

fn crashed(sizes: &[usize]) -> (Rig, Vec<Vec<u8>>) {
    let (mut rig, stored) = filled(Rig::new(0), sizes);
    rig.lose_power();
    (rig, stored)
}

/// Two segments of four batches, each with an index, and a checkpoint that holds them.
fn closed() -> (Rig, Vec<Vec<u8>>) {
    let mut rig = Rig::new(0);
    rig.policy.segment_bytes = 40_000;
    let (mut rig, stored) = filled(rig, &[BYPASSED; 8]);
    rig.close();
    (rig, stored)
}

fn first_segment(rig: &Rig) -> PathBuf {
    rig.disk.paths(".log").remove(0)
}

fn stamp_version_3(rig: &Rig, path: &Path) {
    let mut bytes = rig.disk.contents(path);
    bytes[8..12].copy_from_slice(&3_u32.to_be_bytes());
    rig.disk.tamper(path, Some(bytes));
}

#[track_caller]
fn assert_holds(rig: &mut Rig, stored: &[Vec<u8>]) {
    rig.crash();
    assert!(rig.read_all(partition(0)) == stored);
    assert_eq!(rig.read_all(partition(1)).len(), 1);
}

#[track_caller]
fn assert_set_aside(rig: &Rig, bytes: &[u8]) {
    let [copy] = &rig.disk.paths(".torn")[..] else { panic!("not one copy was kept") };
    assert!(rig.disk.contents(copy).windows(bytes.len()).any(|window| window == bytes));
    assert!(rig.log(partition(0)).1.is_suspect());
}

/// Partition 0 stays offline over restarts while partition 1 serves, and is whole once the file is put back.
#[track_caller]
fn assert_offline_until_restored(mut rig: Rig, stored: &[Vec<u8>], damage: impl Fn(&Rig, &Path)) {
    let segment = first_segment(&rig);
    let intact = rig.disk.contents(&segment);
    damage(&rig, &segment);
    for _ in 0..2 {
        rig.crash();
        let fault = rig.log(partition(0)).1.bounds().unwrap_err();
        assert!(matches!(&fault, StorageError::Damaged { path, .. } if *path == segment), "{fault}");
        assert!(rig.append(partition(0), &batch(1, SMALL)).is_err());
        assert_eq!(rig.log(partition(0)).1.claimed_end(), Some(Offset(stored.len() as i64)));
        assert_eq!(rig.read_all(partition(1)).len(), 1);
        rig.checkpoint();
    }
    rig.disk.tamper(&segment, Some(intact));
    assert_holds(&mut rig, stored);
}

/// The start fails with an error that names `file`, and nothing is lost once the file is put back.
#[track_caller]
fn refusal((mut rig, stored): (Rig, Vec<Vec<u8>>), file: &str, damage: impl Fn(&Rig, &Path)) -> StorageError {
    let path = rig.disk.paths(file).remove(0);
    let intact = rig.disk.contents(&path);
    damage(&rig, &path);
    let error = rig.start().unwrap_err();
    assert!(error.to_string().contains(path.to_str().unwrap()), "{error}");
    rig.disk.tamper(&path, Some(intact));
    assert_holds(&mut rig, &stored);
    error
}

#[test]
fn a_torn_last_commit_is_set_aside() {
    let (mut rig, stored) = crashed(&[SMALL; 3]);
    rig.disk.flip_bit(Path::new(Rig::JOURNAL), 2 * 4096 + 100);
    assert_holds(&mut rig, &stored[..2]);
    assert_set_aside(&rig, &stored[2][100..]);
}

#[test]
fn a_torn_segment_tail_is_set_aside_so_that_it_cannot_rejoin_the_log() {
    let (mut rig, mut stored) = crashed(&[BYPASSED; 3]);
    rig.disk.flip_bit(&first_segment(&rig), 12_000);
    let last = stored.split_off(1).pop().unwrap();
    assert_holds(&mut rig, &stored);
    assert_set_aside(&rig, &last);
    stored.push(rig.commit(partition(0), batch(7, BYPASSED)));
    assert_holds(&mut rig, &stored);
}

#[test]
fn a_segment_past_a_torn_tail_is_set_aside() {
    let mut rig = Rig::new(0);
    rig.policy.segment_bytes = 20_000;
    let (mut rig, stored) = filled(rig, &[BYPASSED; 3]);
    rig.lose_power();
    rig.disk.flip_bit(&first_segment(&rig), 12_000);
    assert_holds(&mut rig, &stored[..1]);
    assert_eq!(rig.disk.paths(".unreached").len(), 1);
}

#[test]
fn a_torn_copy_after_a_large_gap_does_not_come_back_at_a_lower_offset() {
    let mut rig = Rig::started(0);
    // The second batch would have all but the last byte of its offset in one sector.
    let bytes = (0..500).find(|&bytes| (64 + batch(1, bytes).len()) % 512 == 505).unwrap();
    let stored = [rig.commit(partition(0), batch(1, bytes))];
    rig.checkpoint();
    let (store, log) = rig.log(partition(0));
    let copy = placed(batch(2, 9000), Offset(0x105), 0);
    let end = store.append_copy(&log, &Batch::parse(&copy).unwrap(), 0).unwrap().end;
    rig.scheduler.finish(store.durable(&log, end)).unwrap();
    rig.lose_power();
    let path = rig.disk.paths(".log").remove(0);
    let mut torn = rig.disk.contents(&path);
    torn[505..512].fill(0);
    rig.disk.tamper(&path, Some(torn));
    rig.start().unwrap();
    assert!(rig.read_all(partition(0)) == [&stored[..], &[copy]].concat());
}

#[test]
fn the_journal_restores_a_segment_that_lacks_only_a_last_zero() {
    let length = |bytes: &usize| 64 + batch(1, *bytes).len() == 4097;
    let (mut rig, stored) = filled(Rig::new(0), &[(3900..4097).find(length).unwrap()]);
    let old_checkpoints =
        [Rig::BASE_CHECKPOINT, Rig::CHECKPOINT].map(Path::new).map(|path| (path, rig.disk.contents(path)));
    rig.close();
    old_checkpoints.into_iter().for_each(|(path, bytes)| rig.disk.tamper(path, Some(bytes)));
    rig.disk.cut_short(&first_segment(&rig), 4096);
    assert_holds(&mut rig, &stored);
}

#[test]
fn a_missing_journal_or_checkpoint_stops_the_start() {
    for file in [Rig::JOURNAL, Rig::BASE_CHECKPOINT, Rig::CHECKPOINT] {
        refusal(crashed(&[SMALL]), file, |rig, path| rig.disk.tamper(path, None));
    }
}

#[test]
fn a_newer_format_stops_the_start() {
    for file in [Rig::BASE_CHECKPOINT, Rig::CHECKPOINT, Rig::JOURNAL, ".log"] {
        let error = refusal(crashed(&[BYPASSED, SMALL]), file, stamp_version_3);
        assert!(matches!(error, StorageError::NewerFormat { version: 3, .. }), "{error}");
    }
}

#[test]
fn a_newer_format_in_an_old_segment_fails_the_read_that_meets_it() {
    let (mut rig, stored) = closed();
    stamp_version_3(&rig, &first_segment(&rig));
    rig.start().unwrap();
    let error = rig.read_one(partition(0), Offset(0)).unwrap_err();
    assert!(matches!(error, ReadError::Storage(StorageError::NewerFormat { version: 3, .. })), "{error}");
    assert!(rig.read_one(partition(0), Offset(4)).unwrap() == stored[4]);
}

#[test]
fn damaged_bypassed_records_before_a_later_commit_take_the_log_offline() {
    let (rig, stored) = crashed(&[BYPASSED, SMALL]);
    assert_offline_until_restored(rig, &stored, |rig, segment| rig.disk.flip_bit(segment, 1000));
}

/// Loses power 100 ms after the last acknowledgement.
fn crashed_later(sizes: &[usize], segment_bytes: u64) -> (Rig, Vec<Vec<u8>>) {
    let mut rig = Rig::new(0);
    rig.policy.segment_bytes = segment_bytes;
    let (mut rig, stored) = filled(rig, sizes);
    rig.scheduler.pass(Duration::from_millis(100));
    rig.lose_power();
    (rig, stored)
}

#[test]
fn damage_to_acknowledged_bypasses_is_never_taken_for_a_torn_write() {
    // The offset's high and low bytes, the length, the leader epoch, the magic, the checksum, and the value.
    for field in [2, 7, 10, 15, 16, 18, 1000] {
        for (nth, segment_bytes) in [(0, 1 << 20), (1, 1 << 20), (2, 1 << 20), (1, 20_000)] {
            let (rig, stored) = crashed_later(&[BYPASSED; 3], segment_bytes);
            let position = 64 + nth * stored[0].len() + field;
            assert_offline_until_restored(rig, &stored, |rig, segment| rig.disk.flip_bit(segment, position));
        }
    }
}

#[test]
fn damage_to_the_last_acknowledged_commit_is_never_taken_for_a_torn_write() {
    for position in [0, 30, 100] {
        let (mut rig, _) = crashed_later(&[SMALL; 3], 1 << 20);
        rig.disk.flip_bit(Path::new(Rig::JOURNAL), 2 * 4096 + position);
        rig.start().unwrap();
        assert!(rig.log(partition(0)).1.bounds().is_err());
    }
}

#[test]
fn the_high_watermark_is_durable_within_100_ms() {
    let mut rig = Rig::with_watermark_limit(Offset(0), 5, SMALL);
    rig.scheduler.pass(Duration::from_secs(1));
    rig.log(partition(0)).1.limit_commits(Some(Offset(3)));
    rig.scheduler.pass(Duration::from_millis(100));
    rig.crash();
    let log = rig.log(partition(0)).1;
    log.limit_commits(Some(Offset(0)));
    assert_eq!(log.bounds().unwrap().high_watermark, Offset(3));
}

#[test]
fn a_missing_or_short_segment_takes_the_log_offline() {
    for kept_bytes in [None, Some(0), Some(8192)] {
        let (rig, stored) = closed();
        assert_offline_until_restored(rig, &stored, |rig, segment| {
            rig.disk.tamper(segment, kept_bytes.map(|bytes| rig.disk.contents(segment)[..bytes].to_vec()));
        });
    }
}

#[test]
fn damage_before_the_checkpoint_is_reported_by_the_read_that_meets_it() {
    let (mut rig, stored) = closed();
    let segment = first_segment(&rig);
    rig.disk.flip_bit(&segment, 1000);
    rig.start().unwrap();
    let (store, log) = rig.log(partition(0));
    let read = |offset| rig.read_one(partition(0), Offset(offset));
    assert!(log.damage().is_none());
    assert!(matches!(read(0), Err(ReadError::Storage(StorageError::Damaged { path, .. })) if path == segment));
    assert_eq!(read(1).unwrap(), stored[1]);
    assert_eq!(log.bounds().unwrap().high_watermark, Offset(8));
    assert!(matches!(log.damage(), Some(StorageError::Damaged { path, .. }) if path == segment));
    rig.scheduler.finish(store.reset(&log, Offset(0))).unwrap();
    assert!(log.damage().is_none());
}

#[test]
fn a_lost_or_damaged_index_costs_no_record() {
    let (mut rig, stored) = closed();
    let [lost, damaged] = &rig.disk.paths(".index")[..] else { panic!("each segment has an index") };
    rig.disk.tamper(lost, None);
    rig.disk.flip_bit(damaged, 30);
    rig.start().unwrap();
    let (store, log) = rig.log(partition(0));
    for (offset, batch) in (0..8).map(Offset).zip(&stored) {
        assert_eq!(&rig.read_one(partition(0), offset).unwrap(), batch);
        let found = rig.scheduler.finish(store.offset_for_time(&log, offset.0 + 1, usize::MAX)).unwrap();
        assert_eq!(found.unwrap().offset, offset);
    }
}

#[test]
fn a_deletion_that_was_cut_short_is_finished_and_foreign_files_stay() {
    let (mut rig, _) = crashed(&[BYPASSED, SMALL]);
    rig.disk.tamper(Path::new("data/topics/notes.txt"), Some(b"mine".to_vec()));
    rig.deleted.insert(partition(0).topic);
    rig.start().unwrap();
    assert!(rig.stores[0].logs().is_empty() && rig.disk.paths(".log").is_empty());
    assert_eq!(rig.disk.paths("notes.txt").len(), 1);
}
