//! One partition of `__transaction_state`: its leader, and the one before, which has not heard that it is deposed.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::{Body, Network, Origin, Request, TIMEOUT_MS};
use crate::codec::Record;
use crate::transactions::ProducerIdAndEpoch;
use crate::transactions::coordinator::Ending;
use crate::transactions::tests::World;

/// A loaded coordinator, with what its driver does.
pub struct Node {
    /// Its log holds the records that are not committed yet, and its endings wait for those.
    pub world: World,
    /// No two nodes of a run have the same.
    load: i64,
    held_back: Vec<(Origin, Body)>,
    /// Each with the partitions that have yet to confirm.
    delivering: Vec<(Ending, BTreeSet<i32>)>,
}

impl Node {
    pub fn load(log: Vec<Record>, epoch: i32, unix_ms: i64, load: i64) -> Self {
        let spare_ids = 1000 * load..1000 * (load + 1);
        let mut world = World { log, spare_ids, coordinator_epoch: epoch - 1, unix_ms, ..World::new() };
        world.fail_over().unwrap();
        world.log.clear();
        Self { world, load, held_back: Vec::new(), delivering: Vec::new() }
    }

    pub fn handle(&mut self, origin: Origin, request: Request, network: &mut Network) {
        let raise_epoch = network.rules.second_protocol;
        let outcome = self.world.turn(|coordinator, turn| match request {
            Request::Init(name, recovering) => Body::Answer(coordinator.init(turn, name, recovering, TIMEOUT_MS)),
            Request::End(name, producer, commit) => {
                Body::Answer(coordinator.end(turn, name, producer, commit, raise_epoch))
            }
            Request::Enrol(enrolment, waiting) => {
                match (coordinator.enrol(turn, &enrolment).and_then(|all| all[0]), waiting) {
                    (Ok(()), Some((write, checked))) => Body::Append(write, checked),
                    (outcome, _) => Body::Answer(outcome.map(|()| ProducerIdAndEpoch::NONE)),
                }
            }
        });
        self.held_back.push((origin, outcome));
        self.release(network);
    }

    /// As the driver's barrier: nothing leaves while a record is uncommitted.
    pub fn release(&mut self, network: &mut Network) {
        if self.world.log.is_empty() {
            network.in_flight.append(&mut self.held_back);
            for ending in std::mem::take(&mut self.world.endings) {
                let partitions = ending.partitions.values().flatten().copied().collect();
                self.delivering.push((ending, partitions));
                self.send_markers(self.delivering.len() - 1, network);
            }
        }
    }

    pub fn send_all_markers(&self, network: &mut Network) {
        let unfinished = self.delivering.iter().enumerate().filter(|(_, (_, partitions))| !partitions.is_empty());
        unfinished.for_each(|(nth, _)| self.send_markers(nth, network));
    }

    fn send_markers(&self, nth: usize, network: &mut Network) {
        let ((ending, partitions), origin) = (&self.delivering[nth], Origin::Ending { load: self.load, nth });
        network.abandon(origin);
        partitions.iter().for_each(|&partition| network.send(origin, Body::Marker(ending.marker, partition)));
    }

    pub fn marked(&mut self, origin: Origin, partition: i32, network: &mut Network) {
        if let Origin::Ending { load, nth } = origin
            && load == self.load
        {
            let (ending, partitions) = &mut self.delivering[nth];
            if partitions.remove(&partition) && partitions.is_empty() {
                network.abandon(origin);
                self.world.turn(|coordinator, turn| coordinator.complete(turn, &ending.transactional_id));
            }
        }
    }
}

pub struct Coordinators {
    committed: Vec<Record>,
    /// The last one leads.
    pub nodes: Vec<Node>,
}

impl Coordinators {
    pub fn new() -> Self {
        Self { committed: Vec::new(), nodes: vec![Node::load(Vec::new(), 0, 0, 0)] }
    }

    pub fn commit(&mut self, network: &mut Network) {
        let leader = self.nodes.last_mut().unwrap();
        self.committed.append(&mut leader.world.log);
        leader.release(network);
    }

    /// The new leader may have any part of what the old one had not committed.
    pub fn fail_over(&mut self, rng: &mut Rng, network: &mut Network) {
        let old = self.nodes.pop().unwrap();
        self.committed.extend_from_slice(&old.world.log[..rng.usize(..=old.world.log.len())]);
        let mut leader =
            Node::load(self.committed.clone(), old.world.coordinator_epoch + 1, old.world.unix_ms, old.load + 1);
        leader.release(network);
        self.nodes = vec![old, leader];
    }

    pub fn pass_time(&mut self, time_ms: i64, network: &mut Network) {
        for node in &mut self.nodes {
            node.world.wait_ms(time_ms);
            node.release(network);
        }
    }

    pub fn send_markers(&self, network: &mut Network) {
        self.nodes.iter().for_each(|node| node.send_all_markers(network));
    }

    pub fn handle(&mut self, rng: &mut Rng, origin: Origin, request: Request, network: &mut Network) {
        let nth = if rng.u8(..8) == 0 { 0 } else { self.nodes.len() - 1 };
        self.nodes[nth].handle(origin, request, network);
    }
}
