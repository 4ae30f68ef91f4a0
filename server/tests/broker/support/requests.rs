//! The requests that most tests need. Each panics unless it succeeds, but for those named `try_`.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::describe_producers_response::ProducerState;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{
    BrokerId, CreateTopicsRequest, DeleteRecordsRequest, DeleteTopicsRequest, DescribeProducersRequest, MetadataRequest,
};
use spool_client::Connection;
use spool_protocol::text;
use spool_records::{BatchError, batches};
use uuid::Uuid;

use super::{WITH_NAMES, batch_of, fetch_request, produce_request};

pub fn broker_ids(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}

/// With the broker's default number of replicas.
pub fn new_topic(name: &str, partitions: i32) -> CreatableTopic {
    CreatableTopic::default().with_name(text(name)).with_num_partitions(partitions).with_replication_factor(-1)
}

/// With every partition on these brokers, of which the first leads.
pub fn placed_topic(name: &str, partitions: i32, replicas: &[i32]) -> CreatableTopic {
    let assignment = CreatableReplicaAssignment::default().with_broker_ids(broker_ids(replicas));
    let assignments = (0..partitions).map(|index| assignment.clone().with_partition_index(index));
    new_topic(name, -1).with_assignments(assignments.collect())
}

pub trait Requests {
    fn create(&mut self, topic: CreatableTopic, configs: &[(&str, &str)]) -> Uuid;

    fn create_topic_with(&mut self, name: &str, partitions: i32, configs: &[(&str, &str)]) -> Uuid {
        self.create(new_topic(name, partitions), configs)
    }

    fn create_topic(&mut self, name: &str, partitions: i32) -> Uuid {
        self.create_topic_with(name, partitions, &[])
    }

    fn delete_topic(&mut self, name: &str);

    /// Returns the partition's new start.
    fn delete_before(&mut self, topic: &str, partition: i32, offset: i64) -> Result<i64, ResponseError>;

    /// Every topic, in order of name.
    fn topics(&mut self) -> Vec<MetadataResponseTopic>;

    fn topic_names(&mut self) -> Vec<String> {
        self.topics().into_iter().map(|topic| topic.name.unwrap().to_string()).collect()
    }

    /// Those that the partition remembers.
    fn producers(&mut self, topic: &str, partition: i32) -> Vec<ProducerState>;

    /// Sends with `acks=all`.
    fn try_produce(&mut self, topic: &str, partition: i32, batch: Bytes) -> PartitionProduceResponse;

    /// Returns the first offset.
    fn produce_batch(&mut self, topic: &str, partition: i32, batch: Bytes) -> i64 {
        let result = self.try_produce(topic, partition, batch);
        assert_eq!(result.error_code, 0, "{result:?}");
        result.base_offset
    }

    fn produce(&mut self, topic: &str, partition: i32, values: &[impl AsRef<[u8]>]) -> i64 {
        self.produce_batch(topic, partition, batch_of(values))
    }

    /// Asks once, without waiting.
    fn try_fetch(&mut self, topic: &str, partition: i32, offset: i64) -> PartitionData;

    /// The offset and value of every record from `offset` to the partition's end.
    fn fetch(&mut self, topic: &str, partition: i32, offset: i64) -> Vec<(i64, String)> {
        self.fetch_if_served(topic, partition, offset).expect("the fetch has no error code")
    }

    fn fetch_if_served(&mut self, topic: &str, partition: i32, offset: i64) -> Result<Vec<(i64, String)>, i16>;
}

impl Requests for Connection {
    fn create(&mut self, topic: CreatableTopic, configs: &[(&str, &str)]) -> Uuid {
        let configs = configs
            .iter()
            .map(|(name, value)| CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value))));
        let topic = topic.with_configs(configs.collect());
        let result = self.send(&CreateTopicsRequest::default().with_topics(vec![topic])).unwrap().topics.remove(0);
        assert_eq!(result.error_code, 0, "{result:?}");
        result.topic_id
    }

    fn delete_before(&mut self, topic: &str, partition: i32, offset: i64) -> Result<i64, ResponseError> {
        let partition = DeleteRecordsPartition::default().with_partition_index(partition).with_offset(offset);
        let topic = DeleteRecordsTopic::default().with_name(text(topic)).with_partitions(vec![partition]);
        let request = DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(50_000);
        let result = self.send(&request).unwrap().topics.remove(0).partitions.remove(0);
        ResponseError::try_from_code(result.error_code).map_or(Ok(result.low_watermark), Err)
    }

    fn delete_topic(&mut self, name: &str) {
        let response =
            self.send_version(&DeleteTopicsRequest::default().with_topic_names(vec![text(name)]), 5).unwrap();
        assert_eq!(response.responses[0].error_code, 0, "{response:?}");
    }

    fn topics(&mut self) -> Vec<MetadataResponseTopic> {
        self.send(&MetadataRequest::default().with_topics(None)).unwrap().topics
    }

    fn producers(&mut self, topic: &str, partition: i32) -> Vec<ProducerState> {
        let topic = TopicRequest::default().with_name(text(topic)).with_partition_indexes(vec![partition]);
        let request = DescribeProducersRequest::default().with_topics(vec![topic]);
        let result = self.send(&request).unwrap().topics.remove(0).partitions.remove(0);
        assert_eq!(result.error_code, 0, "{result:?}");
        result.active_producers
    }

    fn try_produce(&mut self, topic: &str, partition: i32, batch: Bytes) -> PartitionProduceResponse {
        let request = produce_request(topic, [(partition, batch)]);
        self.send_up_to(&request, WITH_NAMES).unwrap().responses.remove(0).partition_responses.remove(0)
    }

    fn try_fetch(&mut self, topic: &str, partition: i32, offset: i64) -> PartitionData {
        let request = fetch_request(topic, [(partition, offset)]);
        self.send_up_to(&request, WITH_NAMES).unwrap().responses.remove(0).partitions.remove(0)
    }

    fn fetch_if_served(&mut self, topic: &str, partition: i32, mut offset: i64) -> Result<Vec<(i64, String)>, i16> {
        let (mut all, mut scratch) = (Vec::new(), Vec::new());
        loop {
            let result = self.try_fetch(topic, partition, offset);
            if result.error_code != 0 {
                return Err(result.error_code);
            }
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
                return Ok(all);
            }
            assert!(offset > before, "nothing at offset {offset}, below the high watermark {}", result.high_watermark);
        }
    }
}
