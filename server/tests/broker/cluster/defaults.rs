//! How many copies there are when nobody says.

use kafka_protocol::ResponseError;
use serde_json::json;
use spool_client::{ClientError, Offsets};

use super::SETTINGS;
use super::replicas::{send, unless_transient};
use crate::support::{Nodes, Roles, batch_of, eventually, produce_request, wait_for};

#[test]
fn a_topic_that_a_client_causes_has_three_copies_and_takes_no_write_on_one() {
    let mut nodes = Nodes::start_apart(1, 4, SETTINGS);
    let created = eventually("the topic exists", || unless_transient(nodes.client().topic_or_auto_create("chat")));
    let (chat, replicas) = (("chat", 0), &created.partitions[0].replicas);
    assert_eq!(replicas.len(), 3);
    assert_eq!(nodes.shell().json("topic describe chat --all-configs")["configs"]["min.insync.replicas"], "2");
    nodes.kill(replicas[1]);
    nodes.write(chat, &["on two"]);
    nodes.kill(replicas[2]);
    nodes.await_without(chat, replicas[2]);
    let refusal = send(&mut nodes.client(), chat, &produce_request("chat", [(0, batch_of(&["on one"]))]));
    assert!(
        matches!(refusal, Err(ClientError::Refused { error: ResponseError::NotEnoughReplicas, .. })),
        "{refusal:?}"
    );
}

#[test]
fn a_cluster_that_grows_from_one_broker_copies_its_offsets_and_names_its_other_topics() {
    let mut nodes = Nodes::start_apart(1, 1, SETTINGS);
    nodes.shell().run("topic create chat");
    let offsets = Offsets::from([("chat".to_owned(), [(0, 4)].into())]);
    eventually("the offset is committed", || unless_transient(nodes.client().commit_offsets("readers", &offsets)));
    (2..=4).for_each(|id| nodes.add(id, Roles::Broker));
    nodes.start_all();

    let status = nodes.shell().json("cluster status --wait --timeout 1m");
    let short = json!([{ "topic": "chat", "is_internal": false, "replication_factor": 1, "expected": 3 }]);
    assert_eq!(status["too_few_replicas"], short);
    assert!(nodes.shell().run("cluster status").contains("fewer replicas"));
    let partitions = nodes.client().topic("__consumer_offsets").unwrap().partitions;
    assert!(partitions.iter().all(|partition| partition.in_sync_replicas.len() == 3), "{partitions:?}");
    nodes.kill(1);
    wait_for(Some(offsets), || unless_transient(nodes.client().committed_offsets("readers")));
}
