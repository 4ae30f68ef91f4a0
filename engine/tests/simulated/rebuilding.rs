//! What the offline tools make of a log without its checkpoint, while the journal still has segments that are gone.

use std::fs;
use std::path::Path;

use spool_engine::{CompactionPolicy, Compactor, Inspection, Offset, StorageError};
use spool_records::{BatchBuilder, Codec};

use crate::world::{Rig, batch, partition};

/// Stops the store, damages its checkpoint, and expects the files to show the batches that were being served.
#[track_caller]
fn assert_rebuilt(mut rig: Rig, batches: usize) {
    let served = rig.read_all(partition(0));
    assert_eq!(served.len(), batches);
    rig.kill();
    rig.disk.flip_bit(Path::new(Rig::CHECKPOINT), 30);
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    for path in rig.disk.paths("") {
        let copy = directory.path().join(&path);
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::write(copy, rig.disk.contents(&path)).unwrap();
    }
    let (inspection, mut found) =
        (Inspection::open(&directory.path().join(Rig::ROOT), &|_| false).unwrap(), Vec::new());
    let damage = inspection.batches(partition(0), |_, _, batch| {
        found.push(batch.bytes().to_vec());
        Ok::<_, StorageError>(())
    });
    assert!(found == served, "{} batches were found, and not the {batches} that were served", found.len());
    assert!(damage.unwrap().is_empty());
}

#[test]
fn truncated_segments_do_not_take_the_place_of_the_records_that_followed() {
    let (mut rig, id) = (Rig::started(0), partition(0));
    rig.policy.segment_bytes = 2500;
    (0..6).for_each(|mark| drop(rig.commit(id, batch(mark, 1000))));
    rig.truncate(id, Offset(1));
    (10..12).for_each(|mark| drop(rig.commit(id, batch(mark, 1000))));
    rig.checkpoint();
    assert_rebuilt(rig, 3);
}

#[test]
fn the_inputs_of_a_compaction_do_not_cut_its_output_short() {
    let keyed = |key: u8, bytes: usize| {
        let mut builder = BatchBuilder::new(Codec::None);
        builder.push(0, Some(&[key]), Some(&vec![key; bytes]));
        builder.finish()
    };
    for later_batches in 0..2 {
        let (mut rig, id) = (Rig::started(0), partition(0));
        rig.policy.segment_bytes = 10_000;
        // The second segment begins with a bypass, so the journal has only the rest of it.
        (0..).zip([7000, 7000, 100]).for_each(|(key, bytes)| drop(rig.commit(id, keyed(key, bytes))));
        rig.policy.segment_bytes = 100_000;
        rig.policy.compaction =
            Some(CompactionPolicy { delete_retention_ms: 0, min_lag_ms: 0, max_lag_ms: 1, min_dirty_ratio: 0.0 });
        let (store, _) = rig.log(id);
        rig.scheduler.finish(Compactor::new(1 << 20, 1 << 20).round(&store, &|| 1000));
        rig.checkpoint();
        (0..later_batches).for_each(|_| drop(rig.commit(id, keyed(3, 100))));
        assert_eq!(rig.disk.paths(".log").len(), 1);
        assert_rebuilt(rig, 3 + later_batches);
    }
}
