//! ConsumerGroupDescribe: the state and members of groups under the consumer protocol.

use std::ops::RangeInclusive;

use kafka_protocol::messages::consumer_group_describe_response::{self, DescribedGroup};
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, GroupId};
use spool_coordinators::groups::{ALL_OPERATIONS, Refusal};
use spool_metadata::{Operation, ResourceType};

use crate::api::authorization::{Access, GROUP_DENIED, TOPIC_DENIED, Verdict, amend, message, narrow, sift};
use crate::api::{Api, Context};
use crate::coordinator::groups;

pub struct ConsumerGroupDescribe;

impl Api for ConsumerGroupDescribe {
    type Request = ConsumerGroupDescribeRequest;
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    fn authorize(
        access: &Access,
        request: &mut ConsumerGroupDescribeRequest,
    ) -> Verdict<ConsumerGroupDescribeResponse> {
        let refusal = |id: &GroupId, code| {
            let group = consumer_group_describe_response::DescribedGroup::default().with_group_id(id.clone());
            group.with_error_code(code).with_error_message(message(code))
        };
        let refusals = sift(&mut request.group_ids, |id| {
            access.denies(Operation::Describe, ResourceType::Group, id).then(|| refusal(id, GROUP_DENIED))
        });
        amend(move |access, response: &mut ConsumerGroupDescribeResponse| {
            for group in &mut response.groups {
                let assignments =
                    group.members.iter().flat_map(|member| [&member.assignment, &member.target_assignment]);
                // A topic that was deleted has no name.
                let names =
                    assignments.flat_map(|assignment| &assignment.topic_partitions).map(|topic| &topic.topic_name);
                if names
                    .filter(|name| !name.is_empty())
                    .any(|name| access.denies(Operation::Describe, ResourceType::Topic, name))
                {
                    *group = refusal(&group.group_id, TOPIC_DENIED);
                }
                group
                    .members
                    .iter_mut()
                    .for_each(|member| member.subscribed_topic_names.retain(|name| access.sees_topic(name)));
                narrow(&mut group.authorized_operations, || access.operations(ResourceType::Group, &group.group_id));
            }
            response.groups.extend(refusals);
        })
    }

    async fn handle(cx: &Context, request: ConsumerGroupDescribeRequest) -> ConsumerGroupDescribeResponse {
        let mut described = Vec::new();
        for group_id in groups::without_repeats(request.group_ids, |id| id) {
            let id = group_id.clone();
            let group = match groups::run(cx.coordinators(), &group_id, move |groups, _| groups.describe_consumer(&id))
                .await
            {
                Ok(group) if request.include_authorized_operations => group.with_authorized_operations(ALL_OPERATIONS),
                Ok(group) => group,
                Err(Refusal { error, message }) => {
                    DescribedGroup::default().with_error_code(error.code()).with_error_message(message)
                }
            };
            described.push(group.with_group_id(group_id));
        }
        ConsumerGroupDescribeResponse::default().with_groups(described)
    }
}
