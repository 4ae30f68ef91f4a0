//! Several `spool serve` processes that make up a cluster.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU16, Ordering};

use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::{DescribeQuorumRequest, MetadataRequest, describe_quorum_response};
use spool_client::Connection;
use spool_protocol::text;
use tempfile::TempDir;

use super::{Process, Shell, eventually, scratch, serve, wait_until};

/// A `HOST:PORT` that nothing else will take, so it can be written into settings before it is bound. The host is a
/// loopback address made of this process's id, and the port is below those that the kernel hands out.
pub fn own_address() -> String {
    static NEXT_PORT: AtomicU16 = AtomicU16::new(12_000);
    let host = Ipv4Addr::from_bits(0x7f40_0000 + std::process::id());
    format!("{host}:{}", NEXT_PORT.fetch_add(1, Ordering::Relaxed))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Roles {
    Both,
    Broker,
    Controller,
}

struct Node {
    roles: Roles,
    address: String,
    controller_address: String,
    overrides: Vec<String>,
    process: Option<Process>,
    is_paused: bool,
}

/// Each node keeps its addresses and its data over restarts. Dropping this kills the processes and removes the data.
pub struct Nodes {
    nodes: BTreeMap<i32, Node>,
    /// What `controller.quorum.voters` lists at a node's next start.
    pub voters: Vec<i32>,
    /// Variables for every node, from its next start on.
    pub environment: Vec<(&'static str, PathBuf)>,
    overrides: Vec<String>,
    scratch: TempDir,
}

impl Nodes {
    /// Nodes 1 to `count`, each a broker and a voter. Returns when every broker knows all the others.
    pub fn start(count: i32, overrides: &[&str]) -> Self {
        let mut nodes = Self::plan((1..=count).map(|id| (id, Roles::Both)), overrides);
        nodes.start_all();
        nodes
    }

    /// Controllers from 101 on, and brokers from 1 on.
    pub fn start_apart(controllers: i32, brokers: i32, overrides: &[&str]) -> Self {
        let controllers = (1..=controllers).map(|nth| (100 + nth, Roles::Controller));
        let mut nodes = Self::plan(controllers.chain((1..=brokers).map(|id| (id, Roles::Broker))), overrides);
        nodes.start_all();
        nodes
    }

    /// Starts nothing. Every controller is listed as a voter.
    pub fn plan(roles: impl IntoIterator<Item = (i32, Roles)>, overrides: &[&str]) -> Self {
        let overrides = overrides.iter().map(|pair| pair.to_string()).collect();
        let mut nodes =
            Self { nodes: BTreeMap::new(), voters: Vec::new(), environment: Vec::new(), overrides, scratch: scratch() };
        for (id, roles) in roles {
            nodes.add(id, roles);
            nodes.voters.extend((roles != Roles::Broker).then_some(id));
        }
        nodes
    }

    /// Neither starts the node nor lists it as a voter.
    pub fn add(&mut self, id: i32, roles: Roles) {
        let (address, controller_address) = (own_address(), own_address());
        let node = Node { roles, address, controller_address, overrides: Vec::new(), process: None, is_paused: false };
        assert!(self.nodes.insert(id, node).is_none(), "there is a node {id}");
    }

    /// Adds a `KEY=VALUE` for this node alone, from its next start on.
    pub fn set(&mut self, id: i32, pair: &str) {
        self.node(id).overrides.push(pair.to_owned());
    }

    /// Starts the node's process, and does not wait for it.
    pub fn launch(&mut self, id: i32) {
        assert!(!self.is_running(id), "node {id} is running");
        let Node { roles, address, controller_address, overrides, .. } = &self.nodes[&id];
        let (roles, listeners) = match roles {
            Roles::Both => ("broker,controller", format!("PLAINTEXT://{address},CONTROLLER://{controller_address}")),
            Roles::Broker => ("broker", format!("PLAINTEXT://{address}")),
            Roles::Controller => ("controller", format!("CONTROLLER://{controller_address}")),
        };
        let voters: Vec<_> = self.voters.iter().map(|&id| format!("{id}@{}", self.controller_address(id))).collect();
        let own = [
            format!("node.id={id}"),
            format!("process.roles={roles}"),
            format!("listeners={listeners}"),
            "controller.listener.names=CONTROLLER".to_owned(),
            format!("controller.quorum.voters={}", voters.join(",")),
        ];
        let all: Vec<&String> = own.iter().chain(&self.overrides).chain(overrides).collect();
        let mut command = serve(&self.data_dir(id), &all);
        command.envs(self.environment.iter().cloned());
        let process = Process::launch(command);
        (self.node(id).process, self.node(id).is_paused) = (Some(process), false);
    }

    /// Starts every node that is not running, and waits until every broker knows all the others.
    pub fn start_all(&mut self) {
        let ids: Vec<i32> = self.nodes.keys().copied().collect();
        for &id in &ids {
            if !self.is_running(id) {
                self.launch(id);
            }
        }
        ids.iter().for_each(|&id| self.process(id).wait_until_serving());
        self.wait_for_brokers();
    }

    /// Starts the node, after a clean stop if it is running, and waits until it serves.
    pub fn restart(&mut self, id: i32) {
        self.stop(id);
        self.launch(id);
        self.process(id).wait_until_serving();
    }

    /// Sends SIGTERM if the node is running, and expects a clean exit.
    pub fn stop(&mut self, id: i32) {
        if let Some(process) = &mut self.node(id).process {
            process.stop_with(libc::SIGTERM);
        }
    }

    /// As `kill -9`.
    pub fn kill(&mut self, id: i32) {
        self.process(id).kill();
    }

    pub fn pause(&mut self, id: i32) {
        self.process(id).signal(libc::SIGSTOP);
        self.node(id).is_paused = true;
    }

    pub fn resume(&mut self, id: i32) {
        self.process(id).signal(libc::SIGCONT);
        self.node(id).is_paused = false;
    }

    /// Removes all the data of a node that is not running.
    pub fn wipe(&self, id: i32) {
        assert!(!self.is_running(id), "node {id} is running");
        std::fs::remove_dir_all(self.data_dir(id)).unwrap();
    }

    /// From its next start on, the node may come up empty although it had the last copy of a partition.
    pub fn give_up_data(&mut self, id: i32) {
        self.set(id, &format!("spool.lost.log.dirs={}", self.data_dir(id).display()));
    }

    /// The node's latest process, running or not.
    pub fn process(&mut self, id: i32) -> &mut Process {
        self.node(id).process.as_mut().expect("the node was never started")
    }

    /// Where clients connect.
    pub fn address(&self, id: i32) -> &str {
        &self.nodes[&id].address
    }

    pub fn controller_address(&self, id: i32) -> &str {
        &self.nodes[&id].controller_address
    }

    pub fn data_dir(&self, id: i32) -> PathBuf {
        self.scratch.path().join(id.to_string())
    }

    pub fn connect(&self, id: i32) -> Connection {
        Connection::connect(self.address(id)).unwrap()
    }

    /// The brokers that are running and not paused.
    pub fn brokers(&self) -> Vec<i32> {
        let serves =
            |(id, node): &(&i32, &Node)| node.roles != Roles::Controller && !node.is_paused && self.is_running(**id);
        self.nodes.iter().filter(serves).map(|(id, _)| *id).collect()
    }

    /// Those of [`Self::brokers`], with commas between them.
    pub fn addresses(&self) -> String {
        self.brokers().iter().map(|&id| self.address(id)).collect::<Vec<_>>().join(",")
    }

    pub fn shell(&self) -> Shell {
        Shell(self.addresses())
    }

    /// Waits until each of [`Self::brokers`] tells its clients of just those.
    #[track_caller]
    pub fn wait_for_brokers(&self) {
        let wanted = self.brokers();
        for &id in &wanted {
            wait_until(&format!("broker {id} lists the brokers {wanted:?}"), || {
                let metadata =
                    self.connect(id).send(&MetadataRequest::default().with_topics(Some(Vec::new()))).unwrap();
                let mut listed: Vec<i32> = metadata.brokers.iter().map(|broker| broker.node_id.0).collect();
                listed.sort_unstable();
                listed == wanted
            });
        }
    }

    /// What the first of [`Self::brokers`] says of the quorum, which may be an error.
    pub fn describe_quorum(&self) -> describe_quorum_response::PartitionData {
        let topic = TopicData::default().with_topic_name(text("__cluster_metadata"));
        let request =
            DescribeQuorumRequest::default().with_topics(vec![topic.with_partitions(vec![PartitionData::default()])]);
        self.connect(self.brokers()[0]).send(&request).unwrap().topics.remove(0).partitions.remove(0)
    }

    /// Waits until the quorum has a leader, and returns it.
    #[track_caller]
    pub fn controller(&self) -> i32 {
        eventually("the quorum has a leader", || Some(self.describe_quorum().leader_id.0).filter(|id| *id >= 0))
    }

    fn is_running(&self, id: i32) -> bool {
        self.nodes[&id].process.as_ref().is_some_and(|process| !process.has_ended())
    }

    fn node(&mut self, id: i32) -> &mut Node {
        self.nodes.get_mut(&id).expect("no such node")
    }
}
