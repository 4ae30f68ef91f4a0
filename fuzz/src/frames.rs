//! A request frame without its length, in any version of any API, or a consumer's subscription or assignment.

use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::{ApiKey, ConsumerProtocolAssignment, ConsumerProtocolSubscription, RequestHeader};
use kafka_protocol::protocol::{Decodable, Encodable, Request};
use spool_protocol::fuzzing::{RequestVisitor, each_request, sample_request};
use spool_protocol::{RequestHead, decode_assignment, decode_request, decode_subscription, encode_request, text};

use crate::allocation::within;

/// What one byte of a request may cost when it is decoded: an element of an array, or half a tagged field.
const COST_OF_A_BYTE: usize = 300;
/// An error, with its backtrace if those are switched on.
const FIXED_COST: usize = 64 << 10;

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Seeds(Vec::new());
    each_request(&mut seeds);
    let (mut subscription, mut assignment) = (vec![0, 3], vec![0, 3]);
    ConsumerProtocolSubscription::default().with_topics(vec![text("a")]).encode(&mut subscription, 3).unwrap();
    let partitions = vec![TopicPartition::default().with_topic(text("a")).with_partitions(vec![0, 1])];
    ConsumerProtocolAssignment::default().with_assigned_partitions(partitions).encode(&mut assignment, 3).unwrap();
    [seeds.0, vec![subscription, assignment]].concat()
}

pub fn run(input: &[u8]) -> bool {
    let frame = Bytes::copy_from_slice(input);
    let is_consumers = within(max_bytes(&frame), || {
        decode_subscription(frame.clone()).is_ok() | decode_assignment(frame.clone()).is_ok()
    });
    let Ok(head) = RequestHead::parse(frame.clone()) else { return is_consumers };
    compare_header(&head, frame);
    let mut check = Check { head, is_valid: false };
    each_request(&mut check);
    check.is_valid || is_consumers
}

fn max_bytes(input: &[u8]) -> usize {
    FIXED_COST + COST_OF_A_BYTE * input.len()
}

/// Ours takes more than `kafka-protocol` does: a client id that is not UTF-8, or has any negative length.
fn compare_header(ours: &RequestHead, mut frame: Bytes) {
    let Ok(key) = ApiKey::try_from(ours.api_key) else { return };
    if (key.valid_versions().min..=key.valid_versions().max).contains(&ours.version)
        && let Ok(theirs) = RequestHeader::decode(&mut frame, key.request_header_version(ours.version))
    {
        assert_eq!((ours.correlation_id, &ours.client_id), (theirs.correlation_id, &theirs.client_id));
        assert_eq!(ours.body, frame);
    }
}

struct Seeds(Vec<Vec<u8>>);

impl RequestVisitor for Seeds {
    fn visit<R: Request>(&mut self) {
        for version in R::VERSIONS.min..=R::VERSIONS.max {
            let mut rng = Rng::with_seed(self.0.len() as u64);
            let request = decode_request::<R>(sample_request::<R>(version, &mut || rng.u8(..)).into(), version);
            self.0.push(encode_request(7, "fuzz", version, &request.unwrap()).unwrap()[4..].to_vec());
        }
    }
}

struct Check {
    head: RequestHead,
    is_valid: bool,
}

impl RequestVisitor for Check {
    /// Whatever `kafka-protocol` writes of a request that we took, we take too, and to the same effect.
    fn visit<R: Request>(&mut self) {
        let RequestHead { api_key, version, ref body, .. } = self.head;
        if api_key != R::KEY {
            return;
        }
        let Ok(request) = within(max_bytes(body), || decode_request::<R>(body.clone(), version)) else { return };
        self.is_valid = true;
        // It reads some nulls and tags that it will not write.
        let Ok(frame) = encode_request(0, "", version, &request) else { return };
        let again = decode_request::<R>(RequestHead::parse(frame.slice(4..)).unwrap().body, version).unwrap();
        assert_eq!(encode_request(0, "", version, &again).unwrap(), frame);
    }
}
