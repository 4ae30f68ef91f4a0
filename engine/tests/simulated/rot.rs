//! A bit flips in a segment that a checkpoint holds.

use std::time::Duration;

use fastrand::Rng;
use spool_engine::{Disk, Horizon, Offset, PartitionId, Piece, ReadLimit, Records, RepairError, Scrubber};
use spool_records::{Batch, BatchBuilder, Codec, HEADER_BYTES, Header};

use crate::world::{FakeDisk, Rig, batch, partition, placed};

const ID: PartitionId = partition(0);

/// A restarted log of copies, each `gap` offsets after the one before.
fn stored(seed: u64, batches: impl Iterator<Item = (i64, Vec<u8>)>) -> (Rig, Vec<Vec<u8>>) {
    let mut rig = Rig::new(seed);
    rig.policy.segment_bytes = 100_000;
    rig.start().unwrap();
    let (store, log) = rig.log(ID);
    let copy = |(nth, (gap, batch))| {
        let copy = placed(batch, Offset(log.bounds().unwrap().log_end_offset.0 + gap), 3 + nth / 8);
        let end = store.append_copy(&log, &Batch::parse(&copy).unwrap(), 0).unwrap().end;
        rig.scheduler.finish(store.durable(&log, end)).unwrap();
        copy
    };
    let stored = (0..).zip(batches).map(copy).collect();
    rig.restart();
    (rig, stored)
}

fn base(batch: &[u8]) -> Offset {
    Offset(Header::parse(batch).unwrap().base_offset())
}

fn flip(rig: &Rig, batch: &[u8], byte: usize, bit: u8) {
    for path in rig.disk.paths(".log") {
        let mut bytes = rig.disk.contents(&path);
        if let Some(position) = bytes.windows(HEADER_BYTES).position(|window| window == &batch[..HEADER_BYTES]) {
            bytes[position + byte] ^= 1 << bit;
            return rig.disk.tamper(&path, Some(bytes));
        }
    }
    panic!("the batch is in no segment");
}

/// What a Fetch would be sent.
fn fetch(rig: &Rig, offset: Offset, max_bytes: usize) -> Option<Vec<u8>> {
    let ((store, log), mut records) = (rig.log(ID), Records::default());
    let limit = ReadLimit { max_bytes, at_least_one: true, horizon: Horizon::Committed };
    rig.scheduler.finish(store.read(&log, offset, limit, &mut records)).ok()?;
    let bytes = |piece: Piece<<FakeDisk as Disk>::Shared>| match piece {
        Piece::Memory(bytes) => Vec::from(bytes),
        Piece::File(file, range) => file.send(range).unwrap(),
    };
    Some(records.pieces.into_iter().flat_map(bytes).collect())
}

fn repair(rig: &Rig, copy: &[Vec<u8>]) -> Result<(), RepairError> {
    let (store, log) = rig.log(ID);
    let range = log.damaged_range().unwrap();
    let batches: Vec<u8> = copy.iter().filter(|batch| base(batch) >= range.start).flatten().copied().collect();
    rig.scheduler.finish(store.repair(&log, range, &batches))
}

#[test]
fn no_flipped_bit_reaches_a_reader_and_a_copy_repairs_it() {
    for seed in 0..300 {
        let (mut random, has_gaps) = (Rng::with_seed(seed), seed % 2 == 1);
        let largest = random.choice([100, 3000, 20_000]).unwrap();
        let next = |mark| (if has_gaps { random.i64(0..9) } else { 0 }, batch(mark, random.usize(..largest)));
        let (mut rig, stored) = stored(seed, (0..24).map(next));
        let hit = random.usize(..stored.len());
        // Most go to the fields that the batch's checksum leaves out.
        let anywhere = [random.usize(..17), random.usize(..HEADER_BYTES), random.usize(..stored[hit].len())];
        let byte = random.choice([7, 7, 15].into_iter().chain(anywhere).collect::<Vec<_>>()).unwrap();
        flip(&rig, &stored[hit], byte, if byte == 7 { random.u8(..3) } else { random.u8(..8) });

        let mut order = Vec::from_iter(0..stored.len());
        random.shuffle(&mut order);
        for nth in order {
            match fetch(&rig, base(&stored[nth]), random.choice([1, 2000, 1 << 20]).unwrap()) {
                Some(sent) => {
                    assert!(nth != hit && !sent.is_empty(), "seed {seed}, batch {nth}");
                    assert!(stored[nth..].concat().starts_with(&sent), "seed {seed}, batch {nth}");
                }
                None => assert!(nth == hit || has_gaps, "seed {seed}: the intact batch {nth} is refused"),
            }
        }
        repair(&rig, &stored).unwrap();
        assert_eq!(rig.log(ID).1.damaged_range(), None, "seed {seed}");
        let later = rig.commit(ID, batch(99, 9000));
        rig.crash();
        assert!(rig.read_all(ID) == [stored, vec![later]].concat(), "seed {seed}");
    }
}

#[test]
fn the_scrub_finds_each_damaged_batch_at_its_pace() {
    let (rig, stored) = stored(0, (0..40).map(|mark| (0, batch(mark, 20_000))));
    [3, 17, 39].into_iter().for_each(|nth| flip(&rig, &stored[nth], 500, 0));
    let ((store, log), began_ms) = (rig.log(ID), rig.scheduler.now_ms());
    rig.scheduler.finish(Scrubber::new(100_000).round(&store));
    assert!(rig.scheduler.now_ms() - began_ms >= Duration::from_secs(7).as_millis() as i64);
    let counters = store.counters();
    assert_eq!((counters.scrubbed_bytes, counters.damaged_ranges), (37 * stored[0].len() as u64, 3));
    for offset in [3, 17, 39] {
        assert_eq!(log.damaged_range(), Some(Offset(offset)..Offset(offset + 1)));
        repair(&rig, &stored).unwrap();
    }
    assert!(rig.read_all(ID) == stored);
}

#[test]
fn batches_of_another_history_or_size_repair_nothing() {
    let (rig, stored) = stored(0, (0..4).map(|mark| (0, batch(mark, 100))));
    flip(&rig, &stored[1], 80, 0);
    assert_eq!(fetch(&rig, Offset(1), 1), None);
    for other in [placed(batch(1, 100), Offset(1), 4), placed(batch(1, 99), Offset(1), 3)] {
        assert!(matches!(repair(&rig, &[other, stored[2].clone()]), Err(RepairError::Mismatch)));
    }
    assert!(matches!(repair(&rig, &[]), Err(RepairError::Incomplete)));
    assert_eq!(fetch(&rig, Offset(1), 1), None);
}

#[test]
fn a_batch_within_a_damaged_value_is_not_served() {
    let mut builder = BatchBuilder::new(Codec::None);
    builder.push(0, None, Some(&placed(batch(7, 10), Offset(1), 3)));
    let (rig, stored) = stored(0, [builder.finish(), batch(1, 10), batch(2, 10)].into_iter().map(|batch| (0, batch)));
    flip(&rig, &stored[0], 30, 0);
    assert_eq!(fetch(&rig, Offset(1), 1000), Some(stored[1..].concat()));
}
