//! The report's HTML.

use std::collections::BTreeSet;

use spool_text::units::{format_bytes, format_count, format_micros};

use super::plots::Plot;
use crate::analysis::group_by;
use crate::analysis::output::{format_rate, printable};
use crate::analysis::runs::{self, Run};
use crate::result::{Latency, RunResult};

/// A page that needs no other file and runs no script.
pub fn render(title: &str, runs: &[Run], plots: &[Plot]) -> String {
    let title = escape(title);
    let percentiles = ["p50", "p90", "p99", "p99.9", "p99.99", "max"];
    let sections = [
        table("Throughput", &["Offered", "Achieved", "Acknowledged", "Read back", "Lost"], runs, throughput),
        notes(runs),
        table("Latency to the acknowledgement", &percentiles, runs, |result| latency(&result.ack_latency_us)),
        table("Latency to the consumer", &percentiles, runs, |result| latency(&result.end_to_end_latency_us)),
        table("Broker", &["CPU per million records", "Peak memory", "Bytes written per payload byte"], runs, broker),
        table("Backlog", &["Records", "Drained in", "Drained at", "Ack p99 meanwhile"], runs, backlog),
        table("Consumer groups", &["Highest lag", "Final lag", "Rejoins"], runs, groups),
        plots.iter().map(|plot| format!("<figure>{}</figure>\n", plot.svg)).collect(),
        conditions(runs),
    ];
    format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{title}</title>\n<style>\n{}</style>\n</head>\n<body>\n<h1>{title}</h1>\n\
         <p>Every latency counts from the time at which the record was due to be sent.</p>\n{}</body>\n</html>\n",
        include_str!("page.css"),
        sections.concat()
    )
}

fn escape(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// A row for each run that has `cells`; nothing at all if none has.
fn table(heading: &str, columns: &[&str], runs: &[Run], cells: impl Fn(&RunResult) -> Option<Vec<String>>) -> String {
    let row = |run: &Run| {
        let cells: String = cells(&run.result)?.iter().map(|cell| format!("<td>{}</td>", escape(cell))).collect();
        Some(format!("<tr><td>{}</td>{cells}</tr>\n", escape(&run.name)))
    };
    let rows: String = runs.iter().filter_map(row).collect();
    if rows.is_empty() {
        return rows;
    }
    let header: String = columns.iter().map(|column| format!("<th>{}</th>", escape(column))).collect();
    format!("<h2>{heading}</h2>\n<div class=\"scroll\"><table>\n<tr><th>Run</th>{header}</tr>\n{rows}</table></div>\n")
}

fn throughput(result: &RunResult) -> Option<Vec<String>> {
    let offered = result.conditions.workload.rate.per_second();
    let rates = [offered.map_or("max".to_owned(), |rate| format_rate(rate as f64)), format_rate(result.achieved_rate)];
    Some(rates.into_iter().chain([result.acked, result.consumed, result.lost].map(format_count)).collect())
}

fn latency(latency: &Latency) -> Option<Vec<String>> {
    let values = [latency.p50, latency.p90, latency.p99, latency.p999, latency.p9999, latency.max];
    (latency.count > 0).then(|| values.map(format_micros).to_vec())
}

fn broker(result: &RunResult) -> Option<Vec<String>> {
    let broker = result.broker.as_ref()?;
    Some(vec![
        format!("{:.3} s", broker.cpu_seconds_per_million_records),
        format_bytes(broker.peak_memory_bytes),
        broker.written_bytes_per_payload_byte.map_or("unknown".to_owned(), |ratio| format!("{ratio:.2}")),
    ])
}

fn backlog(result: &RunResult) -> Option<Vec<String>> {
    let backlog = result.backlog.as_ref()?;
    Some(vec![
        format_count(backlog.records),
        backlog.drain_seconds.map_or("unfinished".to_owned(), |seconds| format!("{seconds:.1} s")),
        backlog.drain_bytes_per_second.map(|rate| format!("{}/s", format_bytes(rate as u64))).unwrap_or_default(),
        format_micros(backlog.ack_latency_us.p99),
    ])
}

fn groups(result: &RunResult) -> Option<Vec<String>> {
    result.group.as_ref().map(|group| [group.max_lag, group.final_lag, group.rejoins].map(format_count).to_vec())
}

/// Each run's faults, then each note once, with the runs that it concerns.
fn notes(runs: &[Run]) -> String {
    let faults = runs.iter().map(|run| (&run.name, runs::remarks(&run.result))).filter(|(_, text)| !text.is_empty());
    let mut items: String =
        faults.map(|(name, text)| format!("<li class=\"warning\">{}: {text}</li>\n", escape(name))).collect();
    let notes = runs.iter().flat_map(|run| run.result.notes.iter().map(|note| (note, run.name.as_str())));
    for (note, holders) in group_by(notes, |(note, _)| *note) {
        let names: Vec<_> = holders.iter().map(|(_, name)| *name).collect();
        let scope = if names.len() == runs.len() { String::new() } else { format!(" ({})", names.join("; ")) };
        items += &format!("<li>{}{}</li>\n", escape(note), escape(&scope));
    }
    if items.is_empty() { items } else { format!("<ul>\n{items}</ul>\n") }
}

/// The conditions on which the runs differ as a table, and the rest as one list.
fn conditions(runs: &[Run]) -> String {
    let all: Vec<_> = runs.iter().map(|run| runs::conditions(&run.result)).collect();
    let names: BTreeSet<_> = all.iter().flat_map(|conditions| conditions.keys().map(String::as_str)).collect();
    let (shared, differing): (Vec<_>, Vec<_>) =
        names.into_iter().partition(|name| all.iter().all(|conditions| conditions.get(*name) == all[0].get(*name)));
    let differences = table("Conditions that differ", &differing, runs, |result| {
        let mut conditions = runs::conditions(result);
        let cells = differing.iter().map(|name| conditions.remove(*name).unwrap_or_default());
        (!differing.is_empty()).then(|| cells.collect())
    });
    let item = |name: &&str| format!("<div><dt>{}</dt><dd>{}</dd></div>\n", escape(name), escape(&all[0][*name]));
    format!("{differences}<h2>Conditions</h2>\n<dl>\n{}</dl>\n", shared.iter().map(item).collect::<String>())
}
