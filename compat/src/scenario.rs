//! What every real client has to do. Its answers are checked against what the broker holds.

use std::process::Command;

use anyhow::{Result, ensure};
use spool_client::{Cluster, NewTopic};
use spool_records::{Codec, Header};

use crate::client::Client;
use crate::{Broker, StoredTopic};

const TOPIC: &str = "orders";
const GROUP: &str = "billing";
const PARTITIONS: i32 = 3;
const RECORDS_PER_ROUND: usize = 30;

type Step = fn(&mut Run) -> Result<()>;

/// Runs the scenario with the client that `command` starts, and returns a summary of what it did.
pub fn check_client(broker: &Broker, command: Command) -> Result<String> {
    let mut client = Client::start(command, broker.address())?;
    let mut cluster = broker.cluster()?;
    if client.can("admin") {
        client.order(&format!("create {TOPIC} {PARTITIONS}"))?;
    } else {
        cluster.create_topic(&NewTopic { name: TOPIC.into(), partitions: Some(PARTITIONS), ..NewTopic::default() })?;
    }
    client.expect(&format!("partitions {TOPIC}"), PARTITIONS)?;

    let stored = StoredTopic::new(broker, TOPIC, PARTITIONS)?;
    let mut run = Run { client, cluster, stored, produced: Vec::new(), consumed: 0 };
    let codecs: Vec<_> = Codec::ALL.into_iter().filter(|codec| run.client.can(&codec.to_string())).collect();
    ensure!(codecs.len() > 1, "the client names no codec");
    codecs.iter().try_for_each(|codec| run.produce(*codec))?;
    run.consume()?;
    run.produce(Codec::None)?;
    run.consume()?;

    let codecs: Vec<_> = codecs.iter().map(Codec::to_string).collect();
    let mut summary = format!("produce ({}), group", codecs.join(" "));
    let extras: [(_, Step); 3] = [("read", Run::read), ("offsets", Run::manage_offsets), ("admin", Run::administer)];
    for (ability, check) in extras {
        if run.client.can(ability) {
            check(&mut run)?;
            summary += &format!(", {ability}");
        }
    }
    Ok(summary)
}

struct Run {
    client: Client,
    cluster: Cluster,
    stored: StoredTopic,
    /// Each record as `KEY=VALUE`.
    produced: Vec<String>,
    consumed: usize,
}

impl Run {
    fn produce(&mut self, codec: Codec) -> Result<()> {
        // librdkafka sends a batch uncompressed unless compressing shrinks it.
        let record = |number| format!("key-{}={number}-{}", number % 11, "abc".repeat(100));
        let records: Vec<_> = (self.produced.len()..).take(RECORDS_PER_ROUND).map(record).collect();
        self.client.order(&format!("produce {TOPIC} {codec} {}", records.join(" ")))?;
        self.produced.extend(records);

        let batches = self.stored.new_batches()?;
        let count: i32 = batches.iter().map(Header::record_count).sum();
        ensure!(count as usize == RECORDS_PER_ROUND, "{count} of {RECORDS_PER_ROUND} {codec} records were stored");
        let codecs: Vec<_> = batches.iter().map(Header::codec).collect();
        ensure!(codecs.iter().all(|stored| *stored == codec), "{codec} batches were stored as {codecs:?}");
        Ok(())
    }

    /// A new member must get exactly what the last one left.
    fn consume(&mut self) -> Result<()> {
        let unread = &self.produced[self.consumed..];
        let received = self.client.order(&format!("consume {TOPIC} {GROUP} {}", unread.len()))?;
        same_records(received, unread)?;
        self.consumed = self.produced.len();
        self.expect_committed(self.consumed)
    }

    fn expect_committed(&mut self, expected: usize) -> Result<()> {
        let committed = self.cluster.committed_offsets(GROUP)?;
        let total: i64 = committed.values().flat_map(|partitions| partitions.values()).sum();
        ensure!(total as usize == expected, "the group committed {committed:?}, which is not {expected} in all");
        Ok(())
    }

    fn read(&mut self) -> Result<()> {
        same_records(self.client.order(&format!("read {TOPIC} {}", self.produced.len()))?, &self.produced)
    }

    fn manage_offsets(&mut self) -> Result<()> {
        self.client.expect(&format!("end {TOPIC}"), self.produced.len())?;
        self.client.expect(&format!("committed {GROUP}"), self.consumed)?;
        self.client.order(&format!("rewind {GROUP} {TOPIC}"))?;
        self.expect_committed(0)
    }

    fn administer(&mut self) -> Result<()> {
        let groups = self.client.order("groups")?;
        ensure!(groups.iter().any(|group| group == GROUP), "the groups are {groups:?}");

        self.client.order(&format!("set {TOPIC} retention.ms 3600000"))?;
        self.client.expect(&format!("get {TOPIC} retention.ms"), 3_600_000)?;

        self.client.order(&format!("grow {TOPIC} 5"))?;
        let partitions = self.cluster.topic(TOPIC)?.partitions.len();
        ensure!(partitions == 5, "the topic has {partitions} partitions instead of 5");

        self.client.order(&format!("delete {TOPIC}"))?;
        ensure!(self.cluster.topics()?.iter().all(|topic| topic.name != TOPIC), "the topic was not deleted");
        Ok(())
    }
}

/// Order is promised only within a key, which a stable sort by key keeps.
fn same_records(mut received: Vec<String>, expected: &[String]) -> Result<()> {
    let mut expected = expected.to_vec();
    for records in [&mut received, &mut expected] {
        records.sort_by_cached_key(|record| record.split('=').next().map(str::to_owned));
    }
    ensure!(received.len() == expected.len(), "{} records came instead of {}", received.len(), expected.len());
    for (received, expected) in received.iter().zip(&expected) {
        ensure!(received == expected, "{received:.40} came instead of {expected:.40}");
    }
    Ok(())
}
