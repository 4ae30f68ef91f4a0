//! The things that requests about settings can name.

use std::collections::HashSet;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use spool_metadata::{ConfigChange, ConfigEdit, ConfigOwner, Draft, Image, Refusal};
use spool_protocol::codes::resource::{BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP, TOPIC};

use crate::api::Context;
use crate::api::common::{distinct, invalid_request, no_such_topic};

/// These have settings of their own in Kafka, and none in Spool.
pub(super) const WITHOUT_SETTINGS: [i8; 3] = [BROKER_LOGGER, CLIENT_METRICS, GROUP];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Resource {
    pub kind: i8,
    pub name: StrBytes,
}

/// A resource and its requested edits. An edit is an error if its operation is unknown or its value is missing.
pub(super) type Alteration = (Resource, Vec<(StrBytes, Result<ConfigEdit, Refusal>)>);

impl Resource {
    pub fn owner(&self, image: &Image, node_id: i32) -> Result<ConfigOwner, Refusal> {
        let name = self.name.as_str();
        match self.kind {
            TOPIC => image.topic(name).map(|topic| ConfigOwner::Topic(topic.id)).ok_or_else(|| no_such_topic(name)),
            BROKER if name.is_empty() => Ok(ConfigOwner::Cluster),
            BROKER if name == node_id.to_string() => Ok(ConfigOwner::Broker(node_id)),
            BROKER => Err(invalid_request(format!(
                "Unexpected broker id, expected {node_id} or empty string, but received {name:.300}"
            ))),
            kind if WITHOUT_SETTINGS.contains(&kind) => {
                Err(invalid_request("Only topics and brokers have settings in Spool."))
            }
            kind => Err(invalid_request(format!("Unknown resource type {kind}"))),
        }
    }
}

pub(super) fn required(name: &str, value: Option<&str>) -> Result<String, Refusal> {
    value.map(str::to_owned).ok_or_else(|| invalid_request(format!("Null value not supported for : {name:.300}")))
}

/// Serves both kinds of AlterConfigs. Each resource is changed whole or not at all.
pub(super) async fn alter(
    cx: &Context,
    asked: Vec<Alteration>,
    replace_all: bool,
    validate_only: bool,
) -> Vec<(Resource, Result<(), Refusal>)> {
    let asked = distinct(asked, |(resource, _)| resource.clone(), "Each resource must appear at most once.");
    let resources: Vec<Resource> = asked.iter().map(|((resource, _), _)| resource.clone()).collect();
    let changes = asked.into_iter().map(|((resource, edits), once)| {
        once?;
        if edits.iter().map(|(name, _)| name).collect::<HashSet<_>>().len() < edits.len() {
            return Err(invalid_request("Error due to duplicate config keys"));
        }
        let edits: Result<_, Refusal> = edits.into_iter().map(|(name, edit)| Ok((name.to_string(), edit?))).collect();
        Ok((resource, ConfigChange { replace_all, edits: edits? }))
    });
    let node_id = cx.settings().node_id;
    let change = move |draft: &mut Draft, (resource, change): (Resource, ConfigChange)| {
        if resource.kind == TOPIC && draft.image().topic(&resource.name).is_none() {
            let message = format!("The topic '{:.300}' does not exist.", resource.name.as_str());
            return Err(Refusal::new(ResponseError::UnknownTopicOrPartition, message));
        }
        draft.alter_configs(resource.owner(draft.image(), node_id)?, change)
    };
    let outcomes = cx.controller().change_each(changes.collect(), validate_only, change).await;
    resources.into_iter().zip(outcomes).collect()
}
