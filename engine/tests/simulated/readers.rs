//! The segments that stay open for readers, with their indexes in memory.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use spool_engine::{Horizon, Offset, ReadLimit};

use crate::world::{Op, Rig, batch, partition};

const ONE_BATCH: ReadLimit = ReadLimit { max_bytes: 1, at_least_one: true, horizon: Horizon::Committed };

#[test]
fn segments_are_closed_once_their_indexes_outgrow_the_cache() {
    // Each of the three segments has 20 entries of 24 bytes.
    for (index_cache_bytes, reopened) in [(3 * 480, 0), (480, 3)] {
        let (mut rig, id) = (Rig::started(0), partition(0));
        rig.policy.segment_bytes = 20 * batch(0, 1000).len() as u64;
        let stored: Vec<_> = (0..60).map(|mark| rig.commit(id, batch(mark, 1000))).collect();
        rig.close();
        (rig.config.index_cache_bytes, rig.config.open_files) = (index_cache_bytes, 256);
        rig.start().unwrap();
        let (store, log) = rig.log(id);
        let read_each_segment = || {
            for offset in [10, 30, 50] {
                let bytes = rig.scheduler.finish(store.read_bytes(&log, Offset(offset), ONE_BATCH)).unwrap();
                assert!(bytes == stored[offset as usize], "offset {offset}");
            }
        };
        read_each_segment();

        let opened = Rc::new(RefCell::new(BTreeSet::new()));
        let seen = opened.clone();
        rig.disk.observe(move |op, path| {
            if op == Op::Open && path.ends_with(".log") {
                seen.borrow_mut().insert(path.to_owned());
            }
        });
        read_each_segment();
        assert_eq!(opened.borrow().len(), reopened, "with a cache of {index_cache_bytes} bytes");
    }
}
