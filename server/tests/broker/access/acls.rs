//! What a user with some rights can do and see.

use kafka_protocol::ResponseError::InvalidRequest;
use kafka_protocol::messages::describe_topic_partitions_request::Cursor;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use spool_client::{ClientError, ClientOptions, Cluster, Connection};
use spool_protocol::text;

use super::requests::{any_acl, commit, sweeping_acl};
use super::{CLUSTER_DENIED, TOPIC_DENIED, guarded_broker, log_in, users_address};
use crate::support::{
    Broker, Requests, WITH_NAMES, batch_of, consumer_join, fetch_request, printed, produce_request, spool,
};

fn wait_for_coordinator(broker: &Broker, group: &str) {
    Cluster::connect(broker.address(), &ClientOptions::default()).unwrap().committed_offsets(group).unwrap();
}

#[test]
fn acls_are_added_listed_kept_over_a_restart_and_removed() {
    let mut broker = guarded_broker(&[]);
    assert!(broker.shell().run("acl add --allow alice --producer --topic app. --prefixed").starts_with("Added 3 ACLs"));
    broker.shell().run("acl add --deny User:* --operation WRITE --topic app.audit --host 127.0.0.1");
    broker.shell().run("acl add --allow user:bob --consumer --topic other --group g");
    broker.restart();
    let listed = broker.shell().run("acl list --topic app.audit");
    let lines = [
        "TYPE   NAME       PATTERN   PRINCIPAL   HOST       OPERATION  PERMISSION",
        "Topic  app.audit  Literal   User:*      127.0.0.1  Write      Deny",
        "Topic  app.       Prefixed  User:alice  *          Write      Allow",
        "Topic  app.       Prefixed  User:alice  *          Create     Allow",
        "Topic  app.       Prefixed  User:alice  *          Describe   Allow",
    ];
    assert_eq!(listed.lines().collect::<Vec<_>>(), lines);
    assert_eq!(broker.shell().run("acl list --principal bob --json").matches("User:").count(), 3);

    let mut alice = log_in(&broker, "alice", "test");
    for name in ["app.audit", "app.orders"] {
        alice.create_topic(name, 1);
    }
    let mut request = produce_request("app.audit", [(0, batch_of(&["no"]))]);
    request.topic_data.extend(produce_request("app.orders", [(0, batch_of(&["yes"]))]).topic_data);
    let response = alice.send_version(&request, WITH_NAMES).unwrap();
    let codes = response.responses.iter().map(|topic| (topic.name.as_str(), topic.partition_responses[0].error_code));
    assert_eq!(codes.collect::<Vec<_>>(), [("app.orders", 0), ("app.audit", TOPIC_DENIED)]);
    assert_eq!(broker.connect().fetch("app.orders", 0, 0), [(0, "yes".into())]);
    assert_eq!(alice.send(&make!(InitProducerIdRequest { transactional_id: None })).unwrap().error_code, 0);
    // No answer is due, so only a closed connection can tell of the refusal.
    let silent = alice.send_version(&request.with_acks(0), WITH_NAMES);
    assert!(matches!(silent, Err(ClientError::Disconnected { .. })), "{silent:?}");
    assert_eq!(broker.connect().fetch("app.audit", 0, 0), []);
    assert!(broker.process().log().contains("access denied"));

    let removal = "acl remove --allow alice --producer --topic app. --prefixed";
    assert!(broker.shell().run(removal).starts_with("Removed 3 ACLs"));
    broker.shell().fails(removal, &["no such ACL"]);
    assert_eq!(log_in(&broker, "alice", "test").topic_names(), [""; 0]);
}

#[test]
fn acls_that_could_not_work_are_refused() {
    let broker = guarded_broker(&[]);
    let creations = vec![
        sweeping_acl().with_principal(text("alice")),
        sweeping_acl().with_host(text("db.example.org")),
        sweeping_acl().with_resource_name(text("")),
        sweeping_acl().with_resource_type(4),
        sweeping_acl().with_resource_pattern_type(2),
        sweeping_acl().with_operation(1),
        sweeping_acl(),
        sweeping_acl(),
    ];
    let mut admin = broker.connect();
    let results = admin.send(&make!(CreateAclsRequest { creations: creations })).unwrap().results;
    let codes: Vec<_> = results.iter().map(|result| result.error_code).collect();
    assert_eq!(codes, [&[InvalidRequest.code(); 6][..], &[0, 0]].concat());
    assert_eq!(admin.send(&any_acl()).unwrap().resources[0].acls.len(), 1);
    broker.shell().fails("acl add --allow bob --operation write --group g", &["Read"]);
    Broker::start().shell().fails("acl list", &["authorizer.class.name"]);
}

#[test]
fn a_reader_can_describe_its_topic_without_the_settings() {
    let broker = guarded_broker(&[]);
    broker.connect().create_topic_with("orders", 1, &[("retention.ms", "5000000")]);
    broker.shell().run("acl add --allow alice --operation read --topic orders");
    let line = format!("topic describe orders --sasl-user alice --sasl-mechanism PLAIN -b {}", users_address(&broker));
    let output = spool(&line).env("SPOOL_PASSWORD", "alice-secret").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("describe-configs"));
    let described = printed(output);
    assert!(described.contains("1 partition") && !described.contains("retention.ms"), "{described}");
}

#[test]
fn topics_are_listed_paged_and_created_only_as_allowed() {
    let broker = guarded_broker(&[]);
    for name in ["a", "b", "c", "d", "e"] {
        broker.connect().create_topic(name, 1);
    }
    broker.shell().run("acl add --allow alice --operation read --topic b --topic d --topic seen");
    broker.shell().run("acl add --allow alice --operation create,describe --topic made");
    let mut alice = log_in(&broker, "alice", "test");
    assert_eq!(alice.topic_names(), ["b", "d"]);

    let from = make!(Cursor { topic_name: text("a"), partition_index: 1 });
    let page =
        alice.send(&make!(DescribeTopicPartitionsRequest { response_partition_limit: 1, cursor: Some(from) })).unwrap();
    assert_eq!((page.topics.len(), page.topics[0].partitions.len()), (1, 1));
    assert_eq!(page.next_cursor.unwrap().topic_name.as_str(), "d");
    let read_and_describe = 1 << 3 | 1 << 8;
    assert_eq!(page.topics[0].topic_authorized_operations, read_and_describe);

    let asked = ["b", "made", "seen"].map(|name| make!(MetadataRequestTopic { name: Some(text(name)) }));
    let request = make!(MetadataRequest { topics: Some(asked.into()), include_topic_authorized_operations: true });
    let topics = alice.send(&request).unwrap().topics;
    assert_eq!((topics[0].topic_authorized_operations, topics[2].error_code), (read_and_describe, TOPIC_DENIED));
    assert_eq!(broker.connect().topic_names(), ["a", "b", "c", "d", "e", "made"]);
    let deletion = alice.send_version(&make!(DeleteTopicsRequest { topic_names: vec![text("b")] }), 5).unwrap();
    assert_eq!(deletion.responses[0].error_code, TOPIC_DENIED);
}

#[test]
fn a_fetch_session_stops_when_its_acl_is_withdrawn_and_a_reader_is_no_replica() {
    let broker = guarded_broker(&[]);
    let mut admin = broker.connect();
    admin.create_topic("t", 1);
    broker.shell().run("acl add --allow alice --operation read --topic t");
    let mut alice = log_in(&broker, "alice", "test");
    let mut fetch = |request: FetchRequest| {
        let mut response = alice.send_version(&request, WITH_NAMES).unwrap();
        let partition = response.responses.remove(0).partitions.remove(0);
        (response.session_id, partition.error_code, !partition.records.unwrap().is_empty())
    };
    assert_eq!(fetch(fetch_request("t", [(0, 0)]).with_replica_id(BrokerId(1))), (0, TOPIC_DENIED, false));
    let (id, code, _) = fetch(fetch_request("t", [(0, 0)]).with_session_epoch(0));
    assert!(id != 0 && code == 0);
    let next = |epoch| make!(FetchRequest { session_id: id, session_epoch: epoch, min_bytes: 1, max_wait_ms: 20_000 });

    broker.shell().run("acl remove --allow alice --operation read --topic t");
    admin.produce("t", 0, &["private"]);
    assert_eq!(fetch(next(1)), (id, TOPIC_DENIED, false));
    broker.shell().run("acl add --allow alice --operation read --topic t");
    assert_eq!(fetch(next(2)), (id, 0, true));
}

#[test]
fn a_pattern_matches_only_the_topics_that_its_member_may_describe() {
    let broker = guarded_broker(&[]);
    let [open, closed] = ["open", "closed"].map(|name| broker.connect().create_topic(name, 1));
    broker.shell().run("acl add --allow alice --consumer --topic open --group g");
    wait_for_coordinator(&broker, "g");
    let mut alice = log_in(&broker, "alice", "test");
    let by_name = consumer_join("g", "member").with_subscribed_topic_names(Some(vec![text("closed")]));
    assert_eq!(alice.send(&by_name).unwrap().error_code, TOPIC_DENIED);

    let mut request =
        consumer_join("g", "member").with_subscribed_topic_names(None).with_subscribed_topic_regex(Some(text(".*")));
    let mut assigned = || {
        let response = alice.send(&request).unwrap();
        request.member_epoch = response.member_epoch;
        let topics = response.assignment.unwrap().topic_partitions;
        topics.iter().map(|topic| topic.topic_id).collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(assigned(), [open].into());
    broker.connect().create_topic("later", 1);
    assert_eq!(assigned(), [open].into());
    broker.shell().run("acl add --allow alice --operation read --topic closed");
    assert_eq!(assigned(), [open, closed].into());
    broker.shell().run("acl add --deny alice --operation all --topic open");
    assert_eq!(assigned(), [closed].into());
}

#[test]
fn a_group_shows_only_the_offsets_of_visible_topics() {
    let broker = guarded_broker(&[]);
    let mut admin = broker.connect();
    for name in ["open", "closed"] {
        admin.create_topic(name, 1);
    }
    for group in ["g", "hidden"] {
        wait_for_coordinator(&broker, group);
        admin.send(&commit(group, &["open", "closed"], 5)).unwrap();
    }
    broker.shell().run("acl add --allow alice --consumer --topic open --group g");
    let mut alice = log_in(&broker, "alice", "test");
    let topics = alice.send(&commit("g", &["open", "closed"], 6)).unwrap().topics;
    assert_eq!(topics.iter().map(|topic| topic.partitions[0].error_code).collect::<Vec<_>>(), [0, TOPIC_DENIED]);

    let offsets = |client: &mut Connection, asked: Option<&str>| {
        let topic = |name| {
            make!(offset_fetch_request::OffsetFetchRequestTopic { name: text(name), partition_indexes: vec![0] })
        };
        let request = make!(OffsetFetchRequest { group_id: text("g"), topics: asked.map(|name| vec![topic(name)]) });
        let topics = client.send_version(&request, 7).unwrap().topics;
        topics
            .iter()
            .map(|topic| (topic.partitions[0].committed_offset, topic.partitions[0].error_code))
            .collect::<Vec<_>>()
    };
    assert_eq!(offsets(&mut alice, None), [(6, 0)]);
    assert_eq!(offsets(&mut alice, Some("closed")), [(-1, TOPIC_DENIED)]);
    assert_eq!(offsets(&mut admin, Some("closed")), [(5, 0)]);
    let groups = alice.send(&ListGroupsRequest::default()).unwrap().groups;
    assert_eq!(groups.iter().map(|group| group.group_id.as_str()).collect::<Vec<_>>(), ["g"]);
}

#[test]
fn a_resource_without_acls_can_be_left_open_to_everyone() {
    let broker = guarded_broker(&["allow.everyone.if.no.acl.found=true"]);
    let mut alice = log_in(&broker, "alice", "test");
    for name in ["a", "b"] {
        alice.create_topic(name, 1);
    }
    broker.shell().run("acl add --allow bob --operation describe --topic a --cluster");
    assert_eq!(alice.topic_names(), ["b"]);
    assert_eq!(alice.send(&any_acl()).unwrap().error_code, CLUSTER_DENIED);
    assert_eq!(log_in(&broker, "bob", "test").send(&any_acl()).unwrap().resources.len(), 2);
}
