//! OffsetFetch: a group's committed offsets.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{GroupId, OffsetFetchRequest, OffsetFetchResponse, TopicName};
use kafka_protocol::protocol::StrBytes;
use spool_coordinators::groups::{Committed, Wanted};

use super::{Context, code_of};
use crate::coordinator::groups;

pub(super) const VERSIONS: RangeInclusive<i16> = 1..=9;
const FIRST_VERSION_WITH_GROUP_ERROR: i16 = 2;
const FIRST_BATCHED_VERSION: i16 = 8;

type Fetched = Vec<(TopicName, Vec<(i32, Result<Option<Committed>, ResponseError>)>)>;

/// The two forms of the response have the same fields in different types.
macro_rules! topics {
    ($fetched:expr, $topic:ty, $partition:ty) => {
        Vec::from_iter($fetched.into_iter().map(|(name, partitions)| {
            let partitions = partitions.into_iter().map(|(index, committed)| {
                let partition =
                    <$partition>::default().with_partition_index(index).with_error_code(code_of(&committed));
                match committed.unwrap_or_default() {
                    Some(committed) => partition
                        .with_committed_offset(committed.offset)
                        .with_committed_leader_epoch(committed.leader_epoch)
                        .with_metadata(Some(committed.metadata.into())),
                    None => partition.with_committed_offset(-1),
                }
            });
            <$topic>::default().with_name(name).with_partitions(partitions.collect())
        }))
    };
}

pub(super) async fn handle(cx: &Context, request: OffsetFetchRequest) -> OffsetFetchResponse {
    if cx.version < FIRST_BATCHED_VERSION {
        return fetch_single(cx, request).await;
    }
    let mut answers = Vec::new();
    for group in groups::without_repeats(request.groups, |group| &group.group_id) {
        answers.push(fetch_one_of_many(cx, group, request.require_stable).await);
    }
    OffsetFetchResponse::default().with_groups(answers)
}

async fn fetch_single(cx: &Context, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let wanted: Wanted =
        request.topics.map(|topics| topics.into_iter().map(|t| (t.name, t.partition_indexes)).collect());
    let outcome = fetch(cx, &request.group_id, None, wanted.clone(), request.require_stable).await;
    let code = code_of(&outcome);
    if code != 0 && cx.version >= FIRST_VERSION_WITH_GROUP_ERROR {
        return OffsetFetchResponse::default().with_error_code(code);
    }
    let fetched = outcome.unwrap_or_else(|error| {
        let blank = |partitions: Vec<i32>| partitions.into_iter().map(|partition| (partition, Err(error))).collect();
        wanted.into_iter().flatten().map(|(name, partitions)| (name, blank(partitions))).collect()
    });
    OffsetFetchResponse::default().with_topics(topics!(fetched, OffsetFetchResponseTopic, OffsetFetchResponsePartition))
}

async fn fetch_one_of_many(
    cx: &Context,
    group: OffsetFetchRequestGroup,
    require_stable: bool,
) -> OffsetFetchResponseGroup {
    let wanted = group.topics.map(|topics| topics.into_iter().map(|t| (t.name, t.partition_indexes)).collect());
    let is_member = group.member_id.is_some() || group.member_epoch >= 0;
    let member = is_member.then(|| (group.member_id.unwrap_or_default(), group.member_epoch));
    let outcome = fetch(cx, &group.group_id, member, wanted, require_stable).await;
    OffsetFetchResponseGroup::default()
        .with_group_id(group.group_id)
        .with_error_code(code_of(&outcome))
        .with_topics(topics!(outcome.unwrap_or_default(), OffsetFetchResponseTopics, OffsetFetchResponsePartitions))
}

async fn fetch(
    cx: &Context,
    group_id: &GroupId,
    member: Option<(StrBytes, i32)>,
    wanted: Wanted,
    require_stable: bool,
) -> Result<Fetched, ResponseError> {
    let id = group_id.clone();
    groups::run(&cx.shard, group_id, move |groups, _| {
        let member = member.as_ref().map(|(member_id, epoch)| (member_id.as_str(), *epoch));
        let topics = groups.fetch(&id, member, wanted)?.into_iter().map(|(topic, partitions)| {
            // A partition's new owner must not start from an offset that a transaction may yet replace (KIP-447).
            let partitions = partitions.into_iter().map(|(partition, committed)| {
                let must_wait = require_stable && groups.is_pending(&id, &topic, partition);
                (partition, if must_wait { Err(ResponseError::UnstableOffsetCommit) } else { Ok(committed) })
            });
            let partitions = partitions.collect();
            (topic, partitions)
        });
        Ok(topics.collect())
    })
    .await
}
