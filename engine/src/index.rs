//! A segment's sparse index by offset and time.
//!
//! Any subset of the entries is a correct index, only a slower one. So index files are never synced, and a block
//! that fails its checksum is skipped.

use std::path::Path;

use bytes::{Buf, BufMut};

use crate::disk::BLOCK_BYTES;
use crate::error::StorageError;
use crate::ids::Offset;
use crate::layout::Stamp;

const STAMP: Stamp = Stamp(b"SPOOLIDX");
const ENTRY_BYTES: usize = 24;
const ENTRIES_PER_BLOCK: usize = (BLOCK_BYTES as usize - Stamp::BYTES - 8) / ENTRY_BYTES;

/// A boundary between two batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct IndexEntry {
    /// Earlier batches lie wholly below this offset, and later ones at or above it.
    pub offset: Offset,
    /// Batch bytes before it in the segment.
    pub at: u64,
    /// The greatest timestamp before it in the segment.
    pub max_timestamp: i64,
}

impl IndexEntry {
    pub fn first(base: Offset) -> Self {
        Self { offset: base, at: 0, max_timestamp: i64::MIN }
    }
}

/// Whole blocks that hold `entries`.
pub(crate) fn encode(entries: &[IndexEntry]) -> Vec<u8> {
    let mut out = Vec::new();
    for entries in entries.chunks(ENTRIES_PER_BLOCK) {
        let start = out.len();
        STAMP.encode(&mut out);
        out.put_u32(entries.len() as u32);
        for entry in entries {
            out.put_i64(entry.offset.0);
            out.put_u64(entry.at);
            out.put_i64(entry.max_timestamp);
        }
        out.resize(start + BLOCK_BYTES as usize - 4, 0);
        out.put_u32(crc32c::crc32c(&out[start..]));
    }
    out
}

/// The entries of every intact block.
pub(crate) fn decode(bytes: &[u8], path: &Path) -> Result<Vec<IndexEntry>, StorageError> {
    let mut entries = Vec::new();
    for block in bytes.chunks_exact(BLOCK_BYTES as usize) {
        let (mut body, mut crc) = block.split_at(block.len() - 4);
        if crc32c::crc32c(body) == crc.get_u32() && STAMP.strip(&mut body, path)? {
            let count = body.get_u32() as usize;
            entries.extend(body.chunks_exact(ENTRY_BYTES).take(count).map(|mut entry| IndexEntry {
                offset: Offset(entry.get_i64()),
                at: entry.get_u64(),
                max_timestamp: entry.get_i64(),
            }));
        }
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_block_costs_only_its_own_entries() {
        let entries: Vec<_> =
            (0..400).map(|n| IndexEntry { offset: Offset(n * 7), at: n as u64 * 100, max_timestamp: n }).collect();
        let mut bytes = encode(&entries);
        assert_eq!(decode(&bytes, Path::new("")).unwrap(), entries);
        bytes[100] ^= 1;
        assert_eq!(decode(&bytes, Path::new("")).unwrap(), entries[ENTRIES_PER_BLOCK..]);
    }
}
