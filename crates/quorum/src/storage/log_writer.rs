//! Writes the metadata log's file on a thread of its own, so that heartbeats do not wait for the disk.

use std::io;
use std::sync::{Arc, mpsc};

use tokio::sync::{oneshot, watch};

use super::disk::when_there_is_room;
use super::log_file::LogFile;
use super::log_progress::LogProgress;
use super::log_store::Change;

type Done = Box<dyn FnOnce(io::Result<()>) + Send>;

enum Job {
    Append(Vec<Change>),
    Replace(Vec<Change>),
    Report(Done),
}

/// Carries out its jobs in order. After one has failed it writes nothing more, and every report gives that failure.
#[derive(Clone)]
pub(crate) struct LogWriter {
    jobs: mpsc::Sender<Job>,
    pub file_bytes: watch::Receiver<u64>,
    pub progress: Arc<LogProgress>,
}

impl LogWriter {
    /// The thread ends when the last clone of the writer is dropped.
    pub fn start(file: LogFile) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let (size, file_bytes) = watch::channel(file.bytes());
        let progress = Arc::<LogProgress>::default();
        let output =
            Output { file, size, progress: progress.clone(), line: Vec::new(), reports: Vec::new(), outcome: Ok(()) };
        std::thread::Builder::new().name("metadata-log".into()).spawn(move || output.run(&queue))?;
        Ok(Self { jobs, file_bytes, progress })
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
    file: LogFile,
    size: watch::Sender<u64>,
    progress: Arc<LogProgress>,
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
                            self.outcome = self.progress.watch(|| when_there_is_room(|| self.file.replace(&changes)));
                        }
                    }
                }
            }
            self.finish_line();
        }
    }

    fn finish_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        if self.outcome.is_ok() && !line.is_empty() {
            self.outcome = self.progress.watch(|| when_there_is_room(|| self.file.append(&line)));
        }
        self.size.send_replace(self.file.bytes());
        for done in self.reports.drain(..) {
            done(self.outcome.as_ref().copied().map_err(|error| io::Error::new(error.kind(), error.to_string())));
        }
    }
}
