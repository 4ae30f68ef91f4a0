//! Where each file lies in a data directory, and the stamp that each one starts with.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut};

use crate::error::StorageError;
use crate::ids::{Offset, PartitionId, SegmentName};

/// The newest format. A store writes an earlier one until the cluster's feature level allows this one.
pub const FORMAT_VERSION: u32 = 2;

/// Eight bytes that say what a file is. The format version follows them.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    pub kind: &'static [u8; 8],
    /// The last format that changed this kind of file.
    pub newest: u32,
}

impl Stamp {
    pub const BYTES: usize = 12;

    pub fn encode(self, format: u32, out: &mut impl BufMut) {
        out.put_slice(self.kind);
        out.put_u32(format.min(self.newest));
    }

    /// Takes the stamp off `input`, and returns its version if it was there.
    pub fn strip(self, input: &mut &[u8], path: &Path) -> Result<Option<u32>, StorageError> {
        if input.len() < Self::BYTES || !input.starts_with(self.kind) {
            return Ok(None);
        }
        input.advance(self.kind.len());
        match input.get_u32() {
            0 => Ok(None),
            version if version > self.newest => Err(StorageError::NewerFormat { path: path.to_owned(), version }),
            version => Ok(Some(version)),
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

    /// The directories that hold the journals and these logs. Any of them may be a link to another file system.
    pub fn directories(&self, logs: impl IntoIterator<Item = PartitionId>) -> BTreeSet<PathBuf> {
        let of_logs = logs.into_iter().flat_map(|id| [self.topic(id), self.partition(id)]);
        of_logs.chain([self.root.clone(), self.journals(), self.topics()]).collect()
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
