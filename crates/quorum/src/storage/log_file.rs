//! The metadata log's file, and a note beside it whose length tells a truncated log from an unfinished write.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::disk::{BlockingFiles, OpenFile};
use super::log_store::Change;
use super::stored::{self, Lines};
use super::two_copies::{self, Copies};

pub(crate) const KIND: &str = "metadata-log";
const NOTE_KIND: &str = "metadata-log-end";
/// Space kept ahead of the file's end, so that a topic can still be deleted when the disk is full.
const RESERVE_BYTES: u64 = 1 << 20;

/// The log's length. It is written after both copies are synced, and never synced itself, so it may be behind or
/// unreadable but is never ahead.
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

pub(crate) fn note_path(log_path: &Path) -> PathBuf {
    log_path.with_extension("end")
}

/// Tells whether a copy of the log at `path` lacks nothing but, perhaps, a write that never finished.
pub(crate) fn judge(disk: &dyn BlockingFiles, path: &Path) -> impl Fn(&Lines) -> bool + use<> {
    let noted = disk.read(&note_path(path)).and_then(|bytes| stored::decode::<Note>(&bytes, NOTE_KIND));
    let noted = noted.ok().and_then(|mut notes| notes.pop());
    move |lines| {
        let now = Note::of(lines.whole);
        let has_lost_its_end = noted.as_ref().is_some_and(|then| then.log == now.log && then.bytes > now.bytes);
        !lines.intact.is_empty() && lines.stranded().next().is_none() && !has_lost_its_end
    }
}

pub(crate) struct LogFile {
    disk: Arc<dyn BlockingFiles>,
    path: PathBuf,
    /// The primary copy, then the second copy.
    copies: Vec<(PathBuf, Box<dyn OpenFile>)>,
    end: Note,
    /// `None` if the disk had no room for the note.
    note_file: Option<Box<dyn OpenFile>>,
}

impl LogFile {
    /// Returns the file with its changes, or `None` if there is none. All that it returns is durable.
    pub fn open(disk: Arc<dyn BlockingFiles>, path: PathBuf) -> io::Result<Option<(Self, Vec<Change>)>> {
        let Some(copies) = Copies::read(&*disk, &path, KIND, judge(&*disk, &path))? else { return Ok(None) };
        let bytes = copies.repair(&*disk)?;
        let values = stored::decode::<Vec<Change>>(&bytes, KIND).map_err(stored::naming(&path))?;
        let log = Self::new(disk, path, &bytes, |disk, copy| disk.open(copy).map_err(stored::naming(copy)))?;
        Ok(Some((log, values.into_iter().flatten().collect())))
    }

    /// Puts a file that holds only `changes` in the place of any other.
    pub fn create(disk: Arc<dyn BlockingFiles>, path: PathBuf, changes: &[Change]) -> io::Result<Self> {
        // The empty second line keeps damage to the first from being mistaken for a torn write.
        let text = stored::heading(KIND) + &stored::encode(&changes)? + &stored::encode(&[(); 0])?;
        Self::new(disk, path, text.as_bytes(), |disk, copy| stored::replace_bytes(disk, copy, text.as_bytes()))
    }

    /// `open` must return each copy opened, with `bytes` as its contents.
    fn new(
        disk: Arc<dyn BlockingFiles>,
        path: PathBuf,
        bytes: &[u8],
        open: impl Fn(&dyn BlockingFiles, &Path) -> io::Result<Box<dyn OpenFile>>,
    ) -> io::Result<Self> {
        let copies = two_copies::both(&path).into_iter().map(|copy| open(&*disk, &copy).map(|file| (copy, file)));
        let copies = copies.collect::<io::Result<_>>()?;
        let log = Self { note_file: disk.open(&note_path(&path)).ok(), disk, path, copies, end: Note::of(bytes) };
        log.after_sync();
        Ok(log)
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
        for (path, file) in &self.copies {
            file.write(line.as_bytes(), self.end.bytes).and_then(|()| file.sync()).map_err(stored::naming(path))?;
        }
        self.end.bytes += line.len() as u64;
        self.after_sync();
        Ok(())
    }

    /// Reserves space and writes the note. Both are best effort, since they matter only on a full or damaged disk.
    fn after_sync(&self) {
        self.copies.iter().for_each(|(_, file)| file.reserve(self.end.bytes, RESERVE_BYTES));
        if let (Some(file), Ok(line)) = (&self.note_file, stored::encode(&self.end)) {
            file.write((stored::heading(NOTE_KIND) + &line).as_bytes(), 0).ok();
        }
    }
}
