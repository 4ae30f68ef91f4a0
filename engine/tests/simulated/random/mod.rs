//! Random work, crashes and faults, checked against a model.

mod client;
mod model;
mod transactions;

use std::cell::RefCell;
use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use spool_engine::{Horizon, LogPolicy, Offset, PartitionId, StorageError};

use self::client::Client;
use self::model::Model;
use crate::world::{Effect, Op, Rig, batch, partition, run_seeds};

const ROUNDS: usize = 10;

#[test]
fn no_acknowledged_record_is_lost_and_no_other_appears_at_random_crash_points() {
    run_seeds("logs", 0..80, |seed| Trial::new(Rig::new(seed)).run());
}

#[test]
fn the_trials_reach_the_rarer_paths() {
    let unseen = Rc::new(RefCell::new(vec![
        (Op::Prefetch, ".log"),
        (Op::Shorten, ".log"),
        (Op::Remove, ".log"),
        (Op::Rename, ".unreached"),
        (Op::Read, ".index"),
        (Op::Remove, ".journal"),
        (Op::Write, ".1.log"),
        (Op::SyncEverything, ""),
    ]));
    for seed in (0..100).take_while(|_| !unseen.borrow().is_empty()) {
        let (rig, unseen) = (Rig::new(seed), unseen.clone());
        rig.disk.observe(move |op, path| unseen.borrow_mut().retain(|rare| !(rare.0 == op && path.ends_with(rare.1))));
        Trial::new(rig).run();
    }
    assert_eq!(*unseen.borrow(), []);
}

pub struct Trial {
    rig: Rig,
    rng: Rng,
    logs: Vec<(PartitionId, Rc<RefCell<Model>>)>,
    uniform_bytes: Option<usize>,
    replicated: bool,
    faulty: bool,
    crashes: u64,
}

impl Trial {
    pub fn new(mut rig: Rig) -> Self {
        let mut rng = rig.scheduler.rng().fork();
        rig.config.tail_cache_bytes = rng.choice([0, 16 << 10, 1 << 20]).unwrap();
        rig.config.index_interval_bytes = rng.choice([1, 1 << 10, 16 << 10]).unwrap();
        rig.config.checkpoint_journal_bytes = rng.choice([32 << 10, 1 << 20]).unwrap();
        rig.config.open_files = rng.choice([1, 3, 64]).unwrap();
        rig.policy = LogPolicy {
            segment_bytes: rng.choice([500, 10_000, 60_000, 1 << 30]).unwrap(),
            segment_ms: rng.choice([50, i64::MAX]).unwrap(),
            retention_bytes: rng.choice([None, Some(100_000)]).unwrap(),
            retention_ms: rng.choice([None, None, Some(200)]).unwrap(),
            ..rig.policy
        };
        let logs = (0..rng.usize(1..=6)).map(|number| (partition(number), Rc::default())).collect();
        let uniform_bytes = rng.choice([None, None, None, Some(1500), Some(3300)]).unwrap();
        let replicated = rng.bool();
        Self { rig, rng, logs, uniform_bytes, replicated, faulty: false, crashes: 0 }
    }

    /// Returns how often the process was killed or lost power.
    pub fn run(mut self) -> u64 {
        for _ in 0..ROUNDS {
            if self.rng.u8(..8) == 0 {
                self.inject_faults();
            }
            self.interrupt_recoveries();
            if self.restart() {
                self.work();
                self.observe();
                if !self.faulty && self.rng.u8(..8) == 0 {
                    self.close();
                }
            }
            self.crash();
            if self.rng.bool() {
                self.heal();
            }
        }
        self.heal();
        self.restart();
        for (id, model) in &self.logs {
            let stored = self.rig.commit(*id, batch(1, 100));
            model.borrow_mut().push(stored);
        }
        self.close();
        self.rig.lose_power();
        self.restart();
        self.crashes + 1
    }

    fn inject_faults(&mut self) {
        let (place, one_in) = self.rng.choice([("topics/", 10), ("topics/", 60), ("", 150)]).unwrap();
        let dice = RefCell::new(self.rng.fork());
        self.faulty = true;
        self.rig.disk.inject(Effect::Fail, move |op, path| {
            // The first start passes over errors from the directories above the directory.
            path.contains(place) && (op, path) != (Op::SyncDirectory, "./") && dice.borrow_mut().u8(..one_in) == 0
        });
    }

    fn heal(&mut self) {
        self.rig.disk.heal(Effect::Fail);
        self.faulty = false;
    }

    fn reconfigure(&mut self) {
        self.rig.slots = self.rng.choice([1, 1, 2, 3]).unwrap();
        self.rig.config.separate_syncs = self.rng.choice([0, 2, 32, 32]).unwrap();
        self.rig.config.journal_bytes = self.rng.choice([64 << 10, 128 << 10]).unwrap();
    }

    fn interrupt_recoveries(&mut self) {
        while self.rng.u8(..5) < 2 {
            self.reconfigure();
            let outcome = self.rig.scheduler.clone().run(self.rng.u64(..150), Duration::from_secs(60), self.rig.boot());
            assert!(self.faulty || !matches!(outcome, Some(Err(_))), "recovery failed: {outcome:?}");
            self.crash();
        }
    }

    /// Returns whether the stores run.
    fn restart(&mut self) -> bool {
        self.reconfigure();
        if let Err(error) = self.rig.start() {
            assert!(self.faulty, "recovery failed: {error}");
            return false;
        }
        for topic in &self.rig.deleted {
            let mut logs = self.rig.stores.iter().flat_map(|store| store.logs());
            assert!(logs.all(|log| log.id().topic != *topic), "deleted topic {topic} is back");
            assert!(self.rig.disk.paths("").iter().all(|path| !path.to_str().unwrap().contains(&topic.to_string())));
        }
        self.rig.disk.without_faults(|| {
            for (id, model) in &self.logs {
                let log = self.rig.log(*id).1;
                log.limit_commits(self.replicated.then_some(Offset(0)));
                match log.bounds() {
                    Ok(bounds) => model.borrow_mut().recover(bounds, &self.rig.read_up_to(*id, Horizon::Appended)),
                    Err(error) => assert!(self.faulty, "{id} is offline: {error}"),
                }
            }
        });
        true
    }

    fn work(&mut self) {
        let longest_pause = self.rng.choice([100, 1000]).unwrap();
        for _ in 0..self.rng.choice([2, 10, 40, 150]).unwrap() {
            let nth = self.rng.usize(..self.logs.len());
            let ((store, log), model) = (self.rig.log(self.logs[nth].0), self.logs[nth].1.clone());
            let (rng, now_ms) = (self.rng.fork(), self.rig.scheduler.now_ms());
            let Self { uniform_bytes, replicated, faulty, .. } = *self;
            let client = Client { store, log, model, rng, now_ms, uniform_bytes, replicated, faulty };
            self.rig.scheduler.spawn(client.act());
            match self.rng.u16(..500) {
                0 => self.replace_topic(self.logs[nth].0),
                1 => self.rig.scheduler.pass(Duration::from_secs(65)),
                2..12 => {
                    self.rig.stores.iter().for_each(|store| store.expire(now_ms));
                    self.observe();
                }
                _ => self.rig.scheduler.pass(Duration::from_micros(self.rng.u64(..longest_pause))),
            }
        }
        self.rig.scheduler.run(self.rng.u64(..30), Duration::from_secs(1), pending::<()>());
    }

    fn replace_topic(&mut self, of: PartitionId) {
        self.rig.deleted.insert(of.topic);
        for (id, model) in self.logs.iter_mut().filter(|(id, _)| id.topic == of.topic) {
            let ((store, log), faulty) = (self.rig.log(*id), self.faulty);
            self.rig.scheduler.spawn(async move {
                assert!(matches!(store.remove(&log).await, Ok(()) | Err(StorageError::Closed)) || faulty);
            });
            id.topic = partition(10 + 2 * self.rig.deleted.len()).topic;
            *model = Rc::default();
        }
    }

    fn observe(&self) {
        for (id, model) in &self.logs {
            match self.rig.log(*id).1.bounds() {
                Ok(bounds) => model.borrow_mut().observe(bounds),
                Err(error) => assert!(self.faulty, "{id} went offline: {error}"),
            }
        }
    }

    /// A clean stop in the midst of work keeps every append, awaited or not.
    fn close(&mut self) {
        self.rig.scheduler.pass(Duration::ZERO);
        self.observe();
        self.rig.close();
        for (_, model) in &self.logs {
            let mut model = model.borrow_mut();
            model.acknowledged = model.end;
        }
    }

    fn crash(&mut self) {
        self.crashes += 1;
        if self.rng.bool() { self.rig.kill() } else { self.rig.lose_power() }
    }
}
