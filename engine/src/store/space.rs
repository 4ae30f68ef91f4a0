//! Refuses appends while the disk still has room for everything that was acknowledged.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Store;
use crate::disk::{BLOCK_BYTES, Disk};
use crate::error::{AppendError, IoContext};

/// The most that a store uses up between two looks at the free space.
const ALLOWANCE_BYTES: u64 = 8 << 20;

/// The bytes that all the stores of one file system have accepted and not yet written to segments.
#[derive(Clone, Debug, Default)]
pub struct DiskDebt(Arc<AtomicU64>);

pub(super) struct Space {
    debt: DiskDebt,
    /// Our part of `debt`, as of the last look.
    declared_bytes: Cell<u64>,
    unwritten_bytes: Cell<u64>,
    allowance_bytes: Cell<u64>,
    full: Cell<bool>,
}

impl Space {
    pub fn new(debt: DiskDebt) -> Self {
        let zero = || Cell::new(0);
        Self { debt, declared_bytes: zero(), unwritten_bytes: zero(), allowance_bytes: zero(), full: Cell::new(false) }
    }

    /// Takes account of bytes that were written, or never will be.
    pub fn pay(&self, bytes: u64) {
        self.unwritten_bytes.update(|unwritten| unwritten - bytes);
    }

    /// Brings our part of the debt up to date, and returns the whole.
    pub fn declare(&self, logs: usize) -> u64 {
        // A log's first write costs a folder and a partly filled block.
        let ours = self.unwritten_bytes.get() + 2 * BLOCK_BYTES * logs as u64;
        let change = ours.wrapping_sub(self.declared_bytes.replace(ours));
        self.debt.0.fetch_add(change, Ordering::Relaxed).wrapping_add(change)
    }
}

impl<D: Disk> Store<D> {
    pub(super) fn reserve_space(&self, bytes: u64) -> Result<(), AppendError> {
        let space = &self.space;
        // At worst the batch also grows the journal, in a commit of its own.
        let cost = 2 * bytes + BLOCK_BYTES;
        if space.allowance_bytes.get() < cost {
            let root = &self.layout.root;
            let free = self.disk.free_bytes(root).context("measure the free space of", root)?;
            let spare = free.saturating_sub(space.declare(self.logs.borrow().len()) + self.config.reserve_bytes);
            match (space.full.replace(spare < cost), spare < cost) {
                (false, true) => tracing::warn!("{} has {free} bytes free; appends are refused", root.display()),
                (true, false) => tracing::info!("{} has room again", root.display()),
                _ => {}
            }
            if space.full.get() {
                return Err(AppendError::DiskFull);
            }
            self.disk.hold_ballast(root);
            space.allowance_bytes.set((spare / 16).min(ALLOWANCE_BYTES).max(cost));
        }
        space.allowance_bytes.update(|allowance| allowance - cost);
        space.unwritten_bytes.update(|unwritten| unwritten + bytes);
        Ok(())
    }
}
