//! What the brokers' log directories hold.

use std::collections::BTreeMap;

use kafka_protocol::messages::DescribeLogDirsRequest;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use spool_protocol::text;

use super::topics::Topic;
use crate::cluster::{Cluster, Route};
use crate::error::ClientError;

impl Cluster {
    /// Asks each leader once for the bytes that it stores of its partitions.
    pub fn partition_sizes(&mut self, topic: &Topic) -> Result<BTreeMap<i32, i64>, ClientError> {
        let mut sizes = BTreeMap::new();
        for (leader, partitions) in topic.by_leader(topic.led_partitions())? {
            let asked = DescribableLogDirTopic::default().with_topic(text(&topic.name)).with_partitions(partitions);
            let request = DescribeLogDirsRequest::default().with_topics(Some(vec![asked]));
            let response = self.send(Route::Broker(leader), &request)?;
            let logs = response.results.iter().flat_map(|dir| &dir.topics).flat_map(|topic| &topic.partitions);
            sizes.extend(logs.filter(|log| !log.is_future_key).map(|log| (log.partition_index, log.partition_size)));
        }
        Ok(sizes)
    }

    /// Asks a broker once for the free space in each of its log directories. Older brokers report none.
    pub fn usable_bytes(&mut self, broker: i32) -> Result<Vec<u64>, ClientError> {
        let request = DescribeLogDirsRequest::default().with_topics(Some(Vec::new()));
        let directories = self.send(Route::Broker(broker), &request)?.results;
        Ok(directories.iter().filter_map(|directory| u64::try_from(directory.usable_bytes).ok()).collect())
    }
}
