//! The storage engine's errors.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A failure of the disk, or of what it holds.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StorageError {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: String, path: PathBuf, cause: Arc<io::Error> },
    #[error("{} is damaged at byte {position}: {reason}", path.display())]
    Damaged { path: PathBuf, position: u64, reason: String },
    #[error("{} has format version {version}, which only a newer Spool can read", path.display())]
    NewerFormat { path: PathBuf, version: u32 },
    #[error("the partition was deleted or its store has closed")]
    Closed,
    #[error("the partition's leadership or history changed before the records were committed")]
    Interrupted,
}

impl StorageError {
    pub(crate) fn damaged(path: &Path, position: u64, reason: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), position, reason: reason.to_string() }
    }

    /// Whether stored bytes are wrong or gone, so that trying again will not help.
    pub fn is_damage(&self) -> bool {
        match self {
            Self::Io { cause, .. } => {
                cause.kind() == io::ErrorKind::NotFound || cause.raw_os_error() == Some(libc::EIO)
            }
            other => matches!(other, Self::Damaged { .. }),
        }
    }

    /// Whether this error from a segment means damage. A newer format in its header counts, since the checkpoint that
    /// lists the segment is at least as new and was readable.
    pub(crate) fn spoils_segment(&self) -> bool {
        self.is_damage() || matches!(self, Self::NewerFormat { .. })
    }
}

/// Adds the action and the path to an I/O error.
pub(crate) trait IoContext<T> {
    fn context(self, action: impl std::fmt::Display, path: &Path) -> Result<T, StorageError>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn context(self, action: impl std::fmt::Display, path: &Path) -> Result<T, StorageError> {
        self.map_err(|cause| StorageError::Io {
            action: action.to_string(),
            path: path.to_owned(),
            cause: cause.into(),
        })
    }
}

/// Why a batch was not appended. Nothing of it was stored.
#[derive(Clone, Debug, thiserror::Error)]
pub enum AppendError {
    #[error("the producer's sequence number is {found}, but {expected} comes next")]
    OutOfOrderSequence { expected: i32, found: i32 },
    #[error("the producer's epoch {found} is older than its current epoch {current}")]
    StaleProducerEpoch { current: i16, found: i16 },
    #[error("the producer has an open transaction, and the batch is no part of it")]
    TransactionOpen,
    #[error("the marker's coordinator epoch {found} is older than the current epoch {current}")]
    StaleCoordinatorEpoch { current: i32, found: i32 },
    #[error("the control batch does not end a producer's transaction")]
    InvalidMarker,
    #[error("the batch starts at offset {found}, before the log's end at {end}")]
    OffsetBeforeEnd { end: i64, found: i64 },
    #[error(
        "the partition's core remembers {count} producers, its limit for new ones; reuse producers or raise \
         spool.memory.bytes"
    )]
    TooManyProducers { count: usize },
    #[error("the disk is nearly full")]
    DiskFull,
    #[error("the disk has stopped completing writes")]
    DiskStalled,
    #[error("the log is being truncated")]
    Truncating,
    #[error(transparent)]
    Offline(#[from] StorageError),
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the offset is outside the log")]
    OutOfRange,
    #[error(transparent)]
    Storage(#[from] StorageError),
}

/// Why another replica's batches did not replace a damaged range.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RepairError {
    #[error("the batches do not fit the damaged place")]
    Mismatch,
    #[error("the batches end before the damaged range does")]
    Incomplete,
    #[error(transparent)]
    Storage(#[from] StorageError),
}
