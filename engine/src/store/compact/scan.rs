//! Reads a sealed segment's batches in order, past both caches.

use bytes::Bytes;
use spool_records::Batch;

use super::pass::Halt;
use super::plan::Input;
use crate::check::Selection;
use crate::disk::Disk;
use crate::error::StorageError;
use crate::ids::Offset;
use crate::log::Log;
use crate::store::Store;
use crate::store::scan::Delivery;

const READ_BYTES: u64 = 256 << 10;

pub(super) struct Scan<'a, D: Disk> {
    store: &'a Store<D>,
    log: &'a Log,
    input: Input,
    window: Bytes,
    given_bytes: usize,
    /// The base of the batch that was given last.
    last_offset: Offset,
    next_offset: Offset,
}

impl<'a, D: Disk> Scan<'a, D> {
    /// Starts at the first batch that ends after `from`.
    pub fn new(store: &'a Store<D>, log: &'a Log, input: Input, from: Offset) -> Self {
        let from = from.max(input.name.base);
        Self { store, log, input, window: Bytes::new(), given_bytes: 0, last_offset: from, next_offset: from }
    }

    pub async fn next(&mut self) -> Result<Option<Batch<'_>>, Halt> {
        if self.given_bytes == self.window.len() {
            let Input { name, end, .. } = self.input;
            if self.next_offset >= end {
                return Ok(None);
            }
            let selection = Selection { offsets: (self.next_offset, end), max_bytes: READ_BYTES, at_least_one: true };
            match self.store.scan(self.log, name, selection, Delivery::Copy).await? {
                Some(found) => (self.window, self.given_bytes) = (found.copied, 0),
                None if self.log.inner.borrow().state.segment(name).is_some() => return Ok(None),
                None => return Err(Halt::Overtaken),
            }
        }
        let batch = Batch::parse(&self.window[self.given_bytes..]).map_err(|_| Halt::Overtaken)?;
        self.given_bytes += batch.bytes().len();
        self.last_offset = Offset(batch.header().base_offset());
        self.next_offset = Offset(batch.header().next_offset());
        Ok(Some(batch))
    }

    /// A damage error that points at the batch returned last.
    pub fn damaged(&self, reason: impl std::fmt::Display) -> StorageError {
        self.store.damaged_near(self.log, self.last_offset, reason)
    }
}
