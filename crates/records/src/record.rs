//! One record inside a batch.

use crate::{BatchError, varint};

/// A record, borrowed from its batch or from the buffer that the batch was decompressed into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: i64,
    /// Milliseconds since the Unix epoch, or -1 if the producer gave none.
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    pub headers: RecordHeaders<'a>,
}

/// One header of a record. A key may occur more than once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordHeader<'a> {
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
}

/// A record's headers, which were checked when the record was read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RecordHeaders<'a> {
    count: usize,
    encoded: &'a [u8],
}

impl<'a> RecordHeaders<'a> {
    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = RecordHeader<'a>> + use<'a> {
        let mut rest = self.encoded;
        std::iter::from_fn(move || take_header(&mut rest))
    }

    pub(crate) fn encode(headers: &[RecordHeader], buffer: &'a mut Vec<u8>) -> Self {
        buffer.clear();
        for header in headers {
            varint::put_bytes(buffer, Some(header.key));
            varint::put_bytes(buffer, header.value);
        }
        Self { count: headers.len(), encoded: buffer }
    }

    /// Reads all that follows a record's value.
    #[inline(always)]
    fn parse(mut tail: &'a [u8]) -> Option<Self> {
        if let [0] = tail {
            return Some(Self::default());
        }
        let count = usize::try_from(varint::take_i32(&mut tail)?).ok()?;
        let encoded = tail;
        for _ in 0..count {
            take_header(&mut tail)?;
        }
        tail.is_empty().then_some(Self { count, encoded })
    }
}

#[inline(always)]
fn take_header<'a>(input: &mut &'a [u8]) -> Option<RecordHeader<'a>> {
    Some(RecordHeader { key: varint::take_bytes(input)??, value: varint::take_bytes(input)? })
}

impl<'a> Record<'a> {
    /// Takes a record off the front of `input`. Its offset and timestamp are still relative to the batch.
    #[inline(always)]
    pub(crate) fn take_relative(input: &mut &'a [u8]) -> Result<Self, BatchError> {
        let Some(Some(body)) = varint::take_bytes(input) else {
            return Err(BatchError::InvalidRecords("it ends before its last record does"));
        };
        Self::parse_body(body).ok_or(BatchError::InvalidRecords("a record's fields do not add up to its length"))
    }

    #[inline(always)]
    fn parse_body(body: &'a [u8]) -> Option<Self> {
        let (_unused_attributes, mut rest) = body.split_first()?;
        Some(Self {
            timestamp: varint::take_i64(&mut rest)?,
            offset: varint::take_i32(&mut rest)?.into(),
            key: varint::take_bytes(&mut rest)?,
            value: varint::take_bytes(&mut rest)?,
            headers: RecordHeaders::parse(rest)?,
        })
    }

    /// Appends the record to those of a batch with the given bases.
    #[inline(always)]
    pub(crate) fn write(&self, out: &mut Vec<u8>, base_offset: i64, base_timestamp: i64) {
        let offset_delta = self.offset.wrapping_sub(base_offset);
        let timestamp_delta = self.timestamp.wrapping_sub(base_timestamp);
        let length = 1
            + varint::size(timestamp_delta)
            + varint::size(offset_delta)
            + varint::bytes_size(self.key)
            + varint::bytes_size(self.value)
            + varint::size(self.headers.count as i64)
            + self.headers.encoded.len();
        varint::put(out, length as i64);
        out.push(0);
        varint::put(out, timestamp_delta);
        varint::put(out, offset_delta);
        varint::put_bytes(out, self.key);
        varint::put_bytes(out, self.value);
        varint::put(out, self.headers.count as i64);
        if !self.headers.is_empty() {
            out.extend_from_slice(self.headers.encoded);
        }
    }
}
