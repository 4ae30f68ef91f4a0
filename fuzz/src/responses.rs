//! A response, as followers and our clients decode it: a byte for the API, one for the version, then the frame.
//!
//! The decoder knows no layouts, so a few APIs stand for all.

use std::fmt::Debug;

use bytes::Bytes;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::fetch_response::{AbortedTransaction, FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::metadata_response::{MetadataResponsePartition, MetadataResponseTopic};
use kafka_protocol::messages::{ApiVersionsResponse, FetchResponse, MetadataResponse, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Message};
use spool_protocol::{decode_response, encode_response};

use crate::allocation::{MIB, within};

/// Room for 65,536 elements at each level of nesting.
const MAX_BYTES: usize = 64 * MIB;

pub fn seeds() -> Vec<Vec<u8>> {
    let aborted = Some(vec![AbortedTransaction::default()]);
    let partition = PartitionData::default().with_aborted_transactions(aborted).with_records(Some("records".into()));
    let fetched = FetchableTopicResponse::default().with_partitions(vec![partition; 2]);
    let partition = MetadataResponsePartition::default().with_replica_nodes(vec![1.into(), i32::MAX.into()]);
    let described = MetadataResponseTopic::default().with_partitions(vec![partition; 2]);
    let mut all = versions(0, &FetchResponse::default().with_responses(vec![fetched]));
    all.extend(versions(1, &MetadataResponse::default().with_topics(vec![described])));
    all.extend(versions(2, &ApiVersionsResponse::default().with_api_keys(vec![ApiVersion::default(); 2])));
    all
}

fn versions<R: Message + Encodable + HeaderVersion>(api: u8, response: &R) -> Vec<Vec<u8>> {
    let seed = |version| [&[api, version as u8], &encode_response(7, version, response).unwrap()[4..]].concat();
    (R::VERSIONS.min..=R::VERSIONS.max).map(seed).collect()
}

pub fn run(input: &[u8]) -> bool {
    let [api, version, frame @ ..] = input else { return false };
    let check = [check::<FetchResponse>, check::<MetadataResponse>, check::<ApiVersionsResponse>];
    check[usize::from(*api) % check.len()](Bytes::copy_from_slice(frame), (*version).into())
}

/// What we take, `kafka-protocol` on its own decodes alike.
fn check<R: Decodable + HeaderVersion + PartialEq + Debug>(mut frame: Bytes, version: i16) -> bool {
    let Ok(ours) = within(MAX_BYTES, || decode_response::<R>(frame.clone(), version)) else { return false };
    let header = ResponseHeader::decode(&mut frame, R::header_version(version)).unwrap();
    assert_eq!(ours, (header.correlation_id, R::decode(&mut frame, version).unwrap()));
    true
}
