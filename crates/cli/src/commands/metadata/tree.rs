//! Looks up each path with the admin calls that describe it.

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};
use spool_client::{ClientError, Cluster, ClusterDescription, Topic};

pub struct Entry {
    pub value: Option<Value>,
    pub children: Vec<String>,
}

fn branch(children: impl IntoIterator<Item = impl ToString>) -> Option<Entry> {
    Some(Entry { value: None, children: children.into_iter().map(|name| name.to_string()).collect() })
}

fn with_value(value: Value, children: &[&str]) -> Option<Entry> {
    branch(children).map(|entry| Entry { value: Some(value), ..entry })
}

/// `None` if there is no such path.
pub fn look_up(cluster: &mut Cluster, path: &[&str]) -> Result<Option<Entry>> {
    Ok(match path {
        [] => branch(["brokers", "cluster", "config", "consumers", "controller"]),
        ["brokers"] => branch(["ids", "topics"]),
        ["brokers", "ids", rest @ ..] => broker(&cluster.describe_cluster()?, rest),
        ["brokers" | "config", "topics"] => branch(cluster.topics()?.into_iter().map(|topic| topic.name)),
        ["brokers", "topics", name, rest @ ..] => find_topic(cluster, name)?.and_then(|topic| partitions(&topic, rest)),
        ["cluster"] => branch(["id"]),
        ["cluster", "id"] => with_value(json!({ "id": cluster.describe_cluster()?.cluster_id }), &[]),
        ["config"] => branch(["topics"]),
        ["config", "topics", name] if find_topic(cluster, name)?.is_some() => {
            with_value(json!({ "config": cluster.topic_configs(name, false)? }), &[])
        }
        ["consumers"] => branch(cluster.list_groups()?.into_iter().map(|group| group.name)),
        ["consumers", name, rest @ ..] => consumers(cluster, name, rest)?,
        ["controller"] => {
            let quorum = cluster.retry(Cluster::describe_quorum).context("the cluster has no controller")?;
            let voters: Vec<_> = quorum.voters.iter().map(|voter| voter.id).collect();
            with_value(json!({ "brokerid": quorum.leader, "epoch": quorum.epoch, "voters": voters }), &[])
        }
        _ => None,
    })
}

/// As in ZooKeeper, a broker has an entry only while it is up.
fn broker(members: &ClusterDescription, path: &[&str]) -> Option<Entry> {
    match path {
        [] => branch(members.brokers.iter().filter(|broker| broker.up).map(|broker| broker.id)),
        [id] => {
            let broker = members.broker(id.parse().ok()?).filter(|broker| broker.up)?;
            with_value(json!({ "host": broker.host, "port": broker.port, "rack": broker.rack }), &[])
        }
        _ => None,
    }
}

fn find_topic(cluster: &mut Cluster, name: &str) -> Result<Option<Topic>, ClientError> {
    match cluster.topic(name) {
        Err(ClientError::UnknownTopic(_)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn partitions(topic: &Topic, path: &[&str]) -> Option<Entry> {
    let partition = |number: &str| topic.partitions.get(number.parse::<usize>().ok()?);
    match path {
        [] => {
            let replicas: Map<_, _> =
                topic.partitions.iter().map(|one| (one.index.to_string(), json!(one.replicas))).collect();
            with_value(json!({ "topic_id": topic.id, "partitions": replicas }), &["partitions"])
        }
        ["partitions"] => branch(topic.partition_numbers()),
        ["partitions", number] => partition(number).and(branch(["state"])),
        ["partitions", number, "state"] => {
            let state = partition(number)?;
            with_value(json!({ "leader": state.leader.unwrap_or(-1), "isr": state.in_sync_replicas }), &[])
        }
        _ => None,
    }
}

fn consumers(cluster: &mut Cluster, name: &str, path: &[&str]) -> Result<Option<Entry>> {
    let Some(group) = cluster.describe_group(name)? else { return Ok(None) };
    Ok(match path {
        [] => with_value(json!({ "state": group.state, "protocol": group.protocol }), &["ids", "offsets"]),
        ["ids"] => branch(group.members.iter().map(|member| &member.id)),
        ["ids", id] => group.members.iter().find(|member| member.id == *id).and_then(|one| with_value(json!(one), &[])),
        ["offsets"] => branch(cluster.committed_offsets(name)?.keys()),
        ["offsets", topic, rest @ ..] => cluster.committed_offsets(name)?.get(*topic).and_then(|offsets| match rest {
            [] => branch(offsets.keys()).map(|entry| Entry { value: Some(json!(offsets)), ..entry }),
            [partition] => with_value(json!(offsets.get(&partition.parse().ok()?)?), &[]),
            _ => None,
        }),
        _ => None,
    })
}
