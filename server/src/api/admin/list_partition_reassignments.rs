//! ListPartitionReassignments: the partitions that are on their way to other brokers.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};
use spool_metadata::{Operation, Topic};
use spool_protocol::text;

use crate::api::authorization::{Access, Verdict, denied, refuse_if};
use crate::api::common::broker_ids;
use crate::api::{Api, Context};

pub struct ListPartitionReassignments;

impl Api for ListPartitionReassignments {
    type Request = ListPartitionReassignmentsRequest;
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    fn authorize(
        access: &Access,
        _: &mut ListPartitionReassignmentsRequest,
    ) -> Verdict<ListPartitionReassignmentsResponse> {
        refuse_if(access.denies_on_cluster(Operation::Describe), || denied!(ListPartitionReassignmentsResponse))
    }

    async fn handle(cx: &Context, request: ListPartitionReassignmentsRequest) -> ListPartitionReassignmentsResponse {
        let image = cx.image();
        let topics = match request.topics {
            None => image.topics().filter_map(|topic| ongoing(topic, 0..topic.partitions.len() as i32)).collect(),
            Some(asked) => asked
                .into_iter()
                .filter_map(|asked| ongoing(image.topic(&asked.name)?, BTreeSet::from_iter(asked.partition_indexes)))
                .collect(),
        };
        ListPartitionReassignmentsResponse::default().with_error_message(None).with_topics(topics)
    }
}

fn ongoing(topic: &Topic, numbers: impl IntoIterator<Item = i32>) -> Option<OngoingTopicReassignment> {
    let describe = |number| {
        let partition = topic.partition(number).filter(|partition| partition.is_reassigning())?;
        let described = OngoingPartitionReassignment::default()
            .with_partition_index(number)
            .with_replicas(broker_ids(&partition.replicas))
            .with_adding_replicas(broker_ids(&partition.adding))
            .with_removing_replicas(broker_ids(&partition.removing));
        Some(described)
    };
    let partitions: Vec<_> = numbers.into_iter().filter_map(describe).collect();
    (!partitions.is_empty())
        .then(|| OngoingTopicReassignment::default().with_name(text(&topic.name)).with_partitions(partitions))
}
