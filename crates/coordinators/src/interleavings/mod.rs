//! Seeded runs of the real coordinators and partition rules, among producers that are replaced, coordinators that are
//! deposed without knowing it, and a network that loses, repeats and delays. `SPOOL_SEEDS` chooses the seeds.
//!
//! The runs of this file have no replicas, which leaves them time for many rare orders of messages. Those of
//! `replicated` are on the simulated cluster.

mod coordinators;
mod partitions;
mod producers;

use fastrand::Rng;
use kafka_protocol::ResponseError;
use spool_testkit::run_seeds;

use self::coordinators::Coordinators;
use self::partitions::Partitions;
use self::producers::Producers;
use crate::transactions::{Enrolment, Marker, ProducerIdAndEpoch, ProducerStatus};

const SEEDS: u64 = 60;
const STEPS: usize = 6_000;
const TIMEOUT_MS: i32 = 1_000;

#[derive(Clone, Copy, Debug)]
struct Rules {
    second_protocol: bool,
    /// Whether a request can still arrive after its sender has repeated it or moved on.
    stragglers: bool,
    /// Off only to show that the runs can tell.
    guard: bool,
}

/// Who is waiting for a message's outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    ProducerIdAndEpoch { nth: usize, step: u64 },
    Ending { load: i64, nth: usize },
}

/// One transaction's record for one partition.
#[derive(Clone, Debug)]
struct Write {
    name: &'static str,
    producer: ProducerIdAndEpoch,
    partition: i32,
    transaction: usize,
}

#[derive(Clone, Debug)]
enum Request {
    Init(&'static str, Option<ProducerIdAndEpoch>),
    /// With the write that waits for it, if a partition's leader asks.
    Enrol(Enrolment, Option<(Write, ProducerStatus)>),
    End(&'static str, ProducerIdAndEpoch, bool),
}

#[derive(Clone, Debug)]
enum Body {
    ToCoordinator(Request),
    Produce(Write),
    Append(Write, ProducerStatus),
    Answer(Result<ProducerIdAndEpoch, ResponseError>),
    Marker(Marker, i32),
    Marked(i32),
}

struct Network {
    rules: Rules,
    in_flight: Vec<(Origin, Body)>,
}

impl Network {
    fn send(&mut self, origin: Origin, body: Body) {
        self.in_flight.push((origin, body));
    }

    /// The sender stops waiting.
    fn abandon(&mut self, origin: Origin) {
        self.in_flight.retain(|(other, _)| self.rules.stragglers || *other != origin);
    }
}

struct Run {
    rng: Rng,
    network: Network,
    coordinators: Coordinators,
    partitions: Partitions,
    producers: Producers,
}

impl Run {
    /// Has faults for a while, then stops the producers and lets everything settle.
    fn play(seed: u64, rules: Rules) -> Self {
        let mut run = Self {
            rng: Rng::with_seed(seed),
            network: Network { rules, in_flight: Vec::new() },
            coordinators: Coordinators::new(),
            partitions: Partitions::new(),
            producers: Producers::new(),
        };
        (0..STEPS).for_each(|_| run.step());
        run.producers.stop();
        for _ in 0..10 {
            while !run.network.in_flight.is_empty() {
                run.deliver(0);
            }
            run.coordinators.pass_time(TIMEOUT_MS.into(), &mut run.network);
            run.coordinators.commit(&mut run.network);
            run.coordinators.send_markers(&mut run.network);
        }
        run
    }

    fn step(&mut self) {
        let (rng, network) = (&mut self.rng, &mut self.network);
        let count = network.in_flight.len();
        // The newest message is the likeliest to arrive, so a few are overtaken by whole transactions.
        let newish = count.saturating_sub(1 + rng.usize(..3));
        match rng.u32(..1000) {
            0..3 => self.coordinators.fail_over(rng, network),
            3..5 => self.partitions.fail_over(),
            5..8 => self.producers.replace_one(rng),
            8..10 => self.coordinators.pass_time(TIMEOUT_MS.into(), network),
            10..25 if count > 0 => drop(network.in_flight.remove(newish)),
            25..70 if count > 0 && network.rules.stragglers => {
                network.in_flight.insert(0, network.in_flight[newish].clone())
            }
            70..110 if count > 0 => self.deliver(0),
            110..150 => self.coordinators.send_markers(network),
            150..300 => self.coordinators.commit(network),
            300..450 => self.producers.act(rng, 5, network),
            _ if count > 4 || (count > 0 && rng.bool()) => self.deliver(newish),
            _ => {}
        }
    }

    fn deliver(&mut self, nth: usize) {
        let network = &mut self.network;
        let (origin, body) = network.in_flight.remove(nth);
        match body {
            Body::ToCoordinator(request) => self.coordinators.handle(&mut self.rng, origin, request, network),
            Body::Produce(write) => self.partitions.look_up(origin, write, network),
            Body::Append(write, checked) => self.partitions.append(origin, &write, checked, network),
            Body::Answer(answer) => self.producers.hear(origin, answer, network),
            Body::Marker(marker, partition) => self.partitions.mark(origin, &marker, partition, network),
            Body::Marked(partition) => {
                self.coordinators.nodes.iter_mut().for_each(|node| node.marked(origin, partition, network))
            }
        }
    }
}

/// `trial` returns how many transactions were committed, since a run with none shows nothing.
fn run_trials(usual_seeds: u64, trial: impl Fn(u64) -> usize) {
    let mut committed = 0;
    let seeds = run_seeds(0..usual_seeds, |seed| committed += trial(seed));
    println!("seeds {seeds:?}: {committed} transactions committed");
    let count = seeds.count();
    assert!(committed >= 5 * count || count < usual_seeds as usize, "only {committed} transactions got through");
}

fn check(rules: Rules, is_atomic: bool) {
    run_trials(SEEDS, |seed| {
        let Run { partitions, producers, .. } = Run::play(seed, rules);
        assert!(!partitions.has_open_transaction(), "a transaction hangs");
        if is_atomic {
            producers.check_all_or_nothing(|partition, number| partitions.shows(partition, number));
        }
        producers.committed()
    });
}

#[test]
fn the_second_protocol_is_atomic_however_late_a_message_comes() {
    check(Rules { second_protocol: true, stragglers: true, guard: true }, true);
}

#[test]
fn the_first_protocol_is_atomic_if_abandoned_requests_do_not_arrive() {
    check(Rules { second_protocol: false, stragglers: false, guard: true }, true);
}

#[test]
fn the_first_protocol_leaves_nothing_hanging_however_late_a_message_comes() {
    check(Rules { second_protocol: false, stragglers: true, guard: true }, false);
}

#[test]
fn without_the_guard_some_run_hangs() {
    let rules = Rules { second_protocol: false, stragglers: true, guard: false };
    assert!((0..20 * SEEDS).any(|seed| Run::play(seed, rules).partitions.has_open_transaction()));
}
