//! OffsetFetch: a group's committed offsets.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::offset_fetch_response::{
    self, OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{GroupId, OffsetFetchRequest, OffsetFetchResponse, TopicName};
use kafka_protocol::protocol::StrBytes;
use spool_coordinators::groups::{Committed, Wanted};
use spool_metadata::{Operation, ResourceType};

use crate::api::authorization::{Access, GROUP_DENIED, TOPIC_DENIED, Verdict, amend, sift};
use crate::api::{Api, Context, code_of};
use crate::coordinator::groups;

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

const FIRST_FETCH_WITH_GROUP_ERROR: i16 = 2;
const FIRST_BATCHED_FETCH: i16 = 8;

/// Drops unauthorized topics from a response for all topics, or blanks their offsets if they were requested by name.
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

pub struct OffsetFetch;

impl Api for OffsetFetch {
    type Request = OffsetFetchRequest;
    const VERSIONS: RangeInclusive<i16> = 1..=9;

    fn authorize(access: &Access, request: &mut OffsetFetchRequest) -> Verdict<OffsetFetchResponse> {
        if access.version < FIRST_BATCHED_FETCH {
            return authorize_single(access, request);
        }
        let refusals = sift(&mut request.groups, |group| {
            let denied = OffsetFetchResponseGroup::default().with_error_code(GROUP_DENIED);
            access
                .denies(Operation::Describe, ResourceType::Group, &group.group_id)
                .then(|| denied.with_group_id(group.group_id.clone()))
        });
        let asking_for_all = request.groups.iter().filter(|group| group.topics.is_none());
        let asking_for_all: std::collections::BTreeSet<_> =
            asking_for_all.map(|group| group.group_id.clone()).collect();
        amend(move |access, response: &mut OffsetFetchResponse| {
            for group in &mut response.groups {
                let by_name = !asking_for_all.contains(&group.group_id);
                hide_offsets!(access, group.topics, by_name, OffsetFetchResponsePartitions);
            }
            response.groups.extend(refusals);
        })
    }

    async fn handle(cx: &Context, request: OffsetFetchRequest) -> OffsetFetchResponse {
        if cx.version < FIRST_BATCHED_VERSION {
            return fetch_single(cx, request).await;
        }
        let mut answers = Vec::new();
        for group in groups::without_repeats(request.groups, |group| &group.group_id) {
            answers.push(fetch_one_of_many(cx, group, request.require_stable).await);
        }
        OffsetFetchResponse::default().with_groups(answers)
    }
}

fn authorize_single(access: &Access, request: &OffsetFetchRequest) -> Verdict<OffsetFetchResponse> {
    if !access.denies(Operation::Describe, ResourceType::Group, &request.group_id) {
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
    groups::run(cx.coordinators(), group_id, move |groups, _| {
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
