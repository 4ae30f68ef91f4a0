//! Looks at what a client left in a topic, without that client's help.

use std::collections::BTreeMap;

use anyhow::Result;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use spool_client::{ClientError, Connection};
use spool_protocol::{only, text};
use spool_records::{Header, batches};

use crate::Broker;

/// Later versions name topics by id.
const FETCH_VERSION: i16 = 12;

/// Follows the stored batches of one topic.
pub struct StoredTopic {
    connection: Connection,
    name: String,
    next_offsets: BTreeMap<i32, i64>,
}

impl StoredTopic {
    pub fn new(broker: &Broker, name: &str, partitions: i32) -> Result<Self> {
        let next_offsets = (0..partitions).map(|partition| (partition, 0)).collect();
        Ok(Self { connection: broker.connect()?, name: name.to_owned(), next_offsets })
    }

    /// The headers of the batches that were stored since the last call.
    pub fn new_batches(&mut self) -> Result<Vec<Header>> {
        let mut headers = Vec::new();
        for (&partition, next_offset) in &mut self.next_offsets {
            loop {
                let wanted = FetchPartition::default()
                    .with_partition(partition)
                    .with_fetch_offset(*next_offset)
                    .with_partition_max_bytes(i32::MAX);
                let topic = FetchTopic::default().with_topic(text(&self.name)).with_partitions(vec![wanted]);
                let request = FetchRequest::default().with_topics(vec![topic]);
                let response = self.connection.send_version(&request, FETCH_VERSION)?;
                let data = only(&only(&response.responses)?.partitions)?;
                ClientError::check(data.error_code, None)?;
                for batch in batches(data.records.as_deref().unwrap_or_default()) {
                    let batch = batch?;
                    batch.check_crc()?;
                    *next_offset = batch.header().next_offset();
                    headers.push(batch.header());
                }
                if *next_offset >= data.high_watermark {
                    break;
                }
            }
        }
        Ok(headers)
    }
}
