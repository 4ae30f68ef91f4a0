//! Space that is held back for when another program takes the disk's last block.
//!
//! Appends are refused by then, but those already accepted must be written, and retention frees nothing before it has
//! stored a checkpoint. The file has no name, so a crash also gives its space to the recovery that follows.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use super::UringDisk;

/// Less than the reserve at which appends are refused, so that they do not resume on it.
const BALLAST_BYTES: u64 = 32 << 20;

/// By data directory, for all shards.
fn held() -> MutexGuard<'static, BTreeMap<PathBuf, File>> {
    static HELD: Mutex<BTreeMap<PathBuf, File>> = Mutex::new(BTreeMap::new());
    HELD.lock().expect("no panic while the ballast is locked")
}

fn has_room(root: &Path, bytes: u64) -> bool {
    UringDisk::space(root).is_ok_and(|space| space.free_bytes >= bytes)
}

/// Best effort: without it, writes to a disk with no free block wait until somebody else makes room.
pub(super) fn hold(root: &Path) {
    let mut held = held();
    if !held.contains_key(root)
        && has_room(root, 4 * BALLAST_BYTES)
        && let Ok(file) = File::options().write(true).custom_flags(libc::O_TMPFILE).open(root)
    {
        // SAFETY: the descriptor is open for the length of the call, which touches no memory of ours.
        unsafe { libc::fallocate(file.as_raw_fd(), 0, 0, BALLAST_BYTES as libc::off_t) };
        held.insert(root.to_owned(), file);
    }
}

/// Frees that of each disk which is full, and returns whether there was any.
pub(super) fn release() -> bool {
    let mut held = held();
    let before = held.len();
    held.retain(|root, _| has_room(root, BALLAST_BYTES));
    held.len() < before
}
