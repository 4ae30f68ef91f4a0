//! What the tasks of one shard share.

use std::cell::RefCell;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bytes::Bytes;
use futures::future::{Either, select, try_join_all};
use kafka_protocol::ResponseError;
use spool_config::Settings;
use spool_engine::{Horizon, Offset, PartitionId, ReadLimit, Store, UringDisk};
use spool_metadata::{Image, Topic};
use spool_quorum::Controller;
use spool_records::Batch;
use uuid::Uuid;

use super::connection::Connections;
use super::hosted::Hosted;
use super::mailbox::{Mailbox, ShardId};
use super::peer::Peers;
use super::{Acks, unix_ms};
use crate::api::ApiState;
use crate::coordinator::groups::Groups;
use crate::coordinator::transactions::Transactions;
use crate::metrics::Requests;
use crate::replication::Replication;

const INTERNAL_READ: ReadLimit = ReadLimit { max_bytes: 1 << 20, at_least_one: true, horizon: Horizon::Committed };
/// How long a coordinator waits for its followers.
const INTERNAL_TIMEOUT: Duration = Duration::from_secs(5);
const STALL_CHECK_INTERVAL: Duration = Duration::from_millis(250);

pub struct Shard {
    pub id: ShardId,
    pub settings: Arc<Settings>,
    pub controller: Controller,
    /// One for each data directory, in their order.
    pub stores: Vec<Rc<Store<UringDisk>>>,
    pub api: ApiState,
    pub groups: Groups,
    pub transactions: Transactions,
    pub requests: Requests,
    pub replication: Replication,
    pub(super) peers: Peers,
    pub(super) mailboxes: Arc<[Mailbox]>,
    pub(super) connections: Connections,
    image: RefCell<Arc<Image>>,
    hosted: RefCell<Rc<Hosted>>,
}

impl Shard {
    pub(super) fn new(
        id: ShardId,
        settings: Arc<Settings>,
        controller: Controller,
        mailboxes: Arc<[Mailbox]>,
        stores: Vec<Rc<Store<UringDisk>>>,
    ) -> Rc<Self> {
        Rc::new(Self {
            id,
            controller,
            stores,
            mailboxes,
            api: ApiState::default(),
            groups: Groups::new(&settings),
            transactions: Transactions::new(&settings),
            requests: Requests::default(),
            connections: Connections::new(&settings.memory),
            image: RefCell::default(),
            hosted: RefCell::new(Rc::new(Hosted::new(settings.cores.len()))),
            replication: Replication::default(),
            peers: Peers::default(),
            settings,
        })
    }

    pub fn image(&self) -> Arc<Image> {
        self.image.borrow().clone()
    }

    /// For the data path: unlike [`Self::image`], it leaves alone the count of references that all cores share.
    pub fn with_image<T>(&self, look: impl FnOnce(&Image) -> T) -> T {
        look(&self.image.borrow())
    }

    pub fn hosted(&self) -> Rc<Hosted> {
        self.hosted.borrow().clone()
    }

    pub fn connection_count(&self) -> usize {
        self.connections.count()
    }

    pub fn ids(&self) -> impl Iterator<Item = ShardId> + use<> {
        (0..self.mailboxes.len()).map(ShardId)
    }

    /// Any shard can say that a topic has gone.
    pub fn owner(&self, topic: &Topic, partition: i32) -> ShardId {
        self.hosted.borrow().owners.owner(PartitionId { topic: topic.id, partition }).unwrap_or(self.id)
    }

    /// Finds the owner of a partition that a client names.
    pub fn route(&self, topic: Option<&Arc<Topic>>, partition: i32) -> Result<(ShardId, PartitionId), ResponseError> {
        match topic {
            Some(topic) if (0..topic.partitions.len() as i32).contains(&partition) => {
                Ok((self.owner(topic, partition), PartitionId { topic: topic.id, partition }))
            }
            _ => Err(ResponseError::UnknownTopicOrPartition),
        }
    }

    pub(super) fn apply_image(self: &Rc<Self>, image: Arc<Image>) {
        let (before, old) = (self.hosted(), self.image());
        self.hosted.replace(Rc::new(before.updated(&old, &image, &self.settings, self.id, &self.stores)));
        let deleted = image.topics_gone_since(&old).filter(|topic| image.is_deleted(topic.id));
        let deleted = deleted.filter_map(|topic| before.topic(topic.id));
        let deleted: Vec<_> = deleted.flat_map(|hosted| hosted.partitions().cloned()).collect();
        let touched: Vec<_> = image.topics_touched_since(&old).map(|topic| topic.id).collect();
        self.stores.iter().for_each(|store| store.use_format(image.feature_level.0));
        self.image.replace(image);
        self.replication.on_image(self, &before, &touched);
        self.groups.wake();
        self.transactions.wake();
        if !deleted.is_empty() {
            spool_runtime::spawn(super::upkeep::delete(deleted));
        }
    }

    /// Appends a batch that the broker made, to a partition that this shard leads. The order is fixed on return, and
    /// the future completes when the batch is committed.
    pub fn append_internal(
        self: &Rc<Self>,
        topic: Uuid,
        partition: i32,
        batch: Vec<u8>,
    ) -> impl Future<Output = Result<()>> + use<> {
        let append = || {
            let partition = self.hosted().partition(PartitionId { topic, partition })?.clone();
            let end = partition.append(&Batch::parse(&batch)?, Acks::All, unix_ms())?.end;
            anyhow::Ok((partition, end))
        };
        let (appended, shard) = (append(), self.clone());
        async move {
            let (partition, end) = appended?;
            Ok(partition.acknowledged(&shard, end, Acks::All, Instant::now() + INTERNAL_TIMEOUT).await?)
        }
    }

    /// Reads whole batches from a partition that this shard leads. Nothing comes back at its end. An earlier leader may
    /// have acknowledged any of its records, so all of them must be committed first.
    pub async fn read_internal(&self, topic: Uuid, partition: i32, from_offset: i64) -> Result<Bytes> {
        let partition = self.hosted().partition(PartitionId { topic, partition })?.clone();
        let bounds = partition.bounds()?;
        partition.acknowledged(self, bounds.appended, Acks::All, Instant::now() + INTERNAL_TIMEOUT).await?;
        let from = Offset(from_offset).max(partition.bounds()?.start);
        Ok(partition.store.read_bytes(&partition.log, from, INTERNAL_READ).await?)
    }

    /// Stops taking requests, lets those in flight be answered, and closes the stores.
    pub(super) async fn close(&self) -> Result<()> {
        self.connections.stop_reading().await;
        let closed = pin!(try_join_all(self.stores.iter().map(|store| store.close())));
        let stalled = pin!(async {
            while !self.stores.iter().any(|store| store.is_stalled()) {
                spool_runtime::sleep(STALL_CHECK_INTERVAL).await;
            }
        });
        match select(closed, stalled).await {
            Either::Left((closed, _)) => Ok(closed.map(drop)?),
            Either::Right(_) => bail!("a disk is full or stalled; the next start recovers every acknowledged record"),
        }
    }
}
