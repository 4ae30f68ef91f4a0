//! Compaction beside appends, retention and truncations, with crashes at random steps, checked against a model.

use std::cell::Cell;

use fastrand::Rng;
use futures::future::select;
use spool_engine::{Horizon, Offset};

use super::*;
use crate::world::{placed, run_seeds};

const LIVES: usize = 10;
const PATIENCE: Duration = Duration::from_secs(60);

#[test]
fn compaction_loses_no_latest_value_and_revives_no_deleted_one_at_random_crash_points() {
    run_seeds("compaction", 0..40, trial);
}

/// The log as it would be without compaction.
#[derive(Default)]
struct Model {
    records: Contents,
    /// Where each batch ends.
    ends: Vec<i64>,
    acknowledged: i64,
    /// The highest limit that the watermark was ever given. Nothing below it is truncated.
    committed: i64,
    /// After a crash, the start lies between these two.
    durable_start: i64,
    start: i64,
}

impl Model {
    fn end(&self) -> i64 {
        self.ends.last().copied().unwrap_or(0)
    }

    fn end_at(&mut self, end: i64) {
        self.records.split_off(&end);
        self.ends.retain(|&other| other <= end);
        assert_eq!(self.end(), end, "no batch ended there");
        self.acknowledged = end;
    }

    fn some_open_end(&self, random: &mut Rng) -> i64 {
        let open = &self.ends[self.ends.partition_point(|&end| end < self.committed)..];
        random.choice(open).copied().unwrap_or(0)
    }

    /// Checks what recovery found, all of which is acknowledged from now on.
    fn recover(&mut self, rig: &Rig) {
        let log = rig.log(ID).1;
        log.limit_commits(Some(Offset(0)));
        let (bounds, batches) = (log.bounds().unwrap(), rig.read_up_to(ID, Horizon::Appended));
        let (start, end) = (bounds.start.0, bounds.log_end_offset.0);
        assert!(end >= self.acknowledged, "lost records: {bounds:?}, acknowledged to {}", self.acknowledged);
        assert!((self.durable_start..=self.start).contains(&start), "{bounds:?} starts in the wrong place");
        self.end_at(end);
        (self.durable_start, self.start) = (start, start);
        self.records = self.records.split_off(&start);

        let found = contents_of(&batches).split_off(&start);
        assert!(found.iter().all(|(offset, record)| self.records.get(offset) == Some(record)), "a record is new");
        // What lies above the watermark may yet be cut, so the rest must do without it.
        let (mut below, mut expected) = (found, self.records.clone());
        assert_eq!(below.split_off(&self.committed), expected.split_off(&self.committed));
        assert_eq!(table(&below), table(&expected));
        let last = batches.last().map_or(start, |batch| Batch::parse(batch).unwrap().header().next_offset());
        assert_eq!(last, end, "a reader does not reach the end");
    }

    /// One of the things that a broker does to a log.
    async fn act(&mut self, rig: &Rig, random: &mut Rng, now_ms: i64) {
        let (store, log) = rig.log(ID);
        match random.u8(..32) {
            0..16 => {
                for _ in 0..random.u8(1..4) {
                    let batch = random_batch(random, now_ms);
                    let appended = rig.append(ID, &batch).unwrap();
                    self.records.extend(contents_of(&[placed(batch, appended.base, 0)]));
                    self.ends.push(appended.end.0);
                }
                store.durable(&log, Offset(self.end())).await.unwrap();
                self.acknowledged = self.end();
            }
            16..25 => {
                self.committed = self.some_open_end(random).max(self.some_open_end(random));
                log.limit_commits(Some(Offset(self.committed)));
            }
            25..27 => {
                self.acknowledged = self.some_open_end(random);
                store.truncate(&log, Offset(self.acknowledged)).await.unwrap();
                self.end_at(self.acknowledged);
            }
            27..29 => store.expire(now_ms),
            29 => {
                let start = log.bounds().unwrap().high_watermark.0.min(self.start + random.i64(0..30));
                store.advance_start(&log, Offset(start)).unwrap();
            }
            _ => {
                store.checkpoint().await.unwrap();
                self.durable_start = self.start;
            }
        }
        self.start = log.bounds().unwrap().start.0;
    }
}

fn random_batch(random: &mut Rng, now_ms: i64) -> Vec<u8> {
    let most_repeats = if random.u8(..20) == 0 { 400 } else { 20 };
    let records = (0..random.usize(1..6)).map(|_| match (random.u8(..24), random.u8(..4)) {
        (key, 0) => key.to_string(),
        (key, _) => format!("{key}={}", random.u32(..).to_string().repeat(random.usize(1..most_repeats))),
    });
    let records = records.collect::<Vec<_>>().join(" ");
    builder(if random.u8(..4) == 0 { Codec::Lz4 } else { Codec::None }, now_ms, &records).finish()
}

/// Returns its number of crash points. Each comes during a round of compaction, or during the recovery after one.
fn trial(seed: u64) -> u64 {
    let (mut rig, mut random, mut model) = (Rig::started(seed), Rng::with_seed(seed), Model::default());
    let mut crashes = 0;
    rig.policy.retention_bytes = random.choice([None, None, Some(4000)]).unwrap();
    rig.policy.retention_ms = random.choice([None, None, Some(2500)]).unwrap();
    for life in 0..LIVES {
        model.recover(&rig);
        rig.policy.segment_bytes = random.u64(500..6000);
        rig.policy.compaction = Some(CompactionPolicy { max_lag_ms: random.i64(1..2000), ..EAGER });
        work_until_mid_round(&rig, &mut model, &mut random, life as i64 * 600);
        loop {
            crashes += 1;
            if random.bool() {
                rig.kill()
            } else {
                rig.lose_power()
            }
            rig.config.separate_syncs = random.choice([0, 4, 4]).unwrap();
            let polls = if random.u8(..3) == 0 { random.u64(..80) } else { u64::MAX };
            if rig.scheduler.clone().run(polls, PATIENCE, rig.boot()).transpose().unwrap().is_some() {
                break;
            }
        }
    }
    model.recover(&rig);

    // Nothing that a crash left behind keeps compaction from finishing its job.
    rig.policy.compaction = Some(CompactionPolicy { max_lag_ms: 1, ..EAGER });
    rig.log(ID).1.limit_commits(None);
    [100_000, 200_000].into_iter().for_each(|now_ms| compact(&rig, now_ms));
    let left = contents_of(&rig.read_all(ID)).split_off(&model.start);
    assert_eq!((table(&left), left.len()), (table(&model.records), table(&model.records).len()));
    crashes
}

/// Works for a while, and then until compaction is busy. The next step must be a crash.
fn work_until_mid_round(rig: &Rig, model: &mut Model, random: &mut Rng, now_ms: i64) {
    let (key_bytes, polls, is_compacting) = (random.usize(200..2000), random.u64(1..600), Cell::new(false));
    let work = Box::pin(async {
        loop {
            model.act(rig, random, now_ms).await;
        }
    });
    let clean = Box::pin(async {
        loop {
            is_compacting.set(true);
            rounds(rig, key_bytes, now_ms).await;
            is_compacting.set(false);
            rig.scheduler.sleep(Duration::from_millis(2)).await;
        }
    });
    let mut both = select(work, clean);
    rig.scheduler.run(polls, PATIENCE, &mut both);
    while !is_compacting.get() {
        rig.scheduler.run(polls % 30 + 5, PATIENCE, &mut both);
    }
}
