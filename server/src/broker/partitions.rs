//! A shard's view of the topics: each one's settings, and the logs of the partitions that it owns.

use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use rustc_hash::FxHashMap;
use spool_engine::{CompactionPolicy, Log, LogPolicy, PartitionId, StorageError, Store, UringDisk};
use uuid::Uuid;

use super::mailbox::ShardId;
use crate::metadata::{Image, Topic, TopicConfig};
use crate::settings::Settings;

/// Consecutive partitions go to consecutive shards, across topics too.
pub(super) fn owner(topic: &Topic, partition: i32, shards: usize) -> ShardId {
    ShardId(((topic.ordinal + partition as u64) % shards as u64) as usize)
}

#[derive(Clone)]
pub struct Partition {
    pub store: Rc<Store<UringDisk>>,
    pub log: Rc<Log>,
    pub leader_epoch: i32,
}

impl Partition {
    /// Compares the epoch that a client believes current, if it sends one, with ours (KIP-320).
    pub fn check_epoch(&self, believed: i32) -> Result<&Self, ResponseError> {
        match believed {
            -1 => Ok(self),
            older if older < self.leader_epoch => Err(ResponseError::FencedLeaderEpoch),
            newer if newer > self.leader_epoch => Err(ResponseError::UnknownLeaderEpoch),
            _ => Ok(self),
        }
    }
}

/// Clients retry on both codes, as they must when the outcome of a write is unknown.
pub fn storage_error(error: &StorageError) -> ResponseError {
    match error {
        StorageError::Closed | StorageError::Interrupted => ResponseError::NotLeaderOrFollower,
        StorageError::Io { .. } | StorageError::Damaged { .. } | StorageError::NewerFormat { .. } => {
            ResponseError::KafkaStorageError
        }
    }
}

pub struct HostedTopic {
    pub topic: Arc<Topic>,
    pub config: TopicConfig,
    /// By partition number. `None` where another shard is the owner.
    partitions: Vec<Option<Partition>>,
}

impl HostedTopic {
    pub fn partition(&self, number: i32) -> Option<&Partition> {
        self.partitions.get(usize::try_from(number).ok()?)?.as_ref()
    }

    /// The partitions that this shard owns.
    pub fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.partitions.iter().flatten()
    }
}

/// Replaced as a whole when the metadata changes, so a task may hold it while it waits.
#[derive(Default)]
pub struct Hosted(FxHashMap<Uuid, Rc<HostedTopic>>);

impl Hosted {
    pub fn topic(&self, id: Uuid) -> Option<&Rc<HostedTopic>> {
        self.0.get(&id)
    }

    pub fn topics(&self) -> impl Iterator<Item = &Rc<HostedTopic>> {
        self.0.values()
    }

    pub fn partition(&self, id: PartitionId) -> Result<&Partition, ResponseError> {
        let partition = self.topic(id.topic).and_then(|topic| topic.partition(id.partition));
        partition.ok_or(ResponseError::UnknownTopicOrPartition)
    }

    /// The view that goes with `image`. Topics that have not changed are shared with this one.
    pub(super) fn updated(
        &self,
        image: &Image,
        settings: &Settings,
        shard: ShardId,
        stores: &[Rc<Store<UringDisk>>],
    ) -> Self {
        let host = |topic: &Arc<Topic>| {
            let config = image.topic_config(topic, settings);
            if let Some(same) =
                self.topic(topic.id).filter(|old| Arc::ptr_eq(&old.topic, topic) && old.config == config)
            {
                return same.clone();
            }
            let (shards, policy) = (settings.cores.len(), policy(&config, settings));
            let partitions = (0..).zip(&topic.partitions).map(|(partition, about)| {
                (owner(topic, partition, shards) == shard).then(|| {
                    let id = PartitionId { topic: topic.id, partition };
                    // A log stays on the disk where it is. New ones take the disks in turn.
                    let turn = ((topic.ordinal + partition as u64) / shards as u64) as usize + shard.0;
                    let store = stores.iter().find(|store| store.holds(id)).unwrap_or(&stores[turn % stores.len()]);
                    let log = store.log(id);
                    log.set_policy(policy);
                    Partition { store: store.clone(), log, leader_epoch: about.leader_epoch }
                })
            });
            Rc::new(HostedTopic { topic: topic.clone(), partitions: partitions.collect(), config })
        };
        Self(image.topics().map(|topic| (topic.id, host(topic))).collect())
    }
}

fn policy(config: &TopicConfig, settings: &Settings) -> LogPolicy {
    // The cleaner never touches the active segment, so that must roll within the greatest lag allowed.
    let lag_ms = if config.compact { config.max_compaction_lag_ms } else { i64::MAX };
    LogPolicy {
        segment_bytes: config.segment_bytes,
        segment_ms: config.segment_ms.min(lag_ms),
        retention_bytes: config.retention_bytes.filter(|_| config.delete),
        retention_ms: config.retention_ms.filter(|_| config.delete),
        producer_expiry_ms: settings.producer_id_expiration.as_millis().try_into().unwrap_or(i64::MAX),
        compaction: config.compact.then_some(CompactionPolicy {
            delete_retention_ms: config.delete_retention_ms,
            min_lag_ms: config.min_compaction_lag_ms,
            max_lag_ms: config.max_compaction_lag_ms,
            min_dirty_ratio: config.min_cleanable_dirty_ratio,
        }),
    }
}
