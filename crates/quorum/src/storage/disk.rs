//! The file operations of the control plane, so that a test can lose power between any two.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use rustix::fs::{FallocateFlags, fallocate};
use spool_engine::{is_out_of_descriptors, is_out_of_room, release_reserve};

const PAUSE: Duration = Duration::from_millis(100);

/// A name is durable only after `sync_parent`.
///
/// The engine's `Disk` cannot serve here: it belongs to one shard's executor and moves whole aligned blocks, while
/// these files are lines of text that the metadata log's thread and the offline commands write.
pub trait BlockingFiles: Send + Sync {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;
    /// Opens the file for writing, and makes it if it is missing. Its contents stay.
    fn open(&self, path: &Path) -> io::Result<Box<dyn OpenFile>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn sync_parent(&self, path: &Path) -> io::Result<()>;
}

/// Bytes and length are durable only after `sync`.
pub trait OpenFile: Send {
    fn write(&self, bytes: &[u8], position: u64) -> io::Result<()>;
    fn shorten(&self, bytes: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Sets space aside past the file's end, if there is some.
    fn reserve(&self, _position: u64, _bytes: u64) {}
}

pub struct RealFiles;

impl BlockingFiles for RealFiles {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        persistently(Some(path), || fs::read(path))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn OpenFile>> {
        let open = || File::options().write(true).create(true).truncate(false).mode(0o600).open(path);
        Ok(Box::new(persistently(Some(path), open)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn sync_parent(&self, path: &Path) -> io::Result<()> {
        let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
        persistently(Some(path), || File::open(parent.unwrap_or(Path::new("."))))?.sync_all()
    }
}

impl OpenFile for File {
    fn write(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        persistently(None, || self.write_all_at(bytes, position))
    }

    fn shorten(&self, bytes: u64) -> io::Result<()> {
        self.set_len(bytes)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn reserve(&self, position: u64, bytes: u64) {
        fallocate(self, FallocateFlags::KEEP_SIZE, position, bytes).ok();
    }
}

/// Waits out a shortage of descriptors, and draws on the data directory's reserve when the disk is full.
fn persistently<T>(path: Option<&Path>, attempt: impl Fn() -> io::Result<T>) -> io::Result<T> {
    loop {
        match attempt() {
            Err(error) if is_out_of_descriptors(&error) => std::thread::sleep(PAUSE),
            Err(error) if is_out_of_room(&error) && release_reserve(&error, path) => {}
            outcome => return outcome,
        }
    }
}

/// Retries while the disk is full. The node goes on serving reads meanwhile. Each attempt must write all its bytes.
pub(crate) fn when_there_is_room<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let warning = spool_runtime::ThrottledWarning::at_once();
    loop {
        match attempt() {
            Err(error) if is_out_of_room(&error) => warning.log(format_args!("the metadata waits for room: {error}")),
            outcome => return outcome,
        }
        std::thread::sleep(PAUSE);
    }
}
