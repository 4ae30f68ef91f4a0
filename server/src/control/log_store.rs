//! Raft's log and vote: held in memory, with every change appended to one file first.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::ops::RangeBounds;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use serde::{Deserialize, Serialize};

use super::quorum::Types;
use super::stored;

const KIND: &str = "metadata-log";
/// Space kept ahead of the file's end, so that a topic can still be deleted when the disk is full.
const RESERVE_BYTES: i64 = 1 << 20;

/// A line of the file is a list of these, which take effect together or not at all.
#[derive(Serialize, Deserialize)]
enum Change {
    Vote(VoteOf<Types>),
    Committed(Option<LogIdOf<Types>>),
    Append(EntryOf<Types>),
    TruncateAfter(Option<LogIdOf<Types>>),
    Purge(LogIdOf<Types>),
}

#[derive(Default)]
struct Log {
    vote: Option<VoteOf<Types>>,
    committed: Option<LogIdOf<Types>>,
    purged: Option<LogIdOf<Types>>,
    entries: BTreeMap<u64, EntryOf<Types>>,
}

impl Log {
    fn apply(&mut self, change: Change) {
        match change {
            Change::Vote(vote) => self.vote = Some(vote),
            Change::Committed(id) => self.committed = id,
            Change::Append(entry) => drop(self.entries.insert(entry.log_id.index, entry)),
            Change::TruncateAfter(id) => drop(self.entries.split_off(&id.next_index())),
            Change::Purge(id) => {
                self.entries = self.entries.split_off(&(id.index + 1));
                self.purged = Some(id);
            }
        }
    }

    /// Writes a new file that holds only the present state, and returns it positioned at its end.
    fn rewrite(&self, path: &Path) -> io::Result<File> {
        let mut changes = vec![Change::Committed(self.committed)];
        changes.extend(self.vote.map(Change::Vote));
        changes.extend(self.purged.map(Change::Purge));
        changes.extend(self.entries.values().cloned().map(Change::Append));
        let mut file = stored::replace(path, KIND, &changes)?;
        reserve(&file);
        // With a line after it, damage to the line above cannot pass for a torn write.
        append_line(&mut file, path, &[])?;
        Ok(file)
    }
}

fn append_line(file: &mut File, path: &Path, changes: &[Change]) -> io::Result<()> {
    let line = stored::encode(&changes)?;
    file.write_all(line.as_bytes()).and_then(|()| file.sync_data()).map_err(stored::naming(path))
}

/// Best effort: without the reserve, only a full disk behaves worse.
fn reserve(file: &File) {
    let end = file.metadata().map_or(0, |metadata| metadata.len() as i64);
    // SAFETY: the descriptor is open for the length of the call, which touches no memory of ours.
    unsafe { libc::fallocate(file.as_raw_fd(), libc::FALLOC_FL_KEEP_SIZE, end, RESERVE_BYTES) };
}

/// Writes block the control thread, which has nothing else to do until they are durable.
pub(super) struct LogStore {
    path: PathBuf,
    file: File,
    reader: LogReader,
}

#[derive(Clone)]
pub(super) struct LogReader(Arc<Mutex<Log>>);

impl LogReader {
    fn log(&self) -> MutexGuard<'_, Log> {
        self.0.lock().expect("no panic while the metadata log is locked")
    }
}

impl LogStore {
    pub fn open(directory: &Path) -> io::Result<Self> {
        let path = directory.join("log");
        let mut log = Log::default();
        let file = match stored::read::<Vec<Change>>(&path, KIND)? {
            None => log.rewrite(&path)?,
            Some(contents) => {
                if contents.values.is_empty() {
                    return Err(stored::naming(&path)(io::Error::other("it is damaged; restore it from a backup")));
                }
                contents.values.into_iter().flatten().for_each(|change| log.apply(change));
                reopen(&path, contents.torn_bytes as u64).map_err(stored::naming(&path))?
            }
        };
        Ok(Self { path, file, reader: LogReader(Arc::new(Mutex::new(log))) })
    }

    /// Each line is synced before the next is written, so only the last can be torn.
    fn record(&mut self, changes: Vec<Change>) -> io::Result<()> {
        append_line(&mut self.file, &self.path, &changes)?;
        reserve(&self.file);
        let mut log = self.reader.log();
        changes.into_iter().for_each(|change| log.apply(change));
        Ok(())
    }
}

fn reopen(path: &Path, torn_bytes: u64) -> io::Result<File> {
    let file = File::options().append(true).open(path)?;
    if torn_bytes > 0 {
        tracing::warn!("{}: dropping the last {torn_bytes} bytes, a write that never finished", path.display());
        file.set_len(file.metadata()?.len() - torn_bytes)?;
    }
    // A killed process may have left a whole line that is not yet durable.
    file.sync_all()?;
    Ok(file)
}

impl RaftLogReader<Types> for LogReader {
    async fn try_get_log_entries<R: RangeBounds<u64>>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>> {
        let log = self.log();
        let from_start = log.entries.range((range.start_bound(), std::ops::Bound::Unbounded));
        Ok(from_start.take_while(|(index, _)| range.contains(index)).map(|(_, entry)| entry.clone()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.log().vote)
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = LogReader;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let log = self.reader.log();
        let last = log.entries.last_key_value().map(|(_, entry)| entry.log_id);
        Ok(LogState { last_purged_log_id: log.purged, last_log_id: last.or(log.purged) })
    }

    async fn get_log_reader(&mut self) -> LogReader {
        self.reader.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.record(vec![Change::Vote(*vote)])
    }

    async fn save_committed(&mut self, committed: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.record(vec![Change::Committed(committed)])
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<Types>>> {
        Ok(self.reader.log().committed)
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>>,
    {
        self.record(entries.into_iter().map(Change::Append).collect())?;
        callback.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.record(vec![Change::TruncateAfter(last)])
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        let mut log = self.reader.log();
        log.apply(Change::Purge(last));
        self.file = log.rewrite(&self.path)?;
        Ok(())
    }
}
