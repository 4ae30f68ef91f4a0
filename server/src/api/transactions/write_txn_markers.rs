//! WriteTxnMarkers: from a coordinator, or from an operator who aborts a transaction by hand.

use std::ops::RangeInclusive;

use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};
use spool_metadata::Operation;

use crate::api::authorization::{Access, CLUSTER_DENIED, Verdict, refuse_if};
use crate::api::{Api, Context, code_of};
use crate::coordinator::transactions::markers;

pub struct WriteTxnMarkers;

impl Api for WriteTxnMarkers {
    type Request = WriteTxnMarkersRequest;
    const VERSIONS: RangeInclusive<i16> = 1..=1;

    fn authorize(access: &Access, request: &mut WriteTxnMarkersRequest) -> Verdict<WriteTxnMarkersResponse> {
        refuse_if(access.denies_on_cluster(Operation::ClusterAction), || {
            let denied = WritableTxnMarkerPartitionResult::default().with_error_code(CLUSTER_DENIED);
            let markers = request.markers.iter().map(|marker| {
                let topics = marker.topics.iter().map(|topic| {
                    let partitions =
                        topic.partition_indexes.iter().map(|&index| denied.clone().with_partition_index(index));
                    WritableTxnMarkerTopicResult::default()
                        .with_name(topic.name.clone())
                        .with_partitions(partitions.collect())
                });
                WritableTxnMarkerResult::default().with_producer_id(marker.producer_id).with_topics(topics.collect())
            });
            WriteTxnMarkersResponse::default().with_markers(markers.collect())
        })
    }

    async fn handle(cx: &Context, request: WriteTxnMarkersRequest) -> WriteTxnMarkersResponse {
        let mut results = Vec::new();
        for marker in &request.markers {
            let topics = marker.topics.iter();
            let partitions = topics.flat_map(|topic| topic.partition_indexes.iter().map(|&n| (topic.name.clone(), n)));
            let mut outcomes =
                markers::write(cx.coordinators(), marker.into(), &partitions.collect::<Vec<_>>()).await.into_iter();
            let topics = marker.topics.iter().map(|topic| {
                let partitions = topic.partition_indexes.iter().zip(&mut outcomes).map(|(&number, outcome)| {
                    WritableTxnMarkerPartitionResult::default()
                        .with_partition_index(number)
                        .with_error_code(code_of(&outcome))
                });
                WritableTxnMarkerTopicResult::default()
                    .with_name(topic.name.clone())
                    .with_partitions(partitions.collect())
            });
            results.push(
                WritableTxnMarkerResult::default().with_producer_id(marker.producer_id).with_topics(topics.collect()),
            );
        }
        WriteTxnMarkersResponse::default().with_markers(results)
    }
}
