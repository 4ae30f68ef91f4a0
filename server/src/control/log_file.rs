//! The metadata log's file, with the note beside it that tells a lost end from a write that never finished.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::disk::{Disk, OpenFile};
use super::log_store::Change;
use super::stored;

pub(super) const KIND: &str = "metadata-log";
const NOTE_KIND: &str = "metadata-log-end";
/// Space kept ahead of the file's end, so that a topic can still be deleted when the disk is full.
const RESERVE_BYTES: u64 = 1 << 20;

/// Written after each sync of the log and never synced itself, so it may be behind or unreadable, but is never ahead.
#[derive(Serialize, Deserialize)]
struct Note {
    /// The checksum of the log's first value, which tells it from the logs that it replaced.
    log: String,
    bytes: u64,
}

impl Note {
    fn of(log: &[u8]) -> Self {
        let checksum = log.split(|&byte| byte == b'\n').nth(2).and_then(|line| line.get(..8));
        Self { log: String::from_utf8_lossy(checksum.unwrap_or_default()).into(), bytes: log.len() as u64 }
    }
}

pub(super) fn note_path(log_path: &Path) -> PathBuf {
    log_path.with_extension("end")
}

/// Whether the log at `path` is known to have been longer than its `intact` part.
pub(super) fn has_lost_its_end(disk: &dyn Disk, path: &Path, intact: &[u8]) -> bool {
    let noted = disk.read(&note_path(path)).and_then(|bytes| stored::decode::<Note>(&bytes, NOTE_KIND));
    let now = Note::of(intact);
    noted.is_ok_and(|noted| noted.values.first().is_some_and(|then| then.log == now.log && then.bytes > now.bytes))
}

pub(super) struct LogFile {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    file: Box<dyn OpenFile>,
    end: Note,
    /// `None` if the disk had no room for it.
    note_file: Option<Box<dyn OpenFile>>,
}

impl LogFile {
    /// Returns the file with its changes, or `None` if there is none. All that it returns is durable.
    pub fn open(disk: Arc<dyn Disk>, path: PathBuf) -> io::Result<Option<(Self, Vec<Change>)>> {
        let Some(bytes) = stored::read_bytes(&*disk, &path)? else { return Ok(None) };
        let open = || {
            let stored::Contents { values, torn_bytes } = stored::decode::<Vec<Change>>(&bytes, KIND)?;
            let intact = &bytes[..bytes.len() - torn_bytes];
            if values.is_empty() || has_lost_its_end(&*disk, &path, intact) {
                return Err(stored::damaged_at(intact.len()));
            }
            let file = disk.open(&path)?;
            if torn_bytes > 0 {
                tracing::warn!("{}: dropping the last {torn_bytes} bytes, a write that never finished", path.display());
                file.shorten(intact.len() as u64)?;
            }
            // A killed process may have left a whole line, or a renamed log or snapshot, that is not yet durable.
            file.sync()?;
            disk.sync_parent(&path)?;
            Ok((file, Note::of(intact), values))
        };
        let (file, end, values) = open().map_err(stored::naming(&path))?;
        Ok(Some((Self::new(disk, path, file, end), values.into_iter().flatten().collect())))
    }

    /// Puts a file that holds only `changes` in the place of any other.
    pub fn create(disk: Arc<dyn Disk>, path: PathBuf, changes: &[Change]) -> io::Result<Self> {
        // With a line after it, damage to the first cannot pass for a torn write.
        let text = stored::heading(KIND) + &stored::encode(&changes)? + &stored::encode(&[(); 0])?;
        let file = stored::replace_bytes(&*disk, &path, text.as_bytes())?;
        Ok(Self::new(disk, path, file, Note::of(text.as_bytes())))
    }

    fn new(disk: Arc<dyn Disk>, path: PathBuf, file: Box<dyn OpenFile>, end: Note) -> Self {
        let log = Self { note_file: disk.open(&note_path(&path)).ok(), disk, path, file, end };
        log.after_sync();
        log
    }

    pub fn bytes(&self) -> u64 {
        self.end.bytes
    }

    pub fn replace(&mut self, changes: &[Change]) -> io::Result<()> {
        Self::create(self.disk.clone(), self.path.clone(), changes).map(|new| *self = new)
    }

    /// Each line is synced before the next is written, so only the last can be torn.
    pub fn append(&mut self, changes: &[Change]) -> io::Result<()> {
        let line = stored::encode(&changes)?;
        let written = self.file.write(line.as_bytes(), self.end.bytes);
        written.and_then(|()| self.file.sync()).map_err(stored::naming(&self.path))?;
        self.end.bytes += line.len() as u64;
        self.after_sync();
        Ok(())
    }

    /// Best effort: without these, only a full disk or a damaged one behaves worse.
    fn after_sync(&self) {
        self.file.reserve(self.end.bytes, RESERVE_BYTES);
        if let (Some(file), Ok(line)) = (&self.note_file, stored::encode(&self.end)) {
            file.write((stored::heading(NOTE_KIND) + &line).as_bytes(), 0).ok();
        }
    }
}
