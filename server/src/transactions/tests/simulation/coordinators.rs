//! One partition of `__transaction_state`: its leader, and the one before, which has not heard that it is deposed.

use std::collections::BTreeSet;

use fastrand::Rng;
use kafka_protocol::ResponseError;

use super::{Body, Network, Origin, Request, TIMEOUT_MS};
use crate::transactions::Producer;
use crate::transactions::coordinator::{Coordinator, Ending};
use crate::transactions::tests::World;

struct Node {
    /// Its log holds what it has appended and that is not committed, and its endings wait for that.
    world: World,
    held_back: Vec<(Origin, Body)>,
    /// Each with the partitions that have yet to confirm.
    delivering: Vec<(Ending, BTreeSet<i32>)>,
}

impl Node {
    /// As the driver's barrier: nothing leaves while a record is uncommitted.
    fn release(&mut self, network: &mut Network) {
        if self.world.log.is_empty() {
            network.in_flight.append(&mut self.held_back);
            for ending in std::mem::take(&mut self.world.endings) {
                let partitions = ending.partitions.values().flatten().copied().collect();
                self.delivering.push((ending, partitions));
                self.send_markers(self.delivering.len() - 1, network);
            }
        }
    }

    fn send_markers(&self, nth: usize, network: &mut Network) {
        let (ending, partitions) = &self.delivering[nth];
        let origin = Origin::Ending { coordinator_epoch: self.world.coordinator_epoch, nth };
        network.abandon(origin);
        partitions.iter().for_each(|&partition| network.send(origin, Body::Marker(ending.marker, partition)));
    }
}

pub struct Coordinators {
    /// Holds the committed log.
    replicas: World,
    /// The last one leads.
    nodes: Vec<Node>,
}

impl Coordinators {
    pub fn new() -> Self {
        let leader = Node { world: World::new(), held_back: Vec::new(), delivering: Vec::new() };
        Self { replicas: World::new(), nodes: vec![leader] }
    }

    pub fn commit(&mut self, network: &mut Network) {
        let leader = self.nodes.last_mut().unwrap();
        self.replicas.log.append(&mut leader.world.log);
        leader.release(network);
    }

    /// The new leader may have any part of what the old one had not committed.
    pub fn fail_over(&mut self, rng: &mut Rng, network: &mut Network) {
        let old = self.nodes.pop().unwrap();
        self.replicas.log.extend_from_slice(&old.world.log[..rng.usize(..=old.world.log.len())]);
        let first_id = 1000 * i64::from(old.world.coordinator_epoch + 1);
        let mut world = World {
            log: self.replicas.log.clone(),
            spare_ids: first_id..first_id + 1000,
            coordinator_epoch: old.world.coordinator_epoch,
            unix_ms: old.world.unix_ms,
            ..World::new()
        };
        world.fail_over().unwrap();
        world.log.clear();
        let mut leader = Node { world, held_back: Vec::new(), delivering: Vec::new() };
        leader.release(network);
        self.nodes = vec![old, leader];
    }

    pub fn pass_time(&mut self, time_ms: i64, network: &mut Network) {
        for node in &mut self.nodes {
            node.world.wait_ms(time_ms);
            node.release(network);
        }
    }

    pub fn send_markers(&mut self, network: &mut Network) {
        for node in &self.nodes {
            let unfinished = node.delivering.iter().enumerate().filter(|(_, (_, partitions))| !partitions.is_empty());
            unfinished.for_each(|(nth, _)| node.send_markers(nth, network));
        }
    }

    pub fn marked(&mut self, origin: Origin, partition: i32, network: &mut Network) {
        let Origin::Ending { coordinator_epoch, nth } = origin else { unreachable!() };
        let Some(node) = self.nodes.iter_mut().find(|node| node.world.coordinator_epoch == coordinator_epoch) else {
            return;
        };
        let (ending, partitions) = &mut node.delivering[nth];
        if partitions.remove(&partition) && partitions.is_empty() {
            network.abandon(origin);
            node.world.turn(|coordinator, turn| Coordinator::complete(coordinator, turn, &ending.transactional_id));
        }
    }

    pub fn handle(&mut self, rng: &mut Rng, origin: Origin, request: Request, network: &mut Network) {
        let nth = if rng.u8(..8) == 0 { 0 } else { self.nodes.len() - 1 };
        let (node, raise_epoch) = (&mut self.nodes[nth], network.rules.second_protocol);
        let outcome = node.world.turn(|coordinator, turn| match request {
            Request::Init(name, recovering) => Body::Answer(coordinator.init(turn, name, recovering, TIMEOUT_MS)),
            Request::End(name, producer, commit) => {
                Body::Answer(coordinator.end(turn, name, producer, commit, raise_epoch))
            }
            Request::Enrol(enrolment, waiting) => {
                let outcome: Result<(), ResponseError> = coordinator.enrol(turn, &enrolment).and_then(|all| all[0]);
                match (outcome, waiting) {
                    (Ok(()), Some((write, checked))) => Body::Append(write, checked),
                    _ => Body::Answer(outcome.map(|()| Producer::NONE)),
                }
            }
        });
        node.held_back.push((origin, outcome));
        node.release(network);
    }
}
