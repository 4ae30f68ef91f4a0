//! Finds batch boundaries in a segment file, through its index and its batch headers.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rustc_hash::FxHashMap;
use spool_records::{HEADER_BYTES, Header};

use super::guards::Opening;
use super::{Store, make_room};
use crate::disk::{Disk, OpenFile};
use crate::error::{IoContext, StorageError};
use crate::ids::{Offset, PartitionId, SegmentName};
use crate::index::{self, IndexEntry};
use crate::log::{Log, SEGMENT_HEADER_BYTES, check_segment_header};

const WALK_WINDOW_BYTES: u64 = 64 << 10;

pub(super) struct SegmentReader<D: Disk> {
    pub file: OpenFile<D>,
    pub shared: D::Shared,
    /// Sorted, and never empty.
    index: RefCell<Vec<IndexEntry>>,
    /// How much of the index file `index` has taken in.
    index_file_bytes: Cell<u64>,
    index_interval_bytes: u64,
}

pub(super) type Readers<D> = FxHashMap<(PartitionId, SegmentName), Rc<SegmentReader<D>>>;

impl<D: Disk> Store<D> {
    /// Opens a segment, and says how many of its bytes are written and durable. `None` if it has left the log.
    pub(super) async fn reader(
        &self,
        log: &Log,
        name: SegmentName,
    ) -> Result<Option<(Rc<SegmentReader<D>>, u64)>, StorageError> {
        let index_file_bytes = {
            let inner = log.inner.borrow();
            inner.check_online()?;
            let Some(segment) = inner.state.segment(name).filter(|segment| segment.len > 0) else { return Ok(None) };
            segment.index_file_bytes
        };
        let opening = Opening::begin(log, &self.released);
        let reader = self.open_reader(log, name, index_file_bytes).await;
        drop(opening);
        let inner = log.inner.borrow();
        let (reader, Some(segment)) = (reader?, inner.state.segment(name)) else { return Ok(None) };
        let len = segment.end().min(inner.written).min(inner.durable.position).max(segment.start) - segment.start;
        reader.learn(segment.index.iter().copied().filter(|entry| entry.at <= len));
        Ok(Some((reader, len)))
    }

    async fn open_reader(
        &self,
        log: &Log,
        name: SegmentName,
        index_file_bytes: u64,
    ) -> Result<Rc<SegmentReader<D>>, StorageError> {
        let open = self.readers.borrow().get(&(log.id, name)).cloned();
        let reader = match open {
            Some(reader) => reader,
            None => {
                let file = OpenFile::open(&self.disk, self.layout.segment(log.id, name)).await?;
                check_segment_header(&file.read(&self.disk, 0..SEGMENT_HEADER_BYTES).await?, log.id, name, &file.path)?;
                let reader = Rc::new(SegmentReader {
                    shared: self.disk.share(&file.path).await.context("open", &file.path)?,
                    file,
                    index: RefCell::new(vec![IndexEntry::first(name.base)]),
                    index_file_bytes: Cell::new(0),
                    index_interval_bytes: self.config.index_interval_bytes,
                });
                let mut readers = self.readers.borrow_mut();
                let entries: usize = readers.values().map(|reader| reader.index.borrow().len()).sum();
                if entries * size_of::<IndexEntry>() > self.config.index_cache_bytes {
                    readers.clear();
                }
                make_room(&mut readers, (self.config.open_files / 8).clamp(1, 128));
                readers.insert((log.id, name), reader.clone());
                reader
            }
        };
        let unread = reader.index_file_bytes.get()..index_file_bytes;
        if !unread.is_empty() {
            reader.index_file_bytes.set(unread.end);
            let entries = async {
                let file = OpenFile::open(&self.disk, self.layout.index(log.id, name)).await?;
                index::decode(&file.read(&self.disk, unread).await?, &file.path)
            };
            match entries.await {
                Ok(entries) => reader.learn(entries),
                Err(error) => tracing::warn!("reading without an index: {error}"),
            }
        }
        Ok(reader)
    }
}

impl<D: Disk> SegmentReader<D> {
    fn learn(&self, entries: impl IntoIterator<Item = IndexEntry>) {
        let mut index = self.index.borrow_mut();
        for entry in entries {
            if let Err(place) = index.binary_search_by_key(&entry.at, |known| known.at) {
                index.insert(place, entry);
            }
        }
    }

    /// The last entry within `len` for which `holds`, which must hold for a prefix of them.
    pub fn last_entry(&self, len: u64, holds: impl Fn(&IndexEntry) -> bool) -> IndexEntry {
        let index = self.index.borrow();
        index[index.partition_point(|entry| entry.at <= len && holds(entry)).saturating_sub(1)]
    }

    /// The offset of the first entry from `at` on.
    pub fn offset_from(&self, at: u64) -> Option<Offset> {
        let index = self.index.borrow();
        index.get(index.partition_point(|entry| entry.at < at)).map(|entry| entry.offset)
    }

    /// The boundary before the first batch that ends after `offset`, or the one at `len` if there is none.
    pub async fn seek(&self, disk: &D, offset: Offset, len: u64) -> Result<IndexEntry, StorageError> {
        match self.last_entry(len, |entry| entry.offset <= offset) {
            exact if exact.offset == offset => Ok(exact),
            before => self.walk(disk, before, len, |_, batch| batch.next_offset() > offset.0).await,
        }
    }

    /// The boundary at which a read of up to `max_bytes` from `start` ends.
    pub async fn read_end(
        &self,
        disk: &D,
        start: IndexEntry,
        len: u64,
        (max_bytes, at_least_one): (u64, bool),
    ) -> Result<u64, StorageError> {
        let reach = start.at.saturating_add(max_bytes);
        if len <= reach {
            return Ok(len);
        }
        // Ending on an index entry costs no read now, and none when the reader comes back for more.
        let entry = self.last_entry(len, |entry| entry.at <= reach);
        if entry.at > start.at + max_bytes / 2 {
            return Ok(entry.at);
        }
        let too_far =
            |at: u64, batch: &Header| at + batch.total_bytes() as u64 > reach && !(at_least_one && at == start.at);
        Ok(self.walk(disk, if entry.at > start.at { entry } else { start }, len, too_far).await?.at)
    }

    /// Steps over batches until `stop` accepts one, and returns the boundary before it. It fills holes in the index.
    async fn walk(
        &self,
        disk: &D,
        mut here: IndexEntry,
        len: u64,
        stop: impl Fn(u64, &Header) -> bool,
    ) -> Result<IndexEntry, StorageError> {
        let (mut window, mut window_at, mut indexed_at) = (Vec::new(), here.at, here.at);
        while here.at < len {
            let position = SEGMENT_HEADER_BYTES + here.at;
            if here.at + HEADER_BYTES as u64 > window_at + window.len() as u64 {
                window = self.file.read_exact(disk, position..position + WALK_WINDOW_BYTES.min(len - here.at)).await?;
                window_at = here.at;
            }
            let damaged = |reason: String| StorageError::damaged(&self.file.path, position, reason);
            let batch = Header::parse(&window[(here.at - window_at) as usize..]).map_err(|e| damaged(e.to_string()))?;
            if batch.base_offset() < here.offset.0 || here.at + batch.total_bytes() as u64 > len {
                return Err(damaged("a batch's offset or length does not fit its place".to_owned()));
            }
            if stop(here.at, &batch) {
                break;
            }
            here = IndexEntry {
                offset: Offset(batch.next_offset()),
                at: here.at + batch.total_bytes() as u64,
                max_timestamp: here.max_timestamp.max(batch.max_timestamp()),
            };
            if here.at - indexed_at >= self.index_interval_bytes {
                self.learn([here]);
                indexed_at = here.at;
            }
        }
        Ok(here)
    }
}
