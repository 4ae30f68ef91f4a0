//! What goes wrong in a random run.

use std::rc::Rc;
use std::time::{Duration, Instant};

use spool_metadata::{ConfigChange, ConfigEdit, ConfigOwner, Election, Partition};
use spool_runtime::simulation::Host;
use spool_testkit::{Effect, Op};

use super::chaos::{BROKERS, EVENTS, TOPICS};
use super::clients::Clients;
use super::cluster::{CLIENTS, Cluster};
use super::ledger::Topic;
use super::machine::Volume;
use super::quorum::QUORUM;

/// Twice a session, so that the cluster reacts to some faults and not to others.
const LONGEST_FAULT_MS: u64 = 4000;
/// Long enough for compaction to drop tombstones and markers meanwhile.
const LONG_ABSENCE: Duration = Duration::from_secs(7);
/// Longer than the controller takes to fence a broker, and then waits for its report of its logs.
const BEYOND_GRACE: Duration = Duration::from_secs(5);
/// A broker with a sick disk must have left every ISR by then.
const SICKNESS_NOTICED: Duration = Duration::from_secs(10);
/// Far below the engine's reserve.
const FULL_DISK_BYTES: u64 = 8 << 20;
const TICK: Duration = Duration::from_millis(100);

/// What a run may do to disks, and so what it may expect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disks {
    /// None loses a synced byte. Any number of replicas and any minimum ISR must do.
    Sound,
    /// One broker's disk is lost, damaged and put back from snapshots, which a minimum ISR of two must survive.
    OneUnlucky,
    /// Any may be lost at any time. A partition may be left without a leader, but never gets one that lacks records.
    Reckless,
}

type Remedy = Box<dyn FnOnce(&mut Cluster)>;

pub struct Faults {
    disks: Disks,
    pub has_bucket: bool,
    clients: Rc<Clients>,
    remedies: Vec<(Instant, Remedy)>,
}

impl Faults {
    pub fn new(cluster: &mut Cluster, disks: Disks, clients: Rc<Clients>) -> Self {
        cluster.unlucky = (disks == Disks::OneUnlucky).then(|| fastrand::i32(1..=BROKERS));
        Self { disks, has_bucket: false, clients, remedies: Vec::new() }
    }

    pub fn strike_for(&mut self, cluster: &mut Cluster, time: Duration) {
        let (end, percent) = (spool_runtime::now() + time, fastrand::u8(5..40));
        while spool_runtime::now() < end {
            if fastrand::u8(..100) < percent {
                self.strike(cluster);
            }
            if self.has_bucket && fastrand::u8(..100) < percent / 2 {
                self.upset_bucket(cluster);
            }
            cluster.run(TICK);
            let due = self.remedies.extract_if(.., |(due, _)| *due <= spool_runtime::now());
            due.for_each(|(_, remedy)| remedy(cluster));
        }
    }

    /// Heals. Returns the topics that some disk still has whole.
    pub fn surviving_topics(&self, cluster: &mut Cluster) -> Vec<Topic> {
        if self.disks == Disks::Reckless {
            // By then the controller knows of every loss.
            heal_until(cluster, "every broker serves", Cluster::all_serve);
        }
        let has_holder = |topic: &Topic| cluster.about(cluster.id_of(topic)).holders().next().is_some();
        TOPICS.into_iter().filter(|topic| self.disks != Disks::Reckless || has_holder(topic)).collect()
    }

    /// A partition with one replica begins again when its disk is lost, so it is only for sound disks.
    pub fn some_replicas(&self) -> Vec<i32> {
        let mut brokers = Vec::from_iter(1..=BROKERS);
        fastrand::shuffle(&mut brokers);
        brokers.truncate([3, 3, 2, if self.disks == Disks::Sound { 1 } else { 4 }][fastrand::usize(..4)]);
        brokers
    }

    pub fn some_min_isr(&self) -> usize {
        if self.disks == Disks::OneUnlucky { 2 } else { [1, 1, 2, 2, 3][fastrand::usize(..5)] }
    }

    fn strike(&mut self, cluster: &mut Cluster) {
        let topic = TOPICS[fastrand::usize(..TOPICS.len())];
        let leader = cluster.about(cluster.id_of(topic)).leader;
        let victim = if leader > 0 && fastrand::u8(..10) < 4 { leader } else { fastrand::i32(1..=BROKERS) };
        let (host, disk) = (victim as Host, cluster.machine(victim).volume.disk.clone());
        let dice = fastrand::u32(..50);
        tracing::info!("fault {dice}, with broker {victim} and topic {topic}");
        match dice {
            0..=2 => {
                cluster.machine(victim).kill();
                self.after_death(cluster, victim);
            }
            3..=5 => {
                cluster.machine(victim).lose_power();
                self.after_death(cluster, victim);
            }
            6..=7 => {
                cluster.machine(victim).ask_to_stop();
                self.later(move |cluster| cluster.machine(victim).start());
            }
            8..=9 => {
                cluster.scheduler.pause(host);
                self.later(move |cluster| cluster.scheduler.resume(host));
            }
            10..=14 => self.disconnect(cluster, host),
            15 => cluster.network().reset_connections_of(host),
            16 => cluster.network().late_per_mille.set([0, 10, 150][fastrand::usize(..3)]),
            17 => {
                cluster.quorum.set_has_leader(false);
                self.later(|cluster| cluster.quorum.set_has_leader(true));
            }
            18 => {
                cluster.scheduler.pause(QUORUM);
                self.later(|cluster| cluster.scheduler.resume(QUORUM));
            }
            19 => cluster.quorum.report_closed_port(victim),
            20..=21 => disk.set_slowdown([1, 30, 300][fastrand::usize(..3)]),
            22 => {
                disk.inject(Effect::Hold, |_, _| true);
                self.later(move |_| disk.heal(Effect::Hold));
            }
            23 => {
                disk.set_free_bytes(FULL_DISK_BYTES);
                self.later(move |_| disk.make_room());
            }
            24 => self.cut_all_power(cluster),
            25 => self.stay_away(cluster, victim),
            26 if fastrand::bool() => self.keep_disk_sick(cluster, victim),
            27..=30 => self.delete_records(cluster),
            31..=38 => self.administer(cluster, topic),
            39..=41 if self.disks == Disks::Reckless => {
                cluster.machine(victim).replace_volume(Volume::blank());
                self.after_death(cluster, victim);
            }
            _ => self.damage(cluster),
        }
    }

    fn upset_bucket(&mut self, cluster: &Cluster) {
        let (mut faults, dice) = (cluster.bucket.faults(), fastrand::u8(..5));
        tracing::info!("fault {dice} of the bucket");
        match dice {
            0 => faults.failing_percent = 100,
            1 => faults.failing_percent = 20,
            2 => faults.garbled_percent = 20,
            3 => faults.slower_ms = 1500,
            _ => faults.hangs_for = Some(fastrand::i32(1..=BROKERS) as Host),
        }
        self.later(|cluster| cluster.bucket.heal());
    }

    fn later(&mut self, remedy: impl FnOnce(&mut Cluster) + 'static) {
        let due = spool_runtime::now() + Duration::from_millis(fastrand::u64(..LONGEST_FAULT_MS));
        self.remedies.push((due, Box::new(remedy)));
    }

    fn after_death(&mut self, cluster: &mut Cluster, victim: i32) {
        if fastrand::bool() {
            cluster.quorum.report_closed_port(victim);
        }
        match fastrand::u8(..10) {
            ..3 => cluster.machine(victim).start(),
            _ => self.later(move |cluster| cluster.machine(victim).start()),
        }
    }

    /// Cuts some of a broker's links, each direction by itself.
    fn disconnect(&mut self, cluster: &Cluster, victim: Host) {
        let (others, percent) = ((1..=BROKERS as Host).chain([QUORUM, CLIENTS]), fastrand::u8(20..120));
        let links = others.flat_map(|other| [(victim, other), (other, victim)]);
        let cuts = Vec::from_iter(links.filter(|_| fastrand::u8(..100) < percent));
        cuts.iter().for_each(|&(from, to)| cluster.network().cut(from, to));
        self.later(move |cluster| cuts.into_iter().for_each(|(from, to)| cluster.network().heal(from, to)));
    }

    fn cut_all_power(&mut self, cluster: &mut Cluster) {
        (1..=BROKERS).for_each(|node_id| cluster.machine(node_id).lose_power());
        (1..=BROKERS).for_each(|node_id| self.after_death(cluster, node_id));
    }

    fn stay_away(&mut self, cluster: &mut Cluster, victim: i32) {
        self.calm_down(cluster);
        cluster.machine(victim).kill();
        cluster.quorum.report_closed_port(victim);
        cluster.run(LONG_ABSENCE);
        cluster.machine(victim).start();
    }

    /// The other replicas must carry on without it.
    fn keep_disk_sick(&mut self, cluster: &mut Cluster, victim: i32) {
        self.recover(cluster);
        let disk = cluster.machine(victim).volume.disk.clone();
        match fastrand::bool() {
            true => disk.set_free_bytes(FULL_DISK_BYTES),
            false => disk.inject(Effect::Hold, |op, _| matches!(op, Op::Write | Op::Sync)),
        }
        cluster.run(SICKNESS_NOTICED);
        let events = cluster.about(cluster.id_of(EVENTS));
        assert!(events.isr.len() < 2 || events.leader != victim, "a sick disk still leads:\n{cluster}");
        cluster.heal();
    }

    /// Now and then, every broker dies as soon as the response has come, and the leader is the last to return.
    fn delete_records(&mut self, cluster: &mut Cluster) {
        let mut client = self.clients.client(cluster);
        if cluster.scheduler.finish(client.delete_records(EVENTS)).is_ok() && fastrand::u8(..4) == 0 {
            let leader = cluster.about(cluster.id_of(EVENTS)).leader;
            (1..=BROKERS).for_each(|node_id| cluster.machine(node_id).lose_power());
            self.come_back_without(cluster, leader);
        }
    }

    /// Ends an outage, in which the controller gives up waiting for one broker.
    fn come_back_without(&mut self, cluster: &mut Cluster, latecomer: i32) {
        (1..=BROKERS).filter(|&node_id| node_id != latecomer).for_each(|node_id| cluster.machine(node_id).start());
        cluster.run(BEYOND_GRACE);
        self.later(move |cluster| cluster.machine(latecomer).start());
    }

    /// The controller may refuse any of these.
    fn administer(&self, cluster: &Cluster, topic: Topic) {
        let (id, target) = (cluster.id_of(topic), self.some_replicas());
        let edits = vec![("min.insync.replicas".into(), ConfigEdit::Set(self.some_min_isr().to_string()))];
        let change = ConfigChange { replace_all: false, edits };
        match fastrand::u8(..6) {
            0..=2 => self.clients.spawn(cluster, async move |client| client.reassign(topic, Some(target)).await),
            3 => self.clients.spawn(cluster, async move |client| client.reassign(topic, None).await),
            4 => drop(cluster.quorum.change(|draft| draft.elect(id, Election::Preferred))),
            _ => drop(cluster.quorum.change(|draft| draft.alter_configs(ConfigOwner::Topic(id.topic), change))),
        }
    }

    fn damage(&mut self, cluster: &mut Cluster) {
        let Some(victim) = cluster.unlucky else { return };
        let dice = fastrand::u8(..10);
        tracing::info!("damage {dice} to broker {victim}");
        match dice {
            0 => {
                cluster.machine(victim).replace_volume(Volume::blank());
                self.after_death(cluster, victim);
            }
            1 => {
                let disk = cluster.machine(victim).volume.disk.clone();
                disk.inject(Effect::Fail, |op, path| matches!(op, Op::Write | Op::Sync) && path.ends_with(".log"));
                self.later(move |_| disk.heal(Effect::Fail));
            }
            2..=5 => flip_bit(cluster, victim, ".log"),
            6 => self.restore_from_earlier_run(cluster, victim),
            7 => self.restore_from_a_moment_ago(cluster, victim),
            8 => self.restore_and_start_alone(cluster, victim),
            _ => {
                kill_all(cluster);
                flip_bit(cluster, victim, [".log", ""][fastrand::usize(..2)]);
                self.recover(cluster);
            }
        }
    }

    /// The controller can tell from the broker's epoch, even if one of the others is stale and another stays away.
    fn restore_from_earlier_run(&mut self, cluster: &mut Cluster, victim: i32) {
        cluster.machine(victim).kill();
        let snapshot = cluster.machine(victim).volume.snapshot();
        self.recover(cluster);
        let mut others = Vec::from_iter((1..=BROKERS).filter(|&node_id| node_id != victim));
        fastrand::shuffle(&mut others);
        cluster.machine(others[0]).kill();
        cluster.quorum.report_closed_port(others[0]);
        cluster.run(Duration::from_secs(1));
        kill_all(cluster);
        // It may have been given a blank disk meanwhile.
        if cluster.machine(victim).volume.directory_id == snapshot.directory_id {
            cluster.machine(victim).replace_volume(snapshot);
        }
        self.come_back_without(cluster, others[1]);
    }

    /// It lacks records that no follower knows to be committed. Only a comparison of the logs shows that, so the others
    /// come back soon after it.
    fn restore_from_a_moment_ago(&mut self, cluster: &mut Cluster, victim: i32) {
        self.recover(cluster);
        let snapshot = cluster.machine(victim).volume.snapshot();
        cluster.run(Duration::from_millis(fastrand::u64(..100)));
        kill_all(cluster);
        cluster.machine(victim).replace_volume(snapshot);
        cluster.machine(victim).start();
        cluster.run(Duration::from_millis(500));
        self.recover(cluster);
    }

    /// It comes to lead, and the others must then refuse to truncate what they know to be committed. The clients are
    /// cut off before the outage, so that they know that of every record.
    fn restore_and_start_alone(&mut self, cluster: &mut Cluster, victim: i32) {
        self.recover(cluster);
        let snapshot = cluster.machine(victim).volume.snapshot();
        cluster.run(Duration::from_millis(500));
        (1..=BROKERS as Host).for_each(|host| cluster.network().cut(CLIENTS, host));
        cluster.run(BEYOND_GRACE);
        kill_all(cluster);
        cluster.machine(victim).replace_volume(snapshot);
        cluster.machine(victim).start();
        cluster.run(BEYOND_GRACE);
        self.recover(cluster);
    }

    /// Waits until every replica is in sync, but for those of partitions that no disk has any more.
    fn recover(&mut self, cluster: &mut Cluster) {
        self.calm_down(cluster);
        heal_until(cluster, "every replica is in sync", |cluster| {
            let image = cluster.image();
            let is_lost = |about: &&Partition| self.disks == Disks::Reckless && about.holders().next().is_none();
            let mut held = image.topics().map(|topic| &topic.partitions[0]).filter(|about| !is_lost(about));
            cluster.all_serve() && held.all(|about| about.isr.len() == about.replicas.len())
        });
    }

    fn calm_down(&mut self, cluster: &mut Cluster) {
        self.remedies.clear();
        heal_until(cluster, "every broker serves", Cluster::all_serve);
    }
}

fn kill_all(cluster: &mut Cluster) {
    (1..=BROKERS).for_each(|node_id| cluster.machine(node_id).kill());
}

fn heal_until(cluster: &mut Cluster, what: &str, holds: impl Fn(&Cluster) -> bool) {
    cluster.repeat_until(what, |cluster| {
        cluster.heal();
        holds(cluster).then_some(())
    });
}

/// In a byte that is in use, of a file whose name has that ending.
fn flip_bit(cluster: &mut Cluster, victim: i32, suffix: &str) {
    let disk = cluster.machine(victim).volume.disk.clone();
    let Some(path) = fastrand::choice(disk.paths(suffix)) else { return };
    let bytes = disk.contents(&path);
    let used = Vec::from_iter((0..bytes.len()).filter(|&at| !matches!(bytes[at], 0 | b' ')));
    let Some(position) = fastrand::choice(used) else { return };
    tracing::info!("flipping a bit in byte {position} of {}", path.display());
    disk.rot(&path, position, fastrand::u8(..8));
}
