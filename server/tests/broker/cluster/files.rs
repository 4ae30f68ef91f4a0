//! What a test does to a node's files behind its back.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::replicas::Named;
use crate::support::Nodes;

/// Flips a bit, `distance` bytes after the place where `text` stands in the file.
pub fn flip_near(path: &Path, text: &str, distance: i64) {
    let bytes = fs::read(path).unwrap();
    let found = bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap();
    let position = found.checked_add_signed(distance as isize).unwrap();
    let file = File::options().write(true).open(path).unwrap();
    file.write_all_at(&[bytes[position] ^ 8], position as u64).and_then(|()| file.sync_all()).unwrap();
}

impl Nodes {
    /// Some broker must be running.
    pub(super) fn partition_dir(&self, id: i32, (topic, index): Named) -> PathBuf {
        self.data_dir(id).join(format!("topics/{}/{index}", self.client().topic(topic).unwrap().id))
    }

    /// Oldest first.
    pub(super) fn segments(&self, id: i32, partition: Named) -> Vec<PathBuf> {
        let files = fs::read_dir(self.partition_dir(id, partition)).into_iter().flatten().flatten();
        let is_segment = |path: &PathBuf| path.extension().is_some_and(|kind| kind == "log");
        let mut segments: Vec<_> = files.map(|file| file.path()).filter(is_segment).collect();
        segments.sort_unstable();
        segments
    }

    /// Copies the data of a node that is stopped or paused, as a snapshot of its machine would.
    pub fn take_snapshot(&self, id: i32) {
        let copy = Command::new("cp").arg("-a").arg(self.data_dir(id)).arg(self.snapshot_dir(id)).status();
        assert!(copy.unwrap().success());
    }

    pub fn restore_snapshot(&self, id: i32) {
        self.wipe(id);
        fs::rename(self.snapshot_dir(id), self.data_dir(id)).unwrap();
    }

    fn snapshot_dir(&self, id: i32) -> PathBuf {
        self.data_dir(id).with_extension("snapshot")
    }
}
