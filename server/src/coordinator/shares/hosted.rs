//! One share partition on its leader, and the task that loads it, ends its locks and stores it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use spool_config::group_keys::{DEAD_LETTER_TOPIC, OFFSET_RESET, OffsetReset};
use spool_coordinators::shares::{Chunk, Holder, Lock, Rules, SharePartition, Snapshot};
use spool_engine::{Horizon, PartitionId, Signal};
use spool_metadata::Image;
use spool_runtime::{ThrottledWarning, now, unix_ms};
use tokio::sync::Mutex;

use super::waiters::Waiters;
use super::{dead_letters, store};
use crate::coordinator::Coordinators;
use crate::counters::{self, Counter};
use crate::memory::Claim;
use crate::replica::{Replica, Replicas, by_time};

/// How long a request waits for the coordinator.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// A state that nobody has used for this long leaves memory.
const IDLE_TIME: Duration = Duration::from_secs(60);
/// Clients take this for a passing fault of the broker's, while they give up on a coordinator's errors.
const UNAVAILABLE: ResponseError = ResponseError::KafkaStorageError;

/// The group's settings, as of an image.
#[derive(Clone)]
struct Settings {
    image: Arc<Image>,
    rules: Rules,
    horizon: Horizon,
}

pub(super) struct Hosted {
    pub group: Arc<str>,
    pub id: PartitionId,
    pub leader_epoch: i32,
    pub partition: RefCell<SharePartition>,
    /// Whoever holds it may wait for the disk, and the others then find the records here.
    pub chunk: Mutex<Chunk>,
    pub chunk_bytes: Cell<usize>,
    pub chunk_horizon: Cell<Horizon>,
    pub waiters: Arc<Waiters>,
    pub is_writing_dead_letters: Cell<bool>,
    settings: RefCell<Settings>,
    memory: RefCell<Claim>,
    is_loaded: Cell<bool>,
    closed: Cell<Option<ResponseError>>,
    /// Writes are numbered, and one is in flight at a time. These are the last that was asked for, begun and committed.
    wanted: Cell<u64>,
    begun: Cell<u64>,
    committed: Cell<u64>,
    used_at: Cell<Instant>,
    /// When the task wakes by itself.
    alarm: Cell<Instant>,
    work: Signal,
    progress: Signal,
}

/// The memory for a share partition without locks.
pub(super) fn base_bytes(group: &str) -> usize {
    4096 + group.len()
}

pub(super) fn no_memory(group: &str) -> ResponseError {
    thread_local!(static WARNING: ThrottledWarning = ThrottledWarning::at_once());
    WARNING.with(|it| {
        it.log(format_args!("no memory for a partition of the share group {group:.200?}; raise spool.memory.bytes"))
    });
    UNAVAILABLE
}

pub(super) fn lock(holder: Holder, rules: &Rules) -> Lock {
    Lock { holder, until: now() + rules.lock_duration }
}

impl Settings {
    fn of(replicas: &Replicas, group: &str) -> Self {
        let (image, keys) = (replicas.image(), &replicas.settings.groups.keys);
        let own = image.group_configs(group);
        let rules = Rules {
            lock_duration: Duration::from_millis(keys.value(own, "share.record.lock.duration.ms")),
            delivery_limit: keys.value(own, "share.delivery.count.limit"),
            max_locks: keys.value(own, "share.partition.max.record.locks"),
            may_renew: keys.value(own, "share.renew.acknowledge.enable"),
            has_dead_letter_topic: !keys.value::<String>(own, DEAD_LETTER_TOPIC).is_empty(),
        };
        let is_committed = keys.value::<String>(own, "share.isolation.level") == "read_committed";
        Self { image, rules, horizon: if is_committed { Horizon::Stable } else { Horizon::Committed } }
    }
}

impl Hosted {
    pub fn new(
        coordinators: &Coordinators,
        group: Arc<str>,
        id: PartitionId,
        leader_epoch: i32,
        memory: Claim,
    ) -> Rc<Self> {
        Rc::new(Self {
            settings: RefCell::new(Settings::of(&coordinators.replicas, &group)),
            group,
            id,
            leader_epoch,
            partition: RefCell::new(SharePartition::restore(&Snapshot::starting_at(0))),
            chunk: Mutex::default(),
            chunk_bytes: Cell::new(0),
            chunk_horizon: Cell::new(Horizon::Committed),
            waiters: Waiters::new(id),
            is_writing_dead_letters: Cell::new(false),
            memory: RefCell::new(memory),
            is_loaded: Cell::new(false),
            closed: Cell::new(None),
            wanted: Cell::new(0),
            begun: Cell::new(0),
            committed: Cell::new(0),
            used_at: Cell::new(now()),
            alarm: Cell::new(now()),
            work: Signal::new(),
            progress: Signal::new(),
        })
    }

    pub fn settings(&self, replicas: &Replicas) -> (Rules, Horizon) {
        let mut settings = self.settings.borrow_mut();
        if !replicas.with_image(|image| Arc::ptr_eq(image, &settings.image)) {
            *settings = Settings::of(replicas, &self.group);
        }
        (settings.rules, settings.horizon)
    }

    /// Fails once the leadership under which the state was loaded has ended.
    pub fn replica(&self, replicas: &Replicas) -> Result<Replica, ResponseError> {
        let replica = replicas.hosted().partition(self.id)?.clone();
        if replica.leader_epoch == self.leader_epoch { Ok(replica) } else { Err(ResponseError::NotLeaderOrFollower) }
    }

    pub fn check_open(&self) -> Result<(), ResponseError> {
        self.closed.get().map_or(Ok(()), Err)
    }

    pub async fn loaded(&self) -> Result<(), ResponseError> {
        self.used_at.set(now());
        self.wait_for(|| self.is_loaded.get()).await
    }

    /// Completes once the present state is committed, which also shows that no other leader has claimed it.
    pub fn barrier(self: &Rc<Self>) -> impl Future<Output = Result<(), ResponseError>> + use<> {
        let (this, write) = (self.clone(), self.begun.get() + 1);
        if self.wanted.replace(write) < write {
            self.work.notify();
        }
        async move { this.wait_for(|| this.committed.get() >= write).await }
    }

    async fn wait_for(&self, is_done: impl Fn() -> bool) -> Result<(), ResponseError> {
        if !is_done() {
            spool_runtime::timeout(PATIENCE, self.progress.until(|| is_done() || self.closed.get().is_some())).await;
        }
        if is_done() { Ok(()) } else { Err(self.closed.get().unwrap_or(UNAVAILABLE)) }
    }

    /// For an event that may make records available.
    pub fn change<T>(
        self: &Rc<Self>,
        coordinators: &Rc<Coordinators>,
        event: impl FnOnce(&mut SharePartition, &Rules) -> T,
    ) -> T {
        let (rules, _) = self.settings(&coordinators.replicas);
        let result = event(&mut self.partition.borrow_mut(), &rules);
        self.on_changed();
        self.wake_if_deliverable(&coordinators.replicas);
        if self.partition.borrow().has_dead_letters() && !self.is_writing_dead_letters.replace(true) {
            spool_runtime::spawn(dead_letters::write_all(coordinators.clone(), self.clone()));
        }
        result
    }

    /// Brings the memory count and the task up to date.
    pub fn on_changed(&self) {
        let partition = self.partition.borrow();
        self.memory.borrow_mut().resize(base_bytes(&self.group) + partition.bytes() + self.chunk_bytes.get());
        if partition.is_changed() || partition.next_deadline().is_some_and(|deadline| deadline < self.alarm.get()) {
            self.work.notify();
        }
    }

    /// Wakes a waiting fetch now, or else when the log grows.
    pub fn wake_if_deliverable(&self, replicas: &Replicas) {
        let ((rules, horizon), Ok(replica)) = (self.settings(replicas), self.replica(replicas)) else { return };
        let next = self.partition.borrow().next_offset(&rules);
        replica.log.watch(&(self.waiters.clone() as _), 0, horizon);
        if next.zip(replica.bounds().ok()).is_some_and(|(next, bounds)| next < bounds.visible(horizon).0) {
            self.waiters.wake_one();
        }
    }

    pub async fn run(self: Rc<Self>, coordinators: Rc<Coordinators>) {
        // A spawned task runs at once, and its caller may still hold a borrow.
        spool_runtime::yield_now().await;
        let Err(error) = self.serve(&coordinators).await;
        self.closed.set(Some(error));
        self.progress.notify();
        self.waiters.wake_all();
        let (mut all, key) = (coordinators.shares.hosted.borrow_mut(), (self.id, self.group.clone()));
        if all.get(&key).is_some_and(|known| Rc::ptr_eq(known, &self)) {
            all.remove(&key);
        }
    }

    async fn serve(
        self: &Rc<Self>,
        coordinators: &Rc<Coordinators>,
    ) -> Result<std::convert::Infallible, ResponseError> {
        let mut state_epoch = self.load(coordinators).await?;
        loop {
            self.replica(&coordinators.replicas)?;
            if self.partition.borrow().next_deadline().is_some_and(|deadline| deadline <= now()) {
                self.change(coordinators, |partition, rules| partition.on_deadline(now(), rules));
            }
            if self.wanted.get() > self.committed.get() || self.partition.borrow().is_changed() {
                state_epoch = self.write(coordinators, state_epoch).await?;
                continue;
            }
            let idle_at = self.used_at.get() + IDLE_TIME;
            if idle_at <= now() && !self.partition.borrow().has_locks() && !self.is_writing_dead_letters.get() {
                return Err(UNAVAILABLE);
            }
            let next_look = if idle_at <= now() { now() + IDLE_TIME } else { idle_at };
            self.alarm.set(self.partition.borrow().next_deadline().map_or(next_look, |it| it.min(next_look)));
            spool_runtime::timeout_at(self.alarm.get(), self.work.wait()).await;
        }
    }

    /// Returns the state epoch. The first offset is stored before anything is delivered, or else a later leader would
    /// begin at a later one.
    async fn load(self: &Rc<Self>, coordinators: &Rc<Coordinators>) -> Result<i32, ResponseError> {
        let (state_epoch, snapshot) = self.claim(coordinators).await?;
        let mut snapshot = match snapshot {
            Some(snapshot) => snapshot,
            None => Snapshot::starting_at(self.first_offset(&coordinators.replicas).await?),
        };
        // After an unclean election, offsets that were delivered may hold other records.
        let replica = self.replica(&coordinators.replicas)?;
        let diverges_at = snapshot.leader_epoch().and_then(|epoch| replica.log.end_of_epoch(epoch));
        snapshot.truncate(diverges_at.map_or(replica.bounds()?.log_end_offset, |(_, end)| end).0);
        self.partition.replace(SharePartition::restore(&snapshot));
        let mut state_epoch = state_epoch;
        while self.committed.get() == 0 {
            state_epoch = self.write(coordinators, state_epoch).await?;
        }
        self.is_loaded.set(true);
        self.progress.notify();
        self.change(coordinators, |_, _| ());
        Ok(state_epoch)
    }

    async fn first_offset(&self, replicas: &Replicas) -> Result<i64, ResponseError> {
        let (replica, (_, horizon)) = (self.replica(replicas)?, self.settings(replicas));
        let reset = replicas
            .with_image(|image| replicas.settings.groups.keys.value(image.group_configs(&self.group), OFFSET_RESET));
        let bounds = replica.client_bounds()?;
        Ok(match reset {
            OffsetReset::Earliest => bounds.start,
            OffsetReset::Latest => bounds.visible(horizon),
            OffsetReset::ByDuration(age) => {
                let since = unix_ms().saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX)).max(0);
                by_time(replicas, &replica, Some(since)).await?.map_or(bounds.visible(horizon), |found| found.offset)
            }
        }
        .0)
    }

    /// Returns the state epoch for the next write. After a failed write, which may yet arrive, a new claim fences it.
    /// The locks outlast that, unless somebody else has had the state meanwhile.
    async fn write(&self, coordinators: &Rc<Coordinators>, state_epoch: i32) -> Result<i32, ResponseError> {
        let write = self.begun.get() + 1;
        self.begun.set(write);
        self.wanted.update(|wanted| wanted.max(write));
        let snapshot = self.partition.borrow_mut().snapshot(self.leader_epoch);
        for (outcome, records) in self.partition.borrow_mut().take_outcomes() {
            counters::add(Counter::ShareDeliveries(outcome), records);
        }
        match store::write(coordinators, &self.group, self.id, state_epoch, snapshot).await {
            Ok(()) => {
                self.committed.set(write);
                self.progress.notify();
                Ok(state_epoch)
            }
            Err(ResponseError::FencedStateEpoch | ResponseError::GroupIdNotFound) => {
                Err(ResponseError::FencedStateEpoch)
            }
            Err(_) => {
                spool_runtime::sleep(RETRY_PAUSE).await;
                let (next, _) = self.claim(coordinators).await?;
                if next == state_epoch.wrapping_add(1) { Ok(next) } else { Err(ResponseError::FencedStateEpoch) }
            }
        }
    }

    /// Tries for as long as this broker leads and consumers ask.
    async fn claim(&self, coordinators: &Rc<Coordinators>) -> Result<(i32, Option<Snapshot>), ResponseError> {
        let warning = ThrottledWarning::after_grace();
        while self.used_at.get() + IDLE_TIME > now() || self.partition.borrow().has_locks() {
            self.replica(&coordinators.replicas)?;
            match store::claim(coordinators, &self.group, self.id, self.leader_epoch).await {
                Ok(claimed) => return Ok((claimed.state_epoch, claimed.snapshot)),
                Err(ResponseError::FencedLeaderEpoch) => return Err(ResponseError::NotLeaderOrFollower),
                // No member has subscribed to the topic.
                Err(ResponseError::GroupIdNotFound | ResponseError::UnknownTopicOrPartition) => {
                    return Err(ResponseError::UnknownTopicOrPartition);
                }
                Err(error) => {
                    warning.log(format_args!("cannot reach the state of the share group {:.200?}: {error}", self.group))
                }
            }
            spool_runtime::sleep(RETRY_PAUSE).await;
        }
        Err(UNAVAILABLE)
    }
}
