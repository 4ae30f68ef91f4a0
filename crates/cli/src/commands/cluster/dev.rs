//! `spool cluster dev`: brokers as child processes, on the loopback address.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, value_parser};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, getpid, getppid, kill_process, set_parent_process_death_signal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use spool_client::{ClientOptions, Cluster};
use spool_config::allowed_cores;
use spool_text::output::{Table, counted, listed, note};

use crate::commands::parse_pair;

const HOST: &str = "127.0.0.1";
const CONTROLLER_PORT_OFFSET: u16 = 100;
const TICK: Duration = Duration::from_millis(50);
const START_WAIT: Duration = Duration::from_secs(120);
/// Brokers that stop together have nobody to hand over to, and killing one loses nothing that it acknowledged.
const STOP_WAIT: Duration = Duration::from_secs(5);

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  spool cluster dev --brokers 3
  spool cluster dev --port 19092 --override num.partitions=6")]
pub struct Arguments {
    /// How many brokers. The first three vote, or the first alone if there are fewer
    #[arg(long, value_name = "COUNT", default_value_t = 3, value_parser = value_parser!(u16).range(1..=16))]
    brokers: u16,
    /// The first broker's port. The others count up from it, and a voter also uses its own port plus 100
    #[arg(long, default_value_t = 9092, value_parser = value_parser!(u16).range(1..=65_000))]
    port: u16,
    /// Where the brokers' settings, logs and data go. It is kept, so the same command brings the cluster back
    #[arg(long, value_name = "DIR", default_value = "spool-cluster")]
    data_dir: PathBuf,
    /// A setting for every broker; may be repeated
    #[arg(long = "override", value_name = "KEY=VALUE", value_parser = parse_pair)]
    overrides: Vec<(String, String)>,
}

impl Arguments {
    fn voters(&self) -> u16 {
        if self.brokers < 3 { 1 } else { 3 }
    }

    fn address(&self, id: u16) -> String {
        format!("{HOST}:{}", self.port + id - 1)
    }

    fn controller_address(&self, id: u16) -> String {
        self.address(id + CONTROLLER_PORT_OFFSET)
    }

    fn voters_line(&self) -> String {
        let voters = (1..=self.voters()).map(|id| format!("{id}@{}", self.controller_address(id)));
        format!("controller.quorum.voters={}", listed(voters))
    }

    fn properties(&self, id: u16, data: &Path, core: usize) -> String {
        let (roles, controller) = match id <= self.voters() {
            true => ("broker,controller", format!(",CONTROLLER://{}", self.controller_address(id))),
            false => ("broker", String::new()),
        };
        let replicas = self.brokers.min(3);
        let mut lines = vec![
            "# Written by `spool cluster dev` at each start.".to_owned(),
            format!("node.id={id}"),
            format!("process.roles={roles}"),
            format!("listeners=PLAINTEXT://{}{controller}", self.address(id)),
            "controller.listener.names=CONTROLLER".to_owned(),
            self.voters_line(),
            format!("log.dirs={}", data.display()),
            format!("spool.cores={core}"),
            format!("default.replication.factor={replicas}"),
            format!("offsets.topic.replication.factor={replicas}"),
            "group.initial.rebalance.delay.ms=0".to_owned(),
        ];
        lines.extend(self.overrides.iter().map(|(key, value)| format!("{key}={value}")));
        lines.iter().map(|line| line.replace('\\', r"\\").replace('\n', r"\n").replace('\r', r"\r") + "\n").collect()
    }
}

struct Node {
    id: u16,
    child: Child,
    settings: PathBuf,
    log: PathBuf,
}

/// Dropping this stops the brokers.
struct Nodes(Vec<Node>);

pub fn run(arguments: &Arguments) -> Result<()> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    let directory = prepare(arguments)?;
    let cores = allowed_cores().context("cannot read the CPU affinity mask")?;
    let mut nodes = Nodes(Vec::new());
    for (id, &core) in (1..=arguments.brokers).zip(cores.iter().cycle()) {
        let data = directory.join(format!("broker-{id}"));
        let started = Node::start(id, &data, &arguments.properties(id, &data, core));
        nodes.0.push(started.with_context(|| format!("cannot start broker {id} in {}", directory.display()))?);
    }

    let deadline = Instant::now() + START_WAIT;
    while !is_formed(arguments) && !stop.load(Relaxed) {
        for node in &mut nodes.0 {
            if let Some(status) = node.child.try_wait()? {
                bail!("broker {} stopped ({status}):\n{}", node.id, node.end_of_log());
            }
        }
        ensure!(Instant::now() < deadline, "the cluster did not form; see the logs in {}", directory.display());
        thread::sleep(TICK);
    }
    if !stop.load(Relaxed) {
        announce(arguments, &nodes);
    }
    while !stop.load(Relaxed) {
        nodes.0.retain_mut(|node| {
            let Ok(Some(status)) = node.child.try_wait() else { return true };
            let settings = node.settings.display();
            note(format_args!("Broker {} stopped ({status}). To bring it back: spool serve {settings}", node.id));
            false
        });
        ensure!(!nodes.0.is_empty(), "every broker has stopped");
        thread::sleep(TICK);
    }
    Ok(())
}

/// Makes the directory, and returns its full path.
fn prepare(arguments: &Arguments) -> Result<PathBuf> {
    let directory = std::path::absolute(&arguments.data_dir).context("--data-dir is not a path")?;
    let is_listable = directory.to_str().is_some_and(|path| !path.contains(','));
    ensure!(is_listable, "log.dirs cannot name {}; give a --data-dir in UTF-8 with no comma", directory.display());
    let controllers = (1..=arguments.voters()).map(|id| arguments.controller_address(id));
    for address in (1..=arguments.brokers).map(|id| arguments.address(id)).chain(controllers) {
        TcpListener::bind(&address).with_context(|| format!("cannot listen on {address}; choose another --port"))?;
    }
    if let Ok(earlier) = fs::read_to_string(directory.join("broker-1.properties")) {
        ensure!(
            earlier.lines().any(|line| line == arguments.voters_line()),
            "{} holds a cluster with other voters; repeat its --brokers and --port, or give another --data-dir",
            directory.display()
        );
    }
    let next = arguments.brokers + 1;
    if directory.join(format!("broker-{next}")).exists() {
        note(format_args!(
            "{} also holds broker {next}, which stays down. Raise --brokers, or run `spool cluster decommission {next}` \
             and delete that broker's directory.",
            directory.display()
        ));
    }
    fs::create_dir_all(&directory).with_context(|| format!("cannot make {}", directory.display()))?;
    Ok(directory)
}

/// Whether every broker serves and knows of all the others.
fn is_formed(arguments: &Arguments) -> bool {
    let options = ClientOptions { timeout: Duration::from_secs(1), ..ClientOptions::default() };
    (1..=arguments.brokers).all(|id| {
        let cluster = Cluster::connect(&arguments.address(id), &options);
        cluster.is_ok_and(|cluster| (1..=arguments.brokers).all(|id| cluster.brokers().contains_key(&id.into())))
    })
}

fn announce(arguments: &Arguments, nodes: &Nodes) {
    let rows = nodes.0.iter().map(|Node { id, child, log, .. }| {
        [id.to_string(), arguments.address(*id), child.id().to_string(), log.display().to_string()]
    });
    let table = Table::new([">BROKER", "ADDRESS", ">PID", "LOG"], rows);
    let addresses = listed((1..=arguments.brokers).map(|id| arguments.address(id)));
    let size = counted(nodes.0.len(), "broker");
    // A closed standard output is no reason to stop the cluster.
    let _ = write!(io::stdout(), "A cluster of {size} is listening on {addresses} (Ctrl-C stops it)\n\n{table}");
}

impl Node {
    fn start(id: u16, data: &Path, properties: &str) -> io::Result<Self> {
        let (settings, log) = (data.with_extension("properties"), data.with_extension("log"));
        fs::write(&settings, properties)?;
        let output = File::create(&log)?;
        let mut command = Command::new(std::env::current_exe()?);
        // In a process group of its own it gets no signal from the terminal, only ours.
        command.args(["serve", "--ignore-environment"]).arg(&settings).process_group(0);
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let parent = getpid();
        // SAFETY: between fork and exec the closure only makes system calls, and allocates nothing.
        unsafe {
            command.pre_exec(move || {
                set_parent_process_death_signal(Some(Signal::KILL))?;
                if getppid() == Some(parent) { Ok(()) } else { Err(Errno::SRCH.into()) }
            });
        }
        Ok(Self { id, child: command.spawn()?, settings, log })
    }

    fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    fn end_of_log(&self) -> String {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        log.lines().skip(log.lines().count().saturating_sub(10)).collect::<Vec<_>>().join("\n")
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        for node in &mut self.0 {
            if node.is_running() {
                kill_process(Pid::from_child(&node.child), Signal::TERM).ok();
            }
        }
        let deadline = Instant::now() + STOP_WAIT;
        while self.0.iter_mut().any(Node::is_running) && Instant::now() < deadline {
            thread::sleep(TICK);
        }
        for node in &mut self.0 {
            let _ = node.child.kill().and_then(|()| node.child.wait());
        }
    }
}
