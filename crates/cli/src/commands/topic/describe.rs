//! `spool topic describe`.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use anyhow::Result;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeLogDirsRequest};
use serde::Serialize;
use spool_client::{ClientError, Cluster, Position, Route, Topic};
use spool_protocol::codes::resource;
use spool_protocol::{only, text};
use spool_text::output::{Table, counted, listed, note, or_dash, size};

use super::replication_factor;

/// The source of a setting that was made for the topic itself.
const TOPIC_CONFIG_SOURCE: i8 = 1;

#[derive(Serialize)]
pub struct Description {
    name: String,
    internal: bool,
    replication_factor: usize,
    /// Absent if the user may not see them.
    configs: Option<BTreeMap<String, Option<String>>>,
    partitions: Vec<PartitionDescription>,
}

/// A partition without a leader has no offsets and no size.
#[derive(Serialize)]
struct PartitionDescription {
    partition: i32,
    leader: Option<i32>,
    replicas: Vec<i32>,
    isr: Vec<i32>,
    start_offset: Option<i64>,
    end_offset: Option<i64>,
    size_bytes: Option<i64>,
}

pub fn describe(cluster: &mut Cluster, name: &str, all_configs: bool) -> Result<Description> {
    let topic = cluster.topic(name)?;
    let starts = cluster.list_offsets(name, topic.led_partitions(), Position::Earliest)?;
    let ends = cluster.list_offsets(name, topic.led_partitions(), Position::Latest)?;
    let sizes = leader_sizes(cluster, &topic)?;
    let configs = match configs(cluster, name, all_configs) {
        Err(error) if error.code() == Some(ResponseError::TopicAuthorizationFailed) => {
            note("The settings are left out, since no ACL gives your user describe-configs on this topic.");
            None
        }
        outcome => Some(outcome?),
    };
    Ok(Description {
        internal: topic.is_internal,
        replication_factor: replication_factor(&topic),
        configs,
        name: topic.name,
        partitions: (topic.partitions.into_iter())
            .map(|partition| PartitionDescription {
                partition: partition.index,
                leader: partition.leader,
                replicas: partition.replicas,
                isr: partition.in_sync_replicas,
                start_offset: starts.get(&partition.index).copied(),
                end_offset: ends.get(&partition.index).copied(),
                size_bytes: sizes.get(&partition.index).copied(),
            })
            .collect(),
    })
}

/// The topic's own settings, and on request those that it inherits.
pub fn configs(
    cluster: &mut Cluster,
    name: &str,
    with_defaults: bool,
) -> Result<BTreeMap<String, Option<String>>, ClientError> {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(resource::TOPIC)
        .with_resource_name(text(name))
        .with_configuration_keys(None);
    let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
    cluster.retry(|cluster| {
        let response = cluster.send(Route::Any, &request)?;
        let result = only(&response.results)?;
        ClientError::check(result.error_code, result.error_message.as_deref())?;
        let shown = result.configs.iter().filter(|config| with_defaults || config.config_source == TOPIC_CONFIG_SOURCE);
        Ok(shown.map(|config| (config.name.to_string(), config.value.as_deref().map(str::to_owned))).collect())
    })
}

fn leader_sizes(cluster: &mut Cluster, topic: &Topic) -> Result<BTreeMap<i32, i64>, ClientError> {
    let mut sizes = BTreeMap::new();
    for (leader, partitions) in topic.by_leader(topic.led_partitions())? {
        let asked = DescribableLogDirTopic::default().with_topic(text(&topic.name)).with_partitions(partitions);
        let request = DescribeLogDirsRequest::default().with_topics(Some(vec![asked]));
        let response = cluster.send(Route::Broker(leader), &request)?;
        let logs = response.results.iter().flat_map(|dir| &dir.topics).flat_map(|topic| &topic.partitions);
        sizes.extend(logs.filter(|log| !log.is_future_key).map(|log| (log.partition_index, log.partition_size)));
    }
    Ok(sizes)
}

impl Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = size(self.partitions.iter().filter_map(|partition| partition.size_bytes).sum());
        let partitions = counted(self.partitions.len(), "partition");
        writeln!(f, "Topic {}: {partitions}, replication factor {}, {total}\n", self.name, self.replication_factor)?;
        if let Some(configs) = self.configs.as_ref().filter(|configs| !configs.is_empty()) {
            let rows = configs.iter().map(|(key, value)| [key.clone(), or_dash(value.as_ref())]);
            writeln!(f, "{}", Table::new(["SETTING", "VALUE"], rows))?;
        }
        let rows = self.partitions.iter().map(|partition| {
            [
                partition.partition.to_string(),
                or_dash(partition.leader),
                listed(&partition.replicas),
                listed(&partition.isr),
                or_dash(partition.start_offset),
                or_dash(partition.end_offset),
                or_dash(partition.size_bytes.map(size)),
            ]
        });
        Table::new([">PARTITION", ">LEADER", "REPLICAS", "ISR", ">START", ">END", ">SIZE"], rows).fmt(f)
    }
}
