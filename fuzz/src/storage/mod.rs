//! A small data directory, one of whose files the input replaces. It is then verified offline, recovered and used.

mod files;
mod sample;

use std::fs;
use std::path::Path;

use spool_engine::{Horizon, Inspection, Offset, PartitionId, ReadLimit};
use spool_records::{MAX_OFFSET, batches};

use self::files::StoredFile;
pub use self::files::{Checkpoint, Index, Journal, Segment};
use self::sample::{Files, SAMPLE};
use crate::Target;
use crate::allocation::{MIB, within};
use crate::world::{Rig, batch};

const MAX_BYTES: usize = 32 * MIB;

pub const fn target<F: StoredFile>() -> Target {
    Target { seeds: seeds::<F>, run: run::<F> }
}

fn seeds<F: StoredFile>() -> Vec<Vec<u8>> {
    let original = &SAMPLE[F::path(&SAMPLE)];
    let seed = F::to_input(original);
    assert!(original.starts_with(&F::from_input(&seed)), "the target does not know the file's layout");
    vec![seed]
}

fn run<F: StoredFile>(input: &[u8]) -> bool {
    let mut files = SAMPLE.clone();
    files.insert(F::path(&SAMPLE).to_owned(), F::from_input(input));
    within(MAX_BYTES, || verify_offline(&files) & serve(&files))
}

/// Whether `spool log verify` finds no damage.
fn verify_offline(files: &Files) -> bool {
    // Thousands of directories a second are better kept off a disk.
    let directory = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    for (path, bytes) in files {
        let path = directory.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    let verdict = Inspection::open(&directory.path().join(Rig::ROOT), &|_| false).and_then(Inspection::verify);
    verdict.is_ok_and(|verdict| verdict.damage().next().is_none())
}

/// Whether every log can be read. One that comes online must take a record, and still have it after a loss of power.
fn serve(files: &Files) -> bool {
    let mut rig = sample::rig(2);
    files.iter().for_each(|(path, bytes)| rig.disk.tamper(Path::new(path), Some(bytes.clone())));
    if rig.start().is_err() {
        return false;
    }
    let logs: Vec<_> = rig.stores[0].logs().iter().map(|log| log.id()).collect();
    let readable: Vec<_> = logs.iter().copied().filter(|&id| read_everything(&rig, id).is_some()).collect();
    let appended: Vec<_> = readable.iter().filter_map(|&id| Some((id, append(&rig, id)?))).collect();
    rig.crash();
    for (id, end) in appended {
        assert_eq!(rig.log(id).1.bounds().map(|bounds| bounds.durable).unwrap(), end, "{id} lost a record");
    }
    readable.len() == logs.len()
}

/// `None` after an error. What a read does give must be whole batches that lead onwards.
fn read_everything(rig: &Rig, id: PartitionId) -> Option<()> {
    let (store, log) = rig.log(id);
    let bounds = log.bounds().ok()?;
    log.aborted(bounds.start..bounds.high_watermark);
    log.producers();
    log.end_of_epoch(0);
    let mut offset = bounds.start;
    loop {
        let limit = ReadLimit { max_bytes: 1000, at_least_one: true, horizon: Horizon::Committed };
        let bytes = rig.scheduler.finish(store.read_bytes(&log, offset, limit)).ok()?;
        let Some(last) = batches(&bytes).map(Result::unwrap).last() else { break };
        let next = Offset(last.header().next_offset());
        assert!(next > offset, "a read of {id} from {offset} ends at {next}");
        offset = next;
    }
    rig.scheduler.finish(store.offset_for_time(&log, sample::A_TIMESTAMP, MIB)).ok().map(drop)
}

fn append(rig: &Rig, id: PartitionId) -> Option<Offset> {
    let ((store, log), end) = (rig.log(id), rig.append(id, &batch(1, 10)).ok()?.end);
    rig.scheduler.finish(store.durable(&log, end)).ok()?;
    // Appends alone would take many millennia to get this far, so the engine does not look out for it.
    (end.0 <= MAX_OFFSET).then_some(end)
}
