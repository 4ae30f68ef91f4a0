//! Fetches some partitions of one topic and keeps its place in each.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use spool_client::{ClientError, Cluster, Position, Route, Topic};
use spool_protocol::text;
use spool_records::{BatchError, batches};

use super::Arguments;
use super::printer::Printer;
use crate::commands::position::Place;

/// How long a poll waits for records, over all brokers.
const POLL_WAIT: Duration = Duration::from_millis(250);
const MAX_PARTITION_BYTES: i32 = 1 << 20;
const MAX_FETCH_BYTES: i32 = 8 << 20;
const MAX_DECOMPRESSED_BYTES: usize = 1 << 30;
/// Later versions name a topic by its id.
const FETCH_VERSION: i16 = 12;

pub struct Reader {
    cluster: Cluster,
    topic: Topic,
    printer: Printer,
    /// The next offset to print in each partition.
    positions: BTreeMap<i32, i64>,
    /// Where each partition ended when it was added, if reading is to stop there.
    ends: Option<BTreeMap<i32, i64>>,
    records_left: u64,
    polls: usize,
    scratch: Vec<u8>,
}

impl Reader {
    pub fn new(mut cluster: Cluster, arguments: &Arguments, printer: Printer) -> Result<Self> {
        Ok(Self {
            topic: cluster.topic(&arguments.topic)?,
            cluster,
            printer,
            positions: BTreeMap::new(),
            ends: arguments.exit_at_end.then(BTreeMap::new),
            records_left: arguments.max_records.unwrap_or(u64::MAX),
            polls: 0,
            scratch: Vec::new(),
        })
    }

    pub fn topic(&self) -> &Topic {
        &self.topic
    }

    pub fn refresh_topic(&mut self) -> Result<&Topic> {
        self.topic = self.cluster.topic(&self.topic.name)?;
        Ok(&self.topic)
    }

    pub fn positions(&self) -> &BTreeMap<i32, i64> {
        &self.positions
    }

    /// Starts on `partitions`, each at its `committed` offset or else at `start`.
    pub fn add(&mut self, partitions: &[i32], start: Place, committed: &BTreeMap<i32, i64>) -> Result<()> {
        let (resumed, fresh): (Vec<i32>, Vec<i32>) = partitions.iter().partition(|index| committed.contains_key(index));
        self.positions.extend(resumed.into_iter().map(|partition| (partition, committed[&partition])));
        self.positions.extend(start.resolve(&mut self.cluster, &self.topic.name, &fresh)?);
        if let Some(ends) = &mut self.ends {
            ends.extend(self.cluster.list_offsets(&self.topic.name, partitions.iter().copied(), Position::Latest)?);
        }
        Ok(())
    }

    pub fn release_all(&mut self) {
        self.positions.clear();
    }

    pub fn is_done(&self) -> bool {
        self.records_left == 0 || (self.ends.is_some() && self.unfinished().next().is_none())
    }

    fn end(&self, partition: i32) -> i64 {
        self.ends.as_ref().and_then(|ends| ends.get(&partition).copied()).unwrap_or(i64::MAX)
    }

    fn unfinished(&self) -> impl Iterator<Item = i32> {
        self.positions.iter().filter(|(partition, offset)| **offset < self.end(**partition)).map(|(index, _)| *index)
    }

    /// Fetches once from each leader and prints what came.
    pub fn poll(&mut self) -> Result<()> {
        let mut wanted: Vec<i32> = self.unfinished().collect();
        if wanted.is_empty() {
            std::thread::sleep(POLL_WAIT);
            return Ok(());
        }
        // A full response serves the first partitions only, so they take turns at the front.
        self.polls += 1;
        let front = self.polls % wanted.len();
        wanted.rotate_left(front);

        let mut is_retry = false;
        let fetched = self.cluster.retry(|cluster| {
            if std::mem::replace(&mut is_retry, true) {
                self.topic = cluster.topic(&self.topic.name)?;
            }
            fetch(cluster, &self.topic, &wanted, &self.positions)
        })?;
        for data in fetched {
            let partition = data.partition_index;
            let Some(&offset) = self.positions.get(&partition) else { continue };
            if data.error_code == ResponseError::OffsetOutOfRange.code() {
                self.positions.extend(Place::Offset(offset).resolve(
                    &mut self.cluster,
                    &self.topic.name,
                    &[partition],
                )?);
            } else {
                let next = self.print(partition, offset, &data.records.unwrap_or_default())?;
                self.positions.insert(partition, next);
            }
        }
        Ok(self.printer.flush()?)
    }

    /// Prints the records from offset `next` on, and returns the offset to go on at.
    fn print(&mut self, partition: i32, mut next: i64, log: &[u8]) -> Result<i64> {
        let end = self.end(partition);
        let damaged = |offset| format!("cannot read partition {partition} of {} at offset {offset}", self.topic.name);
        // A response may end within a batch, which the next one then starts with.
        for batch in batches(log).filter(|batch| !matches!(batch, Err(BatchError::Truncated))) {
            let batch = batch.and_then(|batch| batch.check_crc().map(|()| batch)).with_context(|| damaged(next))?;
            if !batch.header().is_control() {
                for record in batch.records(&mut self.scratch, MAX_DECOMPRESSED_BYTES) {
                    let record = record.with_context(|| damaged(next))?;
                    if record.offset < next {
                        continue;
                    }
                    if record.offset >= end || self.records_left == 0 {
                        return Ok(record.offset);
                    }
                    self.printer.print(&self.topic.name, partition, &record)?;
                    self.records_left -= 1;
                }
            }
            next = next.max(batch.header().next_offset());
        }
        Ok(next)
    }
}

fn fetch(
    cluster: &mut Cluster,
    topic: &Topic,
    partitions: &[i32],
    positions: &BTreeMap<i32, i64>,
) -> Result<Vec<PartitionData>, ClientError> {
    let leaders = topic.by_leader(partitions.iter().copied())?;
    let wait = POLL_WAIT.min(cluster.options().timeout / 2) / leaders.len() as u32;
    let mut fetched: Vec<PartitionData> = Vec::new();
    for (leader, led) in leaders {
        let partition = |index| {
            FetchPartition::default()
                .with_partition(index)
                .with_fetch_offset(positions[&index])
                .with_partition_max_bytes(MAX_PARTITION_BYTES)
        };
        let asked = FetchTopic::default()
            .with_topic(text(&topic.name))
            .with_partitions(led.into_iter().map(partition).collect());
        let request = FetchRequest::default()
            .with_max_wait_ms(wait.as_millis() as i32)
            .with_min_bytes(1)
            .with_max_bytes(MAX_FETCH_BYTES)
            .with_topics(vec![asked]);
        let response = cluster.send_up_to(Route::Broker(leader), &request, FETCH_VERSION)?;
        ClientError::check(response.error_code, None)?;
        fetched.extend(response.responses.into_iter().flat_map(|topic| topic.partitions));
    }
    for data in fetched.iter().filter(|data| data.error_code != ResponseError::OffsetOutOfRange.code()) {
        ClientError::check(data.error_code, None)?;
    }
    Ok(fetched)
}
