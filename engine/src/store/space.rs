//! Refuses appends while the disk still has room for everything that was acknowledged.

use std::cell::Cell;
use std::io::ErrorKind;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::future::select;

use super::Store;
use crate::disk::{BLOCK_BYTES, Disk, DiskSpace};
use crate::error::{AppendError, IoContext, StorageError};
use crate::signal::Signal;

/// The most that a store may append between two checks of the free space.
const ALLOWANCE_BYTES: u64 = 8 << 20;
/// A segment's file and its index, and at worst the directories of its partition and its topic.
const INODES_PER_SEGMENT: u64 = 4;
/// Inodes kept free for checkpoints and the metadata log.
const RESERVE_INODES: u64 = 32;
const RESERVE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// What all the stores of one file system have accepted and not yet written to segments.
#[derive(Clone, Debug, Default)]
pub(super) struct DiskDebt(Arc<Owed>);

#[derive(Debug, Default)]
struct Owed {
    bytes: AtomicU64,
    segments: AtomicU64,
}

#[derive(Default)]
pub(super) struct Space {
    debt: DiskDebt,
    /// This store's share of the debt's bytes, as of the last [`Self::declare`].
    declared_bytes: Cell<u64>,
    unwritten_bytes: Cell<u64>,
    /// The segments begun since the last checkpoint began, which may have no file yet.
    pub new_segments: Cell<u64>,
    allowance_bytes: Cell<u64>,
    allowance_granted: Signal,
    full: Cell<bool>,
}

impl Space {
    pub fn new(debt: DiskDebt) -> Self {
        Self { debt, ..Self::default() }
    }

    /// Takes account of bytes that were written, or never will be.
    pub fn pay(&self, bytes: u64) {
        self.unwritten_bytes.update(|unwritten| unwritten - bytes);
    }

    /// Takes account of new segments that a checkpoint has given their files.
    pub fn pay_segments(&self, count: u64) {
        self.debt.0.segments.fetch_sub(count, Ordering::Relaxed);
    }

    /// Brings our part of the debt up to date, and returns the whole.
    pub fn declare(&self, logs: usize) -> u64 {
        // A log's first write costs a directory and a partly filled block.
        let ours = self.unwritten_bytes.get() + 2 * BLOCK_BYTES * logs as u64;
        let change = ours.wrapping_sub(self.declared_bytes.replace(ours));
        self.debt.0.bytes.fetch_add(change, Ordering::Relaxed).wrapping_add(change)
    }
}

impl<D: Disk> Store<D> {
    pub(super) fn reserve_space(&self, bytes: u64, begins_segment: bool) -> Result<(), AppendError> {
        let space = &self.space;
        // At worst the batch also grows the journal, in a commit of its own.
        let cost = 2 * bytes + BLOCK_BYTES;
        if space.allowance_bytes.get() < cost || begins_segment {
            let spare = self.spare_bytes(cost)?.ok_or(AppendError::DiskFull)?;
            space.allowance_bytes.set((spare / 16).min(ALLOWANCE_BYTES).max(cost));
            space.allowance_granted.notify();
        }
        if begins_segment {
            space.new_segments.update(|count| count + 1);
            space.debt.0.segments.fetch_add(1, Ordering::Relaxed);
        }
        space.allowance_bytes.update(|allowance| allowance - cost);
        space.unwritten_bytes.update(|unwritten| unwritten + bytes);
        Ok(())
    }

    /// Work that can wait gives up well before it would make the store refuse appends.
    pub(super) fn check_room_to_spare(&self, bytes: u64, purpose: &str) -> Result<(), StorageError> {
        let needed = bytes + self.space.declare(self.logs.borrow().len()) + 2 * self.config.reserve_bytes;
        if self.free_space()?.free_bytes < needed {
            return Err(ErrorKind::StorageFull.into()).context(purpose, &self.layout.root);
        }
        Ok(())
    }

    pub(super) fn is_full(&self) -> bool {
        matches!(self.spare_bytes(BLOCK_BYTES), Ok(None))
    }

    /// The smaller of the journal's and the segments' free space, since they may be on different file systems.
    pub(super) fn free_space(&self) -> Result<DiskSpace, StorageError> {
        let [journal, topics] =
            [self.layout.journals(), self.layout.topics()].map(|path| self.disk.space(&path).context("measure", &path));
        let (journal, topics) = (journal?, topics?);
        let free_inodes = journal.free_inodes.min(topics.free_inodes);
        Ok(DiskSpace { free_bytes: journal.free_bytes.min(topics.free_bytes), free_inodes, ..topics })
    }

    /// The space that appends may use, or `None` if that is under `needed` bytes. A disk that was full needs some extra
    /// to count as free again, so that its replicas do not join and leave their ISRs with every append.
    fn spare_bytes(&self, needed: u64) -> Result<Option<u64>, StorageError> {
        let (space, root) = (&self.space, self.layout.root.display());
        let DiskSpace { free_bytes, free_inodes, .. } = self.free_space()?;
        let spare = free_bytes.saturating_sub(space.declare(self.logs.borrow().len()) + self.config.reserve_bytes);
        let owed_inodes = INODES_PER_SEGMENT * space.debt.0.segments.load(Ordering::Relaxed);
        let (more_bytes, more_inodes) =
            if space.full.get() { (self.config.reserve_bytes / 4, RESERVE_INODES) } else { (0, 0) };
        let is_full = spare < needed + more_bytes || free_inodes < owed_inodes + RESERVE_INODES + more_inodes;
        match (space.full.replace(is_full), is_full) {
            (false, true) => {
                tracing::warn!("{root} has {free_bytes} bytes and {free_inodes} inodes free; appends are refused");
                space.allowance_bytes.set(0);
                if space.new_segments.get() > 0 {
                    self.request_checkpoint();
                }
            }
            (true, false) => tracing::info!("{root} has room again"),
            _ => {}
        }
        Ok((!is_full).then_some(spare))
    }

    /// Appends prompt this too, or they could use up the room that has just been freed before the reserve got its part.
    pub(super) async fn keep_reserve(&self) {
        loop {
            self.disk.hold_reserve(&self.layout.root, &self.layout.topics()).await;
            select(self.space.allowance_granted.wait(), pin!(self.disk.sleep(RESERVE_CHECK_INTERVAL))).await;
        }
    }
}
