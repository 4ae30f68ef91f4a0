//! Holds the actors, and moves them all on by a step at a time.

use std::sync::Arc;
use std::time::Duration;

use spool_config::Settings;
use spool_engine::PartitionId;
use spool_metadata::controller::Request;
use spool_metadata::{Draft, FeatureLevel, Image, NewTopic, Partition};
use uuid::Uuid;

use super::ledger::Ledger;
use super::network::{Address, Envelope, Message, Network, Weather};
use super::node::Node;
use super::producer::Producer;
use super::quorum::Quorum;

pub const STEP: Duration = Duration::from_millis(20);
/// Nothing that can happen at all takes longer.
const PATIENCE: Duration = Duration::from_secs(120);
const SETTINGS: &[&str] = &["node.id=100", "broker.heartbeat.interval.ms=200", "broker.session.timeout.ms=2000"];

pub struct World {
    pub net: Network,
    pub quorum: Quorum,
    /// Brokers are numbered from 1.
    pub nodes: Vec<Node>,
    pub producers: Vec<Producer>,
    pub ledger: Ledger,
    /// Each [`Message::Parcel`] that has arrived, for its actors to collect.
    pub parcels: Vec<Envelope>,
}

impl World {
    /// Returns once every broker serves.
    pub fn new(seed: u64, brokers: i32, overrides: &[&str]) -> Self {
        let (net, settings) = (Network::new(seed), Arc::new(Settings::with_overrides(&[SETTINGS, overrides].concat())));
        let nodes = (1..=brokers).map(|id| Node::new(id, settings.clone(), net.now)).collect();
        let quorum = Quorum::new(settings, net.now);
        let mut world =
            Self { net, quorum, nodes, producers: Vec::new(), ledger: Ledger::default(), parcels: Vec::new() };
        world.change(|draft| draft.set_level(FeatureLevel::SUPPORTED));
        world.heal();
        world.until("the brokers serve", |world| world.serving() == brokers as usize);
        world
    }

    pub fn image(&self) -> &Image {
        &self.quorum.view.image
    }

    pub fn about(&self, id: PartitionId) -> &Partition {
        self.image().partition(id).expect("no topic is deleted")
    }

    pub fn node(&mut self, node_id: i32) -> &mut Node {
        &mut self.nodes[node_id as usize - 1]
    }

    /// An admin request.
    pub fn change<T>(&mut self, change: impl FnOnce(&mut Draft) -> T) -> T {
        self.quorum.commit(&mut self.net, |_, draft| change(draft))
    }

    /// Makes a topic of one partition.
    pub fn create(&mut self, replicas: &[i32], min_isr: usize) -> PartitionId {
        let number = self.image().topics().count() as u128 + 1;
        let new = NewTopic {
            assignments: vec![(0, replicas.into())],
            configs: vec![("min.insync.replicas".into(), Some(min_isr.to_string()))],
            ..NewTopic::with_defaults(&format!("topic{number}"))
        };
        let topic = self.change(|draft| draft.create_topic(Uuid::from_u128(number), new)).expect("valid replicas");
        PartitionId { topic: topic.id, partition: 0 }
    }

    pub fn add_producer(&mut self, id: PartitionId, records: u64) -> &mut Producer {
        self.producers.push(Producer::new(self.producers.len(), id, records, self.net.now));
        self.producers.last_mut().expect("just pushed")
    }

    pub fn start(&mut self, node_id: i32) {
        let now = self.net.now;
        self.node(node_id).start(now);
    }

    pub fn crash(&mut self, node_id: i32, luck: bool) {
        self.nodes[node_id as usize - 1].crash(&mut self.net, luck);
    }

    pub fn lose_disk(&mut self, node_id: i32) {
        self.nodes[node_id as usize - 1].lose_disk(&mut self.net);
    }

    /// True or not.
    pub fn report_closed_port(&mut self, node_id: i32) {
        let epoch = self.image().broker(node_id).map_or(-1, |broker| broker.epoch);
        let message = Message::Ask(self.net.ticket(), Request::PortClosed { node_id, epoch });
        self.net.send(Address::Quorum, Address::Quorum, message);
    }

    pub fn step(&mut self) {
        self.net.now += STEP;
        while let Some(envelope) = self.net.next_arrival() {
            self.deliver(envelope);
        }
        if self.quorum.paused_until <= self.net.now {
            self.quorum.tick(&mut self.net);
        }
        for node in &mut self.nodes {
            if node.paused_until <= self.net.now {
                node.tick(&mut self.net);
            }
            self.ledger.observe(node);
        }
        self.producers.iter_mut().for_each(|producer| producer.tick(&mut self.net, &self.nodes));
        self.ledger.check_holders(&self.quorum.view.image, &self.nodes);
    }

    fn deliver(&mut self, envelope: Envelope) {
        let ready_at = match envelope.to {
            Address::Quorum => self.quorum.paused_until,
            Address::Broker(node_id) => self.node(node_id).paused_until,
            Address::Producer(_) => self.net.now,
        };
        if self.net.now < ready_at {
            return self.net.deliver_at(ready_at, envelope);
        }
        match envelope {
            Envelope { message: Message::Parcel(_), .. } => self.parcels.push(envelope),
            Envelope { to: Address::Broker(node_id), .. } => {
                let node = &mut self.nodes[node_id as usize - 1];
                node.receive(&mut self.net, envelope);
                self.ledger.observe(node);
            }
            Envelope { from, message: Message::Ask(ticket, request), .. } => {
                self.quorum.answer(&mut self.net, from, ticket, request);
            }
            Envelope { message: Message::Produced(id, record, outcome), .. } => {
                outcome.iter().for_each(|&offset| self.ledger.check_acknowledgement(id, record, offset));
                self.producers[record.producer].on_answer(record, outcome, self.net.now);
            }
            Envelope { to: Address::Quorum, message: Message::Answer(..), .. } => {}
            Envelope { to, message, .. } => panic!("{message:?} is not for {to:?}"),
        }
    }

    pub fn run(&mut self, time: Duration) {
        (0..time.div_duration_f64(STEP) as u32).for_each(|_| self.step());
    }

    #[track_caller]
    pub fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        let deadline = self.net.now + PATIENCE;
        while !holds(self) {
            assert!(self.net.now < deadline, "waited in vain until {what}:\n{}", self.describe());
            self.step();
        }
    }

    /// Ends every fault but a pause, which ends by itself.
    pub fn heal(&mut self) {
        self.net.weather = Weather::default();
        self.net.cuts.clear();
        self.net.release();
        for node in &mut self.nodes {
            node.disk_speed = 1000;
            node.start(self.net.now);
        }
    }

    /// Heals, and expects every write to go through and every replica of these partitions to end up the same.
    #[track_caller]
    pub fn expect_recovery(&mut self, partitions: &[PartitionId]) {
        let deadline = self.net.now + PATIENCE;
        while self.serving() < self.nodes.len() || !partitions.iter().all(|&id| self.is_at_rest(id)) {
            assert!(self.net.now < deadline, "the cluster does not recover:\n{}", self.describe());
            // Again and again, since a broker may have been on its way to a stop.
            self.heal();
            self.step();
        }
        for &id in partitions {
            let replicas = self.nodes.iter().filter(|node| self.about(id).replicas.contains(&node.id));
            replicas.for_each(|node| self.ledger.check_identical(id, node));
        }
    }

    fn serving(&self) -> usize {
        let is_current = |node: &&Node| node.view().is_some_and(|view| view.version == self.quorum.view.version);
        let is_active = |node: &&Node| self.image().broker(node.id).is_some_and(|broker| broker.is_active());
        self.nodes.iter().filter(is_current).filter(is_active).count()
    }

    fn is_at_rest(&self, id: PartitionId) -> bool {
        let (about, end) = (self.about(id), self.ledger.committed(id).len() as i64);
        let is_level = |node: &Node| {
            let expected = if about.replicas.contains(&node.id) { end } else { 0 };
            let log = node.replicas.get(&id).map(|replica| &replica.log).filter(|log| !log.failed);
            log.is_some_and(|log| (log.bounds().end.0, log.bounds().appended.0) == (expected, expected))
        };
        let mut producers = self.producers.iter().filter(|producer| producer.partition == id && producer.retries);
        about.isr.len() == about.replicas.len()
            && !about.is_reassigning()
            && self.nodes.iter().all(is_level)
            && producers.all(Producer::is_done)
    }

    fn describe(&self) -> String {
        let mut lines: Vec<_> = self.image().topics().map(|topic| format!("{topic:?}")).collect();
        for node in &self.nodes {
            let state = self.image().broker(node.id).map(|broker| (broker.fenced, broker.stopping));
            lines.push(format!("broker {}: running {}, fenced and stopping {state:?}", node.id, node.is_running()));
            for (id, replica) in &node.replicas {
                lines.push(format!(
                    "  {id}: {:?}, failed {}, {:?}",
                    replica.log.bounds(),
                    replica.log.failed,
                    replica.leader
                ));
            }
        }
        lines.join("\n")
    }
}
