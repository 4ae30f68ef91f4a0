//! What epochs and sequence numbers let into a transaction, in both versions of its protocol (KIP-890).

use std::time::UNIX_EPOCH;

use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::*;
use spool_records::{BatchBuilder, Codec, batches};

use super::Probe;
use super::produce::{self, FOR_EVER, TIME};
use super::transactions::{Producer, TRANSACTION_TIMEOUT_MS};
use crate::differential::probe::Topic;

/// The first version of Produce that belongs to the second protocol.
const SECOND_PROTOCOL: i16 = 12;

/// One transactional record.
fn record(version: i16, producer: &Producer, topic: &Topic, partition: i32, base_sequence: i32) -> ProduceRequest {
    let (mut builder, mut batch) = (BatchBuilder::new(Codec::None), Vec::new());
    // Beside a marker, an old time would make Kafka start a segment, at which its fetches stop.
    builder.push(UNIX_EPOCH.elapsed().unwrap().as_millis() as i64, Some(b"key"), Some(b"value"));
    let sender = spool_records::BatchProducer { id: producer.id.0, epoch: producer.epoch, base_sequence };
    builder.finish_transactional_into(&mut batch, sender);
    produce::request(version, topic, partition, batch).with_transactional_id(Some(producer.name.clone()))
}

/// Returns the producer in the epoch of its next transaction.
fn finish(probe: &mut Probe, label: &str, version: i16, producer: &Producer, commit: bool) -> Producer {
    let ended = probe.send(version, producer.end(commit));
    probe.note(label, &ended);
    producer.wait_for_markers(probe);
    Producer { epoch: ended.producer_epoch.max(producer.epoch), ..producer.clone() }
}

/// Compares partition 0 as a `read_committed` consumer and an operator see it.
fn inspect(probe: &mut Probe, label: &str, topic: &Topic) {
    let partitions = vec![make!(FetchPartition { partition_max_bytes: 1 << 20 })];
    let topics = vec![make!(FetchTopic { topic: topic.name.clone(), partitions })];
    let mut fetched = probe.send(12, make!(FetchRequest { isolation_level: 1, topics }));
    let records = fetched.responses[0].partitions[0].records.take().unwrap_or_default();
    let stored = batches(&records).map(Result::unwrap).map(|batch| {
        let (header, commit) = (batch.header(), batch.marker().map(|marker| marker.commit));
        format!("{} {} {} {commit:?}", header.base_offset(), header.producer_epoch(), header.base_sequence())
    });
    probe.note(&format!("batches {label}"), &stored.collect::<Vec<_>>().join(", "));
    probe.note(&format!("fetch {label}"), &fetched);

    let topics = vec![make!(TopicRequest { name: topic.name.clone(), partition_indexes: vec![0] })];
    let mut described = probe.send(0, make!(DescribeProducersRequest { topics }));
    for producer in &mut described.topics[0].partitions[0].active_producers {
        producer.last_timestamp = producer.last_timestamp.signum();
    }
    probe.note(&format!("producers {label}"), &described);
}

pub fn produce(probe: &mut Probe) {
    let version = probe.version;
    // The oldest version, and those on either side of the change.
    if ![3, SECOND_PROTOCOL - 1, SECOND_PROTOCOL, SECOND_PROTOCOL + 1].contains(&version) {
        return;
    }
    let (topic, first) = (probe.topic("transactional", 3, &[FOR_EVER]), Producer::new(probe, "p"));
    let (is_second, end_version) = if version >= SECOND_PROTOCOL { (true, 5) } else { (false, 3) };
    let write = |probe: &mut Probe, label: &str, producer: &Producer, partition, sequence| {
        probe.ask(&format!("transaction: {label}"), record(version, producer, &topic, partition, sequence));
    };
    let begin = |probe: &mut Probe, producer: &Producer| {
        if !is_second {
            probe.send(3, producer.add(3, &topic.name, &[0, 1], false));
        }
    };

    write(probe, "partition not added", &first, 2, 0);
    begin(probe, &first);
    for (label, impostor) in first.impostors(probe) {
        write(probe, label, &impostor, 0, 0);
    }
    write(probe, "later epoch", &Producer { epoch: first.epoch + 1, ..first.clone() }, 0, 0);
    probe.ask("transaction: no id", record(version, &first, &topic, 0, 0).with_transactional_id(None));
    produce::append(probe, &topic, 1, produce::batch(Codec::None, &[TIME]));
    write(probe, "stranger in mid-sequence", &first, 1, 5);
    write(probe, "first", &first, 0, 0);
    write(probe, "first again", &first, 0, 0);
    write(probe, "gap in sequence", &first, 0, 5);
    let plain = produce::sequenced(first.id.0, first.epoch, 1);
    probe.ask("transaction: plain batch inside", produce::request(version, &topic, 0, plain));
    inspect(probe, "while open", &topic);

    let second = finish(probe, "abort", end_version, &first, false);
    write(probe, "after the abort", &first, 0, 1);
    // In the first protocol Kafka would remember this sequence number, and refuse the next transaction's higher ones.
    if is_second {
        write(probe, "repeat after the abort", &first, 0, 0);
    }
    inspect(probe, "after the abort", &topic);

    begin(probe, &second);
    write(probe, "next transaction, sequence goes on", &second, 0, 1);
    write(probe, "next transaction, sequence restarts", &second, 0, 0);
    write(probe, "late, inside the next transaction", &first, 0, 2);
    let third = finish(probe, "commit", end_version, &second, true);
    inspect(probe, "after the commit", &topic);

    begin(probe, &third);
    write(probe, "before the successor", &third, 0, if is_second { 0 } else { 3 });
    let successor = Producer::new(probe, "p");
    probe.note("the successor's epoch", &successor.epoch);
    write(probe, "fenced", &third, 0, if is_second { 1 } else { 4 });
    probe.check("fenced commit", end_version, third.end(true));
    inspect(probe, "after the successor", &topic);
}

/// An EndTxn that arrives once the next transaction has begun.
pub fn end(probe: &mut Probe) {
    let (version, topic) = (probe.version, probe.topic("late", 1, &[]).name);
    for commit in [true, false] {
        let first = Producer::begun(probe, &format!("late-{commit}"), &topic);
        let second = finish(probe, &format!("end with {commit}"), version, &first, commit);
        probe.ask(&format!("repeat of {commit}"), first.end(commit));
        probe.ask(&format!("opposite of {commit}"), first.end(!commit));
        probe.send(3, second.add(3, &topic, &[0], false));
        probe.ask(&format!("late {commit}"), first.end(commit));
    }
}

pub fn init_producer_id(probe: &mut Probe) {
    let producer = Producer::new(probe, "p");
    let init = make!(InitProducerIdRequest {
        transactional_id: Some(producer.name.clone()),
        transaction_timeout_ms: TRANSACTION_TIMEOUT_MS
    });
    probe.ask("next producer", init.clone());
    for timeout_ms in [0, TRANSACTION_TIMEOUT_MS + 1] {
        probe.ask(&format!("timeout {timeout_ms}"), init.clone().with_transaction_timeout_ms(timeout_ms));
    }
    if probe.version >= 3 {
        let (id, current) = (producer.id, producer.epoch + 1);
        for (label, id, epoch) in [
            ("recovery of a fenced producer", id, current - 1),
            ("recovery of another id", ProducerId(i64::MAX), current),
            ("recovery", id, current),
            ("recovery again", id, current),
            ("recovery from the future", id, current + 5),
        ] {
            probe.ask(label, init.clone().with_producer_id(id).with_producer_epoch(epoch));
        }
    }
}
