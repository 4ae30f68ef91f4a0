//! Compaction of transactions, and the follower that copies the result.

use spool_engine::{Horizon, Offset};
use spool_records::BatchProducer;

use super::*;
use crate::world::{abort, commit, consumed};

fn transact(rig: &Rig, id: i64, records: &str) {
    let known = rig.log(ID).1.producer(id);
    let (epoch, base_sequence) = known.map_or((0, 0), |known| (known.epoch, known.last_sequence + 1));
    let mut batch = Vec::new();
    builder(Codec::None, 0, records).finish_transactional_into(&mut batch, BatchProducer { id, epoch, base_sequence });
    rig.commit(ID, batch);
}

fn end(rig: &Rig, id: i64, commits: bool) {
    let epoch = rig.log(ID).1.producer(id).map_or(0, |known| known.epoch) + 1;
    rig.commit(ID, if commits { commit(id, epoch) } else { abort(id, epoch) });
}

/// What a `read_committed` consumer gets.
fn committed(rig: &Rig, id: PartitionId) -> Contents {
    let aborted = rig.log(id).1.aborted(Offset(0)..Offset(i64::MAX));
    contents_of(&consumed(&rig.read_up_to(id, Horizon::Stable), &aborted))
}

fn bases(rig: &Rig) -> Vec<i64> {
    let batches = rig.read_up_to(ID, Horizon::Appended);
    batches.iter().map(|batch| Batch::parse(batch).unwrap().header().base_offset()).collect()
}

#[test]
fn aborted_records_go_at_once_and_their_marker_after_its_horizon() {
    let mut rig = compacted_rig(0);
    write(&rig, 0, &["a=1"]);
    transact(&rig, 7, "a=aborted");
    end(&rig, 7, false);
    transact(&rig, 7, "b=1");
    end(&rig, 7, true);
    write(&rig, 0, &["c=1", "end=1"]);
    for (now_ms, left, aborts) in
        [(0, &[0, 2, 3, 4, 5, 6][..], 1), (999, &[0, 2, 3, 4, 5, 6], 1), (1000, &[0, 3, 4, 5, 6], 0)]
    {
        compact(&rig, now_ms);
        rig.crash();
        assert_eq!((&bases(&rig)[..], rig.log(ID).1.aborted(Offset(0)..Offset(7)).len()), (left, aborts));
        assert!(committed(&rig, ID).into_keys().eq([0, 3, 5, 6]));
    }
}

#[test]
fn a_producers_last_marker_stays_so_that_a_replica_learns_its_epoch() {
    let rig = compacted_rig(0);
    transact(&rig, 7, "a=1");
    end(&rig, 7, true);
    write(&rig, 0, &["a=2", "b=1"]);
    compact(&rig, 0);
    write(&rig, 0, &["end=1"]);
    compact(&rig, 5000);
    assert_eq!(bases(&rig), [1, 2, 3, 4]);
}

#[test]
fn nothing_from_an_open_transaction_or_the_watermark_on_goes_or_supersedes() {
    let rig = compacted_rig(0);
    let log = rig.log(ID).1;
    log.limit_commits(Some(Offset(5)));
    write(&rig, 0, &["a=1", "a=2"]);
    transact(&rig, 7, "a=3");
    write(&rig, 0, &["a=4", "a=5", "a=6", "end=1"]);
    compact(&rig, 0);
    assert_eq!(bases(&rig), [1, 2, 3, 4, 5, 6]);
    end(&rig, 7, true);
    compact(&rig, 0);
    assert_eq!(bases(&rig), [1, 2, 3, 4, 5, 6, 7]);
    log.limit_commits(None);
    compact(&rig, 0);
    assert!(committed(&rig, ID).into_keys().eq([5, 6]));
}

#[test]
fn random_transactions_leave_the_latest_committed_values_here_and_in_a_copy() {
    for seed in 0..25 {
        let mut rig = compacted_rig(seed);
        let mut rng = rig.scheduler.rng().fork();
        rig.policy.segment_bytes = rng.choice([1, 400]).unwrap();
        let (mut open, mut latest) = ([const { Vec::new() }; 3], BTreeMap::new());
        let mut settle = |rig: &Rig, id: usize, records: &mut Vec<(String, i64)>, commits: bool| {
            end(rig, id as i64, commits);
            for (key, step) in records.drain(..).filter(|_| commits) {
                latest.entry(key).and_modify(|known: &mut i64| *known = step.max(*known)).or_insert(step);
            }
        };
        for step in 0..80 {
            let (id, key) = (rng.usize(..open.len()), rng.char('a'..='f').to_string());
            match rng.u8(..10) {
                0..5 => {
                    transact(&rig, id as i64, &format!("{key}={step}"));
                    open[id].push((key, step));
                }
                5..8 => settle(&rig, id, &mut open[id], rng.bool()),
                8 => drop(rig.scheduler.finish(rounds(&rig, rng.choice([0, ROOMY]).unwrap(), step * 100))),
                _ => {
                    rig.scheduler.run(rng.u64(..200), Duration::from_secs(1), rounds(&rig, ROOMY, step * 100));
                    rig.crash();
                }
            }
        }
        open.iter_mut().enumerate().for_each(|(id, records)| settle(&rig, id, records, id > 0));

        let (store, follower) = rig.log(partition(1));
        for batch in rig.read_all(ID) {
            store.append_copy(&follower, &Batch::parse(&batch).unwrap(), 0).unwrap();
        }
        rig.scheduler.finish(store.durable(&follower, rig.log(ID).1.bounds().unwrap().high_watermark)).unwrap();
        rig.crash();
        assert!(rig.read_all(partition(1)) == rig.read_all(ID), "seed {seed}");
        assert_eq!(rig.log(partition(1)).1.producers(), rig.log(ID).1.producers(), "seed {seed}");
        for id in [ID, partition(1)] {
            let values = committed(&rig, id).into_values().map(|(key, step)| (key, step.unwrap().parse().unwrap()));
            assert_eq!(values.collect::<BTreeMap<_, i64>>(), latest, "seed {seed}");
        }
    }
}

#[test]
fn a_copy_learns_a_sequence_number_from_a_batch_with_no_records() {
    let mut rig = compacted_rig(0);
    transact(&rig, 7, "a=1 b=1");
    rig.commit(ID, abort(7, 0));
    write(&rig, 0, &["a=2", "a=3", "end=1"]);
    compact(&rig, 0);
    let (batches, (store, follower)) = (rig.read_all(ID), rig.log(partition(1)));
    assert_eq!((bases(&rig), batches[0].len()), (vec![0, 2, 4, 5], spool_records::HEADER_BYTES));
    for batch in &batches {
        store.append_copy(&follower, &Batch::parse(batch).unwrap(), 0).unwrap();
    }
    rig.scheduler.finish(store.durable(&follower, Offset(6))).unwrap();
    rig.crash();
    assert!(rig.read_all(partition(1)) == batches);
    assert_eq!(rig.log(partition(1)).1.producer(7).unwrap().last_sequence, 1);
}
