//! Prints stored batches and records.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use clap::Args;
use spool_records::Batch;
use spool_text::output::{note, printable};

use super::Node;
use super::report::Finding;

const MAX_DECOMPRESSED_BYTES: usize = 1 << 30;

#[derive(Debug, Args)]
pub(super) struct Choice {
    /// Only this topic, by name or id
    #[arg(short, long)]
    topic: Option<String>,
    /// Only this partition
    #[arg(short, long, value_name = "NUMBER")]
    partition: Option<i32>,
    /// Print each record's offset, time, key and value below its batch
    #[arg(long)]
    records: bool,
}

pub(super) fn run(node: &Node, choice: &Choice) -> Result<()> {
    let (mut out, mut scratch) = (BufWriter::new(io::stdout().lock()), Vec::new());
    let (mut has_match, mut is_intact) = (false, true);
    for inspection in node.inspect() {
        let inspection = inspection?;
        for id in inspection.partitions() {
            let names = [node.topic_name(id.topic), id.topic.to_string()];
            if choice.topic.as_ref().is_some_and(|topic| !names.contains(topic))
                || choice.partition.is_some_and(|partition| partition != id.partition)
            {
                continue;
            }
            has_match = true;
            let name = node.partition_name(id);
            let damage = inspection.batches(id, |path, position, batch| -> Result<()> {
                writeln!(out, "{name} {}", describe(path, position, batch))?;
                if choice.records && !batch.header().is_control() {
                    for record in batch.records(&mut scratch, MAX_DECOMPRESSED_BYTES) {
                        let record = record?;
                        let (key, value) = (quoted(record.key), quoted(record.value));
                        writeln!(out, "  offset={} time={} key={key} value={value}", record.offset, record.timestamp)?;
                    }
                }
                Ok(())
            })?;
            out.flush()?;
            damage.iter().for_each(|damage| note(Finding::in_log(node, damage)));
            is_intact &= damage.is_empty();
        }
    }
    ensure!(has_match, "the directories hold no such partition");
    ensure!(is_intact, "damaged batches were left out");
    Ok(())
}

fn describe(path: &Path, position: u64, batch: &Batch<'_>) -> String {
    let (header, file) = (batch.header(), path.file_name().unwrap_or_default().display());
    let mut text = format!(
        "offsets={}-{} records={} bytes={} codec={:?} leader_epoch={} file={file} position={position}",
        header.base_offset(),
        header.next_offset() - 1,
        header.record_count(),
        header.total_bytes(),
        header.codec(),
        header.leader_epoch(),
    );
    if header.producer_id() >= 0 {
        let (id, epoch, sequence) = (header.producer_id(), header.producer_epoch(), header.base_sequence());
        text += &format!(" producer={id} producer_epoch={epoch} sequence={sequence}");
    }
    text + match batch.marker() {
        Some(marker) if marker.commit => " marker=commit",
        Some(_) => " marker=abort",
        None if header.is_transactional() => " transactional",
        None => "",
    }
}

/// Text stays text, and other bytes are escaped.
fn quoted(bytes: Option<&[u8]>) -> String {
    match bytes.map(|bytes| str::from_utf8(bytes).map_err(|_| bytes)) {
        None => "null".to_owned(),
        Some(Ok(text)) => format!("\"{}\"", printable(&text.replace('\\', r"\\").replace('"', "\\\""))),
        Some(Err(bytes)) => format!("\"{}\"", bytes.escape_ascii()),
    }
}
