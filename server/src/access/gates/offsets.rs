//! Gates of the APIs for committed offsets.

use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::*;
use spool_metadata::Operation::{Delete, Describe, Read, Write};
use spool_metadata::ResourceType::{Group, Topic, TransactionalId};

use super::{Access, GROUP_DENIED, TOPIC_DENIED, TRANSACTION_DENIED, Verdict, amend, append, sift};

const FIRST_FETCH_WITH_GROUP_ERROR: i16 = 2;
const FIRST_BATCHED_FETCH: i16 = 8;

/// Refuses the topics that may not be read, or all of them with the code in `$overall`, and then skips the handler.
macro_rules! refuse_topics {
    ($access:expr, $request:expr, $overall:expr, $response:ty, $topic:ty, $partition:ty) => {{
        let overall: Option<i16> = $overall;
        let refusals = sift(&mut $request.topics, |topic| {
            let code = overall.or_else(|| $access.denies(Read, Topic, &topic.name).then_some(TOPIC_DENIED))?;
            let denied = <$partition>::default().with_error_code(code);
            let partitions =
                topic.partitions.iter().map(|asked| denied.clone().with_partition_index(asked.partition_index));
            Some(<$topic>::default().with_name(topic.name.clone()).with_partitions(partitions.collect()))
        });
        match overall {
            Some(_) => Verdict::Refuse(<$response>::default().with_topics(refusals)),
            None => append(refusals, |response: &mut $response| &mut response.topics),
        }
    }};
}

pub(super) fn commit(access: &Access, request: &mut OffsetCommitRequest) -> Verdict<OffsetCommitResponse> {
    let overall = access.denies(Read, Group, &request.group_id).then_some(GROUP_DENIED);
    refuse_topics!(
        access,
        request,
        overall,
        OffsetCommitResponse,
        OffsetCommitResponseTopic,
        OffsetCommitResponsePartition
    )
}

pub(super) fn commit_in_transaction(
    access: &Access,
    request: &mut TxnOffsetCommitRequest,
) -> Verdict<TxnOffsetCommitResponse> {
    let overall = (access.denies(Write, TransactionalId, &request.transactional_id).then_some(TRANSACTION_DENIED))
        .or_else(|| access.denies(Read, Group, &request.group_id).then_some(GROUP_DENIED));
    refuse_topics!(
        access,
        request,
        overall,
        TxnOffsetCommitResponse,
        TxnOffsetCommitResponseTopic,
        TxnOffsetCommitResponsePartition
    )
}

pub(super) fn delete(access: &Access, request: &mut OffsetDeleteRequest) -> Verdict<OffsetDeleteResponse> {
    if access.denies(Delete, Group, &request.group_id) {
        return Verdict::Refuse(OffsetDeleteResponse::default().with_error_code(GROUP_DENIED));
    }
    refuse_topics!(
        access,
        request,
        None,
        OffsetDeleteResponse,
        OffsetDeleteResponseTopic,
        OffsetDeleteResponsePartition
    )
}

/// Drops hidden topics from an answer about all, and blanks the offsets of those that were asked for by name.
macro_rules! hide_offsets {
    ($access:expr, $topics:expr, $by_name:expr, $partition:ty) => {
        $topics.retain_mut(|topic| {
            let is_visible = $access.sees_topic(&topic.name);
            for partition in topic.partitions.iter_mut().filter(|_| !is_visible) {
                let blank = <$partition>::default().with_partition_index(partition.partition_index);
                *partition = blank.with_committed_offset(-1).with_error_code(TOPIC_DENIED);
            }
            is_visible || $by_name
        })
    };
}

pub(super) fn fetch(access: &Access, request: &mut OffsetFetchRequest) -> Verdict<OffsetFetchResponse> {
    if access.version < FIRST_BATCHED_FETCH {
        return fetch_single(access, request);
    }
    let refusals = sift(&mut request.groups, |group| {
        let denied = OffsetFetchResponseGroup::default().with_error_code(GROUP_DENIED);
        access.denies(Describe, Group, &group.group_id).then(|| denied.with_group_id(group.group_id.clone()))
    });
    let asking_for_all = request.groups.iter().filter(|group| group.topics.is_none());
    let asking_for_all: std::collections::BTreeSet<_> = asking_for_all.map(|group| group.group_id.clone()).collect();
    amend(move |access, response: &mut OffsetFetchResponse| {
        for group in &mut response.groups {
            let by_name = !asking_for_all.contains(&group.group_id);
            hide_offsets!(access, group.topics, by_name, OffsetFetchResponsePartitions);
        }
        response.groups.extend(refusals);
    })
}

fn fetch_single(access: &Access, request: &OffsetFetchRequest) -> Verdict<OffsetFetchResponse> {
    if !access.denies(Describe, Group, &request.group_id) {
        let by_name = request.topics.is_some();
        return amend(move |access, response: &mut OffsetFetchResponse| {
            hide_offsets!(access, response.topics, by_name, OffsetFetchResponsePartition);
        });
    }
    if access.version >= FIRST_FETCH_WITH_GROUP_ERROR {
        return Verdict::Refuse(OffsetFetchResponse::default().with_error_code(GROUP_DENIED));
    }
    let denied = OffsetFetchResponsePartition::default().with_committed_offset(-1).with_error_code(GROUP_DENIED);
    let topics = request.topics.iter().flatten().map(|topic| {
        let partitions = topic.partition_indexes.iter().map(|&index| denied.clone().with_partition_index(index));
        let answer = offset_fetch_response::OffsetFetchResponseTopic::default().with_name(topic.name.clone());
        answer.with_partitions(partitions.collect())
    });
    Verdict::Refuse(OffsetFetchResponse::default().with_topics(topics.collect()))
}
