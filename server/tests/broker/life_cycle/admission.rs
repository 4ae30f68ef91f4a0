//! What a topic's settings let in, and with which timestamps.

use kafka_protocol::ResponseError::*;
use spool_records::Header;

use super::*;
use crate::support::{batch_of, now_ms};

#[test]
fn a_compacted_topic_refuses_a_record_with_no_key() {
    let broker = start(&[]);
    let topic = Topic::create(&broker, "topic", &[("cleanup.policy", "compact")]);
    assert_eq!(topic.offer(&broker, batch_of(&["value"])).error_code, InvalidRecord.code());
    assert_eq!(topic.offset(&broker, Position::Latest), 0);
}

#[test]
fn log_append_time_replaces_the_producers_timestamps() {
    let mut broker = start(&["log.message.timestamp.type=LogAppendTime"]);
    let stamped = Topic::create(&broker, "stamped", &[]);
    let own = Topic::create(&broker, "own", &[("message.timestamp.type", "CreateTime")]);
    let (batch, before_ms) = (aged(DAY_MS, "a=1"), now_ms());
    let stamp_ms = stamped.offer(&broker, batch.clone()).log_append_time_ms;
    assert!((before_ms..=now_ms()).contains(&stamp_ms));
    assert_eq!(own.offer(&broker, batch.clone()).log_append_time_ms, -1);
    assert_eq!(own.offer(&broker, aged(-2 * HOUR_MS, "a=2")).error_code, InvalidTimestamp.code());

    broker.crash_and_restart();
    let time_of = |topic: &Topic| {
        let header = Header::parse(&topic.fetch_at(&broker, 0).records.unwrap()).unwrap();
        (header.is_log_append_time(), header.max_timestamp())
    };
    assert_eq!(time_of(&stamped), (true, stamp_ms));
    assert_eq!(time_of(&own), (false, Header::parse(&batch).unwrap().max_timestamp()));
    assert_eq!([&stamped, &own].map(|topic| topic.offset(&broker, Position::Time(before_ms))), [0, 1]);
}

#[test]
fn a_batch_may_be_as_large_as_the_limit_and_no_larger() {
    let (fitting, larger) = (aged(0, "a=12345"), aged(0, "a=123456"));
    let mut broker = start(&[&format!("message.max.bytes={}", fitting.len())]);
    let by_default = Topic::create(&broker, "default", &[]);
    let own = Topic::create(&broker, "own", &[("max.message.bytes", &larger.len().to_string())]);
    assert_eq!(by_default.offer(&broker, larger.clone()).error_code, MessageTooLarge.code());
    assert_eq!(by_default.offer(&broker, fitting).base_offset, 0);
    broker.restart();
    assert_eq!(own.offer(&broker, larger).base_offset, 0);
    assert_eq!(own.offer(&broker, aged(0, "a=1234567")).error_code, MessageTooLarge.code());
}
