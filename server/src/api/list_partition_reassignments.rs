//! ListPartitionReassignments, which Kafka's topic tool calls to describe a topic.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};

use super::Context;

pub(super) const VERSIONS: RangeInclusive<i16> = 0..=0;

/// With one broker, no partition is ever on its way to another.
pub(super) async fn handle(_: &Context, _: ListPartitionReassignmentsRequest) -> ListPartitionReassignmentsResponse {
    ListPartitionReassignmentsResponse::default().with_error_message(None)
}
