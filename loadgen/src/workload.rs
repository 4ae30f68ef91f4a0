//! The shape of the load: the flags that describe it, which a result also records.

use std::ffi::OsString;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::anyhow;
use clap::{Args, FromArgMatches, ValueEnum, value_parser};
use serde::{Deserialize, Serialize};
use spool_text::units::{parse_bytes, parse_count, parse_duration, parse_milliseconds, seconds};

/// The most producers, and the most consumers, in one run.
pub(crate) const MAX_CLIENTS: u32 = 10_000;

/// What to send, how fast, and who reads it.
#[derive(Args, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[command(next_help_heading = "Load")]
pub struct Workload {
    /// Records per second over all producers (1500000, 1.5M), or `max` for as many as the broker takes
    #[arg(long, default_value = "100k")]
    pub rate: Rate,
    /// How long to measure (30s, 2m; a bare number is seconds)
    #[arg(long, default_value = "10s", value_parser = parse_duration, value_name = "TIME")]
    #[serde(rename = "duration_seconds", with = "seconds")]
    pub duration: Duration,
    /// How long to send before measuring
    #[arg(long, default_value = "0s", value_parser = parse_duration, value_name = "TIME")]
    #[serde(rename = "warmup_seconds", with = "seconds")]
    pub warmup: Duration,
    /// When records are due: steady, poisson, or burst[:PERIOD] (each period's records at once; 100ms unless given)
    #[arg(long, default_value = "steady", value_name = "PATTERN")]
    pub arrivals: Arrivals,
    /// Bytes in each record's value, at least 16
    #[arg(long, default_value = "100", value_parser = parse_bytes, value_name = "BYTES")]
    pub size: u64,
    /// The share of each value that is random, from 0 (compresses to nothing) to 1 (does not compress)
    #[arg(long, default_value = "1", value_parser = parse_share, value_name = "SHARE")]
    pub entropy: f64,
    /// Record keys: none, uniform, round-robin, zipf[:EXPONENT], or hot[:SHARE] (one key takes that share; 0.5 unless given)
    #[arg(long, default_value = "none", value_name = "PATTERN")]
    pub keys: Keys,
    /// How many different keys there are
    #[arg(long, default_value = "1M", value_parser = parse_count, value_name = "N")]
    pub key_count: u64,
    /// Topics to spread the load over
    #[arg(long, default_value = "1", value_parser = value_parser!(u32).range(1..=100_000), value_name = "N")]
    pub topics: u32,
    /// Partitions in each topic
    #[arg(long, default_value = "16", value_parser = value_parser!(u32).range(1..=1_000_000), value_name = "N")]
    pub partitions: u32,
    /// Replicas of each partition
    #[arg(long, default_value = "1", value_parser = value_parser!(i16).range(1..), value_name = "N")]
    pub replication_factor: i16,
    /// Seeds the keys, arrivals and payloads
    #[arg(long, default_value = "1", value_name = "N")]
    pub seed: u64,

    /// Producers, each with its own connections
    #[arg(long, default_value = "1", value_parser = value_parser!(u32).range(1..=i64::from(MAX_CLIENTS)), value_name = "N")]
    #[arg(help_heading = "Producers")]
    pub producers: u32,
    /// Which replicas must have a record before it is acknowledged. Producers are idempotent with `all`
    #[arg(long, default_value = "all", ignore_case = true, allow_negative_numbers = true, help_heading = "Producers")]
    pub acks: Acks,
    /// How long a batch waits for more records (500us, 5ms; a bare number is milliseconds)
    #[arg(long, default_value = "1ms", value_parser = parse_milliseconds, value_name = "TIME")]
    #[arg(help_heading = "Producers")]
    #[serde(rename = "linger_seconds", with = "seconds")]
    pub linger: Duration,
    /// The largest batch, before compression
    #[arg(long, default_value = "256KiB", value_parser = parse_bytes, value_name = "BYTES", help_heading = "Producers")]
    pub batch_size: u64,
    /// The largest request, unless one batch is larger
    #[arg(long, default_value = "1MiB", value_parser = parse_bytes, value_name = "BYTES", help_heading = "Producers")]
    pub request_size: u64,
    /// How much the producers, between them, may hold unsent. Batches grow in it while the broker is behind
    #[arg(long, default_value = "32MiB", value_parser = parse_bytes, value_name = "BYTES", help_heading = "Producers")]
    pub buffer_size: u64,
    /// Unanswered requests on each connection. Producers are idempotent up to 5
    #[arg(long, default_value = "5", value_parser = value_parser!(u32).range(1..=1_000), value_name = "N")]
    #[arg(help_heading = "Producers")]
    pub in_flight: u32,
    /// How batches are compressed
    #[arg(long, default_value = "none", ignore_case = true, value_name = "CODEC", help_heading = "Producers")]
    pub compression: Compression,

    /// Consumers in each reader, which share its partitions; 0 reads nothing back
    #[arg(long, default_value = "1", value_parser = value_parser!(u32).range(0..=i64::from(MAX_CLIENTS)), value_name = "N")]
    #[arg(help_heading = "Consumers")]
    pub consumers: u32,
    /// Fan-out: how many readers each get every record
    #[arg(long, default_value = "1", value_parser = value_parser!(u32).range(1..=1_000), value_name = "N")]
    #[arg(help_heading = "Consumers")]
    pub readers: u32,
    /// Consume in a consumer group, commit offsets and report its lag. Without NAME the group gets a fresh name
    #[arg(long, num_args = 0..=1, default_missing_value = "", value_name = "NAME", help_heading = "Consumers")]
    pub group: Option<String>,
    /// Write this much first, and have one more reader drain it while the load is measured
    #[arg(long, default_value = "0", value_parser = parse_bytes, value_name = "BYTES", help_heading = "Consumers")]
    #[serde(rename = "backlog_bytes")]
    pub backlog: u64,
    /// Drop the backlog from the page cache before it is drained (local brokers only)
    #[arg(long, help_heading = "Consumers")]
    pub cold: bool,
}

impl Workload {
    /// Parses the flags of the load alone, with no program name before them. Of a repeated flag, the last counts.
    pub(crate) fn from_flags(flags: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> anyhow::Result<Self> {
        let command = Self::augment_args(clap::Command::new("loadgen").no_binary_name(true).args_override_self(true));
        let matches = command.try_get_matches_from(flags).map_err(without_usage)?;
        Self::from_arg_matches(&matches).map_err(without_usage)
    }

    /// Partitions over all topics.
    pub fn total_partitions(&self) -> u64 {
        u64::from(self.topics) * u64::from(self.partitions)
    }

    /// Kafka remembers five batches per producer, and offers idempotence only with `acks=all`.
    pub fn idempotent(&self) -> bool {
        self.acks == Acks::All && self.in_flight <= 5
    }
}

fn parse_share(text: &str) -> Result<f64, String> {
    let share = text.trim().parse().ok().filter(|share| (0.0..=1.0).contains(share));
    share.ok_or_else(|| "expected a number from 0 to 1".to_owned())
}

/// Keeps only what is wrong with the flags, for an error that is reported within another.
pub(crate) fn without_usage(error: clap::Error) -> anyhow::Error {
    let message = error.to_string();
    anyhow!("{}", message.split("\n\n").next().unwrap_or_default().trim_start_matches("error: "))
}

#[cfg(test)]
pub(crate) fn test_workload(flags: &str) -> Workload {
    Workload::from_flags(flags.split_whitespace()).expect("the flags are valid")
}

/// Splits `zipf:1.2` into its lower-case name and its parameter.
fn name_and_parameter(text: &str) -> (String, Option<&str>) {
    let (name, parameter) = text.split_once(':').map_or((text, None), |(name, rest)| (name, Some(rest.trim())));
    (name.trim().to_lowercase(), parameter)
}

/// Stores a type as the text of its flag.
macro_rules! stored_as_text {
    ($type:ty) => {
        impl Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

/// The offered load. In JSON it is a number or `"max"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rate {
    /// Closed loop: a record is made whenever there is room to send it.
    Max,
    /// Open loop: records are due on a schedule, whatever the broker does.
    #[serde(untagged)]
    PerSecond(u64),
}

impl Rate {
    /// The target, or `None` for `max`.
    pub fn per_second(self) -> Option<u64> {
        match self {
            Self::Max => None,
            Self::PerSecond(rate) => Some(rate),
        }
    }
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("max") {
            return Ok(Self::Max);
        }
        match parse_count(text.trim().trim_end_matches("/s")).map_err(|error| format!("{error}, or `max`"))? {
            rate @ 1..=1_000_000_000 => Ok(Self::PerSecond(rate)),
            _ => Err("the rate must be from 1 to 1,000,000,000 records per second, or `max`".to_owned()),
        }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Max => f.write_str("max"),
            Self::PerSecond(rate) => rate.fmt(f),
        }
    }
}

/// When records are due.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arrivals {
    /// Evenly spaced.
    Steady,
    /// Independent of each other.
    Poisson,
    /// All of a period's records at its start.
    Burst(Duration),
}

impl FromStr for Arrivals {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, parameter) = name_and_parameter(text);
        match (name.as_str(), parameter) {
            ("steady", None) => Ok(Self::Steady),
            ("poisson", None) => Ok(Self::Poisson),
            ("burst", period) => match parse_duration(period.unwrap_or("100ms"))? {
                period if (1..=60_000_000).contains(&period.as_micros()) => Ok(Self::Burst(period)),
                _ => Err("a burst's period must be from 1us to 1m".to_owned()),
            },
            _ => Err("expected steady, poisson, burst or burst:PERIOD".to_owned()),
        }
    }
}

impl fmt::Display for Arrivals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Steady => f.write_str("steady"),
            Self::Poisson => f.write_str("poisson"),
            Self::Burst(period) => write!(f, "burst:{period:?}"),
        }
    }
}

stored_as_text!(Arrivals);

/// How each record's key is chosen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keys {
    /// No key: a batch goes to one partition, and the next batch to another.
    None,
    /// Every key is as likely as any other.
    Uniform,
    /// Each key in turn.
    RoundRobin,
    /// The key of rank n is chosen in proportion to n to the minus this exponent.
    Zipf(f64),
    /// One key takes this share of the records, and the rest are uniform.
    Hot(f64),
}

impl FromStr for Keys {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, parameter) = name_and_parameter(text);
        match (name.as_str(), parameter) {
            ("none", None) => Ok(Self::None),
            ("uniform", None) => Ok(Self::Uniform),
            ("round-robin", None) => Ok(Self::RoundRobin),
            ("zipf", exponent) => match exponent.unwrap_or("1").parse() {
                Ok(exponent) if exponent > 0.0 && exponent <= 10.0 => Ok(Self::Zipf(exponent)),
                _ => Err("Zipf's exponent must be above 0 and at most 10".to_owned()),
            },
            ("hot", share) => parse_share(share.unwrap_or("0.5")).map(Self::Hot),
            _ => Err("expected none, uniform, round-robin, zipf, zipf:EXPONENT, hot or hot:SHARE".to_owned()),
        }
    }
}

impl fmt::Display for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("none"),
            Self::Uniform => f.write_str("uniform"),
            Self::RoundRobin => f.write_str("round-robin"),
            Self::Zipf(exponent) => write!(f, "zipf:{exponent}"),
            Self::Hot(share) => write!(f, "hot:{share}"),
        }
    }
}

stored_as_text!(Keys);

/// Kafka's `acks` setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Acks {
    #[value(name = "0")]
    #[serde(rename = "0")]
    None,
    #[value(name = "1")]
    #[serde(rename = "1")]
    Leader,
    #[value(alias = "-1")]
    #[serde(rename = "all")]
    All,
}

/// Kafka's `compression.type` setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

fn write_flag_value(value: &impl ValueEnum, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.write_str(value.to_possible_value().ok_or(fmt::Error)?.get_name())
}

impl fmt::Display for Acks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_flag_value(self, f)
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_flag_value(self, f)
    }
}
