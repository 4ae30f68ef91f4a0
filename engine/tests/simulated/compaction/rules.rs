//! What an undisturbed compaction keeps, and when it runs.

use spool_engine::{CompactionPolicy, Offset};
use spool_records::{Batch, BatchProducer, Codec, Header};

use super::*;

fn headers(rig: &Rig) -> Vec<Header> {
    rig.read_all(ID).iter().map(|batch| Header::parse(batch).unwrap()).collect()
}

#[test]
fn the_latest_record_of_each_key_stays_at_its_offset_and_small_segments_merge() {
    let mut rig = compacted_rig(1);
    write(&rig, 0, &["a=1 b=1 =keyless", "a=2", "c=1 a=3", "b=2", "c=2"]);
    rig.policy.segment_bytes = 1000;
    compact(&rig, 0);
    // The active segment takes no part, so its `c` supersedes nothing yet.
    assert_eq!(shown(&rig), "4:c=1 5:a=3 6:b=2 7:c=2");
    assert_eq!(segment_files(&rig), 2);
    rig.crash();
    assert_eq!(shown(&rig), "4:c=1 5:a=3 6:b=2 7:c=2");
    assert_eq!(rig.log(ID).1.bounds().unwrap().start, Offset(0));
}

#[test]
fn merging_stops_at_the_segment_size() {
    let mut rig = compacted_rig(1);
    write(&rig, 0, &["a=1", "b=1", "c=1", "d=1", "e=1", "f=1"]);
    rig.policy.segment_bytes = 2 * rig.read_all(ID)[0].len() as u64;
    compact(&rig, 0);
    assert_eq!(segment_files(&rig), 3 + 1);
}

#[test]
fn a_rewritten_batch_keeps_its_codec_and_its_timestamps() {
    for codec in [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
        let rig = compacted_rig(1);
        rig.commit(ID, builder(codec, 70, "a=1 b=1 c a=2").finish());
        write(&rig, 80, &["end=1"]);
        compact(&rig, 5000);
        assert_eq!(shown(&rig), "1:b=1 2:c 3:a=2 4:end=1");
        assert_eq!((headers(&rig)[0].codec(), headers(&rig)[0].delete_horizon()), (codec, Some(6000)));
        let (store, log) = rig.log(ID);
        let found = rig.scheduler.finish(store.offset_for_time(&log, 1, ROOMY)).unwrap().unwrap();
        assert_eq!((found.offset, found.timestamp), (Offset(1), 70));
    }
}

#[test]
fn a_tombstone_stays_for_its_retention_then_leaves_even_an_idle_log() {
    let mut rig = compacted_rig(1);
    write(&rig, 0, &["a=1 b=1", "a", "end=1"]);
    compact(&rig, 5000);
    rig.crash();
    let files = rig.disk.paths(".log");
    compact(&rig, 5999);
    assert_eq!((shown(&rig).as_str(), rig.disk.paths(".log")), ("1:b=1 2:a 3:end=1", files));
    compact(&rig, 6000);
    assert_eq!(shown(&rig), "1:b=1 3:end=1");
    let files = rig.disk.paths(".log");
    compact(&rig, 99_000);
    assert_eq!(rig.disk.paths(".log"), files, "a clean log was rewritten");
}

#[test]
fn later_passes_do_not_move_a_delete_horizon() {
    let rig = compacted_rig(1);
    write(&rig, 0, &["a b=1", "x=1"]);
    compact(&rig, 0);
    write(&rig, 0, &["b=2", "c", "x=2"]);
    compact(&rig, 999);
    assert_eq!(shown(&rig), "0:a 2:x=1 3:b=2 4:c 5:x=2");
    write(&rig, 0, &["y=1"]);
    compact(&rig, 1000);
    assert_eq!(shown(&rig), "3:b=2 4:c 5:x=2 6:y=1");
}

#[test]
fn an_emptied_log_still_leads_a_reader_to_its_end() {
    let mut rig = compacted_rig(1);
    rig.policy.compaction = Some(CompactionPolicy { max_lag_ms: 10, ..EAGER });
    write(&rig, 0, &["a=1", "b=1", "a b"]);
    compact(&rig, 11);
    compact(&rig, 2000);
    rig.crash();
    let [last] = headers(&rig)[..] else { panic!("{:?}", headers(&rig)) };
    assert_eq!((last.record_count(), last.next_offset()), (0, 4));

    write(&rig, 3000, &["c=1"]);
    compact(&rig, 4000);
    assert_eq!((shown(&rig).as_str(), headers(&rig).len()), ("4:c=1", 1));
}

#[test]
fn a_producers_last_batch_stays_as_a_header_until_the_producer_expires() {
    let mut rig = compacted_rig(1);
    let from_producer = |base_sequence, records| {
        let mut batch = Vec::new();
        builder(Codec::Lz4, 0, records).finish_into(&mut batch, BatchProducer { id: 7, epoch: 0, base_sequence });
        batch
    };
    rig.commit(ID, from_producer(0, "a=1"));
    rig.commit(ID, from_producer(1, "a=2 a=3"));
    write(&rig, 0, &["a=4", "end=1"]);
    compact(&rig, 0);
    rig.crash();
    let first = headers(&rig)[0];
    assert_eq!((first.producer_id(), first.base_sequence(), first.next_offset(), first.record_count()), (7, 1, 3, 0));
    assert_eq!(rig.append(ID, &from_producer(1, "a=2 a=3")).unwrap().base, Offset(1));

    rig.policy.producer_expiry_ms = 1;
    rig.log(ID).0.expire(i64::MAX);
    write(&rig, 0, &["end=2"]);
    compact(&rig, 0);
    assert_eq!(headers(&rig)[0].base_offset(), 3);
}

#[test]
fn a_log_waits_for_its_dirty_ratio_unless_a_record_has_waited_too_long() {
    let mut rig = compacted_rig(1);
    rig.policy.compaction = Some(CompactionPolicy { min_dirty_ratio: 0.5, max_lag_ms: 100, ..EAGER });
    write(&rig, 0, &["a=1", "b=1", "c=1"]);
    compact(&rig, 0);
    write(&rig, 0, &["a=2", "b=2"]);
    rig.crash();
    compact(&rig, 0);
    assert_eq!(shown(&rig), "0:a=1 1:b=1 2:c=1 3:a=2 4:b=2");
    write(&rig, 0, &["c=2"]);
    compact(&rig, 100);
    assert_eq!(shown(&rig), "2:c=1 3:a=2 4:b=2 5:c=2");
    compact(&rig, 101);
    assert_eq!(shown(&rig), "3:a=2 4:b=2 5:c=2");
}

#[test]
fn records_within_the_minimum_lag_neither_go_nor_supersede() {
    let mut rig = compacted_rig(1);
    rig.policy.compaction = Some(CompactionPolicy { min_lag_ms: 100, ..EAGER });
    write(&rig, 0, &["a=1", "a=2"]);
    write(&rig, 50, &["a=3", "a=4", "end=1"]);
    compact(&rig, 149);
    assert_eq!(shown(&rig), "1:a=2 2:a=3 3:a=4 4:end=1");
    compact(&rig, 150);
    assert_eq!(shown(&rig), "3:a=4 4:end=1");
}

#[test]
fn more_keys_than_memory_holds_take_more_rounds_even_within_one_batch() {
    let rig = compacted_rig(1);
    let all = |suffix| (0..200).map(|key| format!("{key}{suffix}")).collect::<Vec<_>>().join(" ");
    write(&rig, 0, &[&all("=old"), &all(""), &all("=new"), "end=1"]);
    assert!(rig.scheduler.finish(rounds(&rig, 1024, 0)) > 10);
    assert!(contents_of(&rig.read_all(ID)).into_keys().eq(400..=600));
}

#[test]
fn retention_and_a_moved_start_work_on_compacted_segments() {
    let mut rig = compacted_rig(1);
    write(&rig, 10, &["a=1 b=1 c=1", "c=2"]);
    write(&rig, 500, &["d=1", "d=2", "end=1"]);
    let (store, log) = rig.log(ID);
    store.advance_start(&log, Offset(1)).unwrap();
    compact(&rig, 0);
    assert_eq!(shown(&rig), "1:b=1 3:c=2 5:d=2 6:end=1");
    rig.policy.retention_ms = Some(100);
    rig.log(ID).0.expire(550);
    rig.checkpoint();
    assert_eq!((shown(&rig).as_str(), segment_files(&rig)), ("5:d=2 6:end=1", 2));
}

#[test]
fn batches_larger_than_a_read_are_copied_whole_and_found_by_offset() {
    let mut rig = compacted_rig(1);
    rig.policy.segment_bytes = 2 << 20;
    let sizes = [600_000, 10, 90_000, 3000].into_iter().cycle().take(16).enumerate();
    let batches = sizes.map(|(nth, bytes)| builder(Codec::None, 0, &format!("{}={}", nth % 13, "x".repeat(bytes))));
    let stored: Vec<_> = batches.map(|mut batch| rig.commit(ID, batch.finish())).collect();
    rig.policy.compaction = Some(CompactionPolicy { max_lag_ms: 1, ..EAGER });
    compact(&rig, 2);
    rig.crash();
    assert!(rig.read_all(ID) == stored[3..]);
    for offset in 0..16 {
        let bytes = rig.read_one(ID, Offset(offset)).unwrap();
        assert_eq!(Batch::parse(&bytes).unwrap().header().base_offset(), offset.max(3));
    }
}
