//! Disk space held back for when another program takes the last block or inode, or the user's quota runs out.
//!
//! Appends are refused by then, but those already accepted must be written, and retention frees nothing before it has
//! stored a checkpoint. The blocks are held by a file with no name, so a crash gives them to the recovery that follows.
//! The inodes are held by empty files, which also a later start can use.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use rustix::fs::{FallocateFlags, fallocate};

use super::UringDisk;

/// Less than `StoreConfig::reserve_bytes`, so that releasing this space does not let appends resume.
const RESERVE_BYTES: u64 = 32 << 20;
const RESERVE_INODES: u64 = 64;
const INODES_DIRECTORY: &str = "reserve";

/// One directory's reserve, shared by all shards.
#[derive(Default)]
struct Reserve {
    blocks: Option<File>,
    /// The reserve needs no filling, or a thread is filling it.
    is_tended: bool,
    /// The file system's own figures do not show a user's quota.
    is_over_quota: bool,
}

/// Never locked during I/O, which a frozen disk would hold up.
fn reserves() -> MutexGuard<'static, BTreeMap<PathBuf, Reserve>> {
    static RESERVES: Mutex<BTreeMap<PathBuf, Reserve>> = Mutex::new(BTreeMap::new());
    RESERVES.lock().expect("no panic while the reserves are locked")
}

/// Whether the disk lacks blocks or inodes, or the user lacks quota.
pub fn is_out_of_room(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

pub(super) fn is_over_quota(path: &Path) -> bool {
    reserves().iter().any(|(root, reserve)| reserve.is_over_quota && path.starts_with(root))
}

/// Returns whether the caller must [`fill`] the directory's reserve. Only one caller at a time is told to.
pub(super) fn claim(directory: &Path) -> bool {
    !std::mem::replace(&mut reserves().entry(directory.to_owned()).or_default().is_tended, true)
}

/// Fills the reserve, with blocking I/O. Best effort: without one, writes to a full disk wait until space is freed.
pub(super) fn fill(directory: &Path, root: &Path) {
    let device = |path: &Path| path.metadata().map(|about| about.dev()).ok();
    if directory != root && device(directory) == device(root) {
        reserves().entry(directory.to_owned()).or_default().is_over_quota = false;
        return;
    }
    let space = UringDisk::file_system_space(directory).ok();
    let has_plenty = space.is_some_and(|space| space.free_bytes >= 4 * RESERVE_BYTES);
    let has_inodes = space.is_some_and(|space| space.free_inodes >= 4 * RESERVE_INODES);
    let inodes = if has_inodes { hold_inodes(directory) } else { Ok(()) };
    let held = inodes.and_then(|()| if has_plenty { hold_blocks(directory).map(Some) } else { Ok(None) });
    let mut reserves = reserves();
    let reserve = reserves.entry(directory.to_owned()).or_default();
    reserve.is_over_quota &= held.as_ref().is_err_and(|error| error.kind() == ErrorKind::QuotaExceeded);
    reserve.is_tended = held.as_ref().map_or_else(|error| !is_out_of_room(error), |_| has_plenty && has_inodes);
    let replaced = std::mem::replace(&mut reserve.blocks, held.ok().flatten());
    drop(reserves);
    drop(replaced);
}

fn hold_inodes(directory: &Path) -> io::Result<()> {
    let directory = directory.join(INODES_DIRECTORY);
    fs::create_dir_all(&directory)?;
    (0..RESERVE_INODES).try_for_each(|nth| File::create(directory.join(nth.to_string())).map(drop))
}

/// First allocates twice the reserve, to prove that a quota leaves room for appends beside it.
fn hold_blocks(directory: &Path) -> io::Result<File> {
    let file = File::options().write(true).custom_flags(libc::O_TMPFILE).open(directory)?;
    fallocate(&file, FallocateFlags::empty(), 0, 2 * RESERVE_BYTES)?;
    file.set_len(RESERVE_BYTES).map(|()| file)
}

/// Frees reserved blocks or an inode after an `error` that [`is_out_of_room`], from a write below `path` (or below any
/// data directory, if `None`). Returns whether anything was freed. Does blocking I/O.
pub fn release_reserve(error: &io::Error, path: Option<&Path>) -> bool {
    let is_over_quota = error.kind() == ErrorKind::QuotaExceeded;
    let candidates: Vec<PathBuf> = match path {
        Some(path) => path.ancestors().filter(|it| it.join(INODES_DIRECTORY).is_dir()).map(Path::to_owned).collect(),
        None => Vec::new(),
    };
    let held: Vec<_> = reserves().keys().filter(|root| path.is_none_or(|it| it.starts_with(root))).cloned().collect();
    let mut has_freed = false;
    for directory in &held {
        let lacks_blocks = UringDisk::file_system_space(directory).is_ok_and(|it| it.free_bytes < RESERVE_BYTES);
        let blocks = reserves().get_mut(directory).and_then(|reserve| {
            reserve.is_over_quota |= is_over_quota;
            reserve.is_tended = false;
            reserve.blocks.take_if(|_| is_over_quota || lacks_blocks)
        });
        has_freed |= blocks.is_some();
    }
    let lacks_inodes = |directory: &&PathBuf| {
        is_over_quota || UringDisk::file_system_space(directory).is_ok_and(|space| space.free_inodes == 0)
    };
    has_freed || candidates.iter().filter(lacks_inodes).any(|directory| release_inode(directory))
}

fn release_inode(directory: &Path) -> bool {
    (0..RESERVE_INODES).any(|nth| fs::remove_file(directory.join(INODES_DIRECTORY).join(nth.to_string())).is_ok())
}
