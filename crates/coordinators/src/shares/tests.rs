//! Stories about one share partition, and a comparison with a model that keeps each record apart.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, InvalidRecordState, InvalidRequest};
use spool_protocol::codes::share::{ACCEPT, GAP, REJECT, RELEASE, RENEW};
use spool_records::{Batch, BatchBuilder, Codec, batches, marker, set_base_offset};

use super::*;
use crate::codec::{decode, encode};

const LOCK: Duration = Duration::from_secs(30);

struct Queue {
    partition: SharePartition,
    log: Vec<u8>,
    end: i64,
    rules: Rules,
    now: Instant,
    /// The size of the last delivery.
    sent_bytes: usize,
}

impl Queue {
    /// Has batches of these sizes.
    fn new(sizes: &[i64]) -> Self {
        let rules = Rules {
            lock_duration: LOCK,
            delivery_limit: 3,
            max_locks: 100,
            may_renew: true,
            has_dead_letter_topic: false,
        };
        let partition = SharePartition::restore(&Snapshot::starting_at(0));
        let mut queue = Self { partition, log: Vec::new(), end: 0, rules, now: Instant::now(), sent_bytes: 0 };
        sizes.iter().for_each(|&size| queue.append(Codec::None, size, |_| true));
        queue
    }

    /// A record's value is its offset. `keep` stands for compaction.
    fn append(&mut self, codec: Codec, size: i64, keep: impl Fn(i64) -> bool) {
        let mut builder = BatchBuilder::new(codec);
        (self.end..self.end + size).for_each(|offset| builder.push(0, None, Some(format!("{offset:0100}").as_bytes())));
        let mut bytes = builder.finish();
        set_base_offset(&mut bytes, self.end);
        Batch::parse(&bytes)
            .unwrap()
            .retain(&mut Vec::new(), 1 << 20, None, &mut self.log, |it| keep(it.offset))
            .unwrap();
        self.end += size;
    }

    fn append_marker(&mut self) {
        let mut bytes = marker(7, 0, 0, true, 0);
        set_base_offset(&mut bytes, self.end);
        self.log.extend(bytes);
        self.end += 1;
    }

    fn lock(&self, holder: u64) -> Lock {
        Lock { holder: Holder(holder), until: self.now + LOCK }
    }

    /// Returns each acquired offset with its delivery count, after checking that the batches hold its record.
    fn take_with(&mut self, holder: u64, records: i64, overshoot: i64) -> Vec<(i64, u8)> {
        let mut allowance = Allowance { records, bytes: 1 << 20, overshoot, is_untouched: true };
        let (mut chunk, mut delivery) =
            (Chunk::new(0, &Bytes::from(self.log.clone()), |_| false).unwrap(), Delivery::default());
        let lock = self.lock(holder);
        chunk.deliver(&mut self.partition, (lock, &self.rules), &mut allowance, &mut delivery);
        let (mut sent, mut scratch) = (Vec::new(), Vec::new());
        for batch in batches(&delivery.batches).map(Result::unwrap) {
            batch.check_crc().unwrap();
            for record in batch.records(&mut scratch, 1 << 20).map(Result::unwrap) {
                assert_eq!(record.value.unwrap(), format!("{:0100}", record.offset).as_bytes());
                sent.push(record.offset);
            }
        }
        let acquired = delivery.acquired.iter().flat_map(|it| it.offsets.clone().map(|offset| (offset, it.deliveries)));
        let acquired = Vec::from_iter(acquired);
        assert!(sent.is_sorted_by(|a, b| a < b) && acquired.is_sorted_by(|a, b| a.0 < b.0), "{sent:?} {acquired:?}");
        assert!(acquired.iter().all(|(offset, _)| sent.contains(offset)), "{sent:?} lacks some of {acquired:?}");
        self.sent_bytes = delivery.batches.len();
        acquired
    }

    fn take(&mut self, holder: u64, records: i64) -> Vec<i64> {
        self.take_with(holder, records, 0).into_iter().map(|(offset, _)| offset).collect()
    }

    fn say(&mut self, holder: u64, offsets: Range<i64>, types: &[i8]) -> Result<(), ResponseError> {
        let all =
            [Acknowledgement { first_offset: offsets.start, last_offset: offsets.end - 1, types: types.to_vec() }];
        let lock = self.lock(holder);
        let checked = Acknowledgement::check_all(&all, true);
        checked.and_then(|()| self.partition.acknowledge(&all, lock, &self.rules)).map_err(|refusal| refusal.error)
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        if self.partition.next_deadline().is_some_and(|deadline| deadline <= self.now) {
            self.partition.on_deadline(self.now, &self.rules);
        }
    }

    fn fail_over(&mut self) {
        self.partition = SharePartition::restore(&decode(&encode(&self.partition.snapshot(0))).unwrap());
    }

    /// The start offset and the lag.
    fn progress(&mut self) -> (i64, i64) {
        let snapshot = self.partition.snapshot(0);
        (snapshot.start_offset(), self.end - snapshot.lag_base())
    }
}

#[test]
fn members_get_different_records_and_only_those_of_a_batch() {
    let mut queue = Queue::new(&[50]);
    assert_eq!((queue.take(1, 2), queue.take(2, 1)), (vec![0, 1], vec![2]));
    assert!(queue.sent_bytes < 200, "{} bytes for one record", queue.sent_bytes);
    assert_eq!(queue.take_with(3, 1, 1000).len(), 47);
}

#[test]
fn a_compressed_batch_is_sent_whole_if_that_is_less() {
    let mut queue = Queue::new(&[]);
    queue.append(Codec::Zstd, 100, |_| true);
    assert_eq!((queue.take(1, 1), queue.sent_bytes < 200), (vec![0], true));
    assert_eq!((queue.take(1, 90).len(), queue.sent_bytes), (90, queue.log.len()));
}

#[test]
fn an_acknowledgement_applies_whole_or_not_at_all() {
    let mut queue = Queue::new(&[6]);
    assert_eq!((queue.take(1, 3).len(), queue.take(2, 2).len()), (3, 2));
    assert_eq!(queue.say(1, 0..4, &[ACCEPT]), Err(InvalidRecordState));
    assert_eq!(queue.say(2, 3..6, &[ACCEPT]), Err(InvalidRecordState));
    assert_eq!(queue.say(1, 0..3, &[ACCEPT, ACCEPT]), Err(InvalidRequest));
    assert_eq!(queue.say(1, 0..3, &[9]), Err(InvalidRequest));
    assert_eq!(queue.progress(), (0, 6));
    assert_eq!(queue.say(1, 0..3, &[ACCEPT, RELEASE, REJECT]), Ok(()));
    assert_eq!(queue.say(1, 2..3, &[ACCEPT]), Err(InvalidRecordState));
    assert_eq!(queue.say(1, 0..1, &[ACCEPT]), Ok(()));
    assert_eq!((queue.progress(), queue.take_with(2, 9, 0)), ((1, 4), vec![(1, 2), (5, 1)]));
}

#[test]
fn a_lock_ends_unless_it_is_renewed() {
    let mut queue = Queue::new(&[2]);
    queue.take(1, 2);
    queue.wait(LOCK / 2);
    queue.say(1, 1..2, &[RENEW]).unwrap();
    queue.wait(LOCK / 2);
    assert_eq!((queue.take(2, 2), queue.say(1, 0..1, &[ACCEPT])), (vec![0], Err(InvalidRecordState)));
    queue.rules.may_renew = false;
    assert_eq!(queue.say(1, 1..2, &[RENEW]), Err(InvalidRecordState));
    queue.wait(LOCK / 2);
    assert_eq!(queue.take(2, 2), [1]);
}

#[test]
fn a_slow_record_holds_up_no_other_and_a_silent_member_gets_only_the_limit() {
    let mut queue = Queue::new(&[1000]);
    assert_eq!(queue.take(1, 1), [0]);
    for first in (1..901).step_by(50) {
        assert_eq!(queue.take(2, 50), Vec::from_iter(first..first + 50));
        queue.say(2, first..first + 50, &[ACCEPT]).unwrap();
    }
    assert_eq!(queue.progress(), (0, 100));
    queue.append(Codec::None, 50, |_| true);
    assert_eq!((queue.take(3, 500).len(), queue.take(2, 1)), (99, vec![]));
}

#[test]
fn the_last_delivery_is_of_one_record_and_then_it_is_a_dead_letter() {
    let mut queue = Queue::new(&[4]);
    queue.rules.has_dead_letter_topic = true;
    for _ in 0..2 {
        assert_eq!(queue.take(1, 9).len(), 4);
        queue.partition.release_all(Holder(1), &queue.rules);
    }
    assert_eq!((queue.take_with(1, 9, 9), queue.take(2, 9)), (vec![(0, 3)], vec![1]));
    queue.say(2, 1..2, &[REJECT]).unwrap();
    queue.wait(LOCK);
    queue.fail_over();
    let dead = |offsets, failure| Some(DeadLetter { offsets, deliveries: 3, failure });
    assert_eq!(queue.partition.first_dead_letter(0), dead(0..1, Failure::TooManyDeliveries));
    assert_eq!(queue.partition.first_dead_letter(1), dead(1..2, Failure::Rejected));
    queue.partition.finish(0..2);
    assert_eq!((queue.partition.has_dead_letters(), queue.progress(), queue.take(1, 9)), (false, (2, 2), vec![2]));
}

#[test]
fn markers_and_compacted_offsets_are_never_delivered_and_leave_no_lag() {
    let mut queue = Queue::new(&[1]);
    queue.append_marker();
    queue.append(Codec::Lz4, 6, |offset| [3, 4, 6].contains(&offset));
    queue.append(Codec::None, 3, |_| false);
    queue.append_marker();
    assert_eq!((queue.take(1, 2), queue.take(1, 9)), (vec![0, 3], vec![4, 6]));
    queue.say(1, 0..7, &[ACCEPT, GAP, GAP, ACCEPT, ACCEPT, GAP, ACCEPT]).unwrap();
    assert_eq!(queue.progress(), (12, 0));
}

#[test]
fn deleted_records_are_not_delivered_though_their_batch_is_still_there() {
    let mut queue = Queue::new(&[10]);
    queue.take(1, 4);
    queue.say(1, 0..1, &[RELEASE]).unwrap();
    queue.partition.on_log_start(7);
    assert_eq!((queue.take(2, 1), queue.progress()), (vec![7], (1, 6)));
    queue.say(1, 1..4, &[ACCEPT, RELEASE, ACCEPT]).unwrap();
    queue.partition.on_log_start(7);
    assert_eq!((queue.take(2, 9), queue.progress()), (vec![8, 9], (7, 3)));
}

#[test]
fn a_truncated_log_has_its_new_records_delivered() {
    let mut queue = Queue::new(&[10]);
    queue.take(1, 10);
    queue.say(1, 0..10, &[ACCEPT, RELEASE, RELEASE, RELEASE, ACCEPT, RELEASE, ACCEPT, ACCEPT, ACCEPT, ACCEPT]).unwrap();
    let mut snapshot = queue.partition.snapshot(0);
    snapshot.truncate(3);
    queue.partition = SharePartition::restore(&snapshot);
    assert_eq!(queue.take_with(1, 4, 0), [(1, 2), (2, 2), (3, 1), (4, 1)]);
}

#[test]
fn every_record_is_delivered_until_it_is_finished_and_never_after() {
    for seed in 0..150 {
        let (mut rng, mut queue) = (fastrand::Rng::with_seed(seed), Queue::new(&[]));
        (queue.rules.max_locks, queue.rules.delivery_limit) = (rng.i64(1..30), rng.u8(2..6));
        // By offset: the deliveries that have ended, and the lock.
        let mut open = BTreeMap::<i64, (u8, Option<Lock>)>::new();
        for _ in 0..8 {
            let (first, size, step) = (queue.end, rng.i64(1..12), rng.i64(1..3));
            queue.append(*rng.choice(&[Codec::None, Codec::Lz4]).unwrap(), size, |offset| offset % step == 0);
            open.extend((first..first + size).filter(|offset| offset % step == 0).map(|offset| (offset, (0, None))));
            rng.bool().then(|| queue.append_marker());
        }
        for round in 0.. {
            let (holder, limit, is_calm) = (rng.u64(..3), queue.rules.delivery_limit, round > 150);
            let mut end_where = |is_over: &dyn Fn(i64, &Lock) -> bool, is_final: bool| {
                open.retain(|&offset, (count, lock)| {
                    let is_ended = lock.take_if(|lock| is_over(offset, lock)).is_some();
                    *count += u8::from(is_ended);
                    !(is_ended && (is_final || *count >= limit))
                });
            };
            match rng.u8(if is_calm { 0..10 } else { 0..13 }) {
                0..4 => {
                    for (offset, deliveries) in queue.take_with(holder, rng.i64(1..9), rng.i64(0..2) * 100) {
                        let (count, lock) =
                            open.get_mut(&offset).unwrap_or_else(|| panic!("seed {seed}: {offset} came again"));
                        assert_eq!((*count + 1, lock.replace(queue.lock(holder))), (deliveries, None), "seed {seed}");
                    }
                }
                4..10 => {
                    let (first, kind) = (rng.i64(0..queue.end), *rng.choice(&[ACCEPT, RELEASE, REJECT]).unwrap());
                    let offsets = first..first + rng.i64(1..3);
                    if queue.say(holder, offsets.clone(), &[kind]).is_ok() {
                        end_where(
                            &|offset, lock| offsets.contains(&offset) && lock.holder == Holder(holder),
                            kind != RELEASE,
                        );
                    }
                }
                10 => {
                    queue.wait(LOCK / 3);
                    end_where(&|_, lock| lock.until <= queue.now, false);
                }
                11 => {
                    queue.partition.release_all(Holder(holder), &queue.rules);
                    end_where(&|_, lock| lock.holder == Holder(holder), false);
                }
                _ => {
                    queue.fail_over();
                    open.values_mut().for_each(|(_, lock)| *lock = None);
                }
            }
            assert!(queue.progress().0 <= open.keys().next().copied().unwrap_or(queue.end), "seed {seed}");
            if is_calm {
                for (offset, (_, lock)) in open.extract_if(.., |_, (_, lock)| lock.is_some()) {
                    queue.say(lock.unwrap().holder.0, offset..offset + 1, &[ACCEPT]).unwrap();
                }
            }
            assert!(round < 2000, "seed {seed}: {open:?} are never delivered");
            if open.is_empty() {
                break;
            }
        }
        assert_eq!(
            (queue.take(0, 9), queue.progress(), queue.partition.bytes()),
            (vec![], (queue.end, 0), 0),
            "seed {seed}"
        );
    }
}
