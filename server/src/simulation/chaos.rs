//! Random faults under load, then healing.

use std::ops::Range;
use std::time::{Duration, Instant};

use spool_engine::PartitionId;
use spool_metadata::{ConfigChange, ConfigEdit, ConfigOwner, Election};
use spool_testkit::seeds::run_seeds;

use super::network::{Address, Weather};
use super::node::Node;
use super::world::{STEP, World};

const DEFAULT_SEEDS: Range<u64> = 0..90;
const BROKERS: i32 = 4;
const FAULTY_TIME: Duration = Duration::from_secs(30);
/// Twice a session, so that the cluster reacts to some faults and not to others.
const LONGEST_FAULT_MS: u64 = 4000;
const SETTINGS: &[&str] = &["replica.lag.time.max.ms=1000", "leader.imbalance.check.interval.seconds=7"];

/// What a run may do to disks, and so what it may expect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Disks {
    /// None is lost. Any number of replicas and any minimum ISR must do.
    Sound,
    /// One is lost at a time, which a minimum ISR of two must survive.
    OneAtATime,
    /// Any may go at any time. A partition may be left without a leader, but never gets one that lacks records.
    Reckless,
}

enum Remedy {
    Start(i32),
    Reconnect(Vec<(Address, Address)>),
}

pub struct Chaos {
    pub world: World,
    disks: Disks,
    pub partitions: Vec<PartitionId>,
    remedies: Vec<(Instant, Remedy)>,
}

/// Shows that the faults leave room for work, and reach the cases that matter.
#[derive(Debug, Default, PartialEq, Eq)]
struct Tally {
    committed: usize,
    leader_epochs: i32,
    cuts: usize,
}

impl Chaos {
    fn new(seed: u64) -> Self {
        let disks = [Disks::Sound, Disks::OneAtATime, Disks::Reckless][(seed % 3) as usize];
        let mut chaos = Self::idle(seed, disks, 2);
        for &id in &chaos.partitions {
            (0..2).for_each(|_| _ = chaos.world.add_producer(id, u64::MAX));
        }
        chaos
    }

    /// For other actors, whose partitions can all be expected to recover.
    pub fn without_producers(seed: u64, partitions: usize) -> Self {
        Self::idle(seed, if seed.is_multiple_of(3) { Disks::OneAtATime } else { Disks::Sound }, partitions)
    }

    fn idle(seed: u64, disks: Disks, partitions: usize) -> Self {
        let world = World::new(seed, BROKERS, SETTINGS);
        let mut chaos = Self { world, disks, partitions: Vec::new(), remedies: Vec::new() };
        for _ in 0..partitions {
            let (replicas, min_isr) = (chaos.some_replicas(), chaos.some_min_isr());
            let id = chaos.world.create(&replicas, min_isr);
            chaos.partitions.push(id);
        }
        chaos
    }

    /// Brings a fault in `fault_rate` of a thousand steps.
    pub fn step(&mut self, fault_rate: u32) {
        if self.world.net.happens(fault_rate) {
            self.strike();
        }
        self.apply_remedies();
        self.world.step();
    }

    fn run(mut self) -> Tally {
        let fault_rate = self.world.net.rng.u32(10..80);
        for _ in 0..FAULTY_TIME.div_duration_f64(STEP) as u32 {
            self.step(fault_rate);
        }
        self.world.producers.iter_mut().for_each(|producer| producer.goal = producer.acknowledged + 5);
        if self.disks == Disks::Reckless {
            // Long enough for every loss to be known.
            for _ in 0..10 {
                self.world.heal();
                self.world.run(Duration::from_secs(1));
            }
            self.partitions.retain(|&id| sound_holders(&self.world, id).next().is_some());
        }
        let Self { mut world, partitions, .. } = self;
        world.expect_recovery(&partitions);
        Tally {
            committed: partitions.iter().map(|&id| world.ledger.committed(id).len()).sum(),
            leader_epochs: partitions.iter().map(|&id| world.about(id).leader_epoch).sum(),
            cuts: world.nodes.iter().flat_map(|node| node.replicas.values()).map(|replica| replica.cuts).sum(),
        }
    }

    fn strike(&mut self) {
        let id = self.partitions[self.world.net.rng.usize(..self.partitions.len())];
        let (leader, anyone) = (self.world.about(id).leader, self.world.net.rng.i32(1..=BROKERS));
        let victim = if leader > 0 && self.world.net.happens(400) { leader } else { anyone };
        let (until, coin) = (self.world.net.within_ms(LONGEST_FAULT_MS), self.world.net.rng.bool());
        match self.world.net.rng.u32(..20) {
            0..=2 => {
                self.world.crash(victim, coin);
                self.after_death(victim, until);
            }
            3 => self.world.node(victim).ask_to_stop(),
            4 if self.may_lose_logs_of(victim) => {
                self.world.lose_disk(victim);
                self.after_death(victim, until);
            }
            5 if self.may_lose_logs_of(victim) => {
                self.world.node(victim).replicas.entry(id).and_modify(|replica| replica.log.failed = true);
            }
            6 => self.world.node(victim).paused_until = until,
            7..=9 => self.disconnect(victim, until),
            10 if coin => self.world.quorum.fail_over(until),
            10 => self.world.quorum.paused_until = until,
            11 => self.world.report_closed_port(victim),
            12 => {
                let mut rate = || self.world.net.rng.u32(..if coin { 150 } else { 10 });
                self.world.net.weather = Weather { lost: rate(), late: rate(), repeated: rate() };
            }
            13 => self.world.node(victim).disk_speed = [50, 300, 1000][self.world.net.rng.usize(..3)],
            14 => self.world.node(victim).replicas.values_mut().for_each(|replica| replica.log.checkpoint()),
            15 => self.apply_retention(id, victim),
            _ => self.administer(id),
        }
    }

    fn after_death(&mut self, victim: i32, until: Instant) {
        if self.world.net.rng.bool() {
            self.world.report_closed_port(victim);
        }
        let at_once = self.world.net.happens(300);
        self.remedies.push((if at_once { self.world.net.now } else { until }, Remedy::Start(victim)));
    }

    /// Cuts some of a broker's links, each direction by itself.
    fn disconnect(&mut self, victim: i32, until: Instant) {
        let (victim, others) = (Address::Broker(victim), (1..=BROKERS).map(Address::Broker).chain([Address::Quorum]));
        let links = others.flat_map(|other| [(victim, other), (other, victim)]);
        let share = self.world.net.rng.u32(200..1200);
        let cuts: Vec<_> = links.filter(|_| self.world.net.happens(share)).collect();
        self.world.net.cuts.extend(&cuts);
        self.remedies.push((until, Remedy::Reconnect(cuts)));
    }

    /// The controller may refuse any of these.
    fn administer(&mut self, id: PartitionId) {
        let (target, min_isr, choice) = (self.some_replicas(), self.some_min_isr(), self.world.net.rng.u32(..6));
        let edits = vec![("min.insync.replicas".into(), ConfigEdit::Set(min_isr.to_string()))];
        let _refusal = self.world.change(|draft| match choice {
            0..=2 => draft.reassign(id, target, true),
            3 => draft.cancel_reassignment(id),
            4 => draft.elect(id, Election::Preferred),
            _ => draft.alter_configs(ConfigOwner::Topic(id.topic), ConfigChange { replace_all: false, edits }),
        });
    }

    /// Keeps each producer's last acknowledged record, by which a replica that starts afresh knows its next.
    fn apply_retention(&mut self, id: PartitionId, node_id: i32) {
        let producers = self.world.producers.iter().filter(|producer| producer.partition == id);
        let start = producers.map(|producer| producer.offset).min().unwrap_or_default();
        self.world.node(node_id).replicas.entry(id).and_modify(|replica| replica.log.advance_start(start));
    }

    fn apply_remedies(&mut self) {
        let now = self.world.net.now;
        for (_, remedy) in self.remedies.extract_if(.., |(due, _)| *due <= now) {
            match remedy {
                Remedy::Start(node_id) => self.world.start(node_id),
                Remedy::Reconnect(cuts) => self.world.net.cuts.retain(|cut| !cuts.contains(cut)),
            }
        }
        // Also those that stopped on request.
        if self.world.net.happens(10) {
            (1..=BROKERS).for_each(|node_id| self.world.start(node_id));
        }
    }

    fn may_lose_logs_of(&self, victim: i32) -> bool {
        // A leader may not yet have heard of an earlier loss, and may be proposing to leave a sound replica out.
        let is_all_known =
            self.world.nodes.iter().all(|node| self.partitions.iter().all(|&id| is_sound(&self.world, node, id)));
        let has_another = |&id: &PartitionId| sound_holders(&self.world, id).any(|holder| holder != victim);
        match self.disks {
            Disks::Sound => false,
            Disks::OneAtATime => is_all_known && self.partitions.iter().all(has_another),
            Disks::Reckless => true,
        }
    }

    /// A partition with one replica begins again when its disk is lost, so it is only for sound disks.
    fn some_replicas(&mut self) -> Vec<i32> {
        let (mut brokers, rng) = (Vec::from_iter(1..=BROKERS), &mut self.world.net.rng);
        rng.shuffle(&mut brokers);
        brokers.truncate([3, 3, 2, if self.disks == Disks::Sound { 1 } else { 4 }][rng.usize(..4)]);
        brokers
    }

    fn some_min_isr(&mut self) -> usize {
        if self.disks == Disks::OneAtATime { 2 } else { [1, 1, 2, 2, 3][self.world.net.rng.usize(..5)] }
    }
}

/// Whether the log is what the metadata takes it for.
fn is_sound(world: &World, node: &Node, id: PartitionId) -> bool {
    world.image().broker(node.id).is_some_and(|broker| broker.directory_id == node.directory_id)
        && node.replicas.get(&id).is_none_or(|replica| !replica.log.failed)
}

fn sound_holders(world: &World, id: PartitionId) -> impl Iterator<Item = i32> {
    let about = world.about(id);
    let holders = world.nodes.iter().filter(|node| about.isr.contains(&node.id) || about.eligible.contains(&node.id));
    holders.filter(move |node| is_sound(world, node, id)).map(|node| node.id)
}

#[test]
fn every_acknowledged_record_is_there_once_and_in_order_on_identical_replicas() {
    let mut total = Tally::default();
    let seeds = run_seeds(DEFAULT_SEEDS, |seed| {
        let tally = Chaos::new(seed).run();
        total.committed += tally.committed;
        total.leader_epochs += tally.leader_epochs;
        total.cuts += tally.cuts;
    });
    println!("seeds {seeds:?}: {total:?}");
    if seeds.count() >= DEFAULT_SEEDS.count() {
        assert!(total.committed > 30_000 && total.leader_epochs > 500 && total.cuts > 100, "{total:?}");
    }
}

#[test]
fn a_seed_always_gives_the_same_run() {
    assert_eq!(Chaos::new(1).run(), Chaos::new(1).run());
}
