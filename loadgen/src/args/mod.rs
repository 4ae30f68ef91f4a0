//! The flags of one run.

#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::ensure;
use clap::Parser;
use spool_auth::SecurityFlags;
use spool_text::units::{format_bytes, format_count, parse_bytes, parse_duration};

use crate::openmessaging;
use crate::traffic::{MAX_RUN_TIME, STAMP_BYTES, Spread};
use crate::workload::{MAX_CLIENTS, Workload, without_usage};

/// Everything that a run needs to know.
#[derive(Parser, Clone, Debug)]
#[command(name = "loadgen", about = None, args_override_self = true)]
pub struct RunArgs {
    #[command(flatten)]
    pub workload: Workload,
    /// Take the load from an OpenMessaging Benchmark workload file. Flags override it
    #[arg(long = "workload", value_name = "FILE", help_heading = "Load")]
    pub workload_file: Option<PathBuf>,

    /// Drive this cluster instead of a scratch broker
    #[arg(short, long, value_delimiter = ',', value_name = "HOST:PORT", help_heading = "Cluster")]
    pub brokers: Vec<String>,
    /// The topic (NAME-0, NAME-1, ... with --topics). If it exists it is used as it is, and kept
    #[arg(long, value_name = "NAME", help_heading = "Cluster")]
    pub topic: Option<String>,
    /// A setting for the topics that loadgen makes; may be repeated
    #[arg(long, value_parser = parse_setting, value_name = "KEY=VALUE", help_heading = "Cluster")]
    pub topic_config: Vec<(String, String)>,
    /// Cap retention so that loadgen's own topics stay within this size [default: half the free space, if known]
    #[arg(long, value_parser = parse_bytes, value_name = "BYTES", help_heading = "Cluster")]
    pub max_disk: Option<u64>,
    /// Record the CPU, memory and disk writes of these local broker processes, summed
    #[arg(long, requires = "brokers", value_delimiter = ',', value_name = "PID", help_heading = "Cluster")]
    pub broker_pid: Vec<u32>,
    /// Give up when the cluster makes no progress for this long
    #[arg(long, default_value = "30s", value_parser = parse_duration, value_name = "TIME", help_heading = "Cluster")]
    pub timeout: Duration,

    /// Where the scratch broker's temporary directory goes [default: the current directory, or /var/tmp]
    #[arg(long, conflicts_with = "brokers", value_name = "DIR", help_heading = "Scratch broker")]
    pub data_dir: Option<PathBuf>,
    /// The scratch broker's cores, such as 0-3,6 [default: those that the generator leaves]
    #[arg(long, conflicts_with = "brokers", value_name = "LIST", help_heading = "Scratch broker")]
    pub broker_cores: Option<CoreList>,
    /// A setting for the scratch broker; may be repeated
    #[arg(long, conflicts_with = "brokers", value_parser = parse_setting, value_name = "KEY=VALUE")]
    #[arg(help_heading = "Scratch broker")]
    pub broker_set: Vec<(String, String)>,

    /// The generator's cores, a thread on each [default: from the last, as many as it can use, up to half]
    #[arg(long, value_name = "LIST", help_heading = "Generator")]
    pub cores: Option<CoreList>,
    /// A name for this run in reports
    #[arg(long, value_name = "TEXT", help_heading = "Generator")]
    pub label: Option<String>,
    /// Write the result as JSON; `-` is standard output
    #[arg(long, value_name = "FILE", help_heading = "Generator")]
    pub json: Option<PathBuf>,
    /// Write each second's latencies as an HdrHistogram interval log
    #[arg(long, value_name = "FILE", help_heading = "Generator")]
    pub hdr_log: Option<PathBuf>,

    #[command(flatten)]
    pub security: SecurityFlags,
}

impl RunArgs {
    /// Parses a run's flags, with no program name before them. Of a repeated flag, the last counts.
    pub fn from_flags(flags: impl IntoIterator<Item = impl Into<OsString>>) -> anyhow::Result<Self> {
        let arguments: Vec<_> = std::iter::once("loadgen".into()).chain(flags.into_iter().map(Into::into)).collect();
        Self::try_parse_from(openmessaging::expand(arguments)?).map_err(without_usage)
    }

    pub(crate) fn json_to_stdout(&self) -> bool {
        self.json.as_deref() == Some("-".as_ref())
    }

    /// Checks the limits that the parser does not, and the flags against each other.
    pub(crate) fn validate(&self) -> anyhow::Result<()> {
        let w = &self.workload;
        let sizes = [
            ("--size", w.size, STAMP_BYTES as u64, 64 << 20),
            ("--batch-size", w.batch_size, 0, 64 << 20),
            ("--request-size", w.request_size, 0, 64 << 20),
            ("--buffer-size", w.buffer_size, 0, 16 << 30),
            ("--backlog", w.backlog, 0, 1 << 50),
        ];
        for (flag, bytes, min, max) in sizes {
            ensure!((min..=max).contains(&bytes), "{flag} must be from {} to {}", format_bytes(min), format_bytes(max));
        }
        let streams = w.total_partitions() * Spread::of(w).writers_per_topic() as u64;
        let counts = [
            ("--key-count", w.key_count, 100_000_000),
            ("--topics times --partitions", w.total_partitions(), 1_000_000),
            ("the partitions written to, summed over --producers,", streams, 5_000_000),
            (
                "the partitions written to, summed over --producers and --readers,",
                streams * u64::from(w.readers),
                20_000_000,
            ),
            ("--consumers times --readers", u64::from(w.consumers.max(1) * w.readers), MAX_CLIENTS.into()),
        ];
        for (what, count, max) in counts {
            ensure!((1..=max).contains(&count), "{what} must be from 1 to {}", format_count(max));
        }
        ensure!(w.duration >= Duration::from_millis(1), "--duration must be at least 1ms");
        ensure!(
            w.warmup.saturating_add(w.duration) <= MAX_RUN_TIME,
            "--warmup and --duration may add up to 7d at most"
        );
        ensure!(w.linger <= Duration::from_secs(60), "--linger may be 1m at most");
        ensure!((Duration::from_secs(1)..=MAX_RUN_TIME).contains(&self.timeout), "--timeout must be from 1s to 7d");
        ensure!(w.group.is_none() || w.consumers > 0, "--group needs at least one of --consumers");
        ensure!(!w.cold || w.backlog > 0, "--cold needs --backlog");
        let repeated = (0..self.broker_pid.len()).find(|&at| self.broker_pid[..at].contains(&self.broker_pid[at]));
        ensure!(repeated.is_none(), "--broker-pid names a process twice, which would count it twice");
        let is_scratch = self.brokers.is_empty();
        ensure!(
            !is_scratch || self.security == SecurityFlags::default(),
            "a scratch broker has neither TLS nor SASL: the security flags need --brokers"
        );
        ensure!(!w.cold || is_scratch || !self.broker_pid.is_empty(), "--cold needs --broker-pid, or a scratch broker");
        ensure!(
            !is_scratch || w.replication_factor == 1,
            "a scratch broker is alone: --replication-factor needs --brokers"
        );
        Ok(())
    }
}

fn parse_setting(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((key.trim().to_owned(), value.trim().to_owned())),
        _ => Err("expected KEY=VALUE".to_owned()),
    }
}

/// CPU numbers, ascending and distinct.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CoreList(pub Vec<usize>);

impl FromStr for CoreList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || "expected core numbers such as 1 or 0-3,6".to_owned();
        let core = |text: &str| text.trim().parse::<u16>().map(usize::from).map_err(|_| invalid());
        let mut cores = Vec::new();
        for range in text.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let range = core(first)?..=core(last)?;
            if range.is_empty() {
                return Err(invalid());
            }
            cores.extend(range);
        }
        cores.sort_unstable();
        cores.dedup();
        Ok(Self(cores))
    }
}
