//! DescribeAcls.

use std::ops::RangeInclusive;

use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{DescribeAclsRequest, DescribeAclsResponse};
use spool_metadata::{Acl, Operation};
use spool_protocol::text;

use super::acl_admin::{admit, filter};
use crate::api::authorization::{Access, Verdict, denied, refuse_if};
use crate::api::common::status;
use crate::api::{Api, Context};

pub struct DescribeAcls;

impl Api for DescribeAcls {
    type Request = DescribeAclsRequest;
    const VERSIONS: RangeInclusive<i16> = 1..=3;

    fn authorize(access: &Access, _: &mut DescribeAclsRequest) -> Verdict<DescribeAclsResponse> {
        refuse_if(access.denies_on_cluster(Operation::Describe), || denied!(DescribeAclsResponse))
    }

    async fn handle(cx: &Context, request: DescribeAclsRequest) -> DescribeAclsResponse {
        let wire = DeleteAclsFilter::default()
            .with_resource_type_filter(request.resource_type_filter)
            .with_pattern_type_filter(request.pattern_type_filter)
            .with_resource_name_filter(request.resource_name_filter)
            .with_principal_filter(request.principal_filter)
            .with_host_filter(request.host_filter)
            .with_operation(request.operation)
            .with_permission_type(request.permission_type);
        let (image, filter) = (cx.image(), admit(cx, 1).and_then(|()| filter(&wire)));
        let found: Vec<&Acl> = filter.iter().flat_map(|filter| image.acls.matching(filter)).collect();
        let patterns =
            found.chunk_by(|a, b| (a.resource_type, a.pattern, &a.name) == (b.resource_type, b.pattern, &b.name));
        let (code, message) = status(&filter);
        let response = DescribeAclsResponse::default().with_error_code(code).with_error_message(message);
        response.with_resources(patterns.map(describe).collect())
    }
}

fn describe(of_one_pattern: &[&Acl]) -> DescribeAclsResource {
    let acls = of_one_pattern.iter().map(|acl| {
        AclDescription::default()
            .with_principal(text(&acl.principal))
            .with_host(text(&acl.host))
            .with_operation(acl.operation as i8)
            .with_permission_type(acl.permission as i8)
    });
    let first = of_one_pattern[0];
    DescribeAclsResource::default()
        .with_resource_type(first.resource_type as i8)
        .with_pattern_type(first.pattern as i8)
        .with_resource_name(text(&first.name))
        .with_acls(acls.collect())
}
