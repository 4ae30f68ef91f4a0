//! What a store counts for the metrics.

use spool_engine::PartitionId;

use crate::world::{Rig, batch, partition};

const ID: PartitionId = partition(0);

#[test]
fn commits_and_cache_hits_are_counted_and_outlast_their_log() {
    let rig = Rig::started(0);
    rig.commit(ID, batch(0, 100));
    let bytes = rig.commit(ID, batch(1, 9000)).len() as u64;
    rig.read_all(ID);
    let (store, log) = rig.log(ID);
    store.retire(&log);
    let counters = store.counters();
    assert_eq!((counters.commits, counters.sync_buckets.iter().sum(), counters.cache_hits), (2, 2u64, 1));
    assert!((bytes + 100..bytes + 400).contains(&counters.commit_bytes), "{counters:?}");
}
