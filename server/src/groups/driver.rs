//! Runs a shard's coordinators: loads them, gives them the time, and carries out what they ask for.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use futures::lock::Mutex;
use kafka_protocol::ResponseError;
use spool_engine::Signal;
use uuid::Uuid;

use super::OFFSETS_TOPIC;
use super::coordinator::Coordinator;
use super::log::Log;
use super::turn::{Catalog, Config, Reply, Ticket, Topic, Turn};
use crate::broker::{Shard, sleep_or, unix_ms};
use crate::metadata::Image;
use crate::settings::Settings;

/// Loading reads the whole partition, so a full disk must not cause it for every request.
const RELOAD_PAUSE: Duration = Duration::from_secs(2);
/// A partition that cannot be read will hardly mend itself.
const UNREADABLE_PAUSE: Duration = Duration::from_secs(60);

/// A shard's right to coordinate the groups of one partition.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lease {
    topic_id: Uuid,
    partition: i32,
    leader_epoch: i32,
}

impl Lease {
    pub fn find(shard: &Shard, partition: i32) -> Option<Self> {
        let image = shard.image();
        let topic = image.topic(OFFSETS_TOPIC)?;
        let state = topic.partitions.get(usize::try_from(partition).ok()?)?;
        let is_ours = state.leader == shard.settings.node_id && shard.owner(topic, partition) == shard.id;
        is_ours.then_some(Self { topic_id: topic.id, partition, leader_epoch: state.leader_epoch })
    }

    pub fn all(shard: &Shard) -> Vec<Self> {
        let count = shard.image().topic(OFFSETS_TOPIC).map_or(0, |topic| topic.partitions.len());
        (0..).take(count).filter_map(|partition| Self::find(shard, partition)).collect()
    }

    fn is_held(self, shard: &Shard) -> bool {
        Self::find(shard, self.partition) == Some(self)
    }
}

struct Hosted {
    coordinator: Coordinator,
    log: Rc<Log>,
    /// Dropping these sends the waiting clients to look for their coordinator again.
    waiting: BTreeMap<Ticket, oneshot::Sender<Reply>>,
}

/// A shard's part in coordinating groups.
pub(crate) struct Groups {
    config: Config,
    hosted: RefCell<BTreeMap<Lease, Hosted>>,
    paused_until: RefCell<BTreeMap<Lease, Instant>>,
    loading: Mutex<()>,
    /// The topics as the coordinators last heard of them, and the image that they came from.
    catalog: RefCell<Catalog>,
    image: RefCell<Arc<Image>>,
    rng: RefCell<fastrand::Rng>,
    tickets: Cell<u64>,
    timer: Signal,
    timer_due: Cell<Instant>,
}

impl Groups {
    pub fn new(settings: &Settings) -> Self {
        let millis = |duration: Duration| i32::try_from(duration.as_millis()).unwrap_or(i32::MAX);
        let config = Config {
            classic_session_timeout_ms: millis(settings.group_min_session_timeout)
                ..=millis(settings.group_max_session_timeout),
            classic_initial_delay: settings.group_initial_rebalance_delay,
            classic_max_members: settings.group_max_size,
            consumer_session_timeout: settings.group_consumer_session_timeout,
            consumer_heartbeat_interval_ms: millis(settings.group_consumer_heartbeat_interval),
            consumer_max_members: settings.group_consumer_max_size,
            offset_metadata_max_bytes: settings.offset_metadata_max_bytes,
            offsets_retention_ms: settings.offsets_retention.as_millis().try_into().unwrap_or(i64::MAX),
        };
        Self {
            config,
            hosted: RefCell::default(),
            paused_until: RefCell::default(),
            loading: Mutex::new(()),
            catalog: RefCell::default(),
            image: RefCell::default(),
            rng: RefCell::new(fastrand::Rng::with_seed(Uuid::new_v4().as_u64_pair().0)),
            tickets: Cell::new(0),
            timer: Signal::new(),
            timer_due: Cell::new(Instant::now()),
        }
    }

    /// Has the timer task look around, as it must when the shard has a new image.
    pub fn wake(&self) {
        self.timer_due.set(Instant::now());
        self.timer.notify();
    }

    /// The one task that keeps time for all of a shard's groups. It also loads partitions that nobody has
    /// asked for yet, so that their members and offsets expire.
    pub async fn keep_time(shard: Rc<Shard>) {
        let groups = &shard.groups;
        let mut next_expiry = Instant::now() + shard.settings.offsets_retention_check_interval;
        loop {
            let expire = Instant::now() >= next_expiry;
            if expire {
                next_expiry = Instant::now() + shard.settings.offsets_retention_check_interval;
            }
            groups.timer_due.set(next_expiry);
            groups.catch_up(&shard);
            for lease in Lease::all(&shard) {
                if groups.load(&shard, lease).await.is_err() {
                    groups.wake_by(Instant::now() + RELOAD_PAUSE);
                    continue;
                }
                groups.turn(&shard, lease, |coordinator, turn| {
                    coordinator.on_deadline(turn);
                    if expire {
                        coordinator.expire(turn);
                    }
                });
                crate::broker::yield_if_busy().await;
            }
            while let Some(left) = groups.timer_due.get().checked_duration_since(Instant::now()) {
                sleep_or(&groups.timer, left).await;
            }
        }
    }

    /// Looks at a coordinator if it is loaded. What it shows may not be durable yet.
    pub(super) fn peek<R>(&self, lease: Lease, look: impl FnOnce(&Coordinator) -> Option<R>) -> Option<R> {
        look(&self.hosted.borrow().get(&lease)?.coordinator)
    }

    fn wake_by(&self, deadline: Instant) {
        if deadline < self.timer_due.get() {
            self.timer_due.set(deadline);
            self.timer.notify();
        }
    }

    /// Returns the event's result once all that it may have seen is durable.
    pub(super) async fn run<R>(
        &self,
        shard: &Rc<Shard>,
        lease: Lease,
        event: impl FnOnce(&mut Coordinator, &mut Turn) -> R,
    ) -> Result<R, ResponseError> {
        let log = self.load(shard, lease).await?;
        let result = self.turn(shard, lease, event);
        log.barrier().await.map(|()| result)
    }

    /// Like [`Self::run`], for a request that the coordinator answers through its ticket.
    pub(super) async fn hold(
        &self,
        shard: &Rc<Shard>,
        lease: Lease,
        event: impl FnOnce(&mut Coordinator, &mut Turn, Ticket),
    ) -> Result<Reply, ResponseError> {
        let log = self.load(shard, lease).await?;
        let ticket = Ticket(self.tickets.replace(self.tickets.get() + 1));
        let (sender, receiver) = oneshot::channel();
        self.hosted.borrow_mut().get_mut(&lease).expect("just loaded").waiting.insert(ticket, sender);
        self.turn(shard, lease, |coordinator, turn| event(coordinator, turn, ticket));
        let reply = receiver.await.map_err(|_| ResponseError::NotCoordinator)?;
        log.barrier().await.map(|()| reply)
    }

    /// Runs one event on a loaded coordinator.
    fn turn<R>(&self, shard: &Rc<Shard>, lease: Lease, event: impl FnOnce(&mut Coordinator, &mut Turn) -> R) -> R {
        let (catalog, mut all) = (self.catalog.borrow(), self.hosted.borrow_mut());
        let used_bytes: usize = all.values().map(|hosted| hosted.coordinator.bytes()).sum();
        let hosted = all.get_mut(&lease).expect("nothing was awaited since the partition was loaded");
        let mut turn = Turn {
            now: Instant::now(),
            unix_ms: unix_ms(),
            config: &self.config,
            catalog: &catalog,
            room_bytes: shard.settings.memory.group_bytes.saturating_sub(used_bytes),
            rng: self.rng.borrow_mut().fork(),
            records: Vec::new(),
            replies: Vec::new(),
        };
        let result = event(&mut hosted.coordinator, &mut turn);
        hosted.log.append(shard, turn.records);
        for (ticket, reply) in turn.replies {
            let waiter = hosted.waiting.remove(&ticket).expect("a ticket is answered once");
            waiter.send(reply).ok();
        }
        if let Some(deadline) = hosted.coordinator.next_deadline() {
            self.wake_by(deadline);
        }
        result
    }

    /// Tells the coordinators of a new image, and gives up those whose lease has ended.
    fn catch_up(&self, shard: &Rc<Shard>) {
        let image = shard.image();
        if Arc::ptr_eq(&image, &self.image.borrow()) {
            return;
        }
        self.hosted.borrow_mut().retain(|lease, _| lease.is_held(shard));
        self.paused_until.borrow_mut().retain(|lease, _| lease.is_held(shard));
        // A broker without groups does not pay for a list of its topics.
        let topics = image.topics().take_while(|_| image.topic(OFFSETS_TOPIC).is_some());
        let topics =
            topics.map(|topic| (&topic.name, Topic { id: topic.id, partitions: topic.partitions.len() as i32 }));
        let catalog: Catalog = topics.map(|(name, topic)| (name.clone(), topic)).collect();
        self.image.replace(image);
        if catalog != *self.catalog.borrow() {
            self.catalog.replace(catalog);
            let leases: Vec<Lease> = self.hosted.borrow().keys().copied().collect();
            leases.into_iter().for_each(|lease| self.turn(shard, lease, Coordinator::on_topics_changed));
        }
    }

    /// The partition's log if its coordinator is ready, `None` if it needs loading.
    fn ready(&self, shard: &Rc<Shard>, lease: Lease) -> Result<Option<Rc<Log>>, ResponseError> {
        self.catch_up(shard);
        let log = self.hosted.borrow().get(&lease).map(|hosted| hosted.log.clone());
        match log {
            Some(log) if log.has_failed() => Err(self.pause(lease, RELOAD_PAUSE)),
            Some(log) => Ok(Some(log)),
            None if !lease.is_held(shard) => Err(ResponseError::NotCoordinator),
            None if self.paused_until.borrow().get(&lease).is_some_and(|&until| Instant::now() < until) => {
                Err(ResponseError::CoordinatorNotAvailable)
            }
            None => Ok(None),
        }
    }

    fn pause(&self, lease: Lease, pause: Duration) -> ResponseError {
        self.hosted.borrow_mut().remove(&lease);
        self.paused_until.borrow_mut().insert(lease, Instant::now() + pause);
        ResponseError::CoordinatorNotAvailable
    }

    /// Requests wait for the load, which is quicker for them than to be told to try again.
    async fn load(&self, shard: &Rc<Shard>, lease: Lease) -> Result<Rc<Log>, ResponseError> {
        if let Some(log) = self.ready(shard, lease)? {
            return Ok(log);
        }
        let _alone = self.loading.lock().await;
        if let Some(log) = self.ready(shard, lease)? {
            return Ok(log);
        }
        let log = Log::new(lease.topic_id, lease.partition);
        let records = log.read(shard).await;
        self.ready(shard, lease)?;

        let blank = Hosted { coordinator: Coordinator::default(), log: log.clone(), waiting: BTreeMap::new() };
        self.hosted.borrow_mut().insert(lease, blank);
        let restored = self.turn(shard, lease, |coordinator, turn| {
            *coordinator = Coordinator::restore(turn, &records?).inspect_err(|_| turn.records.clear())?;
            anyhow::Ok(())
        });
        restored.map(|()| log).map_err(|error| {
            tracing::error!(partition = lease.partition, "cannot load groups from {OFFSETS_TOPIC}: {error:#}");
            self.pause(lease, UNREADABLE_PAUSE)
        })
    }
}
