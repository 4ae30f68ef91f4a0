//! A shard's reads from the bucket: a bounded cache of blocks, which is filled on demand and ahead of each reader.
//!
//! A fetch never waits here. It gets what is in memory, and is woken when the rest has come.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use spool_engine::{ReadLimit, Signal, Watcher};
use spool_records::batches;
use spool_remote::{Aborted, BucketError, Folder, Index, Ranges};
use spool_runtime::{ThrottledWarning, now, sleep, spawn};
use tokio::sync::{Mutex, Semaphore};

use super::Bucket;

/// Past this many, a fetch starts no download, and tries again when its wait is over.
const MAX_DEMANDS: usize = 4096;
const CONCURRENT_DEMANDS: usize = 64;
const CONCURRENT_SEARCHES: usize = 2;
const SEARCH_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_BLOCKS_AHEAD: usize = 24;
/// Each step towards that costs a round trip to the bucket, while a reader that stops early wastes what was read ahead.
const AHEAD_GROWTH: usize = 4;
/// Bounds the number of blocks.
const LEAST_BLOCK_BYTES: usize = 32 << 10;
/// While another reader waits for room, a block may stay unread for this long, and in use for this long.
const IDLE: Duration = Duration::from_secs(1);
const TURN: Duration = Duration::from_secs(5);
/// The reader of a block that has been left alone for this long is taken to be gone.
const ABANDONED: Duration = Duration::from_secs(10);
const ROOM_POLL: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// A partition's folder, its generation, and an offset.
type Key = (Folder, u32, i64);

pub struct BucketReader {
    pub bucket: Bucket,
    /// By the offset at which each ends.
    blocks: RefCell<BTreeMap<Key, Block>>,
    used_bytes: Cell<usize>,
    demands: RefCell<BTreeMap<Key, Demand>>,
    demand_permits: Semaphore,
    search_permits: Semaphore,
    /// Demands get room in the order of their coming.
    room_queue: Mutex<()>,
    /// Notified when a block has come, has failed, or has been read to its end.
    changed: Signal,
    warning: ThrottledWarning,
    pub downloaded_bytes: Cell<u64>,
    pub failures: Cell<u64>,
}

struct Block {
    from: i64,
    charged_bytes: usize,
    /// `None` while it is on its way.
    batches: Option<Bytes>,
    aborted: Vec<Aborted>,
    /// The offset and the position at which the last read ended.
    bookmark: (i64, usize),
    came_at: Instant,
    used_at: Instant,
    was_read: bool,
    is_finished: bool,
    /// How many blocks to fetch after it, once it is read. It grows along a run of reads.
    blocks_ahead: usize,
}

/// The fetches that wait for one offset.
#[derive(Default)]
struct Demand {
    watchers: Vec<(Weak<dyn Watcher>, u32)>,
    failure: Option<BucketError>,
}

/// Whole batches of one block, or none for now.
#[derive(Default)]
pub struct Served {
    pub batches: Bytes,
    pub aborted: Vec<Aborted>,
    /// How far they take the reader.
    pub offsets: i64,
}

fn key(ranges: &Ranges, offset: i64) -> Key {
    (ranges.folder, ranges.tier.generation, offset)
}

impl BucketReader {
    pub fn new(bucket: Bucket) -> Rc<Self> {
        Rc::new(Self {
            bucket,
            blocks: RefCell::default(),
            used_bytes: Cell::new(0),
            demands: RefCell::default(),
            demand_permits: Semaphore::new(CONCURRENT_DEMANDS),
            search_permits: Semaphore::new(CONCURRENT_SEARCHES),
            room_queue: Mutex::new(()),
            changed: Signal::new(),
            warning: ThrottledWarning::at_once(),
            downloaded_bytes: Cell::new(0),
            failures: Cell::new(0),
        })
    }

    /// The batches from `offsets.start`, which is within the tier, that begin before `offsets.end`. Only an object that
    /// cannot be read is an error. A bucket that is slow or down leaves the reader waiting.
    pub fn read(
        self: &Rc<Self>,
        ranges: Ranges,
        offsets: Range<i64>,
        limit: ReadLimit,
        (watcher, token): (&Arc<dyn Watcher>, u32),
    ) -> Result<Served, BucketError> {
        if let Some(served) = self.read_cached(&ranges, &offsets, limit) {
            return Ok(served);
        }
        let (key, mut demands) = (key(&ranges, offsets.start), self.demands.borrow_mut());
        let is_new = !demands.contains_key(&key);
        if is_new && demands.len() >= MAX_DEMANDS {
            return Ok(Served::default());
        }
        let demand = demands.entry(key).or_default();
        if let Some(failure) = &demand.failure {
            return Err(failure.clone());
        }
        let watcher = Arc::downgrade(watcher);
        demand.watchers.retain(|(known, its)| known.strong_count() > 0 && !(known.ptr_eq(&watcher) && *its == token));
        demand.watchers.push((watcher, token));
        drop(demands);
        if is_new {
            spawn(self.clone().meet_demand(ranges, offsets.start));
        }
        Ok(Served::default())
    }

    fn read_cached(self: &Rc<Self>, ranges: &Ranges, offsets: &Range<i64>, limit: ReadLimit) -> Option<Served> {
        let (served, end, blocks_ahead, is_finished) = {
            let end = self.cached_end(ranges, offsets.start)?;
            let mut blocks = self.blocks.borrow_mut();
            let block = blocks.get_mut(&key(ranges, end))?;
            let served = block.serve(offsets, limit)?;
            let is_first_read = !served.batches.is_empty() && !std::mem::replace(&mut block.was_read, true);
            (served, end, if is_first_read { block.blocks_ahead } else { 0 }, block.is_finished)
        };
        if is_finished {
            self.changed.notify();
        }
        if blocks_ahead > 0 {
            spawn(self.clone().read_ahead(ranges.clone(), end..offsets.end.min(ranges.tier.end), blocks_ahead));
        }
        Some(served)
    }

    /// The end of the block that holds `offset`, if that is here or on its way.
    fn cached_end(&self, ranges: &Ranges, offset: i64) -> Option<i64> {
        let blocks = self.blocks.borrow();
        let (&(_, _, end), block) = blocks.range(key(ranges, offset + 1)..=key(ranges, i64::MAX)).next()?;
        (block.from <= offset).then_some(end)
    }

    async fn meet_demand(self: Rc<Self>, ranges: Ranges, offset: i64) {
        let key = key(&ranges, offset);
        if let Err(error) = self.bring(&ranges, offset).await {
            self.note_failure(&error);
            if !matches!(error, BucketError::Unavailable { .. }) {
                let waiting =
                    self.demands.borrow_mut().insert(key, Demand { failure: Some(error), ..Demand::default() });
                waiting.into_iter().for_each(Demand::wake);
            }
            sleep(RETRY_PAUSE).await;
        }
        let waiting = self.demands.borrow_mut().remove(&key);
        waiting.into_iter().for_each(Demand::wake);
    }

    async fn bring(&self, ranges: &Ranges, offset: i64) -> Result<(), BucketError> {
        let _permit = self.demand_permits.acquire().await;
        loop {
            if let Some(end) = self.cached_end(ranges, offset) {
                if self.blocks.borrow()[&key(ranges, end)].batches.is_some() {
                    return Ok(());
                }
                self.changed.wait().await;
                continue;
            }
            let index = self.index_holding(ranges, offset).await?;
            let (nth, turn) = (index.block_holding(offset), self.room_queue.lock().await);
            while self.cached_end(ranges, offset).is_none() {
                if self.make_room(charge(&index, nth), Block::gives_way_to_demand) {
                    drop(turn);
                    self.expect(&index, nth, 1);
                    return self.download(index, nth).await;
                }
                self.changed.wait_at_most(ROOM_POLL).await;
            }
        }
    }

    /// A failure is left for the reader to meet, when it gets there.
    async fn read_ahead(self: Rc<Self>, ranges: Ranges, mut offsets: Range<i64>, blocks: usize) {
        let mut known: Option<Arc<Index>> = None;
        let (share_bytes, mut ahead_bytes) = (self.read_ahead_bytes() / self.readers().max(1), 0);
        for _ in 0..blocks {
            if offsets.is_empty() || ahead_bytes >= share_bytes {
                return;
            }
            if self.cached_end(&ranges, offsets.start).is_none()
                && known.as_ref().is_none_or(|it| it.own().name.end <= offsets.start)
            {
                known = self.index_holding(&ranges, offsets.start).await.ok();
            }
            if let Some(end) = self.cached_end(&ranges, offsets.start) {
                ahead_bytes += self.blocks.borrow()[&key(&ranges, end)].charged_bytes;
                offsets.start = end;
                continue;
            }
            let Some(index) = known.clone() else { return };
            let nth = index.block_holding(offsets.start);
            if !self.has_room_to_spare(charge(&index, nth)) {
                return;
            }
            ahead_bytes += charge(&index, nth);
            offsets.start = index.offsets_of(nth).end;
            self.expect(&index, nth, (AHEAD_GROWTH * blocks).min(MAX_BLOCKS_AHEAD));
            // The next range's blocks would otherwise be asked for a round trip late.
            let next_range = index.own().name.end;
            if nth == 0 && next_range < offsets.end {
                let (this, ranges) = (self.clone(), ranges.clone());
                spawn(async move { drop(this.index_holding(&ranges, next_range).await) });
            }
            let this = self.clone();
            spawn(async move { drop(this.download(index, nth).await) });
        }
    }

    async fn index_holding(&self, ranges: &Ranges, offset: i64) -> Result<Arc<Index>, BucketError> {
        let own = ranges.clone();
        let index = self.bucket.run(async move { own.holding(offset).await }).await?;
        index.ok_or_else(|| BucketError::Damaged {
            name: ranges.tier.head.map(|head| ranges.folder.index(&head.name)).unwrap_or_default(),
            reason: "it does not list all of the partition's ranges",
        })
    }

    /// Reading ahead leaves a quarter of the cache to readers that have nothing yet.
    fn read_ahead_bytes(&self) -> usize {
        self.bucket.sizes.cache_bytes / 4 * 3
    }

    /// Each unbroken run of blocks that have just been read, or are still to be, counts as one reader.
    fn readers(&self) -> usize {
        let (blocks, now, mut last) = (self.blocks.borrow(), now(), None);
        let live = blocks.iter().filter(|(_, block)| !block.is_spent(now) || now <= block.used_at + IDLE);
        live.filter(|&(&key, block)| last.replace(key) != Some((key.0, key.1, block.from))).count()
    }

    fn has_room_to_spare(&self, bytes: usize) -> bool {
        let now = now();
        let in_use: usize =
            self.blocks.borrow().values().filter(|it| !it.is_spent(now)).map(|it| it.charged_bytes).sum();
        in_use + bytes <= self.read_ahead_bytes()
            && self.room_queue.try_lock().is_ok()
            && self.make_room(bytes, Block::is_spent)
    }

    /// A block that is larger than the whole cache may have it alone.
    fn make_room(&self, bytes: usize, may_go: fn(&Block, Instant) -> bool) -> bool {
        let (mut blocks, now) = (self.blocks.borrow_mut(), now());
        while !blocks.is_empty() && self.used_bytes.get() + bytes > self.bucket.sizes.cache_bytes {
            let candidates = blocks.iter().filter(|(_, block)| may_go(block, now));
            let Some((&victim, block)) = candidates.min_by_key(|(_, it)| (!it.is_finished, it.used_at)) else {
                return false;
            };
            self.used_bytes.update(|used| used - block.charged_bytes);
            blocks.remove(&victim);
        }
        true
    }

    fn expect(&self, index: &Index, nth: usize, blocks_ahead: usize) {
        let (offsets, charged_bytes, now) = (index.offsets_of(nth), charge(index, nth), now());
        let block = Block {
            from: offsets.start,
            charged_bytes,
            batches: None,
            aborted: index.aborted.iter().copied().filter(|it| it.overlaps(&offsets)).collect(),
            bookmark: (offsets.start, 0),
            came_at: now,
            used_at: now,
            was_read: false,
            is_finished: false,
            blocks_ahead,
        };
        self.used_bytes.update(|used| used + charged_bytes);
        let replaced = self.blocks.borrow_mut().insert(block_key(index, nth), block);
        assert!(replaced.is_none(), "the block at {offsets:?} of {:?} is fetched twice", index.folder);
    }

    async fn download(&self, index: Arc<Index>, nth: usize) -> Result<(), BucketError> {
        let (key, catalog) = (block_key(&index, nth), self.bucket.catalog.clone());
        let outcome = self.bucket.run(async move { catalog.block(&index, nth).await }).await;
        let mut block = self.blocks.borrow_mut().remove(&key).expect("a block stays while it is on its way");
        match &outcome {
            Ok(batches) => {
                self.downloaded_bytes.update(|bytes| bytes + batches.len() as u64);
                (block.batches, block.came_at, block.used_at) = (Some(batches.clone()), now(), now());
                self.blocks.borrow_mut().insert(key, block);
            }
            Err(_) => self.used_bytes.update(|used| used - block.charged_bytes),
        }
        self.changed.notify();
        outcome.map(drop)
    }

    /// Runs a search that holds one block at a time. A failure is logged, and is `None` if the time ran out.
    pub async fn search<T: Send + 'static>(
        &self,
        search: impl Future<Output = Result<T, BucketError>> + Send + 'static,
    ) -> Result<T, Option<BucketError>> {
        let in_turn = async {
            let _permit = self.search_permits.acquire().await;
            self.bucket.run(search).await
        };
        let outcome = spool_runtime::timeout(SEARCH_TIMEOUT, in_turn).await.ok_or(None)?;
        outcome.inspect_err(|error| self.note_failure(error)).map_err(Some)
    }

    fn note_failure(&self, error: &BucketError) {
        self.failures.update(|count| count + 1);
        self.warning.log(format_args!("cannot read from the bucket: {error}"));
    }
}

fn block_key(index: &Index, nth: usize) -> Key {
    (index.folder, index.own().name.generation, index.offsets_of(nth).end)
}

fn charge(index: &Index, nth: usize) -> usize {
    let bytes = index.bytes_of(nth);
    ((bytes.end - bytes.start) as usize).max(LEAST_BLOCK_BYTES)
}

impl Demand {
    fn wake(self) {
        for (watcher, token) in self.watchers {
            watcher.upgrade().into_iter().for_each(|watcher| watcher.changed(token));
        }
    }
}

impl Block {
    fn is_spent(&self, now: Instant) -> bool {
        self.batches.is_some() && (self.is_finished || now > self.used_at + ABANDONED)
    }

    fn gives_way_to_demand(&self, now: Instant) -> bool {
        self.batches.is_some() && (self.is_finished || now > self.used_at + IDLE || now > self.came_at + TURN)
    }

    fn serve(&mut self, offsets: &Range<i64>, limit: ReadLimit) -> Option<Served> {
        let all = self.batches.as_ref()?;
        let mut start = if self.bookmark.0 <= offsets.start { self.bookmark.1 } else { 0 };
        let (mut bytes, mut end) = (0, offsets.start);
        for header in batches(&all[start..]).flatten().map(|batch| batch.header()) {
            let fits = bytes + header.total_bytes() <= limit.max_bytes || (bytes == 0 && limit.at_least_one);
            if header.next_offset() <= offsets.start {
                start += header.total_bytes();
            } else if fits && (bytes == 0 || header.base_offset() < offsets.end) {
                (bytes, end) = (bytes + header.total_bytes(), header.next_offset());
            } else {
                break;
            }
        }
        (self.bookmark, self.used_at) = ((end, start + bytes), now());
        self.is_finished = start + bytes == all.len();
        let part = all.slice(start..start + bytes);
        Some(Served {
            // A response counts only its own bytes, so a small one must not keep the whole block in memory.
            batches: if 2 * bytes < all.len() { Bytes::copy_from_slice(&part) } else { part },
            offsets: if bytes > 0 { end - offsets.start } else { 0 },
            aborted: self
                .aborted
                .iter()
                .copied()
                .filter(|it| bytes > 0 && it.overlaps(&(offsets.start..end)))
                .collect(),
        })
    }
}
