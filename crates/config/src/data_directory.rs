//! What every process does that writes to a data directory, be it a broker or a repair.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

use anyhow::{Context, Result, bail};

/// ACLs would mean little if every user of the machine could read the records.
pub fn keep_new_files_private() {
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
}

/// Keeps other processes out of a data directory until the file is closed.
pub fn lock(directory: &Path) -> Result<File> {
    let file = File::options().create(true).append(true).open(directory.join("lock")).map_err(with_advice)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            bail!("it is locked by another Spool process. Stop that one, or choose another directory")
        }
        Err(TryLockError::Error(error)) => Err(error).context("cannot lock it"),
    }
}

pub fn with_advice(error: io::Error) -> anyhow::Error {
    anyhow::anyhow!("{error}. Run as its owner, or choose a directory that this user can write to")
}
