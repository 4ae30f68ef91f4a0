//! Decodes a response without trusting its array counts, for which `kafka-protocol` reserves memory unchecked.
//!
//! No layout is needed. A count is a varint or, in the older encoding, a 32-bit integer, and a true count never exceeds
//! the bytes that follow. Any other varint is a length or a small tag, so a large varint is an error. A 32-bit integer
//! may be any field, so a trial decode first runs with large values capped: capping an ordinary number does not change
//! the parse, while a false count or length still runs off the end.

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::ByteBuf;

use crate::WireError;
use crate::frame::decode;
use crate::reader::Reader;

/// Reserving memory for this many elements does no harm.
const HARMLESS: usize = 1 << 16;

pub(crate) fn decode_warily<M: Decodable>(
    mut bytes: Bytes,
    version: i16,
    has_wide_counts: bool,
) -> Result<M, WireError> {
    let mut trial = Wary { bytes: bytes.clone(), has_wide_counts, has_cut: false };
    let message = decode(&mut trial, version)?;
    if trial.has_cut { decode(&mut bytes, version) } else { Ok(message) }
}

struct Wary {
    bytes: Bytes,
    has_wide_counts: bool,
    has_cut: bool,
}

impl Wary {
    /// More than any true count.
    fn too_many(&self) -> usize {
        HARMLESS.max(self.bytes.len() + 2)
    }
}

impl Buf for Wary {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }

    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        match Reader(&self.bytes).unsigned_varint().map_or(usize::MAX, |value| value as usize) {
            requested if requested >= self.too_many() => Err(TryGetError { requested, available: self.bytes.len() }),
            _ => self.bytes.try_get_u8(),
        }
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        let (value, limit) = (self.bytes.try_get_i32()?, i32::try_from(self.too_many()).unwrap_or(i32::MAX));
        let is_cut = self.has_wide_counts && value > limit;
        self.has_cut |= is_cut;
        Ok(if is_cut { limit } else { value })
    }
}

impl ByteBuf for Wary {
    fn peek_bytes(&mut self, range: std::ops::Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.split_to(size)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::MetadataResponse;
    use kafka_protocol::messages::metadata_response::MetadataResponseBroker;

    use super::*;
    use crate::{decode_response, encode_response};

    #[test]
    fn a_false_count_is_an_error_in_either_encoding() {
        let wide = [&[0; 4][..], &[0x7f, 0xff, 0xff, 0xff]].concat();
        let compact = [&[0; 9][..], &[0xff, 0xff, 0xff, 0xff, 0x0f]].concat();
        for (frame, version) in [(wide, 0), (compact, 12)] {
            assert!(decode_response::<MetadataResponse>(frame.into(), version).is_err());
        }
        let mut wary = Wary { bytes: Bytes::from_static(&[0x7f; 8]), has_wide_counts: true, has_cut: false };
        assert_eq!(wary.try_get_i32(), Ok(HARMLESS as i32));
    }

    #[test]
    fn large_numbers_arrive_unchanged() {
        let broker = MetadataResponseBroker::default().with_node_id(i32::MAX.into()).with_port(1 << 20);
        let response = MetadataResponse::default().with_brokers(vec![broker; 70_000]);
        for version in [0, 12] {
            let frame = encode_response(7, version, &response).unwrap().slice(4..);
            assert_eq!(decode_response(frame, version), Ok((7, response.clone())));
        }
    }
}
