//! An idempotent producer with one round of requests in flight.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use bytes::Bytes;
use chrono::Utc;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};
use spool_client::{ClientError, Cluster, Route, Topic};
use spool_protocol::{only, text};
use spool_records::{BatchBuilder, Codec, HEADER_BYTES, partition_for_key};

use super::Line;
use crate::commands::topic::configs;

const MAX_ROUND_BYTES: usize = 512 << 10;
/// Lines without keys move on to the next partition after this much, so that a few typed lines stay in order.
const STICKY_BYTES: usize = 16 << 10;
/// The most that a record adds to its key and value, and a header to its own.
const RECORD_OVERHEAD_BYTES: usize = 36;
const HEADER_OVERHEAD_BYTES: usize = 10;
/// Later versions name a topic by its id.
const PRODUCE_VERSION: i16 = 12;
const ACKS_ALL: i16 = -1;

pub struct Producer {
    cluster: Cluster,
    topic: Topic,
    codec: Codec,
    id: i64,
    epoch: i16,
    next_sequences: BTreeMap<i32, i32>,
    fixed_partition: Option<i32>,
    sticky_partition: i32,
    sticky_bytes: usize,
    /// Small enough that the topic accepts a round even if all of it goes into one batch.
    max_round_bytes: usize,
    round: BTreeMap<i32, BatchBuilder>,
    round_bytes: usize,
    written: usize,
}

impl Producer {
    pub fn new(mut cluster: Cluster, topic: Topic, fixed_partition: Option<i32>, codec: Codec) -> Result<Self> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let identity = cluster.retry(|cluster| {
            let response = cluster.send(Route::Any, &request)?;
            ClientError::check(response.error_code, None).map(|()| response)
        })?;
        // Writing does not take the right to read settings, so the limit may stay unknown.
        let topic_limit = (configs(&mut cluster, &topic.name, true).ok())
            .and_then(|mut configs| configs.remove("max.message.bytes")??.parse::<usize>().ok());
        Ok(Self {
            sticky_partition: fastrand::i32(topic.partition_numbers()),
            cluster,
            topic,
            codec,
            id: identity.producer_id.0,
            epoch: identity.producer_epoch,
            next_sequences: BTreeMap::new(),
            fixed_partition,
            sticky_bytes: 0,
            max_round_bytes: topic_limit.unwrap_or(usize::MAX).min(MAX_ROUND_BYTES).saturating_sub(HEADER_BYTES),
            round: BTreeMap::new(),
            round_bytes: 0,
            written: 0,
        })
    }

    /// How many lines, from the first on, the brokers have acknowledged.
    pub fn written(&self) -> usize {
        self.written
    }

    pub fn push(&mut self, line: &Line) -> Result<()> {
        let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        let headers = line.headers.iter().map(|header| HEADER_OVERHEAD_BYTES + header.key.len() + length(header.value));
        let bytes = RECORD_OVERHEAD_BYTES + length(line.key) + length(line.value) + headers.sum::<usize>();
        if self.round_bytes + bytes > self.max_round_bytes {
            self.flush()?;
        }
        let hashed = || line.key.map(|key| partition_for_key(key, self.topic.partition_numbers().end));
        let partition = self.fixed_partition.or_else(hashed).unwrap_or(self.sticky_partition);
        let batch = self.round.entry(partition).or_insert_with(|| BatchBuilder::new(self.codec));
        batch.push_with_headers(Utc::now().timestamp_millis(), line.key, line.value, line.headers);
        self.round_bytes += bytes;
        Ok(())
    }

    /// Sends what was pushed and waits until every in-sync replica has it.
    pub fn flush(&mut self) -> Result<()> {
        let mut unsent = BTreeMap::new();
        let mut lines = 0;
        for (partition, mut builder) in std::mem::take(&mut self.round) {
            let sequence = self.next_sequences.entry(partition).or_default();
            let producer = spool_records::Producer { id: self.id, epoch: self.epoch, base_sequence: *sequence };
            *sequence = sequence.wrapping_add(builder.record_count() as i32) & i32::MAX;
            lines += builder.record_count();
            let mut batch = Vec::new();
            builder.finish_into(&mut batch, producer);
            unsent.insert(partition, Bytes::from(batch));
        }

        let mut is_retry = false;
        let sent = self.cluster.retry(|cluster| {
            if std::mem::replace(&mut is_retry, true) {
                self.topic = cluster.topic(&self.topic.name)?;
            }
            send(cluster, &self.topic, &mut unsent)
        });
        sent.with_context(|| match lines {
            1 => format!("line {} was not acknowledged", self.written + 1),
            _ => format!("lines {} to {} were not all acknowledged", self.written + 1, self.written + lines),
        })?;

        self.written += lines;
        self.sticky_bytes += std::mem::take(&mut self.round_bytes);
        if self.sticky_bytes >= STICKY_BYTES {
            self.sticky_bytes = 0;
            self.sticky_partition = (self.sticky_partition + 1) % self.topic.partition_numbers().end;
        }
        Ok(())
    }
}

/// Offers each batch to its leader once, and removes those that are acknowledged.
fn send(cluster: &mut Cluster, topic: &Topic, unsent: &mut BTreeMap<i32, Bytes>) -> Result<(), ClientError> {
    for (leader, partitions) in topic.by_leader(unsent.keys().copied())? {
        let batch = |index| PartitionProduceData::default().with_index(index).with_records(unsent.get(&index).cloned());
        let data = TopicProduceData::default()
            .with_name(text(&topic.name))
            .with_partition_data(partitions.into_iter().map(batch).collect());
        let request = ProduceRequest::default()
            .with_acks(ACKS_ALL)
            .with_timeout_ms(cluster.request_timeout_ms())
            .with_topic_data(vec![data]);
        let response = cluster.send_up_to(Route::Broker(leader), &request, PRODUCE_VERSION)?;
        for result in &only(&response.responses)?.partition_responses {
            let about_a_record =
                result.record_errors.first().and_then(|error| error.batch_index_error_message.as_deref());
            ClientError::check(result.error_code, about_a_record.or(result.error_message.as_deref()))?;
            unsent.remove(&result.index);
        }
    }
    Ok(())
}
