//! Finds the topics that have fewer replicas than the brokers' settings call for.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use serde::Serialize;
use spool_client::{ClientError, Cluster, Route, Topic};
use spool_protocol::codes::{OFFSETS_TOPIC, TRANSACTION_STATE_TOPIC, resource};
use spool_protocol::{only, text};

use super::survey::Broker;

const DEFAULT_KEY: &str = "default.replication.factor";
const INTERNAL_KEYS: [(&str, &str); 2] = [
    (OFFSETS_TOPIC, "offsets.topic.replication.factor"),
    (TRANSACTION_STATE_TOPIC, "transaction.state.log.replication.factor"),
];

#[derive(Serialize)]
pub struct TooFewReplicas {
    pub topic: String,
    pub is_internal: bool,
    /// The least among its partitions.
    pub replication_factor: usize,
    /// What the setting gives, or the number of brokers that are up if that is less.
    pub expected: usize,
}

/// Finds none for a user who may not read the brokers' settings.
pub fn too_few_replicas(
    cluster: &mut Cluster,
    brokers: &[Broker],
    topics: &[Topic],
) -> Result<Vec<TooFewReplicas>, ClientError> {
    let up: Vec<i32> = brokers.iter().filter(|broker| broker.up).map(|broker| broker.id).collect();
    let factor_of =
        |topic: &Topic| topic.partitions.iter().map(|partition| partition.replicas.len()).min().unwrap_or(0);
    if topics.iter().all(|topic| factor_of(topic) >= up.len()) {
        return Ok(Vec::new());
    }
    let keys = INTERNAL_KEYS.iter().map(|(_, key)| *key).chain([DEFAULT_KEY]);
    let resource = DescribeConfigsResource::default()
        .with_resource_type(resource::BROKER)
        .with_resource_name(text(&up[0].to_string()))
        .with_configuration_keys(Some(keys.map(text).collect()));
    let response =
        cluster.send(Route::Broker(up[0]), &DescribeConfigsRequest::default().with_resources(vec![resource]))?;
    let result = only(&response.results)?;
    if result.error_code == ResponseError::ClusterAuthorizationFailed.code() {
        return Ok(Vec::new());
    }
    ClientError::check(result.error_code, result.error_message.as_deref())?;
    let short = topics.iter().filter_map(|topic| {
        let key = INTERNAL_KEYS.iter().find(|(name, _)| *name == topic.name).map_or(DEFAULT_KEY, |(_, key)| key);
        let setting: usize =
            result.configs.iter().find(|config| *config.name == *key)?.value.as_deref()?.parse().ok()?;
        let (replication_factor, expected) = (factor_of(topic), setting.min(up.len()));
        let (topic, is_internal) = (topic.name.clone(), topic.is_internal);
        (replication_factor < expected).then_some(TooFewReplicas { topic, is_internal, replication_factor, expected })
    });
    Ok(short.collect())
}
