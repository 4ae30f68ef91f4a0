//! Crashes in the middle of compaction, judged against everything that was ever acknowledged.

use std::cell::RefCell;
use std::collections::BTreeSet;

use fastrand::Rng;
use futures::future::join;

use super::*;
use crate::world::placed;

const TIME_LIMIT: Duration = Duration::from_secs(20);

/// What a reader ends up with, who applies every record in order.
fn table(contents: &Contents) -> BTreeMap<&str, &str> {
    let latest: BTreeMap<_, _> = contents.values().map(|(key, value)| (key.as_str(), value.as_deref())).collect();
    latest.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

/// No record is new or moved, no live one is gone, and no deleted one is back.
#[track_caller]
fn assert_equivalent(rig: &Rig, history: &Contents, story: &str) {
    let (batches, end) = (rig.read_all(ID), rig.log(ID).1.bounds().unwrap().end.0);
    let (found, mut history) = (contents_of(&batches), history.clone());
    history.split_off(&end);
    assert!(found.iter().all(|(offset, record)| history.get(offset) == Some(record)), "{story}");
    assert_eq!(table(&found), table(&history), "{story}");
    let last = batches.last().map_or(0, |batch| Batch::parse(batch).unwrap().header().next_offset());
    assert_eq!(last, end, "{story}");
}

fn random_batch(random: &mut Rng, now_ms: i64) -> Vec<u8> {
    let records = (0..random.usize(1..8)).map(|_| match (random.u8(..24), random.u8(..4)) {
        (key, 0) => key.to_string(),
        (key, _) => format!("{key}={}", random.u32(..).to_string().repeat(random.usize(1..30))),
    });
    let records = records.collect::<Vec<_>>().join(" ");
    builder(if random.bool() { Codec::None } else { Codec::Lz4 }, now_ms, &records).finish()
}

#[test]
fn a_crash_at_any_step_of_a_pass_leaves_an_equivalent_log() {
    let mut outcomes = BTreeSet::new();
    for polls in 0.. {
        // One seed makes the same run each time, cut one step later.
        let mut rig = compacted_rig(1);
        write(&rig, 0, &["a=1 b=1 c=1", "a d=1", "b=2", "d e=1", "c=2 b", "end=1"]);
        let history = contents_of(&rig.read_all(ID));
        rig.policy.segment_bytes = 170;
        let story = async {
            for now_ms in [0, 1000] {
                rounds(&rig, ROOMY, now_ms).await;
                rig.stores[0].checkpoint().await.unwrap();
            }
        };
        let finished = rig.scheduler.run(polls, TIME_LIMIT, story).is_some();
        rig.crash();
        assert_equivalent(&rig, &history, &format!("after {polls} polls"));
        outcomes.insert(shown(&rig));

        compact(&rig, 2000);
        compact(&rig, 3000);
        assert_eq!(shown(&rig), "7:e=1 8:c=2 10:end=1", "after {polls} polls");
        assert!(segment_files(&rig) <= 3, "after {polls} polls: {:?}", rig.disk.paths(".log"));
        if finished {
            break;
        }
    }
    assert!(outcomes.len() >= 3, "{outcomes:?}");
}

#[test]
fn compaction_beside_appends_and_checkpoints_survives_random_crashes() {
    for seed in 0..40 {
        let (mut rig, mut random) = (compacted_rig(seed), Rng::with_seed(seed));
        let (history, mut acknowledged) = (RefCell::new(Contents::new()), 0);
        for life in 0..12 {
            rig.policy.segment_bytes = random.u64(500..8000);
            rig.policy.compaction = Some(CompactionPolicy { max_lag_ms: random.i64(1..2000), ..EAGER });
            let (now_ms, key_bytes, polls) = (life * 600, random.usize(200..2000), random.u64(1..3000));
            let (store, log) = rig.log(ID);
            let produce = async {
                for _ in 0..random.u8(..30) {
                    let batch = random_batch(&mut random, now_ms);
                    let appended = rig.append(ID, &batch).unwrap();
                    history.borrow_mut().extend(contents_of(&[placed(batch, appended.base, 0)]));
                    store.durable(&log, appended.end).await.unwrap();
                    acknowledged = appended.end.0;
                    if random.u8(..4) == 0 {
                        store.checkpoint().await.unwrap();
                    }
                }
            };
            let clean = async {
                for _ in 0..5 {
                    rounds(&rig, key_bytes, now_ms).await;
                    rig.scheduler.sleep(Duration::from_millis(5)).await;
                }
            };
            let story = format!("seed {seed}, life {life}");
            if rig.scheduler.run(polls, TIME_LIMIT, join(produce, clean)).is_some() {
                assert_equivalent(&rig, &history.borrow(), &story);
            }
            if random.bool() {
                rig.kill()
            } else {
                rig.lose_power()
            }
            rig.start().unwrap();
            let end = rig.log(ID).1.bounds().unwrap().end.0;
            assert!(end >= acknowledged, "{story}");
            history.borrow_mut().split_off(&end);
            assert_equivalent(&rig, &history.borrow(), &story);
        }
        compact(&rig, 100_000);
        compact(&rig, 200_000);
        assert_eq!(contents_of(&rig.read_all(ID)).len(), table(&history.borrow()).len(), "seed {seed}");
    }
}
