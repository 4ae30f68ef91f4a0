//! Reads a sealed segment's batches in order, past both caches, and checks each one.

use std::rc::Rc;

use spool_records::{Batch, BatchError, Header};

use super::pass::Halt;
use super::plan::Input;
use crate::disk::Disk;
use crate::error::StorageError;
use crate::ids::Offset;
use crate::log::{Log, SEGMENT_HEADER_BYTES};
use crate::store::Store;
use crate::store::seek::SegmentReader;

const READ_BYTES: u64 = 256 << 10;

pub(super) struct Scan<'a, D: Disk> {
    disk: &'a D,
    log: &'a Log,
    reader: Rc<SegmentReader<D>>,
    input: Input,
    window: Vec<u8>,
    /// These three count batch bytes from the segment's start: to the window, the last batch given, and the next.
    window_at: u64,
    last_at: u64,
    next_at: u64,
    next_offset: Offset,
}

impl<'a, D: Disk> Scan<'a, D> {
    /// Starts at the first batch that ends after `from`. The input must not be empty.
    pub async fn open(store: &'a Store<D>, log: &'a Log, input: Input, from: Offset) -> Result<Self, Halt> {
        let note = |error: &StorageError| log.note_damage(input.name, error);
        let (reader, _) = store.reader(log, input.name).await.inspect_err(note)?.ok_or(Halt::Overtaken)?;
        let first = reader.seek(&store.disk, from.max(input.name.base), input.len).await.inspect_err(note)?;
        Ok(Self {
            disk: &store.disk,
            log,
            reader,
            input,
            window: Vec::new(),
            window_at: first.at,
            last_at: first.at,
            next_at: first.at,
            next_offset: first.offset,
        })
    }

    pub async fn next(&mut self) -> Result<Option<Batch<'_>>, StorageError> {
        let (log, name) = (self.log, self.input.name);
        self.read_next().await.inspect_err(|error| log.note_damage(name, error))
    }

    async fn read_next(&mut self) -> Result<Option<Batch<'_>>, StorageError> {
        self.last_at = self.next_at;
        if self.next_at == self.input.len {
            return Ok(None);
        }
        self.fill(spool_records::HEADER_BYTES).await?;
        let header = Header::parse(self.unread()).map_err(|error| self.damaged(error))?;
        // The checksum does not cover the offset, and a wrong one would let an old record supersede a new one.
        if header.base_offset() < self.next_offset.0 || header.next_offset() > self.input.end.0 {
            return Err(self.damaged("a batch's offset does not fit its place"));
        }
        self.fill(header.total_bytes()).await?;
        self.next_at += header.total_bytes() as u64;
        self.next_offset = Offset(header.next_offset());
        let batch = Batch::parse(self.unread()).and_then(|batch| batch.check_crc().map(|()| batch));
        batch.map(Some).map_err(|error| self.damaged(error))
    }

    /// Blames the batch that was given last.
    pub fn damaged(&self, reason: impl ToString) -> StorageError {
        StorageError::damaged(&self.reader.file.path, SEGMENT_HEADER_BYTES + self.last_at, reason)
    }

    fn unread(&self) -> &[u8] {
        &self.window[(self.last_at - self.window_at) as usize..]
    }

    /// Reads on until the window holds `bytes` of the current batch.
    async fn fill(&mut self, bytes: usize) -> Result<(), StorageError> {
        if self.last_at + bytes as u64 > self.input.len {
            return Err(self.damaged(BatchError::Truncated));
        }
        while self.unread().len() < bytes {
            self.window.drain(..(self.last_at - self.window_at) as usize);
            self.window_at = self.last_at;
            let from = self.window_at + self.window.len() as u64;
            let range = SEGMENT_HEADER_BYTES + from..SEGMENT_HEADER_BYTES + self.input.len.min(from + READ_BYTES);
            self.window.extend(self.reader.file.read_exact(self.disk, range).await?);
        }
        Ok(())
    }
}
