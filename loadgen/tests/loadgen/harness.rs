//! Running loadgen, and brokers for it to drive.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::{Duration, Instant};

use spool_loadgen::RunResult;
use spool_wire::{ClientOptions, Cluster, NewTopic};
use tempfile::TempDir;

const LOADGEN: &str = env!("CARGO_BIN_EXE_loadgen");

fn folder(prefix: &str) -> TempDir {
    tempfile::Builder::new().prefix(prefix).tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

pub fn signal(pid: u32, signal: i32) {
    // SAFETY: the call takes no pointers.
    assert_eq!(unsafe { libc::kill(pid as i32, signal) }, 0);
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A running loadgen, in a folder of its own, which is where a scratch broker's data goes.
pub struct Loadgen {
    child: Child,
    stderr: BufReader<ChildStderr>,
    folder: TempDir,
}

pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub folder: TempDir,
}

impl Loadgen {
    pub fn start(flags: &str) -> Self {
        Self::start_with_files(flags, &[])
    }

    pub fn start_with_files(flags: &str, files: &[(&str, &str)]) -> Self {
        let folder = folder("run-");
        files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
        let mut command = Command::new(LOADGEN);
        command.args(["--json", "result.json"]).args(flags.split_whitespace()).current_dir(&folder);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self { stderr: BufReader::new(child.stderr.take().unwrap()), child, folder }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits for a progress line that shows acknowledgements.
    pub fn under_load(mut self) -> Self {
        let mut seen = String::new();
        while !seen
            .lines()
            .any(|line| line.split_once("acked").is_some_and(|(_, rate)| !rate.trim().starts_with("0/s")))
        {
            assert!(self.stderr.read_line(&mut seen).unwrap() > 0, "loadgen ended early: {seen}");
        }
        self
    }

    pub fn scratch_broker_pid(&self) -> u32 {
        let is_child = |pid: &u32| {
            let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
            status.contains(&format!("PPid:\t{}\n", self.pid()))
        };
        let pids =
            std::fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        pids.into_iter().find(is_child).expect("loadgen has a child")
    }

    pub fn finish(mut self) -> Finished {
        let mut stderr = String::new();
        self.stderr.read_to_string(&mut stderr).unwrap();
        let output = self.child.wait_with_output().unwrap();
        let stdout = String::from_utf8(output.stdout).unwrap();
        Finished { status: output.status.code(), stdout, stderr, folder: self.folder }
    }
}

pub fn run(flags: &str) -> Finished {
    Loadgen::start(flags).finish()
}

impl Finished {
    pub fn result(&self) -> RunResult {
        let json = std::fs::read(self.folder.path().join("result.json"));
        serde_json::from_slice(&json.unwrap_or_else(|error| panic!("{error}\n{}", self.stderr))).unwrap()
    }

    /// The result of a run in which every record reached every reader. The rate may have been missed.
    pub fn intact_result(&self) -> RunResult {
        let result = self.result();
        let readers = u64::from(result.conditions.workload.readers);
        assert!(result.intact() && result.sent > 0, "{}{}", self.stderr, self.stdout);
        assert_eq!((result.acked, result.consumed), (result.sent, result.sent * readers));
        assert_eq!(self.status, Some(if result.rate_held { 0 } else { 1 }), "{}", self.stdout);
        result
    }

    pub fn left_data_behind(&self) -> bool {
        std::fs::read_dir(&self.folder).unwrap().any(|entry| entry.unwrap().path().is_dir())
    }

    pub fn assert_refused(&self, reason: &str) {
        assert_eq!(self.status, Some(2), "{}{}", self.stderr, self.stdout);
        assert!(self.stderr.contains(reason), "expected {reason:?} in: {}", self.stderr);
        assert!(!self.left_data_behind() && !self.folder.path().join("result.json").exists());
    }
}

/// A Spool broker that the test controls. The loadgen binary contains one.
pub struct Broker {
    child: Child,
    pub address: String,
    folder: TempDir,
}

impl Broker {
    pub fn start() -> Self {
        let folder = folder("loadgen-scratch-");
        let (child, address) = Self::launch(folder.path(), "127.0.0.1:0", 1);
        Self { child, address, folder }
    }

    fn launch(folder: &Path, address: &str, cores: usize) -> (Child, String) {
        let cores: Vec<_> = allowed_cores().iter().take(cores).map(usize::to_string).collect();
        let mut command = Command::new(LOADGEN);
        command.arg("scratch-broker").arg(folder).stdin(Stdio::piped());
        command.args(["serve", "--listen", address, "--cores", &cores.join(",")]);
        command.args(["--override", "log.retention.check.interval.ms=100"]);
        command.args(["--override", "group.initial.rebalance.delay.ms=0"]);
        let mut child = command.arg("--data-dir").arg(folder.join("data")).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let address = lines.find_map(|line| Some(line.split_once("listening on ")?.1.split(' ').next()?.to_owned()));
        (child, address.expect("the broker starts"))
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// Starts the killed broker again at its old address, on up to this many cores.
    pub fn restart(&mut self, cores: usize) {
        self.child = Self::launch(self.folder.path(), &self.address, cores).0;
    }

    pub fn client(&self) -> Cluster {
        Cluster::connect(&self.address, &ClientOptions::default()).unwrap()
    }

    pub fn create_topic(&self, name: &str, partitions: i32) {
        let topic = NewTopic { name: name.to_owned(), partitions: Some(partitions), ..NewTopic::default() };
        self.client().create_topic(&topic).unwrap();
    }

    pub fn topic_names(&self) -> Vec<String> {
        let topics = self.client().topics().unwrap().into_iter();
        topics.filter(|topic| !topic.is_internal).map(|topic| topic.name).collect()
    }

    pub fn loadgen(&self, flags: &str) -> Loadgen {
        Loadgen::start(&format!("--brokers {} {flags}", self.address))
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.kill();
    }
}

pub fn allowed_cores() -> Vec<usize> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    list.parse::<spool_loadgen::CoreList>().unwrap().0
}
