//! The same producers and coordinator on the simulated cluster, where leaders are elected, logs are cut, and brokers
//! crash, pause and lose disks. An entry of its logs is a number, which stands for a [`Payload`].

use std::collections::BTreeMap;

use fastrand::Rng;
use kafka_protocol::ResponseError;
use spool_engine::{Offset, PartitionId};

use super::coordinators::Node;
use super::partitions::{self, Records, after_look_up};
use super::producers::Producers;
use super::{Body, Network, Origin, Rules, Write};
use crate::coordination::codec;
use crate::simulation::{Address, Chaos, Entry, Envelope, Message, Record, Replica};
use crate::transactions::{Marker, Producer};

/// The partitions before it hold records.
const STATE: i32 = partitions::COUNT;
const FAULTY_STEPS: usize = 2500;
/// The coordinator's clock is slowed, so that most transactions end before their timeout.
const STEP_MS: i64 = 3;
const PATIENCE: u8 = 25;

enum Payload {
    State(Vec<codec::Record>),
    Write(Write),
    Marker(Marker),
}

/// The end of a leader's log, at which something waits for the watermark.
#[derive(Clone, Copy)]
struct Place {
    broker: i32,
    partition: i32,
    leader_epoch: i32,
    end: Offset,
}

struct Hosted {
    node: Node,
    place: Place,
    /// How many of the node's uncommitted records are in the log.
    appended: usize,
}

pub struct Cluster {
    rng: Rng,
    chaos: Chaos,
    /// What the actor whose turn it is has sent.
    outbox: Network,
    parcels: Vec<(Origin, Body)>,
    payloads: Vec<Payload>,
    coordinators: BTreeMap<i32, Hosted>,
    loads: i64,
    waiting: Vec<(Place, Origin, Body)>,
    unix_ms: i64,
    pub producers: Producers,
}

impl Cluster {
    /// Has faults for a while, then stops the producers and lets everything settle.
    pub fn play(seed: u64, rules: Rules) -> Self {
        let (parcels, payloads, coordinators, loads, waiting, unix_ms) = Default::default();
        let (rng, chaos) = (Rng::with_seed(seed), Chaos::without_producers(seed, STATE as usize + 1));
        let (outbox, producers) = (Network { rules, in_flight: Vec::new() }, Producers::new());
        let mut cluster =
            Self { rng, chaos, outbox, parcels, payloads, coordinators, loads, waiting, unix_ms, producers };
        let fault_rate = cluster.rng.u32(3..25);
        for _ in 0..FAULTY_STEPS {
            if cluster.rng.u32(..1000) < 2 {
                cluster.producers.replace_one(&mut cluster.rng);
            }
            (0..2).for_each(|_| cluster.producers.act(&mut cluster.rng, PATIENCE, &mut cluster.outbox));
            cluster.post(Address::Producer(0));
            cluster.chaos.step(fault_rate);
            cluster.step();
        }
        cluster.producers.stop();
        let all = cluster.chaos.partitions.clone();
        cluster.chaos.world.expect_recovery(&all);
        // Long enough for the latest message to arrive, and for what it begins to time out.
        for _ in 0..900 {
            cluster.chaos.world.heal();
            cluster.chaos.world.step();
            cluster.step();
        }
        cluster
    }

    /// What a partition's committed history amounts to.
    pub fn committed(&self, partition: i32) -> Records {
        self.replay(self.chaos.world.ledger.committed(self.id(partition)))
    }

    fn step(&mut self) {
        self.unix_ms += STEP_MS;
        for broker in 1..=self.chaos.world.nodes.len() as i32 {
            self.run_broker(broker);
        }
        for Envelope { to, message, .. } in std::mem::take(&mut self.chaos.world.parcels) {
            let Message::Parcel(nth) = message else { unreachable!() };
            match (to, self.parcels[nth].clone()) {
                (Address::Broker(broker), (origin, body)) => self.receive(broker, origin, body).unwrap_or_default(),
                (_, (origin, Body::Answer(answer))) => self.producers.hear(origin, answer, &mut self.outbox),
                (_, parcel) => unreachable!("{parcel:?} is not for a producer"),
            }
            self.post(to);
        }
    }

    /// Sends the outbox to the leaders that some broker knows of, however old its metadata.
    fn post(&mut self, from: Address) {
        for (origin, body) in std::mem::take(&mut self.outbox.in_flight) {
            let partition = match &body {
                Body::Answer(_) => None,
                Body::ToCoordinator(_) | Body::Marked(_) => Some(STATE),
                Body::Produce(write) | Body::Append(write, _) => Some(write.partition),
                Body::Marker(_, partition) => Some(*partition),
            };
            let id = partition.map(|partition| self.id(partition));
            let world = &mut self.chaos.world;
            let view = world.nodes[self.rng.usize(..world.nodes.len())].view();
            let leader =
                |id| view?.image.leader_of(view?.image.partition(id)?).map(|leader| Address::Broker(leader.id));
            if let Some(to) = id.map_or(Some(Address::Producer(0)), leader) {
                world.net.send(from, to, Message::Parcel(self.parcels.len()));
                self.parcels.push((origin, body));
            }
        }
    }

    /// `None` is a refusal on which the sender tries again, which is the same to it as silence.
    fn receive(&mut self, broker: i32, origin: Origin, body: Body) -> Option<()> {
        let answer = |outcome: Result<(), ResponseError>| Body::Answer(outcome.map(|()| Producer::NONE));
        match body {
            Body::ToCoordinator(request) => {
                self.coordinators.get_mut(&broker)?.node.handle(origin, request, &mut self.outbox)
            }
            Body::Marked(partition) => {
                self.coordinators.get_mut(&broker)?.node.marked(origin, partition, &mut self.outbox)
            }
            Body::Produce(write) => {
                let checked = self.appended(broker, write.partition)?.standing(write.producer.id);
                self.outbox.send(origin, after_look_up(write, checked, self.outbox.rules));
            }
            Body::Append(write, checked) => match self.appended(broker, write.partition)?.append(&write, checked) {
                Ok(is_new) => {
                    let place = self.append(broker, write.partition, is_new.then_some(Payload::Write(write)))?;
                    self.waiting.push((place, origin, answer(Ok(()))));
                }
                Err(error) => self.outbox.send(origin, answer(Err(error))),
            },
            Body::Marker(marker, partition) => match self.appended(broker, partition)?.mark(&marker) {
                Ok(is_new) => {
                    let place = self.append(broker, partition, is_new.then_some(Payload::Marker(marker)))?;
                    self.waiting.push((place, origin, Body::Marked(partition)));
                }
                Err(error) => {
                    Marker::is_settled_by(error).then(|| self.outbox.send(origin, Body::Marked(partition)))?
                }
            },
            Body::Answer(_) => unreachable!("an answer is for a producer"),
        }
        Some(())
    }

    fn run_broker(&mut self, broker: i32) {
        let is_awake = self.chaos.world.nodes[broker as usize - 1].paused_until <= self.chaos.world.net.now;
        for (place, origin, body) in std::mem::take(&mut self.waiting) {
            match self.is_committed(place) {
                Some(true) if is_awake && place.broker == broker => self.outbox.send(origin, body),
                Some(_) => self.waiting.push((place, origin, body)),
                None => {}
            }
        }
        let hosted = self.coordinators.remove(&broker).filter(|hosted| self.is_committed(hosted.place).is_some());
        let hosted =
            if is_awake { hosted.or_else(|| self.load(broker)).and_then(|it| self.coordinate(it)) } else { hosted };
        self.coordinators.extend(hosted.map(|hosted| (broker, hosted)));
        self.post(Address::Broker(broker));
    }

    fn load(&mut self, broker: i32) -> Option<Hosted> {
        let place = self.append(broker, STATE, None).filter(|&place| self.is_committed(place) == Some(true))?;
        let entries = self.leader(broker, STATE)?.log.from(Offset(0)).iter();
        let records = entries.flat_map(|entry| match &self.payloads[entry.record.producer] {
            Payload::State(records) => records.clone(),
            _ => unreachable!("the coordinator's partition holds only its records"),
        });
        let node = Node::load(records.collect(), place.leader_epoch, self.unix_ms, self.loads);
        self.loads += 1;
        Some(Hosted { node, place, appended: 0 })
    }

    /// As the driver, with one batch in flight. A write that is refused costs the coordinator its memory.
    fn coordinate(&mut self, mut hosted: Hosted) -> Option<Hosted> {
        let world = &mut hosted.node.world;
        world.wait_ms(self.unix_ms - world.unix_ms);
        if self.is_committed(hosted.place)? {
            world.log.drain(..hosted.appended);
            hosted.appended = world.log.len();
            if hosted.appended > 0 {
                hosted.place = self.append(hosted.place.broker, STATE, Some(Payload::State(world.log.clone())))?;
            }
        }
        hosted.node.release(&mut self.outbox);
        if self.rng.u8(..PATIENCE) == 0 {
            hosted.node.send_all_markers(&mut self.outbox);
        }
        Some(hosted)
    }

    fn append(&mut self, broker: i32, partition: i32, payload: Option<Payload>) -> Option<Place> {
        let leader = self.leader(broker, partition)?.leader.as_ref().filter(|leader| leader.has_enough_in_sync())?;
        let (id, leader_epoch) = (self.id(partition), leader.epoch());
        let log = &mut self.chaos.world.node(broker).replicas.get_mut(&id)?.log;
        if let Some(payload) = payload {
            log.append_copies(&[Entry { leader_epoch, record: Record { producer: self.payloads.len(), sequence: 0 } }]);
            self.payloads.push(payload);
        }
        Some(Place { broker, partition, leader_epoch, end: log.bounds().appended })
    }

    /// `None` once the leader's epoch is over.
    fn is_committed(&self, place: Place) -> Option<bool> {
        let replica = self.leader(place.broker, place.partition)?;
        (replica.about.leader_epoch == place.leader_epoch).then(|| replica.log.bounds().end >= place.end)
    }

    /// What a leader's whole log amounts to.
    fn appended(&self, broker: i32, partition: i32) -> Option<Records> {
        Some(self.replay(self.leader(broker, partition)?.log.from(Offset(0))))
    }

    fn replay(&self, entries: &[Entry]) -> Records {
        let mut records = Records::default();
        for entry in entries {
            let is_new = match &self.payloads[entry.record.producer] {
                Payload::Write(write) => records.append(write, records.standing(write.producer.id)),
                Payload::Marker(marker) => records.mark(marker),
                Payload::State(_) => unreachable!("a partition of records holds no coordinator's"),
            };
            assert_eq!(is_new, Ok(true), "a log holds an entry that its earlier ones forbid");
        }
        records
    }

    fn leader(&self, broker: i32, partition: i32) -> Option<&Replica> {
        let replica = self.chaos.world.nodes[broker as usize - 1].replicas.get(&self.id(partition))?;
        (replica.leader.is_some() && !replica.log.failed).then_some(replica)
    }

    fn id(&self, partition: i32) -> PartitionId {
        self.chaos.partitions[partition as usize]
    }
}
