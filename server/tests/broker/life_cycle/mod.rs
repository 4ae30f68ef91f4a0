//! A record's life in a topic, from its admission until retention or compaction removes it.

mod admission;
mod compaction;
mod retention;

use std::path::PathBuf;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use spool_client::{ClientOptions, Cluster, Position};
use spool_records::{BatchBuilder, Codec};

use crate::support::{Broker, Requests, now_ms};

pub const BUSY_UPKEEP: [&str; 2] = ["log.retention.check.interval.ms=20", "log.cleaner.backoff.ms=20"];
const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;
const DAY_MS: i64 = 24 * HOUR_MS;

fn start(settings: &[&str]) -> Broker {
    Broker::start_with(&[&BUSY_UPKEEP, settings].concat())
}

/// A batch of records that are each written `key=value`. A key alone is a tombstone.
pub fn aged(age_ms: i64, records: &str) -> Bytes {
    let mut builder = BatchBuilder::new(Codec::None);
    for record in records.split(' ') {
        let (key, value) = record.split_once('=').map_or((record, None), |(key, value)| (key, Some(value)));
        builder.push(now_ms() - age_ms, Some(key.as_bytes()), value.map(str::as_bytes));
    }
    builder.finish().into()
}

/// A topic of one partition. It outlives restarts of its broker.
struct Topic {
    name: &'static str,
    directory: PathBuf,
}

impl Topic {
    fn create(broker: &Broker, name: &'static str, configs: &[(&str, &str)]) -> Self {
        let id = broker.connect().create_topic_with(name, 1, configs);
        Self { name, directory: broker.data_dir().join(format!("topics/{id}/0")) }
    }

    /// Produces each batch with timestamps as old as it says.
    fn write(&self, broker: &Broker, batches: &[(i64, &str)]) {
        let mut client = broker.connect();
        batches.iter().for_each(|&(age_ms, records)| _ = client.produce_batch(self.name, 0, aged(age_ms, records)));
    }

    fn offer(&self, broker: &Broker, batch: Bytes) -> PartitionProduceResponse {
        broker.connect().try_produce(self.name, 0, batch)
    }

    fn fetch_at(&self, broker: &Broker, offset: i64) -> PartitionData {
        broker.connect().try_fetch(self.name, 0, offset)
    }

    fn offset(&self, broker: &Broker, position: Position) -> i64 {
        let mut cluster = Cluster::connect(broker.address(), &ClientOptions::default()).unwrap();
        cluster.list_offsets(self.name, [0], position).unwrap()[&0]
    }

    fn start(&self, broker: &Broker) -> i64 {
        self.offset(broker, Position::Earliest)
    }

    /// The offsets of the records from `offset` on.
    fn offsets(&self, broker: &Broker, offset: i64) -> Vec<i64> {
        broker.connect().fetch(self.name, 0, offset).into_iter().map(|(offset, _)| offset).collect()
    }

    fn delete_before(&self, broker: &Broker, offset: i64) -> Result<i64, ResponseError> {
        broker.connect().delete_before(self.name, 0, offset)
    }

    fn files(&self) -> Vec<PathBuf> {
        std::fs::read_dir(&self.directory).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
    }

    /// The first offset of each segment file.
    fn segments(&self) -> Vec<i64> {
        let logs = self.files().into_iter().filter(|path| path.extension().unwrap() == "log");
        let base = |path: PathBuf| path.file_name()?.to_str()?.split('.').next()?.parse().ok();
        let mut bases: Vec<_> = logs.map(|path| base(path).unwrap()).collect();
        bases.sort_unstable();
        bases
    }

    /// Whether any of its files contains `text`.
    fn stores(&self, text: &str) -> bool {
        let holds = |bytes: Vec<u8>| bytes.windows(text.len()).any(|window| window == text.as_bytes());
        self.files().into_iter().any(|path| std::fs::read(path).is_ok_and(holds))
    }
}
