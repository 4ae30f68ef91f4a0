//! Finds the topics that have fewer replicas than the brokers' settings call for.

use kafka_protocol::ResponseError;
use serde::Serialize;
use spool_client::{BrokerInfo, ClientError, Cluster, Topic};
use spool_protocol::codes::{OFFSETS_TOPIC, TRANSACTION_STATE_TOPIC};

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
    brokers: &[BrokerInfo],
    topics: &[Topic],
) -> Result<Vec<TooFewReplicas>, ClientError> {
    let up: Vec<i32> = brokers.iter().filter(|broker| broker.up).map(|broker| broker.id).collect();
    let factor_of =
        |topic: &Topic| topic.partitions.iter().map(|partition| partition.replicas.len()).min().unwrap_or(0);
    if topics.iter().all(|topic| factor_of(topic) >= up.len()) {
        return Ok(Vec::new());
    }
    let keys: Vec<_> = INTERNAL_KEYS.iter().map(|(_, key)| *key).chain([DEFAULT_KEY]).collect();
    let configs = match cluster.broker_configs(up[0], &keys) {
        Err(error) if error.code() == Some(ResponseError::ClusterAuthorizationFailed) => return Ok(Vec::new()),
        outcome => outcome?,
    };
    let short = topics.iter().filter_map(|topic| {
        let key = INTERNAL_KEYS.iter().find(|(name, _)| *name == topic.name).map_or(DEFAULT_KEY, |(_, key)| key);
        let setting: usize = configs.get(key)?.as_deref()?.parse().ok()?;
        let (replication_factor, expected) = (factor_of(topic), setting.min(up.len()));
        let (topic, is_internal) = (topic.name.clone(), topic.is_internal);
        (replication_factor < expected).then_some(TooFewReplicas { topic, is_internal, replication_factor, expected })
    });
    Ok(short.collect())
}
