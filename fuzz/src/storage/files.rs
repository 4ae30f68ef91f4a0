//! Turns an input into a stored file with the right checksums and padding, by the layouts of
//! `docs/internals/format.md`.

use std::path::Path;

use bytes::Buf;

use super::sample::Files;
use crate::batches;

const BLOCK_BYTES: usize = 4096;
/// A file's kind and format version.
const STAMP_BYTES: usize = 12;
/// What follows a journal's last commit.
pub const MARGIN: &[u8] = &[0; BLOCK_BYTES];

pub trait StoredFile {
    /// Which file of the sample the input replaces.
    fn path(files: &Files) -> &Path;
    /// Leaves out padding, in which most mutations would be lost.
    fn to_input(file: &[u8]) -> Vec<u8>;
    fn from_input(input: &[u8]) -> Vec<u8>;
}

fn ending<'a>(files: &'a Files, suffix: &str) -> impl Iterator<Item = &'a Path> {
    files.keys().filter(move |path| path.to_string_lossy().ends_with(suffix)).map(AsRef::as_ref)
}

fn padded(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.resize(bytes.len().next_multiple_of(BLOCK_BYTES), 0);
    bytes
}

fn unpadded(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}

/// The size of a header of `header_bytes` and what follows it, if the header ends in a length that counts `counted` of
/// its own bytes.
fn sized(bytes: &[u8], header_bytes: usize, counted: usize) -> Option<usize> {
    let length = bytes.get(header_bytes - 4..header_bytes)?.get_u32() as usize;
    Some((length.checked_sub(counted)? + header_bytes).min(bytes.len()))
}

/// Sets the checksum that follows a stamp to that of everything from `from` on.
fn set_crc(bytes: &mut [u8], from: usize) {
    let crc = crc32c::crc32c(&bytes[from..]);
    bytes[STAMP_BYTES..STAMP_BYTES + 4].copy_from_slice(&crc.to_be_bytes());
}

/// The input is commits, back to back. Any bytes left over take the place of the margin, as in a shortened file.
pub struct Journal;

impl Journal {
    const COMMIT_HEADER_BYTES: usize = 40;
    const ENTRY_HEADER_BYTES: usize = 44;

    fn commit_bytes(bytes: &[u8]) -> Option<usize> {
        sized(bytes, Self::COMMIT_HEADER_BYTES, Self::COMMIT_HEADER_BYTES)
    }
}

impl StoredFile for Journal {
    fn path(files: &Files) -> &Path {
        ending(files, ".journal").next().unwrap()
    }

    fn to_input(file: &[u8]) -> Vec<u8> {
        file.chunks(BLOCK_BYTES)
            .filter_map(|block| Some(&block[..Self::commit_bytes(block)?]))
            .flatten()
            .copied()
            .collect()
    }

    fn from_input(mut input: &[u8]) -> Vec<u8> {
        let mut file = Vec::new();
        while let Some(length) = Self::commit_bytes(input) {
            let mut commit = input.split_off(..length).unwrap().to_vec();
            let mut entries = &mut commit[Self::COMMIT_HEADER_BYTES..];
            while let Some(length) = sized(entries, Self::ENTRY_HEADER_BYTES, 0) {
                batches::seal(&mut entries.split_off_mut(..length).unwrap()[Self::ENTRY_HEADER_BYTES..]);
            }
            set_crc(&mut commit, STAMP_BYTES + 4);
            file.extend(padded(commit));
        }
        [&file[..], if input.is_empty() { MARGIN } else { input }].concat()
    }
}

/// The input is the base checkpoint. Its header is given the length of whatever follows.
pub struct Checkpoint;

impl Checkpoint {
    const HEADER_BYTES: usize = STAMP_BYTES + 12;
}

impl StoredFile for Checkpoint {
    fn path(files: &Files) -> &Path {
        ending(files, "base.checkpoint").next().unwrap()
    }

    fn to_input(file: &[u8]) -> Vec<u8> {
        file[..sized(file, Self::HEADER_BYTES, 0).unwrap()].to_vec()
    }

    fn from_input(input: &[u8]) -> Vec<u8> {
        let mut file = input.to_vec();
        if let Some(length) = file.len().checked_sub(Self::HEADER_BYTES) {
            file[STAMP_BYTES + 4..Self::HEADER_BYTES].copy_from_slice(&(length as u64).to_be_bytes());
            set_crc(&mut file, Self::HEADER_BYTES);
        }
        padded(file)
    }
}

/// The input is the first segment.
pub struct Segment;

impl StoredFile for Segment {
    fn path(files: &Files) -> &Path {
        ending(files, ".log").next().unwrap()
    }

    fn to_input(file: &[u8]) -> Vec<u8> {
        unpadded(file).to_vec()
    }

    fn from_input(input: &[u8]) -> Vec<u8> {
        const HEADER_BYTES: usize = 64;
        let mut file = padded(input.to_vec());
        batches::seal(file.get_mut(HEADER_BYTES..).unwrap_or_default());
        file
    }
}

/// The input is the first segment's index, without the checksums that end its blocks.
pub struct Index;

impl StoredFile for Index {
    fn path(files: &Files) -> &Path {
        ending(files, ".index").next().unwrap()
    }

    fn to_input(file: &[u8]) -> Vec<u8> {
        unpadded(&file[..BLOCK_BYTES - 4]).to_vec()
    }

    fn from_input(input: &[u8]) -> Vec<u8> {
        let block = |part: &[u8]| {
            let mut block = padded(part.to_vec());
            let (body, crc) = block.split_at_mut(BLOCK_BYTES - 4);
            crc.copy_from_slice(&crc32c::crc32c(body).to_be_bytes());
            block
        };
        input.chunks(BLOCK_BYTES - 4).flat_map(block).collect()
    }
}
