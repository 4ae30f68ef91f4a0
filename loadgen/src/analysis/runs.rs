//! Finished runs: reading them from files, and describing them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use spool_text::units::format_micros;

use super::output::{format_rate, printable};
use crate::result::{FORMAT_VERSION, RunResult};

/// Larger files are refused unread. A day-long run takes about 30 MiB.
const MAX_FILE_BYTES: u64 = 1 << 30;

/// What `sweep --json` and `search --json` write. `search` adds its verdict beside these fields.
#[derive(Serialize, Deserialize)]
pub struct RunSet {
    format_version: u32,
    pub runs: Vec<RunResult>,
}

impl RunSet {
    pub fn new() -> Self {
        Self { format_version: FORMAT_VERSION, runs: Vec::new() }
    }
}

/// A result and what to call it: its label, or else its file's name.
#[derive(Clone)]
pub struct Run {
    pub name: String,
    pub result: RunResult,
}

/// Reads every run of these files, each of which holds one result or a [`RunSet`].
pub fn load(paths: &[PathBuf]) -> anyhow::Result<Vec<Run>> {
    let mut runs = Vec::new();
    for path in paths {
        let namesakes = paths.iter().filter(|other| other.file_stem() == path.file_stem()).count();
        let stem = path.file_stem().filter(|_| namesakes == 1).unwrap_or(path.as_os_str()).to_string_lossy();
        runs.extend(load_file(path)?.into_iter().map(|result| {
            let name = printable(result.conditions.label.as_deref().unwrap_or(&stem));
            Run { name, result }
        }));
    }
    Ok(runs)
}

fn load_file(path: &Path) -> anyhow::Result<Vec<RunResult>> {
    let shown = path.display();
    let unreadable = || format!("cannot read {shown}");
    let size = std::fs::metadata(path).with_context(unreadable)?.len();
    ensure!(size <= MAX_FILE_BYTES, "{shown} is larger than 1 GiB, the limit for a result file");
    let text = std::fs::read_to_string(path).with_context(unreadable)?;
    let foreign = || format!("{shown} is not a result that loadgen wrote with --json");
    let json: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).with_context(foreign)?;
    let version = json["format_version"].as_u64().with_context(foreign)?;
    ensure!(
        version == u64::from(FORMAT_VERSION),
        "{shown} has format version {version}, but this loadgen reads version {FORMAT_VERSION}"
    );
    if json.get("runs").is_none() {
        return Ok(vec![serde_json::from_value(json).with_context(foreign)?]);
    }
    let set: RunSet = serde_json::from_value(json).with_context(foreign)?;
    ensure!(!set.runs.is_empty(), "{shown} holds no finished run");
    Ok(set.runs)
}

/// A run's conditions by name, with nested ones as `host.kernel`. Unset ones are left out.
pub fn conditions(result: &RunResult) -> BTreeMap<String, String> {
    fn flatten(name: String, value: Value, into: &mut BTreeMap<String, String>) {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        match value {
            Value::Object(fields) => {
                for (key, value) in fields {
                    flatten(if name.is_empty() { key } else { format!("{name}.{key}") }, value, into);
                }
            }
            Value::Null => {}
            Value::Array(items) if items.is_empty() => {}
            Value::Array(items) => _ = into.insert(name, items.iter().map(text).collect::<Vec<_>>().join(",")),
            value => _ = into.insert(name, text(&value)),
        }
    }
    let mut flat = BTreeMap::new();
    flatten(String::new(), serde_json::to_value(&result.conditions).expect("conditions are plain data"), &mut flat);
    flat.remove("label");
    flat
}

/// The conditions that shape a broker's performance, without those in `ignored`.
pub fn shape(result: &RunResult, ignored: &[&str]) -> BTreeMap<String, String> {
    // loadgen works out the retention cap from the free space, so it differs between otherwise equal runs.
    const INCIDENTAL: [&str; 8] = [
        "duration_seconds",
        "warmup_seconds",
        "seed",
        "loadgen_version",
        "host.memory_bytes",
        "broker_settings.log.retention.check.interval.ms",
        "topic_config.retention.bytes",
        "topic_config.segment.bytes",
    ];
    let mut shape = conditions(result);
    shape.retain(|name, _| !INCIDENTAL.contains(&name.as_str()) && !ignored.contains(&name.as_str()));
    shape
}

/// The names of the conditions on which two runs differ, other than those in `ignored`.
pub fn differences(a: &RunResult, b: &RunResult, ignored: &[&str]) -> Vec<String> {
    let (a, b) = (shape(a, ignored), shape(b, ignored));
    let only_in_b = b.keys().filter(|name| !a.contains_key(*name));
    a.keys().filter(|name| a.get(*name) != b.get(*name)).chain(only_in_b).cloned().collect()
}

/// Whatever is wrong with a run, or limits what it shows; empty if nothing.
pub fn remarks(result: &RunResult) -> String {
    let faults = [
        (result.lost, "lost"),
        (result.duplicated, "duplicated"),
        (result.reordered, "reordered"),
        (result.unacked, "unacknowledged"),
        (result.unread, "unread"),
    ];
    let marks = [
        (!result.rate_held, "rate not held"),
        (result.generator_limited, "generator-limited"),
        (result.interrupted, "interrupted"),
    ];
    let faults = faults.iter().filter(|(count, _)| *count > 0).map(|(count, fault)| format!("{count} {fault}"));
    let marks = marks.iter().filter(|(applies, _)| *applies).map(|(_, mark)| (*mark).to_owned());
    faults.chain(marks).collect::<Vec<_>>().join(", ")
}

/// A run in one line of progress.
pub fn one_line(result: &RunResult) -> String {
    let (p50, p99) = (format_micros(result.ack_latency_us.p50), format_micros(result.ack_latency_us.p99));
    let line = format!("{}, ack p50 {p50}, p99 {p99}, {}", format_rate(result.achieved_rate), remarks(result));
    line.trim_end_matches(", ").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::fixtures;

    #[test]
    fn a_file_that_is_not_a_result_is_refused_by_name() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("odd.json");
        for (text, complaint) in [
            ("[1, 2]", "odd.json is not a result"),
            ("{\"format_version\": 1}", "odd.json is not a result"),
            ("{\"format_version\": 99}", "format version 99"),
            ("\u{feff}{\"format_version\": 1, \"runs\": []}\r\n", "no finished run"),
        ] {
            std::fs::write(&path, text).unwrap();
            let error = load(std::slice::from_ref(&path)).err().unwrap().to_string();
            assert!(error.contains(complaint), "{error}");
        }
    }

    #[test]
    fn only_conditions_that_matter_count_as_differences() {
        let (a, b) = (fixtures::run("--duration 5", 100), fixtures::run("--keys zipf --rate 5 --label b", 100));
        assert_eq!(differences(&a, &b, &["rate"]), ["keys"]);
    }
}
