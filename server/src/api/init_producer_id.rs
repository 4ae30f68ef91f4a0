//! InitProducerId: gives an idempotent producer an id that nobody has had.

use std::ops::{Range, RangeInclusive};

use futures::lock::Mutex;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::{Context, code_of};

pub(super) const VERSIONS: RangeInclusive<i16> = 0..=5;

/// What is left of the block that the controller gave this shard.
#[derive(Default)]
pub(super) struct ProducerIds(Mutex<Range<i64>>);

pub(super) async fn handle(cx: &Context, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let id = match request.transactional_id {
        Some(name) if name.is_empty() => Err(ResponseError::InvalidRequest),
        Some(_) => Err(ResponseError::UnsupportedVersion),
        None if (request.producer_id.0 == -1) != (request.producer_epoch == -1) => Err(ResponseError::InvalidRequest),
        None => next_id(cx).await,
    };
    InitProducerIdResponse::default()
        .with_error_code(code_of(&id))
        .with_producer_id(id.unwrap_or(-1).into())
        .with_producer_epoch(id.map_or(-1, |_| 0))
}

async fn next_id(cx: &Context) -> Result<i64, ResponseError> {
    let mut block = cx.shard.api.producer_ids.0.lock().await;
    if block.is_empty() {
        *block = cx.controller().allocate_producer_ids().await.unwrap_or_default();
    }
    block.next().ok_or(ResponseError::CoordinatorLoadInProgress)
}
