//! Lets a transaction's records into a partition only if a marker is sure to follow them (KIP-890).
//!
//! The partition's shard looks up the producer's [`ProducerStatus`]. Unless the transaction is already open in that
//! partition, the coordinator must confirm it. The batch is then appended only if no marker has been written since.

use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::{AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, TopicName};
use spool_coordinators::partition_for;
use spool_coordinators::transactions::{
    COORDINATOR_EPOCH_TAG, Enrolment, Outcomes, ProducerIdAndEpoch, ProducerStatus,
};
use spool_engine::PartitionId;
use spool_protocol::codes::TRANSACTION_STATE_TOPIC;
use spool_protocol::text;
use spool_runtime::{Job, Sharded};

use super::{by_topic, outcomes_from};
use crate::coordinator::Coordinators;
use crate::replica::{Replica, Replicas};

const VERSION: i16 = 5;

/// What the version of a client's request says about it.
#[derive(Clone, Copy)]
pub(crate) struct Protocol {
    /// The client sends no AddPartitionsToTxn, and has a new producer epoch for each transaction.
    pub adds_implicitly: bool,
    pub knows_abortable: bool,
    /// The error that makes the client retry the request.
    pub try_again: ResponseError,
}

/// A transactional batch that is waiting for its [`Permit`].
pub(crate) struct PendingWrite {
    pub topic: TopicName,
    pub id: PartitionId,
    pub sequence: i32,
}

/// The outcome of a successful check, which travels with the batch to the partition's shard.
#[derive(Clone, Copy)]
pub(crate) struct Permit {
    producer: ProducerIdAndEpoch,
    checked: ProducerStatus,
    leader_epoch: i32,
}

impl Permit {
    /// Runs `append` on the partition's shard, unless a leader change or a marker has outdated the check.
    pub fn redeem<T, E: From<ResponseError>>(
        &self,
        partition: &Replica,
        append: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        if partition.leader_epoch != self.leader_epoch {
            return Err(ResponseError::NotLeaderOrFollower.into());
        }
        let producer_status = producer_status_in(partition, self.producer.id);
        producer_status.admit(self.checked, self.producer.epoch, ResponseError::NotEnoughReplicas)?;
        let appended = append()?;
        if self.checked == ProducerStatus::default() {
            partition.first_batches().forget(self.producer);
        }
        Ok(appended)
    }
}

pub(super) fn producer_status_in(partition: &Replica, producer_id: i64) -> ProducerStatus {
    partition.log.producer(producer_id).map_or_else(ProducerStatus::default, |known| ProducerStatus {
        epoch: known.epoch,
        coordinator_epoch: known.coordinator_epoch,
        is_open: known.open_transaction.is_some(),
        last_marker: known.last_marker.map_or(-1, |offset| offset.0),
    })
}

/// Decides on one producer's batches, in order.
pub(crate) async fn admit(
    coordinators: &Rc<Coordinators>,
    transactional_id: &str,
    producer: ProducerIdAndEpoch,
    protocol: Protocol,
    writes: Vec<PendingWrite>,
) -> Vec<Result<Permit, ResponseError>> {
    let image = coordinators.replicas.image();
    let jobs = writes.iter().map(|&PendingWrite { id, sequence, .. }| {
        match coordinators.replicas.route(image.topic_by_id(id.topic), id.partition) {
            Ok((owner, id)) => Job::At(owner, (id, sequence)),
            Err(error) => Job::Done(Err(error)),
        }
    });
    let on_owner = move |owner: Rc<Replicas>, items: Vec<(PartitionId, i32)>| {
        let permits = items.into_iter().map(|(id, sequence)| look_up(&owner, id, producer, sequence, protocol));
        std::future::ready(permits.collect())
    };
    let mut permits: Vec<Result<Permit, ResponseError>> = coordinators.replicas.scatter(jobs.collect(), on_owner).await;

    let (mut unsure, mut partitions, mut coordinator_epoch) = (Vec::new(), Vec::new(), -1);
    for (nth, write) in writes.into_iter().enumerate() {
        if let Ok(Permit { checked, .. }) = permits[nth]
            && !checked.is_open_for(producer.epoch)
        {
            unsure.push(nth);
            partitions.push((write.topic, write.id.partition));
            coordinator_epoch = coordinator_epoch.max(checked.coordinator_epoch);
        }
    }
    if !unsure.is_empty() {
        let outcomes = confirm(coordinators, transactional_id, producer, protocol, partitions, coordinator_epoch).await;
        unsure.into_iter().zip(outcomes).for_each(|(nth, outcome)| permits[nth] = outcome.and(permits[nth]));
    }
    permits
}

fn look_up(
    owner: &Replicas,
    id: PartitionId,
    producer: ProducerIdAndEpoch,
    sequence: i32,
    protocol: Protocol,
) -> Result<Permit, ResponseError> {
    let hosted = owner.hosted();
    let partition = hosted.partition(id)?;
    let checked = producer_status_in(partition, producer.id);
    checked.admit(checked, producer.epoch, protocol.try_again)?;
    let permit = Permit { producer, checked, leader_epoch: partition.leader_epoch };
    let is_in_order = match (checked == ProducerStatus::default(), protocol.adds_implicitly) {
        // The log checks the sequence numbers of the producers that it knows.
        (false, _) => true,
        (true, true) => sequence == 0,
        (true, false) => partition.first_batches().is_first(producer, sequence),
    };
    is_in_order.then_some(permit).ok_or(ResponseError::OutOfOrderSequenceNumber)
}

/// Has the coordinator add the partitions to the transaction, or verify that the client has. The errors are for the
/// client.
pub(crate) async fn confirm(
    coordinators: &Rc<Coordinators>,
    transactional_id: &str,
    producer: ProducerIdAndEpoch,
    protocol: Protocol,
    partitions: Vec<(TopicName, i32)>,
    coordinator_epoch: i32,
) -> Outcomes {
    let (transactional_id, verify_only) = (transactional_id.to_owned(), !protocol.adds_implicitly);
    let enrolment = Enrolment { transactional_id, producer, partitions, verify_only, coordinator_epoch };
    let image = coordinators.replicas.image();
    let states = image.topic(TRANSACTION_STATE_TOPIC).map(|topic| &topic.partitions);
    let outcomes = match states.map(|all| all[partition_for(&enrolment.transactional_id, all.len())].leader) {
        Some(leader) if leader != coordinators.replicas.settings.node_id => ask(coordinators, leader, &enrolment).await,
        _ => super::enrol(coordinators, enrolment).await,
    };
    let translate = |error| match error {
        ResponseError::ProducerFenced => ResponseError::InvalidProducerEpoch,
        ResponseError::TransactionAbortable if protocol.knows_abortable => error,
        ResponseError::TransactionAbortable | ResponseError::InvalidRequest => ResponseError::InvalidTxnState,
        ResponseError::InvalidProducerIdMapping | ResponseError::PolicyViolation => error,
        _ => protocol.try_again,
    };
    outcomes.into_iter().map(|outcome| outcome.map_err(translate)).collect()
}

async fn ask(coordinators: &Coordinators, coordinator: i32, enrolment: &Enrolment) -> Outcomes {
    let topics = by_topic(&enrolment.partitions)
        .map(|(name, numbers)| AddPartitionsToTxnTopic::default().with_name(name).with_partitions(numbers));
    let transaction = AddPartitionsToTxnTransaction::default()
        .with_transactional_id(text(&enrolment.transactional_id))
        .with_producer_id(enrolment.producer.id.into())
        .with_producer_epoch(enrolment.producer.epoch)
        .with_verify_only(enrolment.verify_only)
        .with_unknown_tagged_field(
            COORDINATOR_EPOCH_TAG,
            Bytes::copy_from_slice(&enrolment.coordinator_epoch.to_be_bytes()),
        )
        .with_topics(topics.collect());
    let request = AddPartitionsToTxnRequest::default().with_transactions(vec![transaction]);
    let response = coordinators.replicas.ask(coordinator, VERSION, &request).await;
    let results = response.iter().flat_map(|response| &response.results_by_transaction);
    let codes = results.flat_map(|result| &result.topic_results).flat_map(|topic| {
        let partitions = topic.results_by_partition.iter();
        partitions.map(|result| ((topic.name.clone(), result.partition_index), result.partition_error_code))
    });
    outcomes_from(&enrolment.partitions, codes)
}
