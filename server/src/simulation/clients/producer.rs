//! Producers outside transactions.

use std::cell::Cell;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};
use spool_protocol::text;
use spool_records::BatchProducer;

use super::{Client, Outcome, check};
use crate::simulation::ledger::{Record, Topic, Writer};

const KEYS_IN_USE: u32 = 3;

pub fn produce_request(topic: Topic, batch: Vec<u8>, acks: i16) -> ProduceRequest {
    let partition = PartitionProduceData::default().with_records(Some(Bytes::from(batch)));
    let topic = TopicProduceData::default().with_name(text(topic)).with_partition_data(vec![partition]);
    ProduceRequest::default().with_acks(acks).with_timeout_ms(60_000).with_topic_data(vec![topic])
}

impl Client {
    /// One try at one broker. Returns the offset.
    pub async fn write(&mut self, broker: i32, topic: Topic, record: &Record, producer: BatchProducer) -> Outcome<i64> {
        let offset = self.produce(broker, 9, &produce_request(topic, record.batch(producer, false), -1)).await?;
        self.ledger().note_committed(topic, offset, record);
        Ok(offset)
    }

    pub(super) async fn produce(&mut self, broker: i32, version: i16, request: &ProduceRequest) -> Outcome<i64> {
        let response = self.send(broker, version, request).await?;
        let partition = &response.responses[0].partition_responses[0];
        check(partition.error_code).map(|()| partition.base_offset)
    }

    /// Sends each record until it is acknowledged.
    pub async fn write_idempotently(&mut self, topic: Topic, writer: Writer) {
        let init = async |client: &mut Self| {
            let request = InitProducerIdRequest::default().with_transactional_id(None);
            let response = client.send(client.any_broker(), 4, &request).await?;
            check(response.error_code).map(|()| response.producer_id.0)
        };
        let id = self.retry(init).await.expect("a producer id");
        self.ledger().positions.extend((writer != Writer::Table).then_some((writer, 0)));
        let newest_epoch = Cell::new(0);
        for number in 0.. {
            let is_last = self.pause(400).await;
            let is_tombstone = writer == Writer::Table && fastrand::bool();
            // Each key is written for a while, and then left alone.
            let key = (number / 2 + fastrand::u32(..KEYS_IN_USE)).to_string();
            let record = Record { key, value: (!is_tombstone).then(|| writer.value(number)) };
            let producer = BatchProducer { id, epoch: 0, base_sequence: number as i32 };
            let write = async |client: &mut Self| {
                let leader = client.leader(topic).await?;
                newest_epoch.update(|epoch| leader.epoch.max(epoch));
                match client.write(leader.broker, topic, &record, producer).await {
                    // Kafka's clients would not have gone back to the leader of an earlier epoch (KIP-320).
                    Err(_) if leader.epoch < newest_epoch.get() => Err(ResponseError::FencedLeaderEpoch),
                    outcome => outcome,
                }
            };
            let offset = self.retry(write).await.unwrap_or_else(|error| panic!("{record:?} was refused: {error}"));
            match writer {
                Writer::Table => drop(self.ledger().table.insert(record.key, record.value)),
                _ => drop(self.ledger().positions.insert(writer, offset)),
            }
            if is_last {
                return;
            }
        }
    }

    /// With `acks=1`, whose records a new leader need not have.
    pub async fn write_hastily(&mut self, topic: Topic) {
        for number in 0.. {
            if self.pause(600).await {
                return;
            }
            let record = Record { key: "hasty".into(), value: Some(Writer::Hasty.value(number)) };
            let request = produce_request(topic, record.batch(BatchProducer::NONE, false), 1);
            let Ok(leader) = self.leader(topic).await else { continue };
            if self.produce(leader.broker, 9, &request).await.is_err() {
                self.back_off().await;
            }
        }
    }
}
