//! Finds out what each partition that this shard leads needs from the bucket, and has a few workers do it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use spool_config::RemoteSettings;
use spool_engine::{Log, Offset, PartitionId, Place, Signal};
use spool_metadata::{Partition, Tier, TierChange, TierKind};
use spool_protocol::codes::OFFSETS_TOPIC;
use spool_remote::{BucketError, Ranges};
use spool_runtime::{ThrottledWarning, now, sleep, spawn};
use tokio::sync::{Mutex, MutexGuard, Semaphore};

use super::lag::Backlog;
use super::{reload, retention, upload};
use crate::bucket::Bucket;
use crate::replica::{HostedTopic, Replica, Replicas};

const LONGEST_TICK: Duration = Duration::from_millis(250);
const WORKERS: usize = 16;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Some tens of microseconds of work.
const PARTITIONS_IN_A_STEP: usize = 128;
/// Beside clients' writes, uploads go at the rate that would clear the shard's backlog in this time. They so keep up with
/// any load, and partitions that fall due together make no burst of reads, page faults and hashing.
const CLEARING_SECONDS: f64 = 2.0;
const LEAST_BYTES_PER_SECOND: f64 = 64e6;

pub(super) struct Leaders {
    pub replicas: Rc<Replicas>,
    pub bucket: Bucket,
    settings: RemoteSettings,
    pub led: RefCell<BTreeMap<PartitionId, Rc<Led>>>,
    queue: RefCell<VecDeque<Rc<Led>>>,
    queued: Signal,
    /// One permit for each KiB of the objects that are on their way.
    pub memory: Arc<Semaphore>,
    /// One for each store.
    reading: Vec<Mutex<()>>,
    /// Not yet uploaded, as of the last tick.
    waiting_bytes: Cell<u64>,
    /// While the bucket is down, thousands of partitions must not each read their records again and again.
    outage: Pause,
    warning: ThrottledWarning,
    pub uploaded_bytes: Cell<u64>,
    pub failures: Cell<u64>,
}

/// A partition, for one leader epoch. One worker at a time has it.
pub(super) struct Led {
    pub id: PartitionId,
    leader_epoch: i32,
    is_queued: Cell<bool>,
    /// Where in the log the tier's end is.
    place: Cell<Option<(i64, Place)>>,
    /// A move to another data directory replaces the log.
    log: Weak<Log>,
    pub backlog: RefCell<Backlog>,
    /// An earlier leader has kept its records waiting for an unknown time.
    inherited_end: Offset,
    retention_due: Cell<Instant>,
    /// The tier's start, when its size was last worked out.
    pub sized_at: Cell<Option<i64>>,
    /// The last generation that an upload has begun in this leader epoch, once that is known.
    pub begun_generation: Cell<Option<u32>>,
    pause: Pause,
    pub failure: RefCell<Option<String>>,
}

/// A led partition as the metadata has it now.
pub(super) struct View {
    pub topic: Rc<HostedTopic>,
    pub replica: Replica,
}

enum Task {
    Reload,
    Begin(TierKind),
    Measure(Offset),
    Retain(Arc<Tier>),
    /// So many objects, or with `None` all that there is.
    Upload(Arc<Tier>, Option<u64>),
}

/// Doubles with each failure in a row.
struct Pause {
    length: Cell<Duration>,
    until: Cell<Instant>,
}

impl Leaders {
    pub fn start(replicas: &Rc<Replicas>, bucket: &Bucket, settings: &RemoteSettings) -> Rc<Self> {
        let this = Rc::new(Self {
            replicas: replicas.clone(),
            bucket: bucket.clone(),
            settings: settings.clone(),
            led: RefCell::default(),
            queue: RefCell::default(),
            queued: Signal::new(),
            memory: Arc::new(Semaphore::new(bucket.sizes.upload_bytes >> 10)),
            reading: replicas.stores.iter().map(|_| Mutex::new(())).collect(),
            waiting_bytes: Cell::new(0),
            outage: Pause::new(),
            warning: ThrottledWarning::at_once(),
            uploaded_bytes: Cell::new(0),
            failures: Cell::new(0),
        });
        spawn(this.clone().keep_time());
        (0..WORKERS).for_each(|_| spawn(this.clone().work()));
        this
    }

    async fn keep_time(self: Rc<Self>) {
        loop {
            sleep(LONGEST_TICK.min(self.settings.upload_interval / 2)).await;
            let (hosted, image, node_id) =
                (self.replicas.hosted(), self.replicas.image(), self.replicas.settings.node_id);
            let (mut led, mut looked_at, mut waiting_bytes) = (BTreeMap::new(), 0_usize, 0);
            for topic in hosted.topics() {
                let is_concerned = topic.config.tiering.kind != TierKind::Off
                    || image.remote.tiers_of(topic.topic.id).next().is_some();
                for replica in
                    topic.partitions().take_while(|_| is_concerned).filter(|it| topic.about(it).leader == node_id)
                {
                    let known = self.led.borrow().get(&replica.log.id()).cloned();
                    let known = known.filter(|it| it.is_of(replica));
                    let partition = known.unwrap_or_else(|| Rc::new(Led::new(replica)));
                    self.queue_if_due(&partition);
                    waiting_bytes += partition.later_bytes(replica);
                    led.insert(partition.id, partition);
                    looked_at += 1;
                    if looked_at.is_multiple_of(PARTITIONS_IN_A_STEP) {
                        spool_runtime::yield_if_busy().await;
                    }
                }
            }
            self.led.replace(led);
            self.waiting_bytes.set(waiting_bytes);
        }
    }

    fn queue_if_due(&self, led: &Rc<Led>) {
        let is_due = self.view(led).is_some_and(|view| self.next_task(led, &view).is_some());
        if is_due && !led.is_queued.replace(true) {
            self.queue.borrow_mut().push_back(led.clone());
            self.queued.notify();
        }
    }

    /// `None` once the leader epoch has ended.
    pub fn view(&self, led: &Led) -> Option<View> {
        let hosted = self.replicas.hosted();
        let (topic, replica) = (hosted.topic(led.id.topic)?.clone(), hosted.log(led.id)?.clone());
        led.is_of(&replica).then_some(View { topic, replica })
    }

    fn next_task(&self, led: &Led, view: &View) -> Option<Task> {
        let (View { topic, replica }, now) = (view, now());
        let (bounds, kind, tier) = (replica.log.bounds().ok()?, replica.tier_kind(), replica.tier());
        let uploaded = tier.as_ref().map_or(bounds.start, |tier| Offset(tier.end));
        let waiting_since = led.backlog.borrow_mut().note(uploaded, bounds.stable, now);
        let may_ask_bucket = self.outage.is_over(now);
        if !led.pause.is_over(now) || replica.is_truncating() {
            return None;
        } else if replica.as_leader(|_| ()).is_err() {
            return may_ask_bucket.then_some(Task::Reload);
        }
        let Some(tier) = tier else {
            let stored =
                self.replicas.with_image(|image| image.remote.tier(led.id).map_or(TierKind::Off, |it| it.kind));
            let is_unused = (stored, kind) == (TierKind::Off, TierKind::Copy) && bounds.log_end_offset == Offset(0);
            return (stored != kind && !is_unused).then_some(Task::Begin(kind));
        };
        if led.place.get().is_none_or(|(end, _)| end != tier.end) {
            return Some(Task::Measure(uploaded));
        } else if now >= led.retention_due.get() && (may_ask_bucket || tier.head.is_none()) {
            return Some(Task::Retain(tier));
        } else if topic.config.tiering.is_upload_disabled || !may_ask_bucket {
            return None;
        }
        // Group offsets are part of the backup.
        let RemoteSettings { backup_interval, upload_interval, .. } = self.settings;
        let interval =
            if topic.topic.name == OFFSETS_TOPIC { backup_interval.min(upload_interval) } else { upload_interval };
        let is_late = waiting_since.is_some_and(|since| now >= since + interval || uploaded < led.inherited_end);
        let objects = led.later_bytes(replica) / self.bucket.sizes.object_bytes as u64;
        if is_late || (upload::is_outdated(view, &tier) && bounds.start < bounds.stable) {
            return Some(Task::Upload(tier, None));
        }
        (waiting_since.is_some() && objects > 0).then_some(Task::Upload(tier, Some(objects)))
    }

    async fn work(self: Rc<Self>) {
        loop {
            self.queued.until(|| !self.queue.borrow().is_empty()).await;
            let Some(led) = self.queue.borrow_mut().pop_front() else { continue };
            if let Some(view) = self.view(&led)
                && let Some(task) = self.next_task(&led, &view)
                && let Err(error) = self.carry_out(task, &led, &view).await
            {
                self.note_failure(&led, &view, error);
            }
            spool_runtime::yield_if_busy().await;
            led.is_queued.set(false);
            self.queue_if_due(&led);
        }
    }

    async fn carry_out(self: &Rc<Self>, task: Task, led: &Led, view: &View) -> Result<()> {
        let replica = &view.replica;
        match task {
            Task::Begin(kind) => {
                self.commit(replica, TierChange::Begin { kind, start: replica.bounds()?.start.0 }).await?
            }
            Task::Measure(end) => led.place.set(Some((end.0, replica.store.place_of(&replica.log, end).await?))),
            Task::Retain(tier) => {
                // Uploads go on even if an old index is damaged.
                if let Err(error) = retention::apply(self, led, view, tier).await {
                    self.failures.update(|count| count + 1);
                    self.warning.log(format_args!("retention in the bucket must wait for {}: {error:#}", view.name()));
                }
                led.retention_due.set(now() + self.replicas.settings.log_retention_check_interval);
            }
            Task::Reload => {
                reload::run(self, led, view).await?;
                self.note_success(led);
            }
            Task::Upload(tier, objects) => {
                match upload::run(self, led, view, tier, objects).await? {
                    true => self.note_success(led),
                    // Compaction has left nothing of the records that were waiting.
                    false => led.pause.lengthen(),
                }
            }
        }
        Ok(())
    }

    fn note_success(&self, led: &Led) {
        self.outage.end();
        led.pause.end();
        led.failure.take();
    }

    fn note_failure(&self, led: &Led, view: &View, error: anyhow::Error) {
        led.pause.lengthen();
        if matches!(error.downcast_ref(), Some(BucketError::Unavailable { .. })) && self.outage.is_over(now()) {
            self.outage.lengthen();
        }
        // A change of leader is no fault.
        if self.view(led).is_some() {
            self.failures.update(|count| count + 1);
            self.warning.log(format_args!("tiered storage will try again for {}: {error:#}", view.name()));
            led.failure.replace(Some(format!("{error:#}")));
        }
    }

    /// After an error the change may or may not have been made. Only the image tells.
    pub async fn commit(&self, replica: &Replica, change: TierChange) -> Result<()> {
        let (id, leader_epoch) = (replica.log.id(), replica.leader_epoch);
        Ok(self.replicas.controller.change(move |draft| draft.change_tier(id, leader_epoch, change)).await??)
    }

    /// A disk reads one range at a time. Partitions often fall due together, and commits would wait behind all their reads.
    pub async fn turn_to_read(&self, replica: &Replica) -> MutexGuard<'_, ()> {
        let nth = self.replicas.stores.iter().position(|store| Rc::ptr_eq(store, &replica.store));
        self.reading[nth.expect("a replica is in one of its shard's stores")].lock().await
    }

    /// Comes after each read for an upload.
    pub async fn pace(&self, replica: &Replica, read_bytes: usize) {
        if replica.store.is_idle() {
            return spool_runtime::yield_if_busy().await;
        }
        let rate = (self.waiting_bytes.get() as f64 / CLEARING_SECONDS).max(LEAST_BYTES_PER_SECOND);
        sleep(Duration::from_secs_f64(read_bytes as f64 / rate)).await;
    }

    pub fn ranges(&self, led: &Led, tier: Arc<Tier>) -> Ranges {
        self.bucket.catalog.ranges(led.id.partition, tier)
    }
}

impl Led {
    fn new(replica: &Replica) -> Self {
        Self {
            id: replica.log.id(),
            leader_epoch: replica.leader_epoch,
            is_queued: Cell::new(false),
            place: Cell::new(None),
            log: Rc::downgrade(&replica.log),
            backlog: RefCell::default(),
            inherited_end: replica.tier().and(replica.log.bounds().ok()).map_or(Offset(0), |it| it.log_end_offset),
            retention_due: Cell::new(now()),
            sized_at: Cell::new(None),
            begun_generation: Cell::new(None),
            pause: Pause::new(),
            failure: RefCell::default(),
        }
    }

    fn is_of(&self, replica: &Replica) -> bool {
        self.leader_epoch == replica.leader_epoch && std::ptr::eq(self.log.as_ptr(), &*replica.log)
    }

    /// What the log has after the tier's end.
    pub fn later_bytes(&self, replica: &Replica) -> u64 {
        self.place.get().map_or(0, |(_, place)| replica.log.bytes_after(place))
    }
}

impl View {
    pub fn about(&self) -> &Partition {
        self.topic.about(&self.replica)
    }

    pub fn name(&self) -> String {
        format!("{}-{}", self.topic.topic.name, self.replica.log.id().partition)
    }
}

impl Pause {
    fn new() -> Self {
        Self { length: Cell::new(Duration::ZERO), until: Cell::new(now()) }
    }

    fn is_over(&self, now: Instant) -> bool {
        now >= self.until.get()
    }

    fn lengthen(&self) {
        self.length.update(|length| (2 * length).clamp(FIRST_PAUSE, LONGEST_PAUSE));
        self.until.set(now() + self.length.get());
    }

    fn end(&self) {
        self.length.set(Duration::ZERO);
        self.until.set(now());
    }
}
