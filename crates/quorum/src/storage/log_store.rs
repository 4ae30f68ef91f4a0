//! Raft's log and vote: held in memory, with every change appended to one file.

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeBounds;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use serde::{Deserialize, Serialize};

use super::disk::BlockingFiles;
use super::log_file::LogFile;
use super::log_writer::LogWriter;
use crate::types::Types;

/// A line of the file is a list of these, which take effect together or not at all.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Change {
    Vote(VoteOf<Types>),
    Committed(Option<LogIdOf<Types>>),
    Append(EntryOf<Types>),
    TruncateAfter(Option<LogIdOf<Types>>),
    Purge(LogIdOf<Types>),
}

#[derive(Default)]
pub(crate) struct Log {
    vote: Option<VoteOf<Types>>,
    pub committed: Option<LogIdOf<Types>>,
    pub purged: Option<LogIdOf<Types>>,
    pub entries: BTreeMap<u64, EntryOf<Types>>,
}

impl Log {
    pub fn apply(&mut self, change: Change) {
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

    /// The fewest changes that rebuild this log.
    fn to_changes(&self) -> Vec<Change> {
        let mut changes = vec![Change::Committed(self.committed)];
        changes.extend(self.vote.map(Change::Vote));
        changes.extend(self.purged.map(Change::Purge));
        changes.extend(self.entries.values().cloned().map(Change::Append));
        changes
    }
}

pub(crate) struct LogStore {
    writer: LogWriter,
    reader: LogReader,
}

#[derive(Clone)]
pub(crate) struct LogReader(Arc<Mutex<Log>>);

impl LogReader {
    fn log(&self) -> MutexGuard<'_, Log> {
        self.0.lock().expect("no panic while the metadata log is locked")
    }

    pub fn committed(&self) -> Option<LogIdOf<Types>> {
        self.log().committed
    }

    /// Whether a different entry is committed at the index of `id`.
    pub fn has_committed_other_than(&self, id: LogIdOf<Types>) -> bool {
        let log = self.log();
        id.index < log.committed.next_index() && log.entries.get(&id.index).is_some_and(|entry| entry.log_id != id)
    }
}

impl LogStore {
    pub fn open(disk: Arc<dyn BlockingFiles>, directory: &Path) -> io::Result<Self> {
        let (path, mut log) = (directory.join("log"), Log::default());
        let (file, changes) = match LogFile::open(disk.clone(), path.clone())? {
            Some(found) => found,
            None => (LogFile::create(disk, path, &log.to_changes())?, Vec::new()),
        };
        changes.into_iter().for_each(|change| log.apply(change));
        Ok(Self { writer: LogWriter::start(file)?, reader: LogReader(Arc::new(Mutex::new(log))) })
    }

    pub fn writer(&self) -> LogWriter {
        self.writer.clone()
    }

    pub fn reader(&self) -> LogReader {
        self.reader.clone()
    }

    /// The changes can be read at once, and become durable in order.
    fn record(&mut self, changes: Vec<Change>) {
        let mut log = self.reader.log();
        changes.iter().cloned().for_each(|change| log.apply(change));
        self.writer.append(changes);
    }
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
        self.record(vec![Change::Vote(*vote)]);
        self.writer.flushed().await
    }

    /// Raft does not wait for this write. The state machine does, before it applies the entries.
    async fn save_committed(&mut self, committed: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.record(vec![Change::Committed(committed)]);
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<Types>>> {
        Ok(self.reader.log().committed)
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>>,
    {
        self.record(entries.into_iter().map(Change::Append).collect());
        self.writer.report(|outcome| callback.io_completed(outcome));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.record(vec![Change::TruncateAfter(last)]);
        self.writer.flushed().await
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        let mut log = self.reader.log();
        // Rewrite only if the purge advances, so that no two versions of the file start with the same line.
        if log.purged < Some(last) {
            log.apply(Change::Purge(last));
            self.writer.replace(log.to_changes());
        }
        Ok(())
    }
}
