//! `--workload FILE`: an OpenMessaging Benchmark workload, turned into flags.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::RunArgs;
use crate::progress::say;
use crate::workload::MAX_CLIENTS;

const FLAG: &str = "--workload";
const MAX_FILE_BYTES: u64 = 1 << 20;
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
    let file = std::io::Read::take(std::fs::File::open(path)?, MAX_FILE_BYTES);
    let text = std::io::read_to_string(file)?;
    ensure!((text.len() as u64) < MAX_FILE_BYTES, "it is larger than 1 MiB");
    let (flags, warnings) = translate(&text)?;
    warnings.iter().for_each(|warning| say(format_args!("warning: {}: {warning}", path.display())));
    Ok(flags)
}

/// Returns the flags, and a warning for each way in which they depart from the file.
fn translate(text: &str) -> anyhow::Result<(Vec<String>, Vec<String>)> {
    let file: Option<File> = serde_yaml_ng::from_str(text.trim_start_matches('\u{feff}'))?;
    let file = file.context("it is empty")?;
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
        ("label", file.name),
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
    let flags: Vec<_> = values.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value?))).collect();
    // A bad value is reported here, where the message can name the file.
    RunArgs::from_flags(&flags)?;
    Ok((flags, warnings))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::args::test_workload;

    const WORKLOAD: &str = "# A comment.\nname: 2 topics / 1 KiB\ntopics: 2\npartitionsPerTopic: 3\n\
        keyDistributor: \"KEY_ROUND_ROBIN\"\nmessageSize: 1024\nuseRandomizedPayloads: true\nrandomBytesRatio: 0.5\n\
        randomizedPayloadPoolSize: 1000\nsubscriptionsPerTopic: 3\nconsumerPerSubscription: 2\nproducersPerTopic: 4\n\
        producerRate: 0\nconsumerBacklogSizeGB: 2\ntestDurationMinutes: 5\n";

    fn parse(text: &str, flags_before: &[&str]) -> anyhow::Result<RunArgs> {
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(text.as_bytes())?;
        RunArgs::from_flags(flags_before.iter().chain(&[FLAG, file.path().to_str().unwrap()]))
    }

    #[test]
    fn a_file_means_the_same_as_its_flags() {
        let expected = test_workload(
            "--topics 2 --partitions 3 --keys round-robin --key-count 10k --size 1KiB --entropy 0.5 --readers 3 \
             --consumers 4 --producers 8 --rate max --backlog 2GiB --duration 5m --warmup 1m",
        );
        for text in [WORKLOAD.to_owned(), format!("\u{feff}{}", WORKLOAD.replace('\n', " \r\n"))] {
            let args = parse(&text, &[]).unwrap();
            assert_eq!((&args.workload, args.label.as_deref()), (&expected, Some("2 topics / 1 KiB")));
        }
    }

    #[test]
    fn a_flag_overrides_the_file_wherever_it_stands() {
        assert_eq!(parse(WORKLOAD, &["--partitions", "9"]).unwrap().workload.partitions, 9);
    }

    #[test]
    fn mistakes_are_named() {
        let cases =
            [("producerRat: 5", "producerRat"), ("topics: many", "topics"), ("topics: 0", "topics"), ("", "empty")];
        for (text, named) in cases {
            let error = format!("{:#}", parse(text, &[]).unwrap_err());
            assert!(error.contains(named), "{error}");
        }
    }
}
