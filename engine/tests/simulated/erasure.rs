//! Deleted records leave the journal too.

use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use spool_engine::Offset;

use crate::world::{Rig, batch, partition};

const SECRET: u8 = 0xee;

fn journal_has_secret(rig: &Rig) -> bool {
    rig.disk.contents(Path::new(Rig::JOURNAL)).windows(16).any(|window| window == [SECRET; 16])
}

#[test]
fn a_deleted_topic_is_erased_within_20_s_wherever_the_ring_stands_and_no_other_record_is() {
    for seed in 0..40 {
        let (mut rig, mut random, mut kept) = (Rig::started(seed), Rng::with_seed(seed), Vec::new());
        for _ in 0..random.usize(1..60) {
            rig.commit(partition(0), batch(SECRET, random.usize(100..5500)));
        }
        assert!(journal_has_secret(&rig));
        let (store, log) = rig.log(partition(0));
        rig.deleted.insert(log.id().topic);
        match random.bool() {
            true => rig.scheduler.finish(store.remove(&log)).unwrap(),
            false => rig.crash(),
        }
        for _ in 0..20 {
            kept.extend((0..seed % 3).map(|_| rig.commit(partition(2), batch(1, random.usize(..5500)))));
            rig.scheduler.pass(Duration::from_secs(1));
        }
        assert!(!journal_has_secret(&rig), "seed {seed}");
        kept.push(rig.commit(partition(2), batch(2, 10)));
        rig.crash();
        assert!(rig.read_all(partition(2)) == kept, "seed {seed}");
    }
}

#[test]
fn records_below_the_start_are_erased_within_11_minutes_of_their_segment() {
    let rig = Rig::started(0);
    rig.scheduler.pass(Duration::from_secs(60));
    rig.commit(partition(0), batch(SECRET, 100));
    let (store, log) = rig.log(partition(0));
    store.advance_start(&log, Offset(1)).unwrap();
    rig.scheduler.pass(Duration::from_secs(660));
    assert!(!journal_has_secret(&rig));
}
