//! Reading and changing the settings of topics and brokers.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{AlterConfigsRequest, ListConfigResourcesRequest, alter_configs_request as whole};
use spool_protocol::text;

use crate::support::settings::{BROKER, CLUSTER, Resource, asking_about, edit, read};
use crate::support::{Broker, Requests, consumer_join, coordinator, eventually};

const TOPIC: Resource = (2, "topic");

const FROM_TOPIC: i8 = 1;
const FROM_BROKER: i8 = 2;
const FROM_CLUSTER: i8 = 3;
const FROM_FILE: i8 = 4;
const FROM_DEFAULT: i8 = 5;

#[test]
fn each_level_of_setting_overrides_the_one_below_and_survives_a_kill() {
    let mut broker = Broker::start_with(&["log.retention.hours=1"]);
    let mut client = broker.connect();
    client.create_topic_with(TOPIC.1, 1, &[("retention.ms", "1000")]);
    assert_eq!(edit(&mut client, BROKER, &[("log.retention.ms", Some("2000"))]), None);
    assert_eq!(edit(&mut client, CLUSTER, &[("log.retention.ms", Some("3000"))]), None);

    broker.crash_and_restart();
    let mut client = broker.connect();
    assert_eq!(read(&mut client, CLUSTER, "log.retention.ms"), ("3000".into(), FROM_CLUSTER));
    for (value, source, resource, key) in [
        ("1000", FROM_TOPIC, TOPIC, "retention.ms"),
        ("2000", FROM_BROKER, BROKER, "log.retention.ms"),
        ("3000", FROM_CLUSTER, CLUSTER, "log.retention.ms"),
    ] {
        assert_eq!(read(&mut client, TOPIC, "retention.ms"), (value.into(), source));
        assert_eq!(edit(&mut client, resource, &[(key, None)]), None);
    }
    assert_eq!(read(&mut client, TOPIC, "retention.ms"), ("3600000".into(), FROM_FILE));
    assert_eq!(read(&mut client, BROKER, "log.retention.hours"), ("1".into(), FROM_FILE));
    assert_eq!(read(&mut client, BROKER, "num.partitions"), ("1".into(), FROM_DEFAULT));
}

#[test]
fn a_refused_edit_changes_nothing() {
    let broker = Broker::start();
    let mut client = broker.connect();
    client.create_topic(TOPIC.1, 1);
    let good = ("cleanup.policy", Some("compact"));
    for (resource, bad, expected) in [
        (TOPIC, ("retention.ms", Some("a week")), InvalidConfig),
        (TOPIC, ("retention.hours", Some("1")), InvalidConfig),
        (TOPIC, ("remote.storage.enable", Some("true")), InvalidConfig),
        (TOPIC, ("cleanup.policy", None), InvalidRequest),
        ((2, "absent"), ("retention.ms", None), UnknownTopicOrPartition),
        ((4, "2"), ("log.retention.ms", None), InvalidRequest),
    ] {
        assert_eq!(edit(&mut client, resource, &[good, bad]), Some(expected), "{bad:?}");
    }
    assert_eq!(edit(&mut client, BROKER, &[("log.dirs", Some("/elsewhere"))]), Some(InvalidRequest));
    assert_eq!(read(&mut client, TOPIC, "cleanup.policy"), ("delete".into(), FROM_DEFAULT));
}

#[test]
fn the_older_alter_request_resets_what_it_leaves_out() {
    let broker = Broker::start();
    let mut client = broker.connect();
    client.create_topic_with(TOPIC.1, 1, &[("cleanup.policy", "compact")]);
    let config = whole::AlterableConfig::default().with_name(text("segment.ms")).with_value(Some(text("500")));
    let resource = whole::AlterConfigsResource::default().with_resource_type(TOPIC.0).with_resource_name(text(TOPIC.1));
    let request = AlterConfigsRequest::default().with_resources(vec![resource.with_configs(vec![config])]);
    for (validate_only, policy) in [(true, "compact"), (false, "delete")] {
        let response = client.send(&request.clone().with_validate_only(validate_only)).unwrap();
        assert_eq!(response.responses[0].error_code, 0);
        assert_eq!(read(&mut client, TOPIC, "cleanup.policy").0, policy);
    }
    for version in 1..=4 {
        let request = asking_about(TOPIC, "segment.ms").with_include_synonyms(true);
        let config = client.send_version(&request, version).unwrap().results.remove(0).configs.remove(0);
        assert_eq!(
            config.synonyms.iter().map(|synonym| synonym.source).collect::<Vec<_>>(),
            [FROM_TOPIC, FROM_DEFAULT]
        );
    }
}

#[test]
fn the_broker_and_its_topics_are_listed_as_having_settings() {
    let broker = Broker::start();
    let mut client = broker.connect();
    client.create_topic(TOPIC.1, 1);
    let listed = client.send(&ListConfigResourcesRequest::default()).unwrap().config_resources;
    let listed: Vec<_> = listed.iter().map(|each| (each.resource_type, each.resource_name.as_str())).collect();
    assert_eq!(listed, [BROKER, (8, "1"), TOPIC]);
}

#[test]
fn a_group_has_settings_of_its_own_that_outlast_a_restart() {
    let (group, interval) = ((32, "billing"), "consumer.heartbeat.interval.ms");
    let mut broker = Broker::start();
    let mut client = broker.connect();
    assert_eq!(read(&mut client, group, interval), ("5000".into(), FROM_DEFAULT));
    for bad in [(interval, Some("1")), (interval, Some("soon")), ("streams.num.standby.replicas", Some("1"))] {
        assert_eq!(edit(&mut client, group, &[bad]), Some(InvalidConfig));
    }
    assert_eq!(edit(&mut client, group, &[(interval, Some("7000"))]), None);
    broker.crash_and_restart();
    let mut client = coordinator(&broker);
    assert_eq!(read(&mut client, group, interval), ("7000".into(), 8));
    let told = |id| {
        let join = || Some(client.send(&consumer_join(id, "a")).unwrap()).filter(|it| it.error_code == 0);
        eventually("the coordinator is loaded", join).heartbeat_interval_ms
    };
    assert_eq!(["billing", "other"].map(told), [7000, 5000]);
}

#[test]
fn a_logger_follows_its_parent_until_it_has_a_level_of_its_own() {
    let (mut broker, loggers) = (Broker::start(), (8, "1"));
    let mut client = broker.connect();
    assert_eq!(edit(&mut client, loggers, &[("root", Some("warn")), ("spool.node", Some("OFF"))]), None);
    assert_eq!(["spool_engine", "spool.node"].map(|name| read(&mut client, loggers, name).0), ["WARN", "OFF"]);
    assert_eq!(
        edit(&mut client, loggers, &[("root", Some("INFO")), ("kafka.nothing", Some("INFO"))]),
        Some(InvalidConfig)
    );
    assert_eq!(edit(&mut client, loggers, &[("root", Some("LOUD"))]), Some(InvalidConfig));
    assert_eq!(edit(&mut client, loggers, &[("root", None)]), Some(InvalidRequest));
    assert_eq!(edit(&mut client, loggers, &[("spool.node", Some("INFO"))]), None);
    broker.process().signal(libc::SIGHUP);
    broker.process().wait_for_log("reloaded");

    assert_eq!(edit(&mut client, loggers, &[("spool.node", None)]), None);
    broker.stop();
    assert!(!broker.process().log().contains("stopping"));
}
