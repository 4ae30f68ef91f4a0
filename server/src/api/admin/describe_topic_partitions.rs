//! DescribeTopicPartitions: topics in order of name, a page of partitions at a time (KIP-966).

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_topic_partitions_request::TopicRequest;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as DescribedPartition, DescribeTopicPartitionsResponseTopic,
    DescribeTopicPartitionsResponseTopic as DescribedTopic,
};
use kafka_protocol::messages::{DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};
use spool_metadata::{Operation, ResourceType, Topic, is_internal_topic};
use spool_protocol::text;

use crate::api::authorization::{Access, TOPIC_DENIED, Verdict, amend, narrow, sift};
use crate::api::common::{TOPIC_OPERATIONS, broker_ids, no_such_topic};
use crate::api::listener_view::ListenerView;
use crate::api::{Api, Context};

pub struct DescribeTopicPartitions;

impl Api for DescribeTopicPartitions {
    type Request = DescribeTopicPartitionsRequest;
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    /// The handler gets only authorized topics, so that neither a page's size nor its cursor reveals the others.
    fn authorize(
        access: &Access,
        request: &mut DescribeTopicPartitionsRequest,
    ) -> Verdict<DescribeTopicPartitionsResponse> {
        let first = request.cursor.as_ref().map(|cursor| cursor.topic_name.clone()).unwrap_or_default();
        // An invalid cursor is left for the handler to reject.
        let cursor_is_valid = request.topics.is_empty() || request.topics.iter().any(|topic| topic.name == first);
        if request.topics.is_empty() {
            let visible = access.image.topics_from(&first).filter(|topic| access.sees_topic(&topic.name));
            request.topics = visible.map(|topic| TopicRequest::default().with_name(text(&topic.name))).collect();
        }
        let refusals = sift(&mut request.topics, |topic| {
            let denied = DescribeTopicPartitionsResponseTopic::default().with_error_code(TOPIC_DENIED);
            access
                .denies(Operation::Describe, ResourceType::Topic, &topic.name)
                .then(|| denied.with_name(Some(topic.name.clone())))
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
                narrow(&mut topic.topic_authorized_operations, || access.operations(ResourceType::Topic, name));
            }
            response.topics.extend(refusals);
        })
    }

    async fn handle(cx: &Context, request: DescribeTopicPartitionsRequest) -> DescribeTopicPartitionsResponse {
        let mut response = DescribeTopicPartitionsResponse::default();
        let named = |name: &str| DescribedTopic::default().with_name(Some(text(name)));
        let asked: BTreeSet<&str> = request.topics.iter().map(|topic| topic.name.as_str()).collect();
        let cursor = request.cursor.as_ref().map(|cursor| (cursor.topic_name.as_str(), cursor.partition_index));
        if cursor.is_some_and(|(name, partition)| partition < 0 || !(asked.is_empty() || asked.contains(name))) {
            let refuse = |name| named(name).with_error_code(ResponseError::InvalidRequest.code());
            return response.with_topics(asked.into_iter().map(refuse).collect());
        }

        let (image, (first_name, first_partition)) = (cx.image(), cursor.unwrap_or(("", 0)));
        let names: Vec<&str> = if asked.is_empty() {
            image.topics_from(first_name).map(|topic| topic.name.as_str()).collect()
        } else {
            asked.range(first_name..).copied().collect()
        };
        let mut room =
            cx.settings().max_request_partition_size_limit.min(request.response_partition_limit.max(1) as usize);
        for name in names {
            let Some(topic) = image.topic(name) else {
                let unknown = named(name).with_error_code(no_such_topic(name).code());
                response.topics.push(unknown.with_topic_authorized_operations(TOPIC_OPERATIONS));
                continue;
            };
            let count = topic.partitions.len();
            let start = if name == first_name { count.min(first_partition as usize) } else { 0 };
            let end = count.min(start + room);
            if room > 0 {
                response.topics.push(describe(&ListenerView::of(cx), topic, start..end));
            }
            if end < count {
                response.next_cursor =
                    Some(Cursor::default().with_topic_name(text(name)).with_partition_index(end as i32));
                break;
            }
            room -= end - start;
        }
        response
    }
}

fn describe(view: &ListenerView, topic: &Topic, page: Range<usize>) -> DescribedTopic {
    let partitions = page.map(|index| {
        let partition = &topic.partitions[index];
        DescribedPartition::default()
            .with_partition_index(index as i32)
            .with_leader_id(view.leader(partition))
            .with_leader_epoch(partition.leader_epoch)
            .with_replica_nodes(broker_ids(&partition.replicas))
            .with_isr_nodes(broker_ids(&partition.isr))
            .with_eligible_leader_replicas(Some(broker_ids(&partition.eligible)))
            .with_last_known_elr(Some(Vec::new()))
            .with_offline_replicas(view.offline(partition))
    });
    DescribedTopic::default()
        .with_name(Some(text(&topic.name)))
        .with_topic_id(topic.id)
        .with_is_internal(is_internal_topic(&topic.name))
        .with_partitions(partitions.collect())
        .with_topic_authorized_operations(TOPIC_OPERATIONS)
}
