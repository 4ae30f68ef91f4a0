//! Where each file lies in a data directory, and the stamp that each one starts with.

use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut};

use crate::error::StorageError;
use crate::ids::{Offset, PartitionId, SegmentName};

/// Raised with any change to a stored byte layout.
const FORMAT_VERSION: u32 = 1;

/// Eight bytes that say what a file is. The format version follows them.
#[derive(Clone, Copy)]
pub(crate) struct Stamp(pub &'static [u8; 8]);

impl Stamp {
    pub const BYTES: usize = 12;

    pub fn encode(self, out: &mut impl BufMut) {
        out.put_slice(self.0);
        out.put_u32(FORMAT_VERSION);
    }

    /// Takes the stamp off `input`, and returns whether it was there.
    pub fn strip(self, input: &mut &[u8], path: &Path) -> Result<bool, StorageError> {
        if input.len() < Self::BYTES || !input.starts_with(self.0) {
            return Ok(false);
        }
        input.advance(self.0.len());
        match input.get_u32() {
            version if version > FORMAT_VERSION => Err(StorageError::NewerFormat { path: path.to_owned(), version }),
            version => Ok(version == FORMAT_VERSION),
        }
    }
}

/// What a file under `topics/` is, going by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LogFile {
    Segment(SegmentName),
    Index(SegmentName),
}

#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub root: PathBuf,
}

impl Layout {
    /// Holds the base checkpoint, and each slot's journal and checkpoint.
    pub fn journals(&self) -> PathBuf {
        self.root.join("journal")
    }

    pub fn journal(&self, slot: u32) -> PathBuf {
        self.journals().join(format!("{slot}.journal"))
    }

    pub fn checkpoint(&self, slot: u32) -> PathBuf {
        self.journals().join(format!("{slot}.checkpoint"))
    }

    pub fn base_checkpoint(&self) -> PathBuf {
        self.journals().join("base.checkpoint")
    }

    pub fn topics(&self) -> PathBuf {
        self.root.join("topics")
    }

    pub fn topic(&self, id: PartitionId) -> PathBuf {
        self.topics().join(id.topic.to_string())
    }

    pub fn partition(&self, id: PartitionId) -> PathBuf {
        self.topic(id).join(id.partition.to_string())
    }

    pub fn segment(&self, id: PartitionId, name: SegmentName) -> PathBuf {
        self.file(id, LogFile::Segment(name))
    }

    pub fn index(&self, id: PartitionId, name: SegmentName) -> PathBuf {
        self.file(id, LogFile::Index(name))
    }

    pub fn file(&self, id: PartitionId, file: LogFile) -> PathBuf {
        let (name, extension) = match file {
            LogFile::Segment(name) => (name, "log"),
            LogFile::Index(name) => (name, "index"),
        };
        self.partition(id).join(format!("{:020}.{}.{extension}", name.base.0, name.generation))
    }

    /// The inverse of [`Self::file`]. Files that are not ours give `None`, and are left alone.
    pub fn identify(&self, path: &Path) -> Option<(PartitionId, LogFile)> {
        let mut parts = path.iter().rev().map(|part| part.to_str());
        let (file, partition, topic) = (parts.next()??, parts.next()??, parts.next()??);
        let id = PartitionId { topic: topic.parse().ok()?, partition: partition.parse().ok()? };
        let (stem, extension) = file.rsplit_once('.')?;
        let (base, generation) = stem.split_once('.')?;
        let name = SegmentName { base: Offset(base.parse().ok()?), generation: generation.parse().ok()? };
        let file = if extension == "log" { LogFile::Segment(name) } else { LogFile::Index(name) };
        (self.file(id, file) == path).then_some((id, file))
    }
}
