//! DeleteRecords: moves a partition's start forward.

use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use spool_engine::{Offset, PartitionId, ReadError};
use spool_metadata::is_internal_topic;

use super::{Context, code_of};
use crate::broker::{Job, Shard, storage_error};

pub(super) const VERSIONS: RangeInclusive<i16> = 0..=2;

const UP_TO_THE_END: i64 = -1;
const FOLLOWER_POLL: Duration = Duration::from_millis(20);

pub(super) async fn handle(cx: &Context, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let (image, mut jobs) = (cx.image(), Vec::new());
    for topic in &request.topics {
        jobs.extend(topic.partitions.iter().map(|asked| {
            match cx.shard.route(image.topic(&topic.name), asked.partition_index) {
                Ok(_) if is_internal_topic(&topic.name) => Job::Done(Err(ResponseError::InvalidTopicException)),
                Ok((owner, id)) => Job::At(owner, (id, asked.offset)),
                Err(error) => Job::Done(Err(error)),
            }
        }));
    }
    let deadline = Instant::now() + Duration::from_millis(request.timeout_ms.max(0) as u64);
    let mut outcomes =
        cx.shard.scatter(jobs, move |shard, asked| delete_everywhere(shard, asked, deadline)).await.into_iter();
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(asked, start)| {
            DeleteRecordsPartitionResult::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(code_of(&start))
                .with_low_watermark(start.map_or(-1, |start| start.0))
        });
        DeleteRecordsTopicResult::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}

/// Waits for the followers' disks too, or the records would be back after a failover.
async fn delete_everywhere(
    shard: Rc<Shard>,
    asked: Vec<(PartitionId, i64)>,
    deadline: Instant,
) -> Vec<Result<Offset, ResponseError>> {
    let mut outcomes = delete_durably(&shard, &asked).await;
    for (outcome, (id, _)) in outcomes.iter_mut().zip(asked) {
        while let Ok(start) = *outcome {
            match followers_have_moved(&shard, id, start) {
                Ok(true) => break,
                Ok(false) if Instant::now() < deadline => spool_runtime::sleep(FOLLOWER_POLL).await,
                Ok(false) => *outcome = Err(ResponseError::RequestTimedOut),
                Err(error) => *outcome = Err(error),
            }
        }
    }
    outcomes
}

fn followers_have_moved(shard: &Shard, id: PartitionId, start: Offset) -> Result<bool, ResponseError> {
    shard.hosted().partition(id)?.lead(|leader| leader.require_start(start))
}

/// One checkpoint covers all the partitions of a shard.
async fn delete_durably(shard: &Shard, asked: &[(PartitionId, i64)]) -> Vec<Result<Offset, ResponseError>> {
    let outcomes: Vec<_> = asked.iter().map(|&(id, offset)| move_start(shard, id, offset)).collect();
    if outcomes.iter().all(Result::is_err) {
        return outcomes;
    }
    let saved = try_join_all(shard.stores.iter().map(|store| store.checkpoint())).await;
    let hosted = shard.hosted();
    let confirm = |(outcome, (id, _)): (Result<Offset, _>, _)| {
        let start = outcome?;
        // A log that went offline meanwhile keeps the start that it had before.
        let online = saved.clone().and(hosted.partition(id)?.log.bounds());
        online.map(|_| start).map_err(|error| storage_error(&error))
    };
    outcomes.into_iter().zip(asked.iter().copied()).map(confirm).collect()
}

fn move_start(shard: &Shard, id: PartitionId, offset: i64) -> Result<Offset, ResponseError> {
    let hosted = shard.hosted();
    let partition = hosted.partition(id)?;
    if hosted.topic(id.topic).is_some_and(|topic| topic.config.compact && !topic.config.delete) {
        return Err(ResponseError::PolicyViolation);
    }
    let bounds = partition.bounds()?;
    let start = if offset == UP_TO_THE_END { bounds.end } else { Offset(offset) };
    match partition.store.advance_start(&partition.log, start) {
        Ok(()) if start >= Offset(0) => Ok(start.max(bounds.start)),
        Ok(()) | Err(ReadError::OutOfRange) => Err(ResponseError::OffsetOutOfRange),
        Err(ReadError::Storage(error)) => Err(storage_error(&error)),
    }
}
