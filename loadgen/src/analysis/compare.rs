//! `loadgen compare`: ratios between two results.

use std::path::PathBuf;

use anyhow::ensure;
use clap::{Args, ValueEnum};
use serde::Serialize;
use spool_text::units::{format_bytes, format_micros};

use super::output::{self, format_rate};
use super::runs::{self, Run};
use super::{group_by, median, parse_percent};
use crate::result::{FORMAT_VERSION, Latency, RunResult};

/// Print the ratios between two results, and optionally fail on a regression
///
/// Runs of two sweeps are paired by label, and repeats count as their median.
#[derive(Args)]
#[command(after_help = "Example:\n  loadgen compare before.json after.json --fail-over 10%")]
pub struct Compare {
    /// The baseline: a run's or a sweep's JSON
    a: PathBuf,
    /// What to hold against it
    b: PathBuf,
    /// Exit with status 1 if B is worse by more than this, has a fault, or lacks one of A's runs
    #[arg(long, value_parser = parse_percent, value_name = "PERCENT")]
    fail_over: Option<f64>,
    /// The figures that --fail-over judges
    #[arg(
        long,
        requires = "fail_over",
        value_delimiter = ',',
        default_value = "rate,ack-p99,cpu",
        value_name = "LIST"
    )]
    metrics: Vec<Metric>,
    /// Write the comparison as JSON; `-` is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Metric {
    Rate,
    AckP50,
    AckP99,
    AckP999,
    EndToEndP50,
    EndToEndP99,
    Cpu,
    Memory,
    Writes,
}

impl Metric {
    fn of(self, result: &RunResult) -> Option<f64> {
        let latency = |latency: &Latency, value: u64| (latency.count > 0).then_some(value as f64);
        let (ack, end_to_end, broker) = (&result.ack_latency_us, &result.end_to_end_latency_us, result.broker.as_ref());
        match self {
            Self::Rate => Some(result.achieved_rate),
            Self::AckP50 => latency(ack, ack.p50),
            Self::AckP99 => latency(ack, ack.p99),
            Self::AckP999 => latency(ack, ack.p999),
            Self::EndToEndP50 => latency(end_to_end, end_to_end.p50),
            Self::EndToEndP99 => latency(end_to_end, end_to_end.p99),
            Self::Cpu => Some(broker?.cpu_seconds_per_million_records),
            Self::Memory => Some(broker?.peak_memory_bytes as f64),
            Self::Writes => broker?.written_bytes_per_payload_byte,
        }
    }

    fn format(self, value: f64) -> String {
        match self {
            Self::Rate => format_rate(value),
            Self::Cpu => format!("{value:.3} s/M"),
            Self::Memory => format_bytes(value as u64),
            Self::Writes => format!("{value:.2} B/B"),
            _ => format_micros(value as u64),
        }
    }

    fn name(self) -> String {
        self.to_possible_value().expect("no metric is hidden").get_name().to_owned()
    }
}

#[derive(Serialize)]
struct Pair {
    name: String,
    ratios: Vec<Ratio>,
    /// Reasons to fail other than a ratio.
    faults: Vec<String>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Ratio {
    metric: Metric,
    a: f64,
    b: f64,
    /// B over A; absent when A is zero.
    ratio: Option<f64>,
    regressed: bool,
}

impl Compare {
    /// Returns whether B is free of regressions, or true without `--fail-over`.
    pub fn run(&self) -> anyhow::Result<bool> {
        let load = |path| runs::load(std::slice::from_ref(path));
        let [a, b] = [load(&self.a)?, load(&self.b)?].map(|runs| group_by(runs, |run| run.name.clone()));
        let pairs: Vec<_> = if let ([(a_name, a)], [(b_name, b)]) = (&a[..], &b[..]) {
            vec![self.pair(format!("A is {a_name}, B is {b_name}"), a, b)]
        } else {
            let partner = |name| b.iter().find(|(other, _)| other == name).map_or(&[][..], |(_, runs)| runs);
            ensure!(a.iter().any(|(name, _)| !partner(name).is_empty()), "the two files have no run's label in common");
            a.iter().map(|(name, runs)| self.pair(name.clone(), runs, partner(name))).collect()
        };
        let ratios = || pairs.iter().flat_map(|pair| &pair.ratios);
        let judged = ratios().any(|ratio| self.metrics.contains(&ratio.metric));
        ensure!(judged, "none of the --metrics was measured in both files");
        let faulty = self.fail_over.is_some() && pairs.iter().any(|pair| !pair.faults.is_empty());
        let regressed = faulty || ratios().any(|ratio| ratio.regressed);

        if let Some(path) = &self.json {
            let json = serde_json::json!({ "format_version": FORMAT_VERSION, "regressed": regressed, "pairs": pairs });
            output::write_json(path, &json)?;
        }
        output::print(&pairs.iter().map(Pair::to_text).collect::<Vec<_>>().join("\n"), &[self.json.as_deref()])?;
        Ok(!regressed)
    }

    fn pair(&self, name: String, a: &[Run], b: &[Run]) -> Pair {
        let ratios = Metric::value_variants().iter().filter_map(|&metric| {
            let [a, b] = [a, b].map(|runs| median(runs.iter().filter_map(|run| metric.of(&run.result))));
            let (a, b) = (a?, b?);
            let worse_by = if metric == Metric::Rate { a - b } else { b - a };
            let regressed = self.metrics.contains(&metric) && self.fail_over.is_some_and(|limit| worse_by > a * limit);
            Some(Ratio { metric, a, b, ratio: (a > 0.0).then(|| b / a), regressed })
        });
        let mut pair = Pair { name, ratios: ratios.collect(), faults: Vec::new(), notes: Vec::new() };
        let Some(first) = b.first() else {
            pair.faults.push("B has no such run".to_owned());
            return pair;
        };
        let different = runs::differences(&a[0].result, &first.result, &[]);
        if !different.is_empty() {
            pair.notes.push(format!("The conditions differ: {}", output::printable(&different.join(", "))));
        }
        for (side, runs) in [("A", a), ("B", b)] {
            for Run { result, .. } in runs {
                let (remarks, fault) = (runs::remarks(result), !result.intact() || result.interrupted);
                let list = if side == "B" && fault { &mut pair.faults } else { &mut pair.notes };
                list.extend((!remarks.is_empty()).then(|| format!("{side}: {remarks}")));
            }
        }
        pair.notes.dedup();
        pair
    }
}

impl Pair {
    fn to_text(&self) -> String {
        let row = |&Ratio { metric, a, b, ratio, regressed }: &Ratio| {
            let ratio = ratio.map(|ratio| format!("{ratio:.2}")).unwrap_or_default();
            let verdict = if regressed { "regressed" } else { "" };
            [metric.name(), metric.format(a), metric.format(b), ratio, verdict.to_owned()]
        };
        let rows: Vec<_> = self.ratios.iter().map(row).collect();
        let table = if rows.is_empty() { String::new() } else { output::table(["", "A", "B", "B/A", ""], &rows) };
        let remarks: String = self.faults.iter().chain(&self.notes).map(|line| format!("{line}\n")).collect();
        format!("{}\n{table}{remarks}", self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::fixtures::{self, run};
    use crate::analysis::runs::RunSet;

    fn passes(a: &[RunResult], b: &[RunResult], flags: &[&str]) -> bool {
        let files = [a, b].map(|runs| {
            let (file, mut set) = (tempfile::NamedTempFile::new().unwrap(), RunSet::new());
            set.runs = runs.to_vec();
            output::write_json(file.path(), &set).unwrap();
            file
        });
        let paths = files.each_ref().map(|file| file.path().to_str().unwrap());
        fixtures::parse::<Compare>(&[&paths, flags].concat()).run().unwrap()
    }

    const GATE: [&str; 2] = ["--fail-over", "10%"];

    #[test]
    fn only_a_change_for_the_worse_beyond_the_limit_fails() {
        let base = [run("--rate 1000", 1_000)];
        assert!(passes(&base, &[run("--rate 910", 1_090)], &GATE));
        assert!(passes(&base, &[run("--rate 5000", 200)], &GATE));
        assert!(!passes(&base, &[run("--rate 890", 1_000)], &GATE));
        assert!(!passes(&base, &[run("--rate 1000", 1_200)], &GATE));
        assert!(passes(&base, &[run("--rate 1000", 1_200)], &["--fail-over", "10%", "--metrics", "rate"]));
        assert!(passes(&base, &[run("--rate 10", 9_000)], &[]));
    }

    #[test]
    fn a_faster_run_that_loses_a_record_fails() {
        assert!(!passes(&[run("", 1_000)], &[RunResult { lost: 1, ..run("", 500) }], &GATE));
    }

    #[test]
    fn sweeps_are_paired_by_label_and_judged_by_their_medians() {
        let base = [run("--label x", 100), run("--label y", 900)];
        let noisy = [run("--label y", 900), run("--label x", 100), run("--label x", 800), run("--label x", 100)];
        assert!(passes(&base, &noisy, &GATE));
        assert!(!passes(&base, &noisy[..3], &GATE));
        assert!(!passes(&base, &noisy[..1], &GATE), "a missing run must not pass");
    }
}
