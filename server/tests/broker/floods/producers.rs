//! Floods of producer ids and transactional ids.

use bytes::Bytes;
use kafka_protocol::ResponseError::{KafkaStorageError, PolicyViolation};
use kafka_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use kafka_protocol::messages::*;
use spool_protocol::text;

use super::{assert_inside_memory, assert_names, crash_into_less_memory, flood, start};
use crate::support::{Broker, Requests, WITH_NAMES, coordinator, idempotent_batch, produce_request, wait_until};
use crate::transactions::client::{Client, TOPIC};
use crate::transactions::producer::{Producer, Protocol};

const PARTITIONS: i32 = 50;

fn batch_from(producer_id: usize, sequence: i32) -> Bytes {
    idempotent_batch(1_000_000 + producer_id as i64, 0, sequence, &["x"])
}

/// With a transaction that has one record and is still open.
fn start_with_a_transaction() -> (Broker, Client, Producer) {
    let broker = start(&[]);
    let mut client = Client::connect(broker.address());
    client.create_orders(2, 1, &[]);
    let mut producer = Producer::start(&mut client, "old", Protocol::Second);
    producer.send(&mut client, 0, "a=before");
    (broker, client, producer)
}

#[test]
fn a_flood_of_producer_ids_is_refused_and_retries_and_open_transactions_are_unharmed() {
    let (mut broker, mut client, mut producer) = start_with_a_transaction();
    broker.connect().create_topic("flooded", PARTITIONS);
    assert_eq!(broker.connect().produce_batch("flooded", 0, batch_from(999_999, 0)), 0);
    let request = |nth| produce_request("flooded", (0..PARTITIONS).map(|number| (number, batch_from(nth, 0))));
    let first = |response: &ProduceResponse| response.responses[0].partition_responses[0].clone();
    let (accepted, refusal) = flood(&broker, WITH_NAMES, request, |response| first(response).error_code != 0);
    assert_eq!(first(&refusal).error_code, PolicyViolation.code());
    assert_names(first(&refusal).error_message.as_deref(), "spool.memory.bytes");
    producer.send(&mut client, 1, "b=during");
    assert_eq!(broker.connect().produce_batch(TOPIC, 1, batch_from(0, 0)), 1, "other topics take new producers");

    crash_into_less_memory(&mut broker);
    let (mut client, mut connection) = (Client::connect(broker.address()), broker.connect());
    assert_eq!(connection.producers("flooded", 0).len(), accepted + 1);
    assert_eq!(connection.produce_batch("flooded", 0, batch_from(999_999, 0)), 0, "a retry is stored once");
    assert!(connection.produce_batch("flooded", 0, batch_from(999_999, 1)) > 0);
    producer.send(&mut client, 0, "c=after");
    producer.end(&mut client, true).unwrap();
    assert_inside_memory(&broker);

    // A clean stop saves when each was seen, and the next start may forget all that have been silent.
    broker.restart_with(&["spool.producer.id.min.expiration.ms=1"]);
    wait_until("there is room for a new producer", || {
        first(&broker.connect().send_version(&request(888_888), WITH_NAMES).unwrap()).error_code == 0
    });
    assert_names(Some(&broker.process().log()), "forgot");
}

#[test]
fn a_flood_of_transactional_ids_is_refused_and_those_that_exist_carry_on_in_less_memory() {
    let (mut broker, mut client, mut producer) = start_with_a_transaction();
    let starting = InitProducerIdRequest::default().with_transaction_timeout_ms(60_000);
    let request = |nth| starting.clone().with_transactional_id(Some(text(&format!("{nth:0>100}"))));
    let (accepted, refusal) = flood(&broker, 5, request, |response| response.error_code != 0);
    assert_eq!(refusal.error_code, PolicyViolation.code());
    assert_names(Some(&broker.process().log()), "spool.memory.bytes");
    producer.send(&mut client, 1, "b=during");

    crash_into_less_memory(&mut broker);
    let mut client = Client::connect(broker.address());
    producer.end(&mut client, true).unwrap();
    producer.send(&mut client, 0, "c=next");
    let listed = broker.connect().send(&ListTransactionsRequest::default()).unwrap();
    assert_eq!(listed.transaction_states.len(), accepted + 1);
    assert_inside_memory(&broker);
}

#[test]
fn a_flood_of_markers_for_producers_that_never_wrote_is_refused() {
    let (broker, mut client, mut producer) = start_with_a_transaction();
    coordinator(&broker).create_topic("flooded", PARTITIONS);
    for (topic, partitions, error) in
        [("__consumer_offsets", 3, PolicyViolation), ("flooded", PARTITIONS, KafkaStorageError)]
    {
        let topic = WritableTxnMarkerTopic::default().with_name(text(topic));
        let marker =
            WritableTxnMarker::default().with_topics(vec![topic.with_partition_indexes((0..partitions).collect())]);
        let request = |nth| {
            let marker = marker.clone().with_producer_id((1_000_000 + nth as i64).into());
            WriteTxnMarkersRequest::default().with_markers(vec![marker])
        };
        let code = |response: &WriteTxnMarkersResponse| response.markers[0].topics[0].partitions[0].error_code;
        let (accepted, refusal) = flood(&broker, 1, request, |response| code(response) != 0);
        assert!(accepted > 0);
        assert_eq!(code(&refusal), error.code());
    }
    producer.send(&mut client, 0, "b=during");
    producer.end(&mut client, true).unwrap();
    assert_inside_memory(&broker);
}
