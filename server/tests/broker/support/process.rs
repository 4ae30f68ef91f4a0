//! A `spool serve` child process.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use spool_client::Connection;
use tempfile::NamedTempFile;

use super::{PATIENCE, wait_until};

/// Killed when dropped. If the test is failing, its log is printed.
pub struct Process {
    child: Child,
    log: NamedTempFile,
    /// The line on standard output, or nothing if the process ended without one.
    announcement: String,
    first_line: Option<mpsc::Receiver<String>>,
    ended: bool,
}

/// Runs a command that must refuse to start, and returns what it said.
pub fn refusal_of(command: Command) -> String {
    Process::launch(command).refusal()
}

impl Process {
    /// Returns once the broker serves.
    pub fn start(command: Command) -> Self {
        let mut process = Self::launch(command);
        process.wait_until_serving();
        process
    }

    /// Returns at once, for a node that needs others before it can serve.
    pub fn launch(mut command: Command) -> Self {
        let log = NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let command = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log.reopen().unwrap());
        let mut child = command.spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let (sender, first_line) = mpsc::channel();
        std::thread::spawn(move || sender.send(lines.next().and_then(Result::ok).unwrap_or_default()));
        Self { child, log, announcement: String::new(), first_line: Some(first_line), ended: false }
    }

    pub fn wait_until_serving(&mut self) {
        self.read_announcement();
        assert!(self.announcement.contains("listening on "), "the broker did not start");
    }

    /// Expects the process to end with an error before it serves, and returns what it said.
    pub fn refusal(&mut self) -> String {
        self.read_announcement();
        assert_eq!(self.announcement, "", "the broker started");
        assert_eq!(self.wait().code(), Some(1));
        let log = self.log();
        assert!(log.contains("error: ") && !log.contains("panicked"));
        log
    }

    fn read_announcement(&mut self) {
        if let Some(first_line) = self.first_line.take() {
            self.announcement = first_line.recv_timeout(PATIENCE).expect("the broker neither started nor ended");
        }
    }

    pub fn has_ended(&self) -> bool {
        self.ended
    }

    pub fn signal(&self, signal: i32) {
        assert!(!self.ended, "the process has ended");
        // SAFETY: `kill` takes no pointers, and the id is that of a child that has not been waited for.
        unsafe { libc::kill(self.id() as i32, signal) };
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// What it printed when it began to serve.
    pub fn announcement(&self) -> &str {
        assert!(self.first_line.is_none(), "wait until the broker serves");
        &self.announcement
    }

    /// That of the first listener.
    pub fn address(&self) -> &str {
        self.listener(0)
    }

    /// The address at this place in `listeners`.
    pub fn listener(&self, index: usize) -> &str {
        let (_, addresses) = self.announcement().split_once("listening on ").unwrap();
        addresses.split(" and ").nth(index).and_then(|rest| rest.split(' ').next()).unwrap()
    }

    pub fn connect(&self) -> Connection {
        Connection::connect(self.address()).unwrap()
    }

    /// Standard error so far.
    pub fn log(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap()
    }

    #[track_caller]
    pub fn wait_for_log(&self, words: &str) {
        wait_until(&format!("the log says {words:?}"), || self.log().contains(words));
    }

    /// A line of the process's status, such as `VmRSS`.
    pub fn status_kib(&self, name: &str) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.strip_suffix("kB"));
        value.unwrap().trim().parse().unwrap()
    }

    #[track_caller]
    pub fn assert_peak_within(&self, memory_mib: usize) {
        let peak_mib = self.status_kib("VmHWM").div_ceil(1024);
        println!("peak: {peak_mib} of {memory_mib} MiB");
        assert!(peak_mib <= memory_mib, "the broker took {peak_mib} MiB with a setting of {memory_mib}");
    }

    /// Expects a clean exit. Does nothing if the process was stopped before.
    pub fn stop_with(&mut self, signal: i32) {
        if !self.ended {
            self.signal(signal);
            let status = self.wait();
            assert!(status.success() && !self.log().contains("panicked"), "the broker ended with {status}");
        }
    }

    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.wait();
    }

    pub fn wait(&mut self) -> ExitStatus {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(status) = self.child.try_wait().unwrap() {
                self.ended = true;
                return status;
            }
            assert!(Instant::now() < deadline, "the broker did not end");
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = std::fs::read_to_string(self.log.path()).unwrap_or_default();
            eprintln!("The broker's log: {}\n{log}", self.announcement);
        }
    }
}
