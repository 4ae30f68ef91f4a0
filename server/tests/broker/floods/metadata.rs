//! Floods of topics, ACLs, quotas, users and settings.

use kafka_protocol::ResponseError::PolicyViolation;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_topics_request::CreatableTopicConfig;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, StrBytes};
use spool_client::Connection;
use spool_protocol::text;

use super::{assert_inside_memory, assert_names, crash_into_less_memory, flood, start};
use crate::support::{AUTHORIZER, Requests, commit, commit_request, coordinator, new_topic};

#[test]
fn a_flood_of_topics_is_refused_and_all_that_were_accepted_load_into_less_memory() {
    let mut broker = start(&[]);
    broker.connect().create_topic("orders", 1);
    let request = |nth| {
        let asked = MetadataRequestTopic::default().with_name(Some(text(&format!("{nth:0>249}"))));
        MetadataRequest::default().with_topics(Some(vec![asked])).with_allow_auto_topic_creation(true)
    };
    let (accepted, refusal) = flood(&broker, 12, request, |response| response.topics[0].error_code != 0);
    assert_eq!(refusal.topics[0].error_code, PolicyViolation.code());
    assert_names(Some(&broker.process().log()), "spool.max.partitions");
    let created =
        broker.connect().send(&CreateTopicsRequest::default().with_topics(vec![new_topic("more", 1)])).unwrap();
    assert_names(created.topics[0].error_message.as_deref(), "spool.max.partitions");

    // The first group comes only now, and still gets its internal topic.
    assert_eq!(commit(&mut coordinator(&broker), &commit_request("late", [0], 1, ""), 9), [0]);
    broker.connect().produce("orders", 0, &["kept"]);
    crash_into_less_memory(&mut broker);
    assert_eq!(broker.connect().topics().len(), accepted + 2);
    assert_eq!(broker.connect().fetch("orders", 0, 0), [(0, "kept".to_owned())]);
    assert_inside_memory(&broker);
}

/// `outcome` gives the code and the message of an answer, and `count` how many such rules the broker has.
fn flood_with_rules<R: Request>(
    version: i16,
    request: impl Fn(&str) -> R,
    outcome: impl Fn(&R::Response) -> (i16, Option<StrBytes>),
    count: impl Fn(&mut Connection) -> usize,
) {
    let mut broker = start(&[AUTHORIZER, "super.users=User:ANONYMOUS"]);
    let numbered = |nth| request(&format!("{nth:0>200}"));
    let (accepted, refusal) = flood(&broker, version, numbered, |response| outcome(response).0 != 0);
    assert_eq!(outcome(&refusal).0, PolicyViolation.code());
    assert_names(outcome(&refusal).1.as_deref(), "spool.memory.bytes");

    crash_into_less_memory(&mut broker);
    let mut connection = broker.connect();
    assert_eq!(count(&mut connection), accepted);
    assert_eq!(outcome(&connection.send_version(&request("more"), version).unwrap()).0, PolicyViolation.code());
    // What exists may be set again, and a topic that exists is not refused for want of room.
    assert_ne!(outcome(&connection.send_version(&numbered(0), version).unwrap()).0, PolicyViolation.code());
    assert_inside_memory(&broker);
}

#[test]
fn a_flood_of_acls_is_refused() {
    let acl = AclCreation::default().with_resource_type(2).with_resource_pattern_type(3).with_host(text("*"));
    let acl = acl.with_principal(text("User:alice")).with_operation(3).with_permission_type(3);
    let request =
        |name: &str| CreateAclsRequest::default().with_creations(vec![acl.clone().with_resource_name(text(name))]);
    let all = DescribeAclsRequest::default().with_resource_type_filter(2).with_pattern_type_filter(3);
    let all = all.with_resource_name_filter(None).with_principal_filter(None).with_host_filter(None);
    let all = all.with_operation(3).with_permission_type(3);
    let count = |client: &mut Connection| client.send(&all).unwrap().resources.len();
    flood_with_rules(
        3,
        request,
        |response| (response.results[0].error_code, response.results[0].error_message.clone()),
        count,
    );
}

#[test]
fn a_flood_of_quotas_is_refused() {
    let request = |name: &str| {
        let entity = EntityData::default().with_entity_type(text("user")).with_entity_name(Some(text(name)));
        let rate = OpData::default().with_key(text("producer_byte_rate")).with_value(1e6);
        let entry = EntryData::default().with_entity(vec![entity]).with_ops(vec![rate]);
        AlterClientQuotasRequest::default().with_entries(vec![entry])
    };
    let count =
        |client: &mut Connection| client.send(&DescribeClientQuotasRequest::default()).unwrap().entries.unwrap().len();
    flood_with_rules(
        1,
        request,
        |response| (response.entries[0].error_code, response.entries[0].error_message.clone()),
        count,
    );
}

#[test]
fn a_flood_of_users_is_refused() {
    let user = ScramCredentialUpsertion::default().with_mechanism(1).with_iterations(4096);
    let user = user.with_salt(vec![1; 32].into()).with_salted_password(vec![2; 32].into());
    let request = |name: &str| {
        AlterUserScramCredentialsRequest::default().with_upsertions(vec![user.clone().with_name(text(name))])
    };
    let all = DescribeUserScramCredentialsRequest::default().with_users(None);
    let count = |client: &mut Connection| client.send(&all).unwrap().results.len();
    flood_with_rules(
        0,
        request,
        |response| (response.results[0].error_code, response.results[0].error_message.clone()),
        count,
    );
}

#[test]
fn a_flood_of_long_topic_settings_is_refused() {
    let setting = CreatableTopicConfig::default().with_name(text("leader.replication.throttled.replicas"));
    let setting = setting.with_value(Some(text(&["0:1"; 1000].join(","))));
    let request = |name: &str| {
        CreateTopicsRequest::default().with_topics(vec![new_topic(name, 1).with_configs(vec![setting.clone()])])
    };
    let count = |client: &mut Connection| client.topics().len();
    flood_with_rules(
        4,
        request,
        |response| (response.topics[0].error_code, response.topics[0].error_message.clone()),
        count,
    );
}
