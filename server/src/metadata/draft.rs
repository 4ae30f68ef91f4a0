//! Checks requested changes against an image and turns them into records.

use std::ops::Range;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::image::{Directory, Image, Partition, Topic};
use super::record::Record;
use crate::settings::{MAX_NEW_PARTITIONS, Settings};

const MAX_NAME_BYTES: usize = 249;
const PRODUCER_ID_BLOCK: i64 = 1000;

/// Why a change was not made, as a Kafka client is told.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub error: ResponseError,
    pub message: String,
}

impl Refusal {
    pub fn new(error: ResponseError, message: impl Into<String>) -> Self {
        Self { error, message: message.into() }
    }

    pub fn code(&self) -> i16 {
        self.error.code()
    }

    pub fn unknown_topic() -> Self {
        Self::new(ResponseError::UnknownTopicOrPartition, "This server does not host this topic-partition.")
    }

    pub fn too_many_new_partitions() -> Self {
        let message = format!("Excessively large number of partitions per request: the limit is {MAX_NEW_PARTITIONS}.");
        Self::new(ResponseError::PolicyViolation, message)
    }
}

/// A request for a topic. -1 stands for the broker's default.
#[derive(Clone, Debug)]
pub struct NewTopic {
    pub name: String,
    pub partitions: i32,
    pub replication_factor: i16,
    /// Partition numbers with their replicas, in place of the two counts.
    pub assignments: Vec<(i32, Vec<i32>)>,
    pub configs: Vec<(String, Option<String>)>,
}

impl NewTopic {
    pub fn with_defaults(name: &str) -> Self {
        Self { name: name.into(), partitions: -1, replication_factor: -1, assignments: Vec::new(), configs: Vec::new() }
    }
}

/// An image with changes that are not yet committed. Each change sees those before it; a refused one leaves no trace.
#[derive(Debug)]
pub struct Draft<'a> {
    pub(super) settings: &'a Settings,
    image: Arc<Image>,
    records: Vec<Record>,
}

impl<'a> Draft<'a> {
    pub fn new(image: Arc<Image>, settings: &'a Settings) -> Self {
        Self { settings, image, records: Vec::new() }
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    pub fn into_records(self) -> Vec<Record> {
        self.records
    }

    /// Runs `change` and keeps its result. With `validate_only`, its effects are thrown away.
    pub fn attempt<T>(&mut self, validate_only: bool, change: impl FnOnce(&mut Self) -> T) -> T {
        if validate_only { change(&mut Self::new(self.image.clone(), self.settings)) } else { change(self) }
    }

    pub(super) fn push(&mut self, record: Record) {
        Arc::make_mut(&mut self.image).apply(record.clone());
        self.records.push(record);
    }

    /// Notes this broker's data directories, and on its first start the cluster's id.
    pub fn register(&mut self, cluster_id: &str, directories: Vec<Directory>) {
        if self.image.cluster_id.is_empty() {
            self.push(Record::ClusterId(cluster_id.to_owned()));
        }
        let node_id = self.settings.node_id;
        if self.image.directories(node_id) != directories {
            self.push(Record::Directories { node_id, directories });
        }
    }

    pub fn allocate_producer_ids(&mut self) -> Range<i64> {
        let start = self.image.next_producer_id();
        self.push(Record::NextProducerId(start + PRODUCER_ID_BLOCK));
        start..start + PRODUCER_ID_BLOCK
    }

    pub fn create_topic(&mut self, id: Uuid, new: NewTopic) -> Result<Arc<Topic>, Refusal> {
        check_topic_name(&new.name)?;
        self.check_name_is_free(&new.name)?;
        let count = self.partitions_asked_for(&new)?;
        let configs = self.checked_topic_configs(new.configs)?;
        let partitions = self.new_partitions(count)?;
        let topic = Arc::new(Topic { id, name: new.name, ordinal: self.image.next_ordinal(), partitions, configs });
        self.push(Record::CreateTopic(topic.clone()));
        Ok(topic)
    }

    pub fn delete_topic(&mut self, id: Uuid) -> Result<Arc<Topic>, Refusal> {
        let unknown = || Refusal::new(ResponseError::UnknownTopicId, "This server does not host this topic ID.");
        let topic = self.image.topic_by_id(id).ok_or_else(unknown)?.clone();
        self.push(Record::DeleteTopic(id));
        Ok(topic)
    }

    /// Grows a topic to `total` partitions. `assignments` gives the replicas of each new one.
    pub fn create_partitions(
        &mut self,
        name: &str,
        total: i32,
        assignments: Option<Vec<Vec<i32>>>,
    ) -> Result<(), Refusal> {
        let topic = self.image.topic(name).ok_or_else(Refusal::unknown_topic)?;
        let current = topic.partitions.len();
        let added = match usize::try_from(total).ok().and_then(|total| total.checked_sub(current)) {
            Some(0) => Err(format!("Topic already has {current} partition(s).")),
            Some(added) => Ok(added),
            None => {
                Err(format!("The topic {name} currently has {current} partition(s); {total} would not be an increase."))
            }
        };
        let added = added.map_err(|message| Refusal::new(ResponseError::InvalidPartitions, message))?;
        if let Some(assignments) = assignments {
            if assignments.len() != added {
                return Err(bad_assignment(format!(
                    "Attempted to add {added} additional partition(s), but only {} assignment(s) were specified.",
                    assignments.len()
                )));
            }
            assignments.iter().try_for_each(|replicas| self.check_replicas(replicas))?;
        }
        self.push(Record::AddPartitions { topic: topic.id, partitions: self.new_partitions(added)? });
        Ok(())
    }

    fn check_name_is_free(&self, name: &str) -> Result<(), Refusal> {
        if self.image.topic(name).is_some() {
            return Err(Refusal::new(ResponseError::TopicAlreadyExists, format!("Topic '{name}' already exists.")));
        }
        if name == "__cluster_metadata" {
            let message = format!("Creation of internal topic {name} is prohibited.");
            return Err(Refusal::new(ResponseError::InvalidRequest, message));
        }
        match self.image.lookalike(name) {
            Some(other) => Err(Refusal::new(
                ResponseError::InvalidTopicException,
                format!("Topic '{name}' collides with existing topic: {}", other.name),
            )),
            None => Ok(()),
        }
    }

    fn partitions_asked_for(&self, new: &NewTopic) -> Result<usize, Refusal> {
        if !new.assignments.is_empty() {
            return self.partitions_assigned(new);
        }
        let bad_factor = |message: String| Err(Refusal::new(ResponseError::InvalidReplicationFactor, message));
        match (new.replication_factor, new.partitions) {
            (..=-2 | 0, _) => {
                bad_factor("Replication factor must be larger than 0, or -1 to use the default value.".into())
            }
            (_, ..=-2 | 0) => Err(Refusal::new(
                ResponseError::InvalidPartitions,
                "Number of partitions was set to an invalid non-positive value.",
            )),
            (factor @ 2.., _) => bad_factor(format!(
                "Unable to replicate the partition {factor} time(s): The target replication factor of {factor} cannot \
                 be reached because only 1 broker(s) are registered."
            )),
            (_, -1) => Ok(self.settings.num_partitions as usize),
            (_, count) => Ok(count as usize),
        }
    }

    fn partitions_assigned(&self, new: &NewTopic) -> Result<usize, Refusal> {
        for (field, value) in [("replication factor", new.replication_factor.into()), ("numPartitions", new.partitions)]
        {
            if value != -1 {
                let message = format!("A manual partition assignment was specified, but {field} was not set to -1.");
                return Err(Refusal::new(ResponseError::InvalidRequest, message));
            }
        }
        new.assignments.iter().try_for_each(|(_, replicas)| self.check_replicas(replicas))?;
        let mut numbers: Vec<i32> = new.assignments.iter().map(|(number, _)| *number).collect();
        numbers.sort_unstable();
        if !numbers.iter().zip(0..).all(|(&number, expected)| number == expected) {
            return Err(bad_assignment("partitions should be a consecutive 0-based integer sequence"));
        }
        Ok(numbers.len())
    }

    fn check_replicas(&self, replicas: &[i32]) -> Result<(), Refusal> {
        let fault = match (replicas, replicas.iter().find(|&&id| id != self.settings.node_id)) {
            (_, Some(id)) => format!("broker {id}, but no such broker is registered"),
            ([], _) => "an empty replica list".into(),
            ([id, _, ..], _) => format!("the broker {id} more than once"),
            ([_], None) => return Ok(()),
        };
        Err(bad_assignment(format!("The manual partition assignment includes {fault}.")))
    }

    fn new_partitions(&self, count: usize) -> Result<Vec<Partition>, Refusal> {
        if count > MAX_NEW_PARTITIONS {
            return Err(Refusal::too_many_new_partitions());
        }
        let (existing, limit) = (self.image.partition_count(), self.settings.max_partitions);
        if existing + count > limit {
            let message = format!(
                "The broker has {existing} partitions, and {count} more would pass its limit of {limit}. \
                 Delete topics or raise spool.max.partitions."
            );
            return Err(Refusal::new(ResponseError::PolicyViolation, message));
        }
        let leader = self.settings.node_id;
        Ok(vec![Partition { leader, leader_epoch: 0, replicas: vec![leader], isr: vec![leader] }; count])
    }
}

fn bad_assignment(message: impl Into<String>) -> Refusal {
    Refusal::new(ResponseError::InvalidReplicaAssignment, message)
}

/// A random id for a topic or a cluster. Kafka's tools show ids in base64, where one that began with a dash would look like a flag.
pub fn new_public_id() -> Uuid {
    Uuid::from_u128(Uuid::new_v4().as_u128() & (u128::MAX >> 1))
}

pub fn check_topic_name(name: &str) -> Result<(), Refusal> {
    let fault = if name.is_empty() {
        "the empty string is not allowed".into()
    } else if name == "." || name == ".." {
        format!("'{name}' is not allowed")
    } else if name.len() > MAX_NAME_BYTES {
        format!("the length of '{name:.300}' is longer than the max allowed length {MAX_NAME_BYTES}")
    } else if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) {
        format!("'{name}' contains one or more characters other than ASCII alphanumerics, '.', '_' and '-'")
    } else {
        return Ok(());
    };
    Err(Refusal::new(ResponseError::InvalidTopicException, format!("Topic name is invalid: {fault}")))
}
