//! What readers see of transactions, and what becomes of writes that come late.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::ProduceRequest;
use spool_protocol::text;

use super::client::TOPIC;
use super::*;
use crate::support::{Pipeline, Requests, wait_until};

#[test]
fn a_reader_sees_commits_and_no_aborts_and_stops_at_what_is_open_also_after_a_crash() {
    for protocol in BOTH {
        let (mut broker, mut client) = start(&[], &[]);
        let [mut one, mut other] = ["one", "other"].map(|name| Producer::start(&mut client, name, protocol));
        for (record, commit) in [("a", COMMIT), ("b", ABORT), ("c", COMMIT)] {
            (0..2).for_each(|partition| one.send(&mut client, partition, record));
            one.end(&mut client, commit).unwrap();
        }
        client.wait_for_markers("one");
        other.send(&mut client, 0, "open");
        one.send(&mut client, 0, "d");
        one.end(&mut client, COMMIT).unwrap();

        let mut client = crash(&mut broker);
        client.wait_for_markers("one");
        assert_eq!([client.committed(0), client.committed(1)], ["a c"; 2]);
        assert_eq!(client.ends(0).0, 6);
        other.send(&mut client, 0, "still");
        other.finish(&mut client, COMMIT);
        assert_eq!(client.committed(0), "a c open d still");
    }
}

#[test]
fn a_write_that_comes_after_its_abort_marker_neither_hangs_nor_leaks() {
    for (protocol, error) in [(Protocol::First, TransactionAbortable), (Protocol::Second, InvalidProducerEpoch)] {
        let (_broker, mut client) = start(&[], &[]);
        let mut producer = Producer::start(&mut client, "one", protocol);
        producer.send(&mut client, 0, "aborted");
        producer.add(&mut client, 1).unwrap();
        let late = producer.clone();
        producer.finish(&mut client, ABORT);
        for partition in 0..2 {
            assert_eq!(late.clone().produce(&mut client, partition, "late"), Err(error));
            let (stable, end) = client.ends(partition);
            assert_eq!(stable, end);
        }
        (0..2).for_each(|partition| producer.send(&mut client, partition, "next"));
        producer.finish(&mut client, COMMIT);
        assert_eq!([client.committed(0), client.committed(1)], ["next"; 2]);
    }
}

#[test]
fn in_the_second_protocol_late_requests_leave_the_next_transaction_alone() {
    let (_broker, mut client) = start(&[], &[]);
    let mut producer = Producer::start(&mut client, "one", Protocol::Second);
    producer.send(&mut client, 0, "first");
    let mut late = producer.clone();
    producer.end(&mut client, ABORT).unwrap();
    producer.send(&mut client, 0, "second");
    assert_eq!([0, 1].map(|partition| late.produce(&mut client, partition, "late")), [Err(InvalidProducerEpoch); 2]);
    assert_eq!(late.end(&mut client, ABORT), Err(ProducerFenced));
    producer.finish(&mut client, COMMIT);
    assert_eq!((client.committed(0), client.ends(1)), ("second".into(), (0, 0)));
}

#[test]
fn a_write_is_refused_unless_its_own_transaction_holds_the_partition() {
    let (broker, mut client) = start(&[], &[]);
    let [mut producer, stranger] = ["one", "other"].map(|name| Producer::start(&mut client, name, Protocol::First));
    stranger.add(&mut client, 0).unwrap();
    let (request, mut connection) = (producer.produce_request(0, "a"), broker.connect());
    for (name, version, error) in [
        (Some("one"), 11, TransactionAbortable),
        (Some("one"), 10, InvalidTxnState),
        (Some("other"), 11, InvalidProducerIdMapping),
        (Some("unknown"), 12, InvalidProducerIdMapping),
        (None, 12, TransactionalIdAuthorizationFailed),
    ] {
        let response =
            connection.send_version(&request.clone().with_transactional_id(name.map(text)), version).unwrap();
        assert_eq!(
            response.responses[0].partition_responses[0].error_code,
            error.code(),
            "{name:?} in version {version}"
        );
    }
    assert_eq!(client.ends(0), (0, 0));
}

#[test]
fn writes_keep_their_order_while_the_coordinator_is_asked() {
    let (broker, mut client) = start(&[], &[]);
    let mut producer = Producer::start(&mut client, "one", Protocol::Second);
    let mut pipeline = Pipeline::connect(broker.address());
    for round in 0..10 {
        for nth in 0..6 {
            pipeline.send(nth, producer.produce_version(), &producer.produce_request(nth % 2, "a"));
        }
        for nth in 0..6 {
            let (id, response) = pipeline.receive::<ProduceRequest>(producer.produce_version());
            let result = &response.responses[0].partition_responses[0];
            assert_eq!((id, result.error_code, result.base_offset), (nth, 0, i64::from(4 * round + nth / 2)));
        }
        producer.end(&mut client, COMMIT).unwrap();
    }
}

#[test]
fn a_new_producer_aborts_the_old_ones_transaction_and_fences_it() {
    for protocol in BOTH {
        let (_broker, mut client) = start(&[], &[]);
        let mut old = Producer::start(&mut client, "one", protocol);
        old.send(&mut client, 0, "old");
        let mut new = Producer::start(&mut client, "one", protocol);
        assert_eq!(
            [0, 1].map(|partition| old.produce(&mut client, partition, "zombie")),
            [Err(InvalidProducerEpoch); 2]
        );
        assert_eq!([old.end(&mut client, COMMIT), old.init(&mut client, 1000)], [Err(ProducerFenced); 2]);
        new.send(&mut client, 0, "new");
        new.finish(&mut client, COMMIT);
        assert_eq!(client.committed(0), "new");
    }
}

#[test]
fn an_abandoned_transaction_times_out_across_a_restart_and_its_id_expires() {
    let (mut broker, mut client) = start(&["transaction.max.timeout.ms=3000"], &[]);
    let mut producer = Producer::start_with_timeout(&mut client, "one", Protocol::Second, 3000);
    assert_eq!(producer.init(&mut client, 3001), Err(InvalidTransactionTimeout));
    producer.send(&mut client, 0, "abandoned");
    broker.connect().produce(TOPIC, 0, &["plain"]);
    let mut client = crash(&mut broker);
    wait_until("the transaction is aborted", || client.committed(0) == "plain");
    assert_eq!(producer.end(&mut client, COMMIT), Err(ProducerFenced));

    broker.restart_with(&["transactional.id.expiration.ms=1"]);
    let mut client = Client::connect(broker.address());
    wait_until("the id has expired", || client.describe("one").err() == Some(TransactionalIdNotFound));
}

#[test]
fn after_retention_took_its_records_a_producer_carries_on_and_a_fenced_one_stays_fenced() {
    let upkeep = ["log.retention.check.interval.ms=20", "producer.id.expiration.ms=1000"];
    let (broker, mut client) = start(&upkeep, &[("retention.ms", "1")]);
    let [mut live, mut fenced] = ["live", "fenced"].map(|name| Producer::start(&mut client, name, Protocol::First));
    for producer in [&mut live, &mut fenced] {
        producer.send(&mut client, 0, "old");
        producer.finish(&mut client, COMMIT);
    }
    Producer::start(&mut client, "fenced", Protocol::First);
    wait_until("the partition has forgotten both", || {
        client.fetch(0, 3).err() == Some(OffsetOutOfRange) && broker.connect().producers(TOPIC, 0).is_empty()
    });
    assert_eq!(fenced.produce(&mut client, 0, "zombie"), Err(InvalidProducerEpoch));
    live.add(&mut client, 0).unwrap();
    assert_eq!(live.produce(&mut client, 0, "new"), Ok(4));
    live.finish(&mut client, COMMIT);
}

#[test]
fn compaction_lets_no_aborted_or_open_record_replace_a_committed_one() {
    let configs = [("cleanup.policy", "compact"), ("max.compaction.lag.ms", "50")];
    let (mut broker, mut client) = start(&["log.cleaner.backoff.ms=20"], &configs);
    let mut producer = Producer::start(&mut client, "one", Protocol::Second);
    for (record, commit) in [("a=1", COMMIT), ("b=1", COMMIT), ("a=2", COMMIT), ("a=aborted", ABORT)] {
        producer.send(&mut client, 0, record);
        producer.finish(&mut client, commit);
    }
    wait_until("the first record is compacted away", || client.committed(0) == "b=1 a=2");
    producer.send(&mut client, 0, "b=open");
    let mut client = crash(&mut broker);
    assert_eq!(client.committed(0), "b=1 a=2");
    producer.finish(&mut client, COMMIT);
    wait_until("the committed record has replaced the old one", || client.committed(0) == "a=2 b=open");
}

#[test]
fn a_transaction_ends_though_its_topics_are_deleted_or_take_no_markers() {
    let (broker, mut client) = start(&[], &[]);
    let mut producer = Producer::start(&mut client, "one", Protocol::Second);
    producer.send(&mut client, 0, "a");
    producer.add_of(&mut client, "__transaction_state", 0).unwrap();
    broker.connect().delete_topic(TOPIC);
    producer.finish(&mut client, COMMIT);
    assert_eq!(client.describe("one").unwrap().transaction_state.as_str(), "CompleteCommit");
}
