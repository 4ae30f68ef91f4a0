//! ListOffsets: a partition's first offset, its end, or the offset for a time.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use spool_engine::TimedOffset;

use super::each_partition::each_partition;
use super::{Context, MAX_UNPACKED_BYTES, code_of};
use crate::broker::{Partition, storage_error};

pub(super) const VERSIONS: RangeInclusive<i16> = 1..=10;

const FIRST_WITH_EPOCHS: i16 = 4;

enum Target {
    Time(i64),
    End,
    Start,
    GreatestTime,
    /// Nothing is ever moved to a remote tier.
    Tiered,
}

impl Target {
    fn from_wire(timestamp: i64, version: i16) -> Result<Self, ResponseError> {
        match (timestamp, version) {
            (0.., _) => Ok(Self::Time(timestamp)),
            (-1, _) => Ok(Self::End),
            (-2, _) | (-4, 8..) => Ok(Self::Start),
            (-3, 7..) => Ok(Self::GreatestTime),
            (-5, 9..) => Ok(Self::Tiered),
            _ => Err(ResponseError::UnsupportedVersion),
        }
    }
}

pub(super) async fn handle(cx: &Context, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let wanted = || {
        let topics = request.topics.iter();
        topics.flat_map(|topic| topic.partitions.iter().map(|partition| (topic.name.as_str(), partition)))
    };
    let mut mentions = HashMap::<_, u32>::new();
    wanted().for_each(|(topic, partition)| *mentions.entry((topic, partition.partition_index)).or_default() += 1);
    let queries = wanted().map(|(topic, partition)| {
        let target = match mentions[&(topic, partition.partition_index)] {
            1 => Target::from_wire(partition.timestamp, cx.version),
            _ => Err(ResponseError::InvalidRequest),
        };
        (topic, partition.partition_index, (target, partition.current_leader_epoch))
    });
    let mut outcomes = each_partition(cx, queries, find).await;

    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(partition, outcome)| {
            let response = ListOffsetsPartitionResponse::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code_of(&outcome));
            let Ok(Some((found, epoch))) = outcome else { return response };
            let epoch = if cx.version >= FIRST_WITH_EPOCHS { epoch } else { -1 };
            response.with_offset(found.offset.0).with_timestamp(found.timestamp).with_leader_epoch(epoch)
        });
        ListOffsetsTopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

/// Also gives the leader epoch of the offset.
async fn find(
    partition: Partition,
    (target, believed_epoch): (Result<Target, ResponseError>, i32),
) -> Result<Option<(TimedOffset, i32)>, ResponseError> {
    let Partition { store, log, leader_epoch } = partition.check_epoch(believed_epoch)?;
    let bounds = log.bounds().map_err(|error| storage_error(&error))?;
    let found = match target? {
        Target::End => return Ok(Some((TimedOffset { offset: bounds.end, timestamp: -1 }, *leader_epoch))),
        Target::Start => Ok(Some(TimedOffset { offset: bounds.start, timestamp: -1 })),
        Target::Time(timestamp) => store.offset_for_time(log, timestamp, MAX_UNPACKED_BYTES).await,
        Target::GreatestTime => store.latest_by_time(log, MAX_UNPACKED_BYTES).await,
        Target::Tiered => Ok(None),
    };
    let found = found.inspect_err(|error| tracing::warn!("cannot search partition {}: {error}", log.id()));
    let found = found.map_err(|error| storage_error(&error))?;
    Ok(found.map(|found| (found, log.epoch_at(found.offset).unwrap_or(*leader_epoch))))
}
