//! DescribeGroups: the state and members of classic groups.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::{self, DescribedGroup};
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};
use spool_coordinators::groups::{ALL_OPERATIONS, Refusal};
use spool_metadata::{Operation, ResourceType};

use crate::api::authorization::{Access, GROUP_DENIED, Verdict, amend, narrow, sift};
use crate::api::{Api, Context};
use crate::coordinator::groups;

/// Before this version, an unknown group is described as dead, with no error (KIP-1043).
const FIRST_VERSION_WITH_GROUP_ID_NOT_FOUND: i16 = 6;

pub struct DescribeGroups;

impl Api for DescribeGroups {
    type Request = DescribeGroupsRequest;
    const VERSIONS: RangeInclusive<i16> = 0..=6;

    fn authorize(access: &Access, request: &mut DescribeGroupsRequest) -> Verdict<DescribeGroupsResponse> {
        let refusals = sift(&mut request.groups, |id| {
            let denied = describe_groups_response::DescribedGroup::default().with_error_code(GROUP_DENIED);
            access.denies(Operation::Describe, ResourceType::Group, id).then(|| denied.with_group_id(id.clone()))
        });
        amend(move |access, response: &mut DescribeGroupsResponse| {
            for group in &mut response.groups {
                narrow(&mut group.authorized_operations, || access.operations(ResourceType::Group, &group.group_id));
            }
            response.groups.extend(refusals);
        })
    }

    async fn handle(cx: &Context, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
        let mut described = Vec::new();
        for group_id in groups::without_repeats(request.groups, |id| id) {
            let id = group_id.clone();
            let outcome =
                groups::run(cx.coordinators(), &group_id, move |groups, _| groups.describe_classic(&id)).await;
            let mut group = outcome.unwrap_or_else(|refusal| refused(cx.version, refusal)).with_group_id(group_id);
            if request.include_authorized_operations && group.error_code == 0 {
                group.authorized_operations = ALL_OPERATIONS;
            }
            described.push(group);
        }
        DescribeGroupsResponse::default().with_groups(described)
    }
}

fn refused(version: i16, Refusal { error, message }: Refusal) -> DescribedGroup {
    let dead = DescribedGroup::default().with_group_state("Dead".into());
    match error {
        ResponseError::GroupIdNotFound if version < FIRST_VERSION_WITH_GROUP_ID_NOT_FOUND => dead,
        ResponseError::GroupIdNotFound => dead.with_error_code(error.code()).with_error_message(message),
        _ => DescribedGroup::default().with_error_code(error.code()),
    }
}
