//! The requests that most tests need. Each panics unless it succeeds.

use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{CreateTopicsRequest, DeleteTopicsRequest, MetadataRequest};
use spool_records::{BatchBuilder, BatchError, Codec, batches};
use spool_wire::{Connection, text};
use uuid::Uuid;

use super::{WITH_NAMES, fetch_request, produce_request};

/// An uncompressed batch without keys, stamped with the present time.
pub fn batch_of(values: &[impl AsRef<[u8]>]) -> Bytes {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
    let mut builder = BatchBuilder::new(Codec::None);
    values.iter().for_each(|value| builder.push(now, None, Some(value.as_ref())));
    builder.finish().into()
}

pub trait Requests {
    fn create_topic_with(&mut self, name: &str, partitions: i32, configs: &[(&str, &str)]) -> Uuid;

    fn create_topic(&mut self, name: &str, partitions: i32) -> Uuid {
        self.create_topic_with(name, partitions, &[])
    }

    fn delete_topic(&mut self, name: &str);

    /// Every topic, in order of name.
    fn topics(&mut self) -> Vec<MetadataResponseTopic>;

    /// Sends with `acks=all`, and returns the first offset.
    fn produce_batch(&mut self, topic: &str, partition: i32, batch: Bytes) -> i64;

    fn produce(&mut self, topic: &str, partition: i32, values: &[impl AsRef<[u8]>]) -> i64 {
        self.produce_batch(topic, partition, batch_of(values))
    }

    /// The offset and value of every record from `offset` to the partition's end.
    fn fetch(&mut self, topic: &str, partition: i32, offset: i64) -> Vec<(i64, String)>;
}

impl Requests for Connection {
    fn create_topic_with(&mut self, name: &str, partitions: i32, configs: &[(&str, &str)]) -> Uuid {
        let configs = configs
            .iter()
            .map(|(name, value)| CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value))));
        let topic = CreatableTopic::default()
            .with_name(text(name))
            .with_num_partitions(partitions)
            .with_replication_factor(-1)
            .with_configs(configs.collect());
        let result = self.send(&CreateTopicsRequest::default().with_topics(vec![topic])).unwrap().topics.remove(0);
        assert_eq!(result.error_code, 0, "{result:?}");
        result.topic_id
    }

    fn delete_topic(&mut self, name: &str) {
        let response =
            self.send_version(&DeleteTopicsRequest::default().with_topic_names(vec![text(name)]), 5).unwrap();
        assert_eq!(response.responses[0].error_code, 0, "{response:?}");
    }

    fn topics(&mut self) -> Vec<MetadataResponseTopic> {
        self.send(&MetadataRequest::default().with_topics(None)).unwrap().topics
    }

    fn produce_batch(&mut self, topic: &str, partition: i32, batch: Bytes) -> i64 {
        let request = produce_request(topic, [(partition, batch)]);
        let result = self.send_up_to(&request, WITH_NAMES).unwrap().responses.remove(0).partition_responses.remove(0);
        assert_eq!(result.error_code, 0, "{result:?}");
        result.base_offset
    }

    fn fetch(&mut self, topic: &str, partition: i32, mut offset: i64) -> Vec<(i64, String)> {
        let (mut all, mut scratch) = (Vec::new(), Vec::new());
        loop {
            let request = fetch_request(topic, [(partition, offset)]);
            let result = self.send_up_to(&request, WITH_NAMES).unwrap().responses.remove(0).partitions.remove(0);
            assert_eq!(result.error_code, 0, "{result:?}");
            let (bytes, before) = (result.records.unwrap(), offset);
            for batch in batches(&bytes).take_while(|batch| !matches!(batch, Err(BatchError::Truncated))) {
                let batch = batch.unwrap();
                batch.check_crc().unwrap();
                let records = batch.records(&mut scratch, 1 << 30).map(Result::unwrap);
                for record in records.filter(|record| record.offset >= before) {
                    all.push((record.offset, String::from_utf8_lossy(record.value.unwrap_or_default()).into_owned()));
                }
                offset = batch.header().next_offset();
            }
            if offset >= result.high_watermark {
                return all;
            }
            assert!(offset > before, "nothing at offset {offset}, below the high watermark {}", result.high_watermark);
        }
    }
}
