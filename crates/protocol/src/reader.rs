//! The protocol's primitive types, read without allocating.

use crate::WireError;

/// The unread rest of a message.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], WireError> {
        self.0.split_off(..length).ok_or(WireError::Truncated)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], WireError> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(WireError::Truncated)?;
        self.0 = rest;
        Ok(*bytes)
    }

    pub fn i16(&mut self) -> Result<i16, WireError> {
        self.array().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32, WireError> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn unsigned_varint(&mut self) -> Result<u32, WireError> {
        let mut value = 0;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.array()?;
            value |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(WireError::Malformed("a variable-length integer is longer than five bytes".into()))
    }

    /// One tagged field's tag and content.
    pub fn tagged_field(&mut self) -> Result<(u32, &'a [u8]), WireError> {
        let tag = self.unsigned_varint()?;
        // `kafka-protocol` would keep it as a negative tag, which it counts but leaves out when it encodes.
        if i32::try_from(tag).is_err() {
            return Err(WireError::Malformed(format!("a field has the tag {tag}")));
        }
        let length = self.unsigned_varint()?;
        Ok((tag, self.take(length as usize)?))
    }
}
