//! `spool topic alter`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args, value_parser};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{CreatePartitionsRequest, IncrementalAlterConfigsRequest};
use serde_json::json;
use spool_client::{ClientError, Cluster, Route};
use spool_protocol::codes::resource;
use spool_protocol::{only, text};
use spool_text::output::{Output, counted};

use crate::commands::parse_pair;

const SET: i8 = 0;
const DELETE: i8 = 1;

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
#[command(after_help = "Examples:
  spool topic alter orders --partitions 24
  spool topic alter orders --config retention.ms=3600000 --delete-config retention.bytes")]
pub struct Arguments {
    /// The topic's name
    topic: String,
    /// Grow to this many partitions. Keys may then map to other partitions than before
    #[arg(short, long, group = "change", value_name = "COUNT", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// Change a setting; may be repeated
    #[arg(short, long, group = "change", value_name = "KEY=VALUE", value_parser = parse_pair)]
    config: Vec<(String, String)>,
    /// Return a setting to the broker's default; may be repeated
    #[arg(short, long, group = "change", value_name = "KEY")]
    delete_config: Vec<String>,
}

pub fn run(cluster: &mut Cluster, output: Output, arguments: &Arguments) -> Result<()> {
    let name = &arguments.topic;
    let had = cluster.topic(name)?.partition_numbers().end;
    let count = arguments.partitions.unwrap_or(had);
    ensure!(count >= had, "the topic {name:?} has {had} partitions and can only gain more; create a new topic instead");

    // The two changes are separate requests. Trying both first keeps a mistake in one from leaving the other applied.
    for validate_only in [true, false] {
        let configured = alter_configs(cluster, arguments, validate_only);
        configured
            .and_then(|()| if count > had { grow(cluster, name, count, validate_only) } else { Ok(()) })
            .with_context(|| format!("cannot alter the topic {name:?}"))?;
    }

    let mut changes = Vec::from_iter(arguments.partitions.map(|_| counted(count as usize, "partition")));
    changes.extend(arguments.config.iter().map(|(key, value)| format!("{key}={value}")));
    changes.extend(arguments.delete_config.iter().map(|key| format!("the default {key}")));
    let set: BTreeMap<_, _> = arguments.config.iter().cloned().collect();
    output.print(
        &json!({ "name": name, "partitions": count, "set": set, "deleted": arguments.delete_config }),
        format_args!("Topic {name} now has {}.", changes.join(", ")),
    )
}

fn alter_configs(cluster: &mut Cluster, arguments: &Arguments, validate_only: bool) -> Result<(), ClientError> {
    let change = |key, operation| AlterableConfig::default().with_name(text(key)).with_config_operation(operation);
    let sets = arguments.config.iter().map(|(key, value)| change(key, SET).with_value(Some(text(value))));
    let deletes = arguments.delete_config.iter().map(|key| change(key, DELETE).with_value(None));
    let resource = AlterConfigsResource::default()
        .with_resource_type(resource::TOPIC)
        .with_resource_name(text(&arguments.topic))
        .with_configs(sets.chain(deletes).collect());
    if resource.configs.is_empty() {
        return Ok(());
    }
    let request =
        IncrementalAlterConfigsRequest::default().with_resources(vec![resource]).with_validate_only(validate_only);
    cluster.retry(|cluster| {
        let response = cluster.send(Route::Controller, &request)?;
        let result = only(&response.responses)?;
        ClientError::check(result.error_code, result.error_message.as_deref())
    })
}

fn grow(cluster: &mut Cluster, name: &str, count: i32, validate_only: bool) -> Result<(), ClientError> {
    let topic = CreatePartitionsTopic::default().with_name(text(name)).with_count(count).with_assignments(None);
    let request = CreatePartitionsRequest::default()
        .with_topics(vec![topic])
        .with_timeout_ms(cluster.request_timeout_ms())
        .with_validate_only(validate_only);
    cluster.retry(|cluster| {
        let response = cluster.send(Route::Controller, &request)?;
        let result = only(&response.results)?;
        ClientError::check(result.error_code, result.error_message.as_deref())
    })
}
