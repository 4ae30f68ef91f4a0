//! When segments roll, and when their records leave the disk.

use kafka_protocol::ResponseError::*;

use super::*;
use crate::support::wait_for;

/// Two such records fit the smallest segment, and three do not.
const LARGE_BYTES: usize = 400_000;

fn large() -> String {
    format!("key={}", "x".repeat(LARGE_BYTES))
}

#[test]
fn segments_roll_by_size_and_by_age_and_topics_override_the_broker() {
    let mut broker = start(&["log.segment.bytes=1048576", "log.roll.hours=1"]);
    let by_default = Topic::create(&broker, "default", &[]);
    let own = Topic::create(&broker, "own", &[("segment.bytes", "9000000"), ("segment.ms", "600000")]);
    let large = large();
    for topic in [&by_default, &own] {
        topic.write(&broker, &[(3 * HOUR_MS, &large[..]); 3]);
        topic.write(&broker, &[(150 * MINUTE_MS, "a=1")]);
    }
    // A segment's age still counts from its first record.
    broker.crash_and_restart();
    for topic in [&by_default, &own] {
        topic.write(&broker, &[(145 * MINUTE_MS, "a=2"), (110 * MINUTE_MS, "a=3")]);
    }
    broker.stop();
    assert_eq!(by_default.segments(), [0, 2, 5]);
    assert_eq!(own.segments(), [0, 3, 5]);
}

#[test]
fn records_expire_after_seven_days_unless_the_topic_or_the_broker_says_otherwise() {
    let mut broker = start(&["log.roll.ms=1000"]);
    let for_ever = Topic::create(&broker, "for-ever", &[("retention.ms", "-1")]);
    let compacted = Topic::create(&broker, "compacted", &[("cleanup.policy", "compact")]);
    let by_default = Topic::create(&broker, "default", &[]);
    let brief = Topic::create(&broker, "brief", &[("retention.ms", "3600000")]);
    for topic in [&for_ever, &compacted, &by_default, &brief] {
        topic.write(&broker, &[(8 * DAY_MS, "a=1"), (6 * DAY_MS, "b=1"), (0, "c=1")]);
    }
    wait_for((1, 2), || (by_default.start(&broker), brief.start(&broker)));
    wait_for((vec![1, 2], vec![2]), || (by_default.segments(), brief.segments()));
    assert_eq!(brief.fetch_at(&broker, 1).error_code, OffsetOutOfRange.code());

    broker.kill();
    broker.restart_with(&["log.retention.hours=24"]);
    assert_eq!(brief.start(&broker), 2);
    wait_for(vec![2], || by_default.segments());
    assert_eq!(by_default.offsets(&broker, 2), [2]);
    assert_eq!(for_ever.offsets(&broker, 0), [0, 1, 2]);
    assert_eq!(compacted.offsets(&broker, 0), [0, 1, 2]);
}

#[test]
fn a_partition_whose_records_all_expired_keeps_its_end_and_no_files() {
    let mut broker = start(&[]);
    let topic = Topic::create(&broker, "topic", &[("retention.ms", "1500")]);
    topic.write(&broker, &[(0, &large()), (0, "a=1 b=1")]);
    wait_for((3, vec![]), || (topic.start(&broker), topic.files()));
    broker.crash_and_restart();
    assert_eq!(topic.offer(&broker, aged(0, "c=1")).base_offset, 3);
}

#[test]
fn retention_by_size_deletes_whole_segments_and_keeps_at_least_the_limit() {
    let mut broker = start(&["log.segment.bytes=1048576", "log.retention.bytes=1000000"]);
    let by_default = Topic::create(&broker, "default", &[]);
    let own = Topic::create(&broker, "own", &[("retention.bytes", "1900000")]);
    for topic in [&by_default, &own] {
        topic.write(&broker, &[(0, &large()[..]); 7]);
    }
    wait_for((vec![4, 6], vec![2, 4, 6]), || (by_default.segments(), own.segments()));
    broker.crash_and_restart();
    assert_eq!((by_default.start(&broker), own.start(&broker)), (4, 2));
    assert_eq!(by_default.offsets(&broker, 4), [4, 5, 6]);
}

#[test]
fn deleted_records_stay_deleted_and_their_segments_leave_the_disk() {
    let mut broker = start(&["log.segment.bytes=1048576"]);
    let topic = Topic::create(&broker, "topic", &[]);
    topic.write(&broker, &[(0, &large()[..]); 5]);
    assert_eq!(topic.delete_before(&broker, 6), Err(OffsetOutOfRange));
    assert_eq!(topic.delete_before(&broker, 3), Ok(3));
    broker.crash_and_restart();
    assert_eq!((topic.start(&broker), topic.segments()), (3, vec![2, 4]));
    assert_eq!(topic.fetch_at(&broker, 2).error_code, OffsetOutOfRange.code());
    assert_eq!(topic.offset(&broker, Position::Time(0)), 3);
    assert_eq!(topic.delete_before(&broker, 1), Ok(3));

    assert_eq!(topic.delete_before(&broker, -1), Ok(5));
    wait_for(vec![], || topic.files());
    let compacted = Topic::create(&broker, "compacted", &[("cleanup.policy", "compact")]);
    assert_eq!(compacted.delete_before(&broker, 0), Err(PolicyViolation));
}
