//! A producer that writes to two topics and commits an offset in each transaction.

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest, TxnOffsetCommitRequest,
};
use spool_protocol::codes::coordinator::{GROUP_KEY, TRANSACTION_KEY};
use spool_protocol::text;
use spool_records::BatchProducer;

use super::producer::produce_request;
use super::{Client, Outcome, check};
use crate::simulation::ledger::{Fate, Record, Topic, Writer};

const TIMEOUT_MS: i32 = 3000;

/// One life of the producer. Any error that is final ends it.
struct Life {
    /// Its transactional id, and its group.
    name: String,
    /// That of KIP-890, in which the epoch rises with each transaction. Under the first, a request that arrives late
    /// can join the next transaction, so its transactions are not held to be atomic.
    has_second_protocol: bool,
    producer: BatchProducer,
}

impl Client {
    pub async fn write_transactions(&mut self, topics: [Topic; 2], writer: Writer, has_second_protocol: bool) {
        let (mut last_life, name) = (None, writer.value(0).0);
        for number in 0.. {
            let is_last = self.pause(500).await;
            let mut life = match last_life.take() {
                Some(life) => life,
                None => {
                    let producer = self.retry(async |client| client.init(&name).await).await.expect("a producer id");
                    Life { name: name.clone(), has_second_protocol, producer }
                }
            };
            if self.transact(&mut life, topics, writer.value(number), is_last).await == Ok(true) {
                if is_last {
                    return;
                }
                last_life = Some(life);
            }
        }
    }

    async fn init(&mut self, name: &str) -> Outcome<BatchProducer> {
        let request = InitProducerIdRequest::default().with_transactional_id(Some(text(name)));
        let coordinator = self.coordinator(TRANSACTION_KEY, name).await?;
        let response = self.send(coordinator, 4, &request.with_transaction_timeout_ms(TIMEOUT_MS)).await?;
        check(response.error_code)?;
        Ok(BatchProducer { id: response.producer_id.0, epoch: response.producer_epoch, base_sequence: 0 })
    }

    /// Returns `false` if the producer has walked away from the transaction.
    async fn transact(
        &mut self,
        life: &mut Life,
        topics: [Topic; 2],
        value: (String, u32),
        is_last: bool,
    ) -> Outcome<bool> {
        let note = |client: &Self, fate| {
            client.ledger().transactions.extend(life.has_second_protocol.then(|| (value.clone(), fate)));
        };
        note(self, Fate::Aborted);
        let record = Record { key: format!("{value:?}"), value: Some(value.clone()) };
        if !life.has_second_protocol {
            self.retry(async |client| client.add_partitions(life, topics).await).await?;
        }
        for topic in topics {
            let request = produce_request(topic, record.batch(life.producer, true), -1);
            let request = request.with_transactional_id(Some(text(&life.name)));
            let write = async |client: &mut Self| {
                let broker = client.leader(topic).await?.broker;
                client.produce(broker, if life.has_second_protocol { 12 } else { 9 }, &request).await
            };
            let offset = self.retry(write).await?;
            self.ledger().note_committed(topic, offset, &record);
        }
        if life.has_second_protocol {
            self.retry(async |client| client.commit_offset_in(life, topics[0], value.1.into()).await).await?;
        }
        let commits = match fastrand::u8(..10) {
            _ if is_last => true,
            0 => return Ok(false),
            dice => dice > 3,
        };
        note(self, if commits { Fate::Unknown } else { Fate::Aborted });
        let next = self.retry(async |client| client.end(life, commits).await).await?;
        note(self, if commits { Fate::Committed } else { Fate::Aborted });
        life.producer = next;
        Ok(true)
    }

    async fn add_partitions(&mut self, life: &Life, topics: [Topic; 2]) -> Outcome<()> {
        let topics =
            topics.map(|name| AddPartitionsToTxnTopic::default().with_name(text(name)).with_partitions(vec![0]));
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(text(&life.name))
            .with_v3_and_below_producer_id(life.producer.id.into())
            .with_v3_and_below_producer_epoch(life.producer.epoch)
            .with_v3_and_below_topics(topics.into());
        let coordinator = self.coordinator(TRANSACTION_KEY, &life.name).await?;
        let results = self.send(coordinator, 3, &request).await?.results_by_topic_v3_and_below;
        results.iter().try_for_each(|topic| check(topic.results_by_partition[0].partition_error_code))
    }

    async fn commit_offset_in(&mut self, life: &Life, topic: Topic, offset: i64) -> Outcome<()> {
        let partitions = vec![TxnOffsetCommitRequestPartition::default().with_committed_offset(offset)];
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(text(&life.name))
            .with_group_id(text(&life.name))
            .with_producer_id(life.producer.id.into())
            .with_producer_epoch(life.producer.epoch)
            .with_topics(vec![
                TxnOffsetCommitRequestTopic::default().with_name(text(topic)).with_partitions(partitions),
            ]);
        let coordinator = self.coordinator(GROUP_KEY, &life.name).await?;
        check(self.send(coordinator, 5, &request).await?.topics[0].partitions[0].error_code)
    }

    /// Returns what the next transaction is written as.
    async fn end(&mut self, life: &Life, commits: bool) -> Outcome<BatchProducer> {
        let request = EndTxnRequest::default()
            .with_transactional_id(text(&life.name))
            .with_producer_id(life.producer.id.into())
            .with_producer_epoch(life.producer.epoch)
            .with_committed(commits);
        let coordinator = self.coordinator(TRANSACTION_KEY, &life.name).await?;
        let response = self.send(coordinator, if life.has_second_protocol { 5 } else { 3 }, &request).await?;
        check(response.error_code)?;
        Ok(match life.has_second_protocol {
            true => BatchProducer { id: response.producer_id.0, epoch: response.producer_epoch, base_sequence: 0 },
            false => BatchProducer { base_sequence: life.producer.base_sequence + 1, ..life.producer },
        })
    }
}
