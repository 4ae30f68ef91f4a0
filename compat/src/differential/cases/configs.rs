//! Reading and changing settings.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use spool_protocol::text;

use super::Probe;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const BROKER_LOGGER: i8 = 8;
const CLIENT_METRICS: i8 = 16;
const GROUP: i8 = 32;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

fn describe(resource_type: i8, name: &str, keys: Option<&[&str]>) -> DescribeConfigsRequest {
    let configuration_keys = keys.map(|keys| keys.iter().copied().map(text).collect());
    let resource = make!(DescribeConfigsResource { resource_type, resource_name: text(name), configuration_keys });
    make!(DescribeConfigsRequest { resources: vec![resource] })
}

pub fn describe_configs(probe: &mut Probe) {
    let topic = probe.topic("a", 1, &[("retention.ms", "1000"), ("cleanup.policy", "compact,delete")]).name;
    let some = describe(TOPIC, &topic, Some(&["retention.ms", "segment.bytes", "max.message.bytes", "no.such.key"]));
    probe.ask("every key", describe(TOPIC, &topic, None));
    probe.ask("some keys", some.clone().with_include_documentation(probe.version >= 3));
    probe.ask("synonyms", some.with_include_synonyms(true));
    probe.ask("missing topic", describe(TOPIC, &probe.name::<StrBytes>("missing"), None));
    probe.ask("bad name", describe(TOPIC, "no spaces", None));
    let keys = ["auto.create.topics.enable", "log.retention.hours", "message.max.bytes", "node.id", "num.partitions"];
    probe.ask("broker", describe(BROKER, "1", Some(&keys)));
    probe.ask("every broker", describe(BROKER, "", None));
    probe.ask("other broker", describe(BROKER, "9", None));
    probe.ask("bad broker", describe(BROKER, "one", None));
    probe.ask("group", describe(GROUP, "readers", Some(&["consumer.session.timeout.ms"])));
    probe.ask("unknown type", describe(99, "x", None));
}

/// An operation, a key and a value.
type Change = (i8, &'static str, Option<&'static str>);

/// What both ways of changing settings share. `request` takes a resource, its changes and `validate_only`.
fn alter<R>(probe: &mut Probe, request: impl Fn(i8, &str, &[Change], bool) -> R, more: &[(&str, &[Change])])
where
    R: kafka_protocol::protocol::Request<Response: std::fmt::Debug + Default>,
{
    let topic = probe.topic("a", 1, &[("segment.ms", "100000"), ("retention.bytes", "5000")]).name;
    let valid: &[Change] = &[(SET, "retention.ms", Some("1000"))];
    let shared: [(&str, &[Change]); 5] = [
        ("valid", valid),
        ("unknown key", &[(SET, "no.such.key", Some("1"))]),
        ("bad value", &[(SET, "segment.bytes", Some("2000000")), (SET, "retention.ms", Some("soon"))]),
        ("null value", &[(SET, "retention.ms", None)]),
        ("key twice", &[valid[0], valid[0]]),
    ];
    for (label, changes) in shared.iter().chain(more) {
        probe.ask(label, request(TOPIC, &topic, changes, false));
    }
    probe.ask("validate only", request(TOPIC, &topic, &[(SET, "retention.ms", Some("7"))], true));
    probe.ask("missing topic", request(TOPIC, &probe.name::<StrBytes>("missing"), valid, false));
    probe.ask("unknown type", request(99, "x", valid, false));
    probe.ask("broker", request(BROKER, "1", &[(SET, "log.retention.ms", Some("1000"))], true));
    probe.ask("fixed broker key", request(BROKER, "1", &[(SET, "node.id", Some("2"))], true));
    probe.settle();
    let keys = ["cleanup.policy", "retention.bytes", "retention.ms", "segment.bytes", "segment.ms"];
    probe.check("settings afterwards", 4, describe(TOPIC, &topic, Some(&keys)));
}

pub fn alter_configs(probe: &mut Probe) {
    use kafka_protocol::messages::alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let request = |resource_type, name: &str, changes: &[Change], validate_only| {
        let config = |&(_, key, value): &Change| make!(AlterableConfig { name: text(key), value: value.map(text) });
        let configs = changes.iter().map(config).collect();
        let resources = vec![make!(AlterConfigsResource { resource_type, resource_name: text(name), configs })];
        make!(AlterConfigsRequest { resources, validate_only })
    };
    alter(probe, request, &[]);
}

pub fn incremental_alter_configs(probe: &mut Probe) {
    use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let request = |resource_type, name: &str, changes: &[Change], validate_only| {
        let config = |&(config_operation, key, value): &Change| {
            make!(AlterableConfig { config_operation, name: text(key), value: value.map(text) })
        };
        let configs = changes.iter().map(config).collect();
        let resources = vec![make!(AlterConfigsResource { resource_type, resource_name: text(name), configs })];
        make!(IncrementalAlterConfigsRequest { resources, validate_only })
    };
    let more: [(&str, &[Change]); 5] = [
        ("delete", &[(DELETE, "segment.ms", None)]),
        ("append", &[(APPEND, "cleanup.policy", Some("compact"))]),
        ("subtract", &[(SUBTRACT, "cleanup.policy", Some("delete"))]),
        ("append to a number", &[(APPEND, "retention.ms", Some("1"))]),
        ("unknown operation", &[(9, "retention.ms", Some("1"))]),
    ];
    alter(probe, request, &more);
}

pub fn list_config_resources(probe: &mut Probe) {
    let topic = probe.topic("a", 1, &[]).name;
    let only_ours = |response: &mut ListConfigResourcesResponse| {
        response.config_resources.retain(|found| found.resource_type != TOPIC || found.resource_name == topic.0);
    };
    // An empty list means every type, which in version 0 is client metrics alone.
    probe.ask_about("every type", ListConfigResourcesRequest::default(), only_ours);
    if probe.version >= 1 {
        for (label, resource_types) in [
            ("topics", vec![TOPIC]),
            ("brokers", vec![BROKER]),
            ("loggers", vec![BROKER_LOGGER]),
            ("client metrics", vec![CLIENT_METRICS]),
            ("groups", vec![GROUP]),
            ("several types", vec![GROUP, BROKER, TOPIC]),
            ("a type twice", vec![TOPIC, TOPIC]),
            ("type zero", vec![0]),
            ("unknown type", vec![99]),
            ("known and unknown types", vec![TOPIC, 99]),
        ] {
            probe.ask_about(label, make!(ListConfigResourcesRequest { resource_types }), only_ours);
        }
    }
}
