//! A group's offsets as part of a transaction.

use kafka_protocol::ResponseError::*;
use spool_client::Position;

use super::client::{GROUP, To};
use super::*;
use crate::support::{Requests, consumer_join, wait_until};

const JOIN: i32 = 0;
const LEAVE: i32 = -1;

/// Returns the member's epoch.
fn beat(client: &mut Client, member_id: &str, epoch: i32) -> i32 {
    let request = consumer_join(GROUP, member_id).with_member_epoch(epoch);
    client.ask(To::GroupCoordinator, &request, 1, |response| response.error_code).unwrap().member_epoch
}

#[test]
fn offsets_take_effect_with_their_transaction_also_across_a_crash() {
    for protocol in BOTH {
        let (mut broker, mut client) = start(&[], &[]);
        let mut producer = Producer::start(&mut client, "one", protocol);
        for (offset, commit) in [(5, COMMIT), (6, ABORT)] {
            producer.send_offset(&mut client, offset, None).unwrap();
            producer.finish(&mut client, commit);
            assert_eq!(client.offset(true), Ok(5));
        }
        producer.send_offset(&mut client, 7, None).unwrap();
        let mut client = crash(&mut broker);
        assert_eq!([client.offset(false), client.offset(true)], [Ok(5), Err(UnstableOffsetCommit)]);
        producer.finish(&mut client, COMMIT);
        assert_eq!(crash(&mut broker).offset(true), Ok(7));
    }
}

#[test]
fn offsets_that_come_after_their_abort_marker_are_refused() {
    for (protocol, error) in [(Protocol::First, InvalidTxnState), (Protocol::Second, InvalidProducerEpoch)] {
        let (_broker, mut client) = start(&[], &[]);
        let mut producer = Producer::start(&mut client, "one", protocol);
        producer.send_offset(&mut client, 5, None).unwrap();
        let late = producer.clone();
        producer.finish(&mut client, ABORT);
        assert_eq!((late.commit_offset(&mut client, 6, None), client.offset(true)), (Err(error), Ok(-1)));
    }
}

#[test]
fn after_a_rebalance_the_new_owner_waits_for_pending_offsets_and_the_old_one_is_refused() {
    for protocol in BOTH {
        let (_broker, mut client) = start(&[], &[]);
        let mut producer = Producer::start(&mut client, "one", protocol);
        let old = Some(("old", beat(&mut client, "old", JOIN)));
        producer.send_offset(&mut client, 5, old).unwrap();
        beat(&mut client, "old", LEAVE);
        beat(&mut client, "new", JOIN);
        assert_eq!(client.offset(true), Err(UnstableOffsetCommit));
        assert_eq!(producer.send_offset(&mut client, 6, old), Err(UnknownMemberId));
        producer.finish(&mut client, COMMIT);
        assert_eq!(client.offset(true), Ok(5));
    }
}

#[test]
fn an_open_transaction_and_its_offsets_outlive_the_compaction_of_both_topics() {
    let upkeep = ["log.cleaner.backoff.ms=20", "log.cleaner.max.compaction.lag.ms=50"];
    let one_partition = ["transaction.state.log.num.partitions=1", "offsets.topic.num.partitions=1"];
    let (mut broker, mut client) = start(&[upkeep, one_partition].concat(), &[]);
    let mut producer = Producer::start(&mut client, "one", Protocol::Second);
    for offset in 1..=5 {
        producer.send_offset(&mut client, offset, None).unwrap();
        producer.end(&mut client, COMMIT).unwrap();
    }
    producer.send_offset(&mut client, 6, None).unwrap();
    for (topic, keys) in [("__transaction_state", 1), ("__consumer_offsets", 3)] {
        assert!(client.0.list_offsets(topic, [0], Position::Latest).unwrap()[&0] > 10);
        wait_until("each key has one record", || broker.connect().fetch(topic, 0, 0).len() == keys);
    }
    let mut client = crash(&mut broker);
    assert_eq!([client.offset(false), client.offset(true)], [Ok(5), Err(UnstableOffsetCommit)]);
    producer.finish(&mut client, COMMIT);
    assert_eq!(client.offset(true), Ok(6));
}
