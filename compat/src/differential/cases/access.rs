//! ACLs on a broker that has no authorizer, and quotas.

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::*;
use spool_protocol::text;

use super::Probe;

pub fn create_acls(probe: &mut Probe) {
    let acl = make!(AclCreation { resource_type: 2, resource_pattern_type: 3, operation: 3, permission_type: 3 });
    let acl = acl.with_resource_name(probe.name("a")).with_principal(text("User:a")).with_host(text("*"));
    probe.ask("no authorizer", make!(CreateAclsRequest { creations: vec![acl] }));
}

pub fn describe_acls(probe: &mut Probe) {
    let request = make!(DescribeAclsRequest { resource_type_filter: 1, pattern_type_filter: 1 });
    probe.ask("no authorizer", request.with_operation(1).with_permission_type(1));
}

pub fn delete_acls(probe: &mut Probe) {
    let filter = make!(DeleteAclsFilter { resource_type_filter: 1, pattern_type_filter: 1 });
    probe.ask(
        "no authorizer",
        make!(DeleteAclsRequest { filters: vec![filter.with_operation(1).with_permission_type(1)] }),
    );
}

fn quota(probe: &Probe, entity_type: &str, key: &str, value: f64) -> AlterClientQuotasRequest {
    let entity = vec![make!(EntityData { entity_type: text(entity_type), entity_name: Some(probe.name("a")) })];
    let ops = vec![make!(OpData { key: text(key), value })];
    make!(AlterClientQuotasRequest { entries: vec![make!(EntryData { entity, ops })] })
}

pub fn alter_client_quotas(probe: &mut Probe) {
    probe.ask("user", quota(probe, "user", "producer_byte_rate", 1e6));
    probe.ask("client id", quota(probe, "client-id", "consumer_byte_rate", 1e6).with_validate_only(true));
    probe.ask("unknown entity type", quota(probe, "group", "producer_byte_rate", 1e6));
    probe.ask("unknown key", quota(probe, "user", "speed", 1e6));
    probe.ask("negative", quota(probe, "user", "producer_byte_rate", -1.0));
    probe.ask("fraction", quota(probe, "user", "producer_byte_rate", 1.5));
}

pub fn describe_client_quotas(probe: &mut Probe) {
    probe.send(1, quota(probe, "user", "producer_byte_rate", 1e6));
    probe.settle();
    for (label, entity_type, match_type) in
        [("user", "user", 0), ("none", "client-id", 0), ("name with default", "user", 1)]
    {
        let component =
            make!(ComponentData { entity_type: text(entity_type), match_type, _match: Some(probe.name("a")) });
        probe.ask(label, make!(DescribeClientQuotasRequest { components: vec![component] }));
    }
}
