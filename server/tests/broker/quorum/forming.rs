//! How nodes come to be a cluster, and which are kept out of it.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use kafka_protocol::messages::InitProducerIdRequest;

use super::{create_everywhere, directory_of, wait_for_members, wait_for_topic};
use crate::support::{
    DEFAULTS, Nodes, Pipeline, Process, Requests, Roles, own_address, refusal_of, scratch, serve, wait_until,
};

const THREE: [(i32, Roles); 3] = [(1, Roles::Both), (2, Roles::Both), (3, Roles::Both)];

#[test]
fn voters_wait_for_each_other_say_so_and_stop_on_a_signal() {
    let mut nodes = Nodes::plan(THREE, DEFAULTS);
    nodes.launch(3);
    nodes.launch(1);
    let missing = format!("waiting for the metadata quorum: {}: connection refused", nodes.controller_address(2));
    nodes.process(1).wait_for_log(&missing);
    assert!(TcpStream::connect(nodes.address(1)).is_err(), "a client would wait for ever");
    nodes.stop(1);

    nodes.start_all();
    wait_for_members(&nodes, &[1, 2, 3], &[]);
    create_everywhere(&nodes, "first");
    (1..=3).for_each(|id| nodes.stop(id));
    // From now on, most of them are enough.
    nodes.launch(2);
    nodes.restart(3);
    nodes.process(2).wait_until_serving();
    wait_for_topic(&nodes, "first");
    create_everywhere(&nodes, "second");
}

#[test]
fn bootstrap_servers_form_a_cluster_and_one_of_them_leads_a_broker_to_it() {
    let mut nodes = Nodes::plan(THREE, DEFAULTS);
    nodes.voters.clear();
    let servers = [1, 2, 3].map(|id| nodes.controller_address(id).to_owned()).join(",");
    (1..=3).for_each(|id| nodes.set(id, &format!("controller.quorum.bootstrap.servers={servers}")));
    nodes.start_all();

    let follower = nodes.controller_address(nodes.controller() % 3 + 1).to_owned();
    nodes.add(4, Roles::Broker);
    nodes.set(4, &format!("controller.quorum.bootstrap.servers={follower}"));
    nodes.start_all();
    wait_for_members(&nodes, &[1, 2, 3], &[4]);
    create_everywhere(&nodes, "shared");
}

#[test]
fn every_broker_takes_changes_at_once_and_none_is_lost_or_doubled() {
    let nodes = Nodes::start(3, DEFAULTS);
    let producer_ids: BTreeSet<i64> = std::thread::scope(|scope| {
        let clients = nodes.brokers().into_iter().map(|id| (id, nodes.connect(id)));
        let work = clients.map(|(id, mut client)| {
            scope.spawn(move || {
                for nth in 0..10 {
                    let created = client.create_topic(&format!("t{id}-{nth}"), 1);
                    assert!(client.topics().iter().any(|topic| topic.topic_id == created), "answered too soon");
                }
                client.send(&InitProducerIdRequest::default().with_transactional_id(None)).unwrap().producer_id.0
            })
        });
        work.collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert!(producer_ids.len() == 3 && producer_ids.first() >= Some(&0), "{producer_ids:?}");
    for id in nodes.brokers() {
        wait_until("all topics are there", || nodes.connect(id).topics().len() == 30);
    }
}

#[test]
fn a_single_broker_grows_into_a_cluster_even_if_the_new_nodes_start_first() {
    let mut nodes = Nodes::plan(THREE, DEFAULTS);
    let mut alone = Process::start(serve(&nodes.data_dir(1), DEFAULTS));
    alone.connect().create_topic("old", 1);
    alone.connect().produce("old", 0, &["kept"]);
    alone.stop_with(libc::SIGTERM);

    nodes.launch(2);
    nodes.launch(3);
    nodes.process(2).wait_for_log("waiting for the metadata quorum");
    nodes.start_all();
    wait_for_members(&nodes, &[1, 2, 3], &[]);
    wait_for_topic(&nodes, "old");
    assert_eq!(nodes.connect(1).fetch("old", 0, 0), [(0, "kept".into())]);

    nodes.stop(1);
    create_everywhere(&nodes, "without-the-first");
    let said = refusal_of(serve(&nodes.data_dir(1), DEFAULTS));
    assert!(said.contains("needs its controller.quorum.voters"), "{said}");
}

#[test]
fn a_node_of_another_cluster_is_refused_by_name() {
    let mut nodes = Nodes::start(3, DEFAULTS);
    nodes.stop(3);
    nodes.wipe(3);
    Process::start(serve(&nodes.data_dir(3), &["node.id=3"])).stop_with(libc::SIGTERM);
    nodes.launch(3);
    let said = nodes.process(3).refusal();
    assert!(said.contains("this node's data belongs to cluster"), "{said}");
    nodes.process(1).wait_for_log("node 3 belongs to cluster");
    create_everywhere(&nodes, "unharmed");
}

#[test]
fn a_second_node_with_the_same_id_is_refused_by_name() {
    let mut nodes = Nodes::start(3, DEFAULTS);
    nodes.add(4, Roles::Broker);
    nodes.start_all();
    let (leader, before) = (nodes.controller(), [1, 2, 3, 4].map(|id| directory_of(&nodes, id)));
    let servers = [1, 2, 3].map(|id| nodes.controller_address(id).to_owned()).join(",");
    for id in [leader, leader % 3 + 1, 4] {
        let overrides = [
            format!("node.id={id}"),
            format!("listeners=PLAINTEXT://{},CONTROLLER://{}", own_address(), own_address()),
            "controller.listener.names=CONTROLLER".to_owned(),
            format!("controller.quorum.bootstrap.servers={servers}"),
        ];
        let said = refusal_of(serve(scratch().path(), &overrides));
        assert!(said.contains(&format!("node.id={id} is in use by a running node")), "{said}");
    }
    assert_eq!([1, 2, 3, 4].map(|id| directory_of(&nodes, id)), before);
    create_everywhere(&nodes, "unharmed");
}

#[test]
fn a_copy_of_a_running_voter_is_refused() {
    let mut nodes = Nodes::start(3, DEFAULTS);
    let original = nodes.controller() % 3 + 1;
    nodes.add(4, Roles::Both);
    nodes.set(4, &format!("node.id={original}"));
    std::fs::create_dir_all(nodes.data_dir(4).join("metadata")).unwrap();
    for file in ["identity", "metadata/log"] {
        std::fs::copy(nodes.data_dir(original).join(file), nodes.data_dir(4).join(file)).unwrap();
    }
    nodes.launch(4);
    let said = nodes.process(4).refusal();
    assert!(said.contains("is in use by a running node"), "{said}");
    create_everywhere(&nodes, "unharmed");
}

#[test]
fn listeners_that_do_not_fit_the_roles_are_refused() {
    let both = "listeners=PLAINTEXT://127.0.0.1:0,CONTROLLER://127.0.0.1:0";
    let (names, voters) =
        ("controller.listener.names=CONTROLLER", format!("controller.quorum.voters=2@{}", own_address()));
    for (overrides, expected) in [
        (&[voters.as_str()][..], "no listener for the metadata quorum"),
        (&[&voters, both, names, "process.roles=broker"], "process.roles lacks controller"),
        (&[both, names, "process.roles=controller"], "process.roles lacks broker"),
    ] {
        let said = refusal_of(serve(scratch().path(), overrides));
        assert!(said.contains(expected), "{said}");
    }
}

#[test]
fn a_client_on_the_controller_listener_is_turned_away() {
    let mut nodes = Nodes::start(1, DEFAULTS);
    let Pipeline(mut stream) = Pipeline::connect(nodes.controller_address(1));
    stream.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    // It is closed or reset, depending on how much of the request was read.
    let ending = stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
    assert!(matches!(ending, Ok(_) | Err(ErrorKind::ConnectionReset)), "{ending:?}");
    nodes.process(1).wait_for_log("does not speak Spool's quorum protocol");
    create_everywhere(&nodes, "unharmed");
}
