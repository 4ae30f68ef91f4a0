//! One upload: some ranges of a log, each as two objects, and then the commit that makes them count.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use spool_engine::{Log, Offset, Signal};
use spool_metadata::{Tier, TierChange, TierKind};
use spool_remote::{Aborted, BucketError, Index, RangeBuilder, Upload};
use spool_runtime::{random_uuid, spawn, unix_ms};
use tokio::sync::OwnedSemaphorePermit;
use uuid::Uuid;

use super::leaders::{Leaders, Led, View};
use crate::bucket::Bucket;

/// Kept small, since a commit may have to wait behind one such read.
const STEP_BYTES: usize = 512 << 10;
/// A tiered partition commits after this many, so that a long backlog frees the disk as it goes.
const MAX_OBJECTS: u64 = 8;
/// A copy with this many ranges beyond those that its size calls for is made afresh.
const SPARE_RANGES: u64 = 64;

/// Whether the bucket's copy of a compacted log is of another history than the log.
pub(super) fn is_outdated(view: &View, tier: &Tier) -> bool {
    let is_longer = view.replica.log.bounds().is_ok_and(|bounds| bounds.log_end_offset.0 < tier.end);
    let is_older = tier.head.is_some_and(|head| head.name.leader_epoch < view.about().unclean_epoch);
    tier.kind == TierKind::Copy && (is_longer || is_older)
}

/// A copy grows by what the log gains, while compaction shrinks only the log. And once compaction has dropped a tombstone
/// that the copy never got, going on would bring a deleted key back.
fn needs_new_copy(view: &View, tier: &Tier, object_bytes: u64) -> bool {
    let (log, ranges) = (&view.replica.log, tier.head.map_or(0, |head| head.ranges));
    let is_bloated =
        tier.bytes > 2 * log.size_bytes() + object_bytes || ranges > SPARE_RANGES + 4 * log.size_bytes() / object_bytes;
    is_outdated(view, tier) || (tier.kind == TierKind::Copy && (is_bloated || log.purged().below.0 > tier.end))
}

/// A new copy must be carried through. If abandoned it would stay in the bucket, and a restore would take it for the newest.
async fn has_begun_new_copy(leaders: &Leaders, led: &Led, view: &View, tier: &Arc<Tier>) -> Result<bool> {
    if let Some(generation) = led.begun_generation.get() {
        return Ok(generation > tier.generation);
    }
    // A partition with one replica keeps its leader epoch through a restart.
    let (ranges, home, leader_epoch) = (leaders.ranges(led, tier.clone()), home(leaders)?, view.replica.leader_epoch);
    Ok(leaders.bucket.run(async move { ranges.has_later_generation(home, leader_epoch).await }).await?)
}

fn home(leaders: &Leaders) -> Result<Uuid> {
    leaders.replicas.with_image(|image| image.remote.home().map(|home| home.id)).context("it has no home")
}

/// Uploads so many `objects`, or with `None` all that there is. Returns whether there was anything.
pub(super) async fn run(
    leaders: &Leaders,
    led: &Led,
    view: &View,
    tier: Arc<Tier>,
    objects: Option<u64>,
) -> Result<bool> {
    let (bucket, replica, is_copy) = (&leaders.bucket, &view.replica, tier.kind == TierKind::Copy);
    let has_begun_copy = is_copy && has_begun_new_copy(leaders, led, view, &tier).await?;
    let _hold = is_copy.then(|| PurgeHold::take(&replica.log));
    let is_new_copy = has_begun_copy || needs_new_copy(view, &tier, bucket.sizes.object_bytes as u64);
    let mut purges = replica.log.purged().count;
    let ranges = leaders.ranges(led, tier.clone());
    let upload = Upload {
        home: home(leaders)?,
        folder: ranges.folder,
        kind: tier.kind,
        generation: tier.generation + u32::from(is_new_copy),
        start: if is_new_copy { replica.bounds()?.start.0 } else { tier.start },
        leader_epoch: replica.leader_epoch,
        block_bytes: bucket.sizes.block_bytes as u64,
        now_ms: unix_ms(),
    };
    led.begun_generation.set(Some(upload.generation));
    let head = if is_new_copy { None } else { bucket.run(async move { ranges.head().await }).await? };
    let expected_bytes = if is_new_copy { replica.log.size_bytes() } else { led.later_bytes(replica) };
    let step_bytes = STEP_BYTES.min(bucket.sizes.block_bytes);
    let range_bytes = (expected_bytes as usize + step_bytes).min(bucket.sizes.object_bytes);
    // A copy that stopped halfway could lack a key whose old value is compacted away and whose new one comes later.
    let most_objects = if is_copy { u64::MAX } else { objects.unwrap_or(MAX_OBJECTS).min(MAX_OBJECTS) };

    let (puts, mut last, mut bytes) = (Rc::<Puts>::default(), None::<Index>, 0);
    for _ in 0..most_objects {
        let permit = leaders.memory.clone().acquire_many_owned(((range_bytes + step_bytes) >> 10) as u32).await?;
        let turn = leaders.turn_to_read(replica).await;
        puts.check()?;
        let mut range = RangeBuilder::new(upload, last.as_ref().or(head.as_deref()));
        let is_drained =
            fill(leaders, &mut range, view, (range_bytes, step_bytes), is_copy.then_some(&mut purges)).await?;
        drop(turn);
        if range.bytes() == 0 {
            break;
        }
        // The records may be another leader's by now, or have left the log along with their aborted transactions.
        replica.as_leader(|_| ())?;
        let is_unmoved = replica.tier().is_some_and(|now| (now.generation, now.end) == (tier.generation, tier.end));
        ensure!(is_unmoved, "its records were deleted while they were being uploaded");
        let aborted = replica.log.aborted_with_markers(Offset(range.from())..Offset(range.end())).into_iter();
        let aborted = aborted.map(|(it, marker)| Aborted {
            producer_id: it.producer_id,
            first_offset: it.first_offset.0,
            marker: marker.0,
        });
        bytes += range.bytes();
        let (index, parts) = range.finish(random_uuid().as_u64_pair().1, aborted.collect());
        let (store, name) = (bucket.catalog.bucket.clone(), index.folder.data(&index.own().name));
        puts.start(bucket, Some(permit), async move { store.put(name, parts).await });
        if let Some(earlier) = last.replace(index) {
            let catalog = bucket.catalog.clone();
            puts.start(bucket, None, async move { catalog.put_index(Arc::new(earlier), Bytes::new()).await });
        }
        if is_drained {
            break;
        }
    }
    let Some(mut last) = last else { return Ok(false) };
    puts.finish().await?;

    replica.as_leader(|_| ())?;
    last.is_last_of_upload = true;
    let (head, catalog) = (last.head(), bucket.catalog.clone());
    let history = if is_copy { Bytes::new() } else { replica.log.history_before(Offset(head.name.end)).encode() };
    bucket.run(async move { catalog.put_index(Arc::new(last), history).await }).await?;
    let change = match is_new_copy {
        true => TierChange::Replace { start: upload.start, head, bytes },
        false => TierChange::Extend { from: tier.end, head, bytes },
    };
    leaders.commit(replica, change).await?;
    leaders.uploaded_bytes.update(|total| total + bytes);
    Ok(true)
}

/// Reads until the range is full, and returns whether it has reached the last stable offset. For a copy, `purges` counts
/// those of the log that are known to have done no harm.
async fn fill(
    leaders: &Leaders,
    range: &mut RangeBuilder<'_>,
    View { replica, .. }: &View,
    (range_bytes, step_bytes): (usize, usize),
    mut purges: Option<&mut u64>,
) -> Result<bool> {
    while range.bytes() < range_bytes as u64 {
        let bounds = replica.bounds()?;
        // Retention may have passed the tier's end on this replica just before the topic became tiered.
        let offset = Offset(range.end()).max(bounds.start);
        let part = replica.store.read_for_upload(&replica.log, offset, step_bytes).await?;
        replica.as_leader(|_| ())?;
        if let Some(known) = purges.as_deref_mut() {
            let purged = replica.log.purged();
            let is_harmless = std::mem::replace(known, purged.count) == purged.count || purged.below <= offset;
            ensure!(is_harmless, "compaction has dropped tombstones that were yet to be copied");
        }
        if part.is_empty() {
            return Ok(true);
        }
        let read_bytes = part.len();
        range.push(part);
        if range.end() >= bounds.stable.0 {
            return Ok(true);
        }
        leaders.pace(replica, read_bytes).await;
    }
    Ok(false)
}

struct PurgeHold<'a>(&'a Log);

impl<'a> PurgeHold<'a> {
    fn take(log: &'a Log) -> Self {
        log.hold_purges_for_upload(true);
        Self(log)
    }
}

impl Drop for PurgeHold<'_> {
    fn drop(&mut self) {
        self.0.hold_purges_for_upload(false);
    }
}

/// The objects that are on their way, while the next range is being read.
#[derive(Default)]
struct Puts {
    under_way: Cell<usize>,
    failure: RefCell<Option<BucketError>>,
    ended: Signal,
}

impl Puts {
    /// The permit goes back on this shard, since it wakes one of its tasks.
    fn start(
        self: &Rc<Self>,
        bucket: &Bucket,
        permit: Option<OwnedSemaphorePermit>,
        put: impl Future<Output = Result<(), BucketError>> + Send + 'static,
    ) {
        let (this, bucket) = (self.clone(), bucket.clone());
        this.under_way.update(|count| count + 1);
        spawn(async move {
            if let Err(error) = bucket.run(put).await {
                this.failure.replace(Some(error));
            }
            drop(permit);
            this.under_way.update(|count| count - 1);
            this.ended.notify();
        });
    }

    fn check(&self) -> Result<(), BucketError> {
        self.failure.borrow().clone().map_or(Ok(()), Err)
    }

    async fn finish(&self) -> Result<(), BucketError> {
        self.ended.until(|| self.under_way.get() == 0).await;
        self.check()
    }
}
