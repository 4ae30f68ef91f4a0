//! What compaction keeps of each key.

use spool_records::Header;

use super::*;
use crate::support::{now_ms, wait_for};

#[test]
fn compaction_keeps_each_keys_latest_value_on_every_shard_and_across_restarts() {
    let mut broker = start(&["log.cleanup.policy=compact", "log.roll.ms=1000", "log.cleaner.min.cleanable.ratio=0"]);
    let plain = Topic::create(&broker, "plain", &[("cleanup.policy", "delete")]);
    let topics = ["one", "two"].map(|name| Topic::create(&broker, name, &[]));
    for topic in topics.iter().chain([&plain]) {
        topic.write(&broker, &[(5 * HOUR_MS, "a=superseded b=kept"), (4 * HOUR_MS, "a=2 c=1"), (3 * HOUR_MS, "d=1")]);
    }
    for topic in &topics {
        wait_for(vec![1, 2, 3, 4], || topic.offsets(&broker, 0));
        wait_for((true, false), || (topic.stores("kept"), topic.stores("superseded")));
    }
    broker.crash_and_restart();
    for topic in &topics {
        assert_eq!(topic.offsets(&broker, 0), [1, 2, 3, 4]);
        topic.write(&broker, &[(2 * HOUR_MS, "c=2"), (HOUR_MS, "e=1")]);
        wait_for(vec![1, 2, 4, 5, 6], || topic.offsets(&broker, 0));
        wait_for(vec![0, 6], || topic.segments());
        assert_eq!((topic.start(&broker), topic.offsets(&broker, 3)), (0, vec![4, 5, 6]));
    }
    assert_eq!(plain.offsets(&broker, 0), [0, 1, 2, 3, 4]);
}

#[test]
fn a_tombstone_deletes_its_key_and_goes_after_its_own_retention() {
    let mut broker = start(&["log.cleanup.policy=compact", "log.cleaner.max.compaction.lag.ms=50"]);
    let patient = Topic::create(&broker, "patient", &[]);
    let hasty = Topic::create(&broker, "hasty", &[("delete.retention.ms", "100")]);
    for topic in [&patient, &hasty] {
        topic.write(&broker, &[(0, "secret=1 b=1"), (0, "secret")]);
    }
    wait_for((vec![1, 2], vec![1]), || (patient.offsets(&broker, 0), hasty.offsets(&broker, 0)));
    wait_for(false, || hasty.stores("secret"));
    broker.restart();
    assert_eq!((patient.offsets(&broker, 0), hasty.offsets(&broker, 0)), (vec![1, 2], vec![1]));
    let tombstone = Header::parse(&patient.fetch_at(&broker, 2).records.unwrap()).unwrap();
    assert!((tombstone.delete_horizon().unwrap() - now_ms() - DAY_MS).abs() < HOUR_MS);
}

#[test]
fn compact_and_delete_apply_together_and_spare_records_within_the_minimum_lag() {
    let broker = start(&["log.roll.ms=1000", "log.cleaner.min.cleanable.ratio=0"]);
    let configs = [("cleanup.policy", "compact,delete"), ("min.compaction.lag.ms", "3600000")];
    let topic = Topic::create(&broker, "topic", &configs);
    topic.write(&broker, &[(8 * DAY_MS, "old=1")]);
    wait_for(1, || topic.start(&broker));
    topic.write(&broker, &[(DAY_MS, "a=1 a=2"), (MINUTE_MS, "a=3 a=4"), (0, "b=1")]);
    wait_for(vec![2, 3, 4, 5], || topic.offsets(&broker, 1));
}

#[test]
fn compaction_finishes_with_far_more_keys_than_its_memory_holds() {
    let broker = start(&["log.cleaner.dedupe.buffer.size=4096", "log.cleaner.max.compaction.lag.ms=50"]);
    let topic = Topic::create(&broker, "topic", &[("cleanup.policy", "compact")]);
    let records = (0..300).map(|key| format!("{key}=1")).collect::<Vec<_>>().join(" ");
    topic.write(&broker, &[(0, &records[..]); 3]);
    wait_for((600..900).collect(), || topic.offsets(&broker, 0));
}
