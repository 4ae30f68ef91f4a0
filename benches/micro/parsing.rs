//! What a connection's shard does with a request before it hands it on.

use std::hint::black_box;

use bytes::Bytes;
use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, BenchmarkId, Criterion, Throughput};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, ProduceRequest};
use kafka_protocol::protocol::Request;
use spool_protocol::{RequestHead, decode_request, encode_request, text};
use spool_records::{Batch, Codec};

use crate::samples::{self, RECORDS_IN_16_KIB};

const VERSION: i16 = 12;

pub fn validation(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("validate");
    let decompressed_bytes = samples::batch(Codec::None, RECORDS_IN_16_KIB, 0).len();
    group.throughput(Throughput::Bytes(decompressed_bytes as u64));
    for codec in [Codec::None, Codec::Lz4, Codec::Snappy, Codec::Zstd, Codec::Gzip] {
        let (bytes, mut scratch) = (samples::batch(codec, RECORDS_IN_16_KIB, 0), Vec::new());
        group.bench_function(format!("{codec:?}").to_lowercase(), |bencher| {
            bencher
                .iter(|| Batch::parse(black_box(&bytes)).unwrap().validate(&mut scratch, decompressed_bytes).unwrap());
        });
    }
}

pub fn decoding(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("decode");
    let batch = Bytes::from(samples::batch(Codec::None, 10, 0));
    for partitions in [1, 512] {
        let data = |index| PartitionProduceData::default().with_index(index).with_records(Some(batch.clone()));
        let topic = TopicProduceData::default().with_name(text("topic"));
        let topic = topic.with_partition_data((0..partitions).map(data).collect());
        decode(&mut group, "produce", partitions, &ProduceRequest::default().with_topic_data(vec![topic]));
    }
    let wanted = (0..512).map(|index| FetchPartition::default().with_partition(index));
    let topic = FetchTopic::default().with_topic(text("topic")).with_partitions(wanted.collect());
    decode(&mut group, "fetch", 512, &FetchRequest::default().with_topics(vec![topic]));
}

fn decode<R: Request>(group: &mut BenchmarkGroup<'_, WallTime>, name: &str, partitions: i32, request: &R) {
    let frame = encode_request(1, "bench", VERSION, request).unwrap().slice(size_of::<i32>()..);
    group.throughput(Throughput::Elements(partitions as u64));
    group.bench_function(BenchmarkId::new(name, partitions), |bencher| {
        bencher.iter(|| {
            let head = RequestHead::parse(black_box(frame.clone())).unwrap();
            decode_request::<R>(head.body, head.version).unwrap()
        });
    });
}
