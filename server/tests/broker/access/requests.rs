//! Requests that several of these tests send.

use kafka_protocol::messages::*;
use spool_protocol::text;

pub fn commit(group: &str, topics: &[&str], offset: i64) -> OffsetCommitRequest {
    let partition = make!(offset_commit_request::OffsetCommitRequestPartition { committed_offset: offset });
    let topics = topics.iter().map(|name| {
        make!(offset_commit_request::OffsetCommitRequestTopic { name: text(name), partitions: vec![partition.clone()] })
    });
    make!(OffsetCommitRequest { group_id: text(group), topics: topics.collect() })
}

pub fn any_acl() -> DescribeAclsRequest {
    let request = make!(DescribeAclsRequest {
        resource_type_filter: 1,
        pattern_type_filter: 1,
        operation: 1,
        permission_type: 1
    });
    request.with_resource_name_filter(None).with_principal_filter(None).with_host_filter(None)
}

pub fn every_acl() -> delete_acls_request::DeleteAclsFilter {
    let filter = make!(delete_acls_request::DeleteAclsFilter { resource_type_filter: 1, pattern_type_filter: 1 });
    let filter = filter.with_operation(1).with_permission_type(1);
    filter.with_resource_name_filter(None).with_principal_filter(None).with_host_filter(None)
}

/// Everything, for alice, on every topic.
pub fn sweeping_acl() -> create_acls_request::AclCreation {
    let acl = make!(create_acls_request::AclCreation {
        resource_type: 2,
        resource_pattern_type: 3,
        operation: 2,
        permission_type: 3
    });
    acl.with_resource_name(text("*")).with_principal(text("User:alice")).with_host(text("*"))
}

/// For the entity named `target`.
pub fn quota(entity_type: &str, key: &str, value: f64) -> AlterClientQuotasRequest {
    let entity = make!(alter_client_quotas_request::EntityData {
        entity_type: text(entity_type),
        entity_name: Some(text("target"))
    });
    let operation = make!(alter_client_quotas_request::OpData { key: text(key), value: value });
    let entry = make!(alter_client_quotas_request::EntryData { entity: vec![entity], ops: vec![operation] });
    make!(AlterClientQuotasRequest { entries: vec![entry] })
}

pub fn credential(user: &str) -> AlterUserScramCredentialsRequest {
    let new = make!(alter_user_scram_credentials_request::ScramCredentialUpsertion {
        name: text(user),
        mechanism: 1,
        iterations: 4096
    });
    let new = new.with_salt(vec![1; 16].into()).with_salted_password(vec![2; 32].into());
    make!(AlterUserScramCredentialsRequest { upsertions: vec![new] })
}
