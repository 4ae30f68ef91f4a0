//! Produce and Fetch requests for tests that look at the answers themselves, and a socket that does not wait for them.

use std::io::{Read, Write};
use std::net::TcpStream;

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, ProduceRequest};
use kafka_protocol::protocol::Request;
use spool_protocol::{decode_response, encode_request, text};

use super::PATIENCE;

/// The last version of Produce and of Fetch that names topics instead of giving their ids.
pub const WITH_NAMES: i16 = 12;

pub fn produce_request(topic: &str, batches: impl IntoIterator<Item = (i32, Bytes)>) -> ProduceRequest {
    let data = |(partition, batch)| PartitionProduceData::default().with_index(partition).with_records(Some(batch));
    let topic = TopicProduceData::default().with_name(text(topic));
    let topic = topic.with_partition_data(batches.into_iter().map(data).collect());
    ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(vec![topic])
}

/// Asks for up to 1 MiB from each partition and offset, without waiting.
pub fn fetch_request(topic: &str, positions: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
    let wanted = |(partition, offset)| {
        FetchPartition::default().with_partition(partition).with_fetch_offset(offset).with_partition_max_bytes(1 << 20)
    };
    let topic = FetchTopic::default().with_topic(text(topic));
    FetchRequest::default().with_topics(vec![topic.with_partitions(positions.into_iter().map(wanted).collect())])
}

pub struct Pipeline(pub TcpStream);

impl Pipeline {
    pub fn connect(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(stream)
    }

    pub fn send(&mut self, correlation_id: i32, version: i16, request: &impl Request) {
        self.0.write_all(&encode_request(correlation_id, "test", version, request).unwrap()).unwrap();
    }

    /// The next answer, with its correlation id.
    pub fn receive<R: Request>(&mut self, version: i16) -> (i32, R::Response) {
        let mut length = [0; 4];
        self.0.read_exact(&mut length).unwrap();
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.0.read_exact(&mut frame).unwrap();
        decode_response(frame.into(), version).unwrap()
    }

    pub fn expect_closed(mut self) {
        match self.0.read(&mut [0]) {
            Ok(count) => assert_eq!(count, 0, "the broker answered"),
            Err(error) => assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset),
        }
    }
}
