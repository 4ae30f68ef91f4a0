//! Random messages are written from each shape. If `kafka-protocol` reads them to their last byte and writes the same
//! bytes back, the shape and the crate agree on the layout.

use std::any::type_name;

use bytes::{BufMut, Bytes};
use fastrand::Rng;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, Message, Request};

use super::*;
use crate::frame::FLEXIBLE_HEADER;

const UNKNOWN_TAG: u8 = 99;

/// Every length that it writes fits one byte of a varint.
struct Writer {
    rng: Rng,
    version: i16,
    flexible: bool,
}

impl Writer {
    fn structure(&mut self, fields: &[Field], out: &mut Vec<u8>) {
        fields.iter().for_each(|field| self.field(field, out));
        if !self.flexible {
            return;
        }
        let mut tagged = Vec::new();
        for field in fields.iter().chain([&Field::Tagged { tag: UNKNOWN_TAG as u32, since: 0, content: &Field::Blob }])
        {
            if let Field::Tagged { tag, since, content } = *field
                && self.version >= since
                && self.rng.bool()
            {
                let mut bytes = Vec::new();
                self.field(content, &mut bytes);
                tagged.push([vec![tag as u8, bytes.len() as u8], bytes].concat());
            }
        }
        out.push(tagged.len() as u8);
        out.extend(tagged.concat());
    }

    fn field(&mut self, field: &Field, out: &mut Vec<u8>) {
        match *field {
            Field::Fixed(1) => out.push(self.rng.u8(0..=1)),
            Field::Fixed(bytes) => out.extend((0..bytes).map(|_| self.rng.u8(..))),
            Field::Text | Field::Blob => (0..self.length(field, out)).for_each(|_| out.push(self.rng.u8(b'a'..=b'z'))),
            Field::List(element) => (0..self.length(field, out)).for_each(|_| self.field(element, out)),
            Field::Rows(fields) => (0..self.length(field, out)).for_each(|_| self.structure(fields, out)),
            Field::Struct(fields) => self.structure(fields, out),
            Field::Optional(_) if self.rng.bool() => out.push(0xff),
            Field::Optional(fields) => {
                out.push(1);
                self.structure(fields, out);
            }
            Field::Since(version, _) if self.version < version => {}
            Field::Until(version, _) if self.version > version => {}
            Field::Since(_, fields) | Field::Until(_, fields) => fields.iter().for_each(|field| self.field(field, out)),
            Field::Tagged { .. } => {}
        }
    }

    fn length(&mut self, field: &Field, out: &mut Vec<u8>) -> u8 {
        let length = self.rng.u8(0..4);
        match field {
            _ if self.flexible => out.push(length + 1),
            Field::Text => out.put_i16(length.into()),
            _ => out.put_i32(length.into()),
        }
        length
    }
}

fn agrees_with_the_codec<M: Message + Decodable + Encodable>(fields: &[Field], is_flexible: impl Fn(i16) -> bool) {
    for version in M::VERSIONS.min..=M::VERSIONS.max {
        for seed in 0..40 {
            let case = format!("{} version {version}, seed {seed}", type_name::<M>());
            let flexible = is_flexible(version);
            let mut writer = Writer { rng: Rng::with_seed(seed), version, flexible };
            let mut written = Vec::new();
            writer.structure(fields, &mut written);
            assert_eq!(check(fields, &written, version, flexible), Ok(written.len()), "{case}");

            let mut encoded = Vec::new();
            M::decode(&mut Bytes::from(written.clone()), version).expect(&case).encode(&mut encoded, version).unwrap();
            assert_eq!(encoded, written, "{case}");

            for _ in 0..20 {
                let mut damaged = damage(&written, &mut writer.rng);
                let length = damaged.len();
                if let Ok(walked) = check(fields, &damaged, version, flexible)
                    && M::decode(&mut damaged, version).is_ok()
                {
                    assert_eq!(walked, length - damaged.len(), "{case}: the check and the decoder part ways");
                }
            }
        }
    }
}

/// Overwrites a few bytes, favouring those that make huge counts and nulls.
fn damage(message: &[u8], rng: &mut Rng) -> Bytes {
    let mut bytes = [message, &[0; 8]].concat();
    let patches: [&[u8]; 5] =
        [&[0x7f, 0xff, 0xff, 0xff], &[0xff, 0xff, 0xff, 0xff, 0x0f], &[0xff; 2], &[0], &[rng.u8(..8)]];
    let patch = patches[rng.usize(..patches.len())];
    let at = rng.usize(..=message.len());
    bytes[at..at + patch.len()].copy_from_slice(patch);
    bytes.into()
}

fn request_agrees<R: Request>() -> i16 {
    agrees_with_the_codec::<R>(of_request(R::KEY).unwrap(), |version| R::header_version(version) >= FLEXIBLE_HEADER);
    R::KEY
}

#[test]
fn every_request_shape_agrees_with_the_codec() {
    let tested = [
        request_agrees::<ProduceRequest>(),
        request_agrees::<FetchRequest>(),
        request_agrees::<ListOffsetsRequest>(),
        request_agrees::<MetadataRequest>(),
        request_agrees::<OffsetCommitRequest>(),
        request_agrees::<OffsetFetchRequest>(),
        request_agrees::<FindCoordinatorRequest>(),
        request_agrees::<JoinGroupRequest>(),
        request_agrees::<HeartbeatRequest>(),
        request_agrees::<LeaveGroupRequest>(),
        request_agrees::<SyncGroupRequest>(),
        request_agrees::<DescribeGroupsRequest>(),
        request_agrees::<ListGroupsRequest>(),
        request_agrees::<ApiVersionsRequest>(),
        request_agrees::<SaslHandshakeRequest>(),
        request_agrees::<SaslAuthenticateRequest>(),
        request_agrees::<DescribeUserScramCredentialsRequest>(),
        request_agrees::<AlterUserScramCredentialsRequest>(),
        request_agrees::<CreateTopicsRequest>(),
        request_agrees::<DeleteTopicsRequest>(),
        request_agrees::<DeleteRecordsRequest>(),
        request_agrees::<InitProducerIdRequest>(),
        request_agrees::<AddOffsetsToTxnRequest>(),
        request_agrees::<AddPartitionsToTxnRequest>(),
        request_agrees::<DescribeTransactionsRequest>(),
        request_agrees::<EndTxnRequest>(),
        request_agrees::<ListTransactionsRequest>(),
        request_agrees::<TxnOffsetCommitRequest>(),
        request_agrees::<WriteTxnMarkersRequest>(),
        request_agrees::<OffsetForLeaderEpochRequest>(),
        request_agrees::<DescribeAclsRequest>(),
        request_agrees::<CreateAclsRequest>(),
        request_agrees::<DeleteAclsRequest>(),
        request_agrees::<DescribeClientQuotasRequest>(),
        request_agrees::<AlterClientQuotasRequest>(),
        request_agrees::<DescribeConfigsRequest>(),
        request_agrees::<AlterConfigsRequest>(),
        request_agrees::<DescribeLogDirsRequest>(),
        request_agrees::<CreatePartitionsRequest>(),
        request_agrees::<DeleteGroupsRequest>(),
        request_agrees::<ElectLeadersRequest>(),
        request_agrees::<IncrementalAlterConfigsRequest>(),
        request_agrees::<AlterPartitionReassignmentsRequest>(),
        request_agrees::<UnregisterBrokerRequest>(),
        request_agrees::<ListPartitionReassignmentsRequest>(),
        request_agrees::<OffsetDeleteRequest>(),
        request_agrees::<DescribeClusterRequest>(),
        request_agrees::<DescribeQuorumRequest>(),
        request_agrees::<AddRaftVoterRequest>(),
        request_agrees::<RemoveRaftVoterRequest>(),
        request_agrees::<DescribeProducersRequest>(),
        request_agrees::<ConsumerGroupHeartbeatRequest>(),
        request_agrees::<ConsumerGroupDescribeRequest>(),
        request_agrees::<ListConfigResourcesRequest>(),
        request_agrees::<DescribeTopicPartitionsRequest>(),
    ];
    for key in ApiKey::iter() {
        assert_eq!(of_request(key as i16).is_some(), tested.contains(&(key as i16)), "{key:?} is not tested");
    }
}

#[test]
fn the_consumer_protocol_shapes_agree_with_the_codec() {
    agrees_with_the_codec::<ConsumerProtocolSubscription>(SUBSCRIPTION, |_| false);
    agrees_with_the_codec::<ConsumerProtocolAssignment>(ASSIGNMENT, |_| false);
}
