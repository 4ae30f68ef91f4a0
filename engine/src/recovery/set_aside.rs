//! Keeps the bytes that recovery takes out of use. Nothing reads them again, but an operator may want to.

use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::disk::{Disk, OpenFile, sync_directory};
use crate::error::StorageError;
use crate::ids::Era;

const STEP_BYTES: u64 = 4 << 20;

/// The name includes the era, so that a later recovery cannot overwrite the file.
pub(super) fn name_for(path: &Path, era: Era, why: &str) -> PathBuf {
    path.with_added_extension(format!("{:016x}.{why}", era.0))
}

/// Durably copies a range of a file, padded to whole blocks.
pub(super) async fn copy<D: Disk>(disk: &D, from: &Path, range: Range<u64>, to: &Path) -> Result<(), StorageError> {
    let source = OpenFile::open(disk, from.to_owned()).await?;
    let copy = OpenFile::create(disk, to.to_owned()).await?;
    for start in range.clone().step_by(STEP_BYTES as usize) {
        let piece = source.read(disk, start..range.end.min(start + STEP_BYTES)).await?;
        if !piece.is_empty() {
            copy.write_padded(disk, &piece, start - range.start).await?;
        }
    }
    copy.sync(disk).await?;
    sync_directory(disk, to.parent().expect("it lies in the data directory")).await
}
