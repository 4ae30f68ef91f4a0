//! ListGroups: the groups that this broker coordinates.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::messages::{ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;
use spool_metadata::{Operation, ResourceType};

use crate::api::authorization::{Access, Verdict, amend};
use crate::api::{Api, Context};
use crate::coordinator::groups;

pub struct ListGroups;

impl Api for ListGroups {
    type Request = ListGroupsRequest;
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    fn authorize(access: &Access, _: &mut ListGroupsRequest) -> Verdict<ListGroupsResponse> {
        if access.allows_on_cluster(Operation::Describe) {
            return Verdict::Pass;
        }
        amend(|access, response: &mut ListGroupsResponse| {
            response.groups.retain(|group| access.allows(Operation::Describe, ResourceType::Group, &group.group_id));
        })
    }

    async fn handle(cx: &Context, request: ListGroupsRequest) -> ListGroupsResponse {
        let mut listed = match groups::list(cx.coordinators()).await {
            Ok(listed) => listed,
            Err(error) => return ListGroupsResponse::default().with_error_code(error.code()),
        };
        let (states, types) = (filter(&request.states_filter), filter(&request.types_filter));
        listed.retain(|group| states(&group.group_state) && types(&group.group_type));
        ListGroupsResponse::default().with_groups(listed)
    }
}

/// An empty filter lets everything pass. Case and surrounding spaces do not count.
fn filter(names: &[StrBytes]) -> impl Fn(&str) -> bool {
    let names: BTreeSet<_> = names.iter().map(|name| name.trim().to_ascii_lowercase()).collect();
    move |name| names.is_empty() || names.contains(&name.to_ascii_lowercase())
}
