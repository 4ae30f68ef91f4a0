//! The flags of one run.

use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::Parser;

use crate::units::{parse_bytes, parse_duration};
use crate::workload::Workload;

/// Everything that [`run`](crate::run) needs to know.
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
    /// Record the CPU, memory and disk writes of this local broker process
    #[arg(long, requires = "brokers", value_name = "PID", help_heading = "Cluster")]
    pub broker_pid: Option<u32>,
    /// Give up when the cluster makes no progress for this long
    #[arg(long, default_value = "30s", value_parser = parse_duration, value_name = "TIME", help_heading = "Cluster")]
    pub timeout: Duration,

    /// Where the scratch broker's temporary folder goes [default: the current folder, or /var/tmp]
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
}

impl RunArgs {
    /// Parses a run's flags, with no program name before them. Of a repeated flag, the last counts.
    pub fn from_flags(flags: impl IntoIterator<Item = impl Into<OsString>>) -> anyhow::Result<Self> {
        let arguments: Vec<_> = std::iter::once("loadgen".into()).chain(flags.into_iter().map(Into::into)).collect();
        Ok(Self::try_parse_from(arguments)?)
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
