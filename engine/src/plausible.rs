//! Rejects stored values that pass their checksum but that Spool could never have written. Such values could overflow a
//! sum or make a reader loop for ever.

use bytes::{Buf, TryGetError};
use spool_records::MAX_OFFSET;

use crate::ids::Offset;

/// Far beyond any segment or journal.
pub(crate) const MAX_FILE_BYTES: u64 = 1 << 40;

/// Takes a file's size, or a place in it.
pub(crate) fn take_size(input: &mut impl Buf) -> Result<u64, TryGetError> {
    match input.try_get_u64()? {
        bytes @ ..=MAX_FILE_BYTES => Ok(bytes),
        bytes => Err(TryGetError { requested: bytes as usize, available: MAX_FILE_BYTES as usize }),
    }
}

pub(crate) fn take_offset(input: &mut impl Buf) -> Result<Offset, TryGetError> {
    match input.try_get_i64()? {
        offset @ 0..=MAX_OFFSET => Ok(Offset(offset)),
        offset => Err(TryGetError { requested: offset as usize, available: MAX_OFFSET as usize }),
    }
}
