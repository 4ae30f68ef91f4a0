//! Writes the metadata log's file on a thread of its own, so that heartbeats do not wait for the disk.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use tokio::sync::oneshot;

use super::log_store::{Change, KIND};
use super::stored;

/// Space kept ahead of the file's end, so that a topic can still be deleted when the disk is full.
const RESERVE_BYTES: i64 = 1 << 20;

type Done = Box<dyn FnOnce(io::Result<()>) + Send>;

enum Job {
    Append(Vec<Change>),
    Replace(Vec<Change>),
    Report(Done),
}

/// Carries out its jobs in order. After one has failed it writes nothing more, and every report gives that failure.
#[derive(Clone)]
pub(super) struct LogWriter {
    jobs: mpsc::Sender<Job>,
}

impl LogWriter {
    /// `file` is positioned at its end. The thread ends with the last copy of the writer.
    pub fn start(path: PathBuf, file: File) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let output = Output { path, file, line: Vec::new(), reports: Vec::new(), outcome: Ok(()) };
        std::thread::Builder::new().name("metadata-log".into()).spawn(move || output.run(&queue))?;
        Ok(Self { jobs })
    }

    pub fn append(&self, changes: Vec<Change>) {
        self.jobs.send(Job::Append(changes)).ok();
    }

    /// `changes` must rebuild all that was appended so far.
    pub fn replace(&self, changes: Vec<Change>) {
        self.jobs.send(Job::Replace(changes)).ok();
    }

    /// Calls `done` when all earlier jobs are durable.
    pub fn report(&self, done: impl FnOnce(io::Result<()>) + Send + 'static) {
        self.jobs.send(Job::Report(Box::new(done))).ok();
    }

    pub async fn flushed(&self) -> io::Result<()> {
        let (done, outcome) = oneshot::channel();
        self.report(|outcome| drop(done.send(outcome)));
        outcome.await.map_err(|_| io::Error::other("the metadata log's writer has stopped"))?
    }
}

struct Output {
    path: PathBuf,
    file: File,
    /// The changes that will share the next line, and who waits for it.
    line: Vec<Change>,
    reports: Vec<Done>,
    outcome: io::Result<()>,
}

impl Output {
    fn run(mut self, queue: &mpsc::Receiver<Job>) {
        while let Ok(first) = queue.recv() {
            for job in std::iter::once(first).chain(queue.try_iter()) {
                match job {
                    Job::Append(changes) => self.line.extend(changes),
                    Job::Report(done) => self.reports.push(done),
                    Job::Replace(changes) => {
                        self.line.clear();
                        if self.outcome.is_ok() {
                            self.outcome = create(&self.path, &changes).map(|file| self.file = file);
                        }
                    }
                }
            }
            self.finish_line();
        }
    }

    /// Each line is synced before the next is written, so only the last can be torn.
    fn finish_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        if self.outcome.is_ok() && !line.is_empty() {
            self.outcome = append_line(&mut self.file, &self.path, &line);
        }
        for done in self.reports.drain(..) {
            done(self.outcome.as_ref().copied().map_err(|error| io::Error::new(error.kind(), error.to_string())));
        }
    }
}

/// Writes a new file that holds only `changes`, and returns it positioned at its end.
pub(super) fn create(path: &Path, changes: &[Change]) -> io::Result<File> {
    let mut file = stored::replace(path, KIND, &changes)?;
    // With a line after it, damage to the line above cannot pass for a torn write.
    append_line(&mut file, path, &[])?;
    Ok(file)
}

fn append_line(file: &mut File, path: &Path, changes: &[Change]) -> io::Result<()> {
    let line = stored::encode(&changes)?;
    file.write_all(line.as_bytes()).and_then(|()| file.sync_data()).map_err(stored::naming(path))?;
    reserve(file);
    Ok(())
}

/// Best effort: without the reserve, only a full disk behaves worse.
fn reserve(file: &File) {
    let end = file.metadata().map_or(0, |metadata| metadata.len() as i64);
    // SAFETY: the descriptor is open for the length of the call, which touches no memory of ours.
    unsafe { libc::fallocate(file.as_raw_fd(), libc::FALLOC_FL_KEEP_SIZE, end, RESERVE_BYTES) };
}
