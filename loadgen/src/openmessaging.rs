//! `--workload FILE`: an OpenMessaging Benchmark workload, turned into flags.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use spool_text::file as text_file;
use spool_text::output::note;

use crate::workload::{MAX_CLIENTS, Workload};

const FLAG: &str = "--workload";
/// The YAML parser's time grows with the square of the nesting, and a workload needs none.
const MAX_BRACKETS: usize = 1000;
/// How many keys the benchmark's key distributors have.
const KEY_COUNT: u32 = 10_000;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "lines of `key: value`")]
struct File {
    name: Option<String>,
    topics: Option<u32>,
    partitions_per_topic: Option<u32>,
    key_distributor: Option<KeyDistributor>,
    message_size: Option<u64>,
    use_randomized_payloads: Option<bool>,
    random_bytes_ratio: Option<f64>,
    payload_file: Option<String>,
    subscriptions_per_topic: Option<u32>,
    producers_per_topic: Option<u32>,
    consumer_per_subscription: Option<u32>,
    producer_rate: Option<u64>,
    #[serde(rename = "consumerBacklogSizeGB")]
    consumer_backlog_size_gb: Option<f64>,
    test_duration_minutes: Option<f64>,
    warmup_duration_minutes: Option<f64>,
    // These steer the benchmark's own machinery, not the load.
    #[serde(rename = "randomizedPayloadPoolSize")]
    _pool_size: Option<IgnoredAny>,
    #[serde(rename = "backlogDrainRatio")]
    _drain_ratio: Option<IgnoredAny>,
    #[serde(rename = "logIntervalMillis")]
    _log_interval: Option<IgnoredAny>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum KeyDistributor {
    NoKey,
    KeyRoundRobin,
    RandomNano,
}

/// Puts the flags that a workload file stands for in front of all others, which therefore override them.
pub fn expand(mut arguments: Vec<OsString>) -> anyhow::Result<Vec<OsString>> {
    let path_at = |index: usize| match arguments[index].as_bytes().strip_prefix(FLAG.as_bytes())? {
        [] => arguments.get(index + 1).map(OsString::as_os_str),
        [b'=', path @ ..] => Some(OsStr::from_bytes(path)),
        _ => None,
    };
    let Some(path) = (1..arguments.len()).rev().find_map(path_at).map(Path::new) else { return Ok(arguments) };
    let flags = read(path).with_context(|| format!("cannot use the workload {}", path.display()))?;
    let first_flag = (1..arguments.len()).find(|&index| arguments[index].as_bytes().starts_with(b"-")).unwrap_or(1);
    arguments.splice(first_flag..first_flag, flags.into_iter().map(OsString::from));
    Ok(arguments)
}

fn read(path: &Path) -> anyhow::Result<Vec<String>> {
    let (flags, warnings) = translate(&text_file::read(path)?)?;
    warnings.iter().for_each(|warning| note(format_args!("warning: {}: {warning}", path.display())));
    Ok(flags)
}

/// Returns the flags, and a warning for each way in which they depart from the file.
pub fn translate(text: &str) -> anyhow::Result<(Vec<String>, Vec<String>)> {
    ensure!(
        text.matches(['[', '{']).count() <= MAX_BRACKETS,
        "it has over {MAX_BRACKETS} brackets, so it is no workload"
    );
    let file: Option<File> = serde_yaml_ng::from_str(text)?;
    let file = file.context("it is empty")?;
    let is_garbled = file.name.as_ref().is_some_and(|name| name.contains(char::REPLACEMENT_CHARACTER));
    ensure!(!is_garbled, "its name is not UTF-8 text; save the file as UTF-8");
    let mut warnings = Vec::new();
    let mut over_all_topics = |each: u32, what: &str| {
        let total = each.saturating_mul(file.topics.unwrap_or(1));
        if total > MAX_CLIENTS {
            warnings.push(format!("{MAX_CLIENTS} {what} stand in for its {total}"));
        }
        total.min(MAX_CLIENTS).to_string()
    };
    let producers = file.producers_per_topic.map(|each| over_all_topics(each, "producers"));
    let consumers = if file.subscriptions_per_topic == Some(0) { Some(0) } else { file.consumer_per_subscription };
    let consumers = consumers.map(|each| over_all_topics(each, "consumers"));
    let is_randomized = file.use_randomized_payloads == Some(true);
    if file.payload_file.is_some() && !is_randomized {
        warnings.push("payloadFile is not read: values are random bytes, unless --entropy says otherwise".to_owned());
    }
    let keys = file.key_distributor.map(|distributor| match distributor {
        KeyDistributor::NoKey => "none",
        KeyDistributor::KeyRoundRobin => "round-robin",
        KeyDistributor::RandomNano => "uniform",
    });

    let values = [
        ("topics", file.topics.map(|count| count.to_string())),
        ("partitions", file.partitions_per_topic.map(|count| count.to_string())),
        ("keys", keys.map(str::to_owned)),
        ("key-count", keys.map(|_| KEY_COUNT.to_string())),
        ("size", file.message_size.map(|bytes| bytes.to_string())),
        ("entropy", is_randomized.then(|| file.random_bytes_ratio.unwrap_or(0.0).to_string())),
        ("producers", producers),
        ("readers", file.subscriptions_per_topic.map(|count| count.max(1).to_string())),
        ("consumers", consumers),
        ("rate", file.producer_rate.map(|rate| if rate == 0 { "max".to_owned() } else { rate.to_string() })),
        ("backlog", file.consumer_backlog_size_gb.map(|size| format!("{size}GiB"))),
        ("duration", file.test_duration_minutes.map(|minutes| format!("{minutes}m"))),
        ("warmup", Some(format!("{}m", file.warmup_duration_minutes.unwrap_or(1.0)))),
    ];
    let mut flags: Vec<_> =
        values.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value?))).collect();
    // A bad value is reported here, where the message can name the file.
    Workload::from_flags(&flags)?;
    flags.extend(file.name.map(|name| format!("--label={name}")));
    Ok((flags, warnings))
}
