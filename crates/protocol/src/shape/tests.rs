//! Random messages are written from each shape. If `kafka-protocol` reads them to their last byte and writes the same
//! bytes back, the shape and the crate agree on the layout.

use std::any::type_name;

use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, Message, Request};

use super::FLEXIBLE_HEADER;
use super::fuzzing::{RequestVisitor, each_request};
use super::*;

fn agrees_with_the_codec<M: Message + Decodable + Encodable>(fields: &[Field], is_flexible: impl Fn(i16) -> bool) {
    for version in M::VERSIONS.min..=M::VERSIONS.max {
        for seed in 0..40 {
            let case = format!("{} version {version}, seed {seed}", type_name::<M>());
            let flexible = is_flexible(version);
            let mut rng = Rng::with_seed(seed);
            let written = sample(fields, version, flexible, &mut || rng.u8(..));
            assert_eq!(check(fields, &written, version, flexible), Ok(written.len()), "{case}");

            let mut encoded = Vec::new();
            M::decode(&mut Bytes::from(written.clone()), version).expect(&case).encode(&mut encoded, version).unwrap();
            assert_eq!(encoded, written, "{case}");

            for _ in 0..20 {
                let mut damaged = damage(&written, &mut rng);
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

/// Collects the keys that it has checked.
impl RequestVisitor for Vec<i16> {
    fn visit<R: Request>(&mut self) {
        agrees_with_the_codec::<R>(of_request(R::KEY).unwrap(), |version| {
            R::header_version(version) >= FLEXIBLE_HEADER
        });
        self.push(R::KEY);
    }
}

#[test]
fn every_request_shape_agrees_with_the_codec() {
    let mut tested = Vec::new();
    each_request(&mut tested);
    for key in ApiKey::iter() {
        assert_eq!(of_request(key as i16).is_some(), tested.contains(&(key as i16)), "{key:?} is not tested");
    }
}

#[test]
fn the_consumer_protocol_shapes_agree_with_the_codec() {
    agrees_with_the_codec::<ConsumerProtocolSubscription>(SUBSCRIPTION, |_| false);
    agrees_with_the_codec::<ConsumerProtocolAssignment>(ASSIGNMENT, |_| false);
}
