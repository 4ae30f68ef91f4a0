//! Gates of the APIs that make, remove and describe topics.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::describe_topic_partitions_request::TopicRequest;
use kafka_protocol::messages::describe_topic_partitions_response::DescribeTopicPartitionsResponseTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::*;
use spool_metadata::Operation::{Alter, Create, Delete, Describe, DescribeConfigs};
use spool_metadata::ResourceType::Topic;
use spool_protocol::text;
use uuid::Uuid;

use super::{Access, TOPIC_DENIED, Verdict, amend, append, cluster, message, narrow, sift};

const FIRST_METADATA_WITH_NULL_NAME: i16 = 12;

fn denies_creation(access: &Access, name: &str) -> bool {
    !access.allows_on_cluster(Create) && access.denies(Create, Topic, name)
}

/// A hidden topic gets the same answer whether it exists or not, and is not created.
pub(super) fn metadata(access: &Access, request: &mut MetadataRequest) -> Verdict<MetadataResponse> {
    let denied = || MetadataResponseTopic::default().with_error_code(TOPIC_DENIED);
    let creates = request.allow_auto_topic_creation && access.auto_create_topics;
    let asked = request.topics.as_mut().filter(|topics| access.version > 0 || !topics.is_empty());
    let wants_all = asked.is_none();
    let refusals = asked.map_or_else(Vec::new, |topics| {
        sift(topics, |topic| {
            let name = topic.name.as_ref().filter(|_| topic.topic_id.is_nil())?;
            let is_denied = access.denies(Describe, Topic, name)
                || (creates && access.image.topic(name).is_none() && denies_creation(access, name));
            is_denied.then(|| denied().with_name(Some(name.clone())))
        })
    });
    // To the handler, an emptied list of version 0 means every topic.
    let wants_none = !wants_all && request.topics.as_ref().is_some_and(Vec::is_empty);
    amend(move |access, response: &mut MetadataResponse| {
        response.topics.retain_mut(|topic| match &topic.name {
            _ if wants_none => false,
            None => true,
            Some(name) if access.sees_topic(name) => {
                narrow(&mut topic.topic_authorized_operations, || access.operations(Topic, name));
                true
            }
            Some(_) => {
                let no_name = (access.version < FIRST_METADATA_WITH_NULL_NAME).then(TopicName::default);
                *topic = denied().with_topic_id(topic.topic_id).with_name(no_name);
                !wants_all
            }
        });
        response.topics.extend(refusals);
        narrow(&mut response.cluster_authorized_operations, || cluster::operations(access));
    })
}

/// The handler is given only visible names, so that neither a page's size nor its cursor tells of others.
pub(super) fn describe_partitions(
    access: &Access,
    request: &mut DescribeTopicPartitionsRequest,
) -> Verdict<DescribeTopicPartitionsResponse> {
    let first = request.cursor.as_ref().map(|cursor| cursor.topic_name.clone()).unwrap_or_default();
    // Any other cursor is the handler's to refuse.
    let cursor_is_valid = request.topics.is_empty() || request.topics.iter().any(|topic| topic.name == first);
    if request.topics.is_empty() {
        let visible = access.image.topics_from(&first).filter(|topic| access.sees_topic(&topic.name));
        request.topics = visible.map(|topic| TopicRequest::default().with_name(text(&topic.name))).collect();
    }
    let refusals = sift(&mut request.topics, |topic| {
        let denied = DescribeTopicPartitionsResponseTopic::default().with_error_code(TOPIC_DENIED);
        access.denies(Describe, Topic, &topic.name).then(|| denied.with_name(Some(topic.name.clone())))
    });
    if cursor_is_valid {
        request.topics.retain(|topic| topic.name >= first);
        if request.topics.iter().all(|topic| topic.name != first) {
            request.cursor = None;
        }
    }
    if request.topics.is_empty() {
        return Verdict::Refuse(DescribeTopicPartitionsResponse::default().with_topics(refusals));
    }
    amend(move |access, response: &mut DescribeTopicPartitionsResponse| {
        for topic in &mut response.topics {
            let Some(name) = &topic.name else { continue };
            narrow(&mut topic.topic_authorized_operations, || access.operations(Topic, name));
        }
        response.topics.extend(refusals);
    })
}

pub(super) fn create(access: &Access, request: &mut CreateTopicsRequest) -> Verdict<CreateTopicsResponse> {
    let refusals = sift(&mut request.topics, |topic| {
        let denied = CreatableTopicResult::default().with_error_code(TOPIC_DENIED);
        denies_creation(access, &topic.name)
            .then(|| denied.with_name(topic.name.clone()).with_error_message(message(TOPIC_DENIED)))
    });
    amend(move |access, response: &mut CreateTopicsResponse| {
        for topic in &mut response.topics {
            if topic.error_code == 0 && !access.allows(DescribeConfigs, Topic, &topic.name) {
                *topic = CreatableTopicResult::default()
                    .with_name(topic.name.clone())
                    .with_topic_id(topic.topic_id)
                    .with_error_message(None)
                    .with_topic_config_error_code(TOPIC_DENIED);
            }
        }
        response.topics.extend(refusals);
    })
}

pub(super) fn create_partitions(
    access: &Access,
    request: &mut CreatePartitionsRequest,
) -> Verdict<CreatePartitionsResponse> {
    let refusals = sift(&mut request.topics, |topic| {
        let denied = CreatePartitionsTopicResult::default().with_error_code(TOPIC_DENIED);
        access.denies(Alter, Topic, &topic.name).then(|| denied.with_name(topic.name.clone()))
    });
    append(refusals, |response| &mut response.results)
}

pub(super) fn delete(access: &Access, request: &mut DeleteTopicsRequest) -> Verdict<DeleteTopicsResponse> {
    if access.allows_on_cluster(Delete) {
        return Verdict::Pass;
    }
    let mut refusals = sift(&mut request.topic_names, |name| refuse_deletion(access, Some(name), Uuid::nil()));
    refusals.extend(sift(&mut request.topics, |topic| refuse_deletion(access, topic.name.as_ref(), topic.topic_id)));
    append(refusals, |response| &mut response.responses)
}

/// A topic that this broker does not know stops here, since the controller might know it and delete it.
fn refuse_deletion(access: &Access, name: Option<&TopicName>, id: Uuid) -> Option<DeletableTopicResult> {
    let known_name = || access.image.topic_by_id(id).map(|topic| text(&topic.name));
    let (code, shown_name) = match name.cloned().or_else(known_name) {
        None => (ResponseError::UnknownTopicId.code(), None),
        Some(found) if access.denies(Describe, Topic, &found) => (TOPIC_DENIED, name.cloned()),
        Some(found) if !access.denies(Delete, Topic, &found) => return None,
        Some(found) if access.image.topic(&found).is_some() => (TOPIC_DENIED, Some(found)),
        Some(found) => (ResponseError::UnknownTopicOrPartition.code(), Some(found)),
    };
    let result = DeletableTopicResult::default().with_name(shown_name).with_topic_id(id);
    Some(result.with_error_code(code).with_error_message(message(code)))
}
