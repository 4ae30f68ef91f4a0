//! The data directory that the storage targets start from, written by the engine itself.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;

use super::files::MARGIN;
use crate::world::{Rig, abort, batch, commit, partition, transactional};

pub type Files = BTreeMap<PathBuf, Vec<u8>>;

/// That of a batch in the middle of the first segment.
pub const A_TIMESTAMP: i64 = 6;

/// One log with two segments, an index and transactions. The journal holds its last batches, and all of a second log.
pub static SAMPLE: LazyLock<Files> = LazyLock::new(|| {
    let mut rig = rig(1);
    rig.start().unwrap();
    let plain = (0..12).map(|mark| batch(mark, 60));
    for batch in plain.chain([transactional(1, 0, 0), transactional(2, 0, 0), abort(1, 0)]) {
        rig.commit(partition(0), batch);
    }
    rig.close();
    // After an era with no commit, the journal may be cut to its margin. The next era's commits start at byte 0.
    rig.start().unwrap();
    rig.close();
    for path in rig.disk.paths(".journal") {
        rig.disk.tamper(&path, Some(MARGIN.to_vec()));
    }
    rig.start().unwrap();
    rig.commit(partition(0), commit(2, 0));
    rig.commit(partition(1), batch(20, 10));
    rig.commit(partition(0), transactional(3, 0, 0));
    rig.kill();
    rig.disk.paths("").into_iter().map(|path| (path.clone(), rig.disk.contents(&path))).collect()
});

/// The seed names the eras, so a later run on the same files needs another.
pub fn rig(seed: u64) -> Rig {
    let mut rig = Rig::new(seed);
    rig.config.index_interval_bytes = 200;
    rig.policy.segment_bytes = 1400;
    rig
}
