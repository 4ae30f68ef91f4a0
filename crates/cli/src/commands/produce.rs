//! `spool produce`.

use std::io::{self, BufRead, BufReader, IsTerminal, Read};

use anyhow::{Context, Result, anyhow, ensure};
use chrono::Utc;
use clap::Args;
use serde_json::json;
use spool_client::{ClientError, Producer, ProducerRecord};
use spool_records::{Codec, RecordHeader};
use spool_text::output::{counted, note};

use super::position::choose_partitions;
use super::{Common, parse_pair, parse_separator};

/// Keeps input without line ends from filling the memory.
const MAX_LINE_BYTES: usize = 64 << 20;
const READ_BYTES: usize = 1 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  echo hello | spool produce greetings
  spool produce orders --compression zstd < orders.jsonl
  echo 'apple:0.40' | spool produce prices --key-separator :
  echo 'apple:NULL' | spool produce prices --key-separator : --null-marker NULL")]
pub struct Arguments {
    /// The topic's name. The broker creates a missing topic if its settings allow that
    topic: String,
    /// Split each line at the first SEPARATOR into a key and a value (\t is a tab)
    #[arg(short, long, value_name = "SEPARATOR", value_parser = parse_separator)]
    key_separator: Option<String>,
    /// Write to this partition [default: by the key's hash, as Kafka's Java producer does]
    #[arg(short, long, value_name = "NUMBER")]
    partition: Option<i32>,
    /// Add a header to every record; may be repeated
    #[arg(short = 'H', long, value_name = "KEY=VALUE", value_parser = parse_pair)]
    header: Vec<(String, String)>,
    /// Write a key or value that equals TEXT as null. A null value deletes its key from a compacted topic
    #[arg(long, value_name = "TEXT")]
    null_marker: Option<String>,
    /// none, gzip, snappy, lz4 or zstd
    #[arg(short = 'z', long, value_name = "CODEC", default_value_t = Codec::None)]
    compression: Codec,
    #[command(flatten)]
    common: Common,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let name = &arguments.topic;
    let mut cluster = arguments.common.connect()?;
    let topic = cluster.topic_or_auto_create(name)?;
    ensure!(!topic.is_internal, "{name} holds the brokers' own state, and only they may write to it");
    choose_partitions(&topic, arguments.partition.as_slice())?;
    let mut producer = Producer::new(cluster, topic, arguments.compression)?;
    if io::stdin().is_terminal() {
        note("Type one record per line, and Ctrl-D to finish.");
    }

    let outcome = produce_lines(&arguments, &mut producer, BufReader::with_capacity(READ_BYTES, io::stdin()));
    let written = producer.acknowledged();
    outcome.with_context(|| format!("stopped after writing {} to {name}", counted(written, "line")))?;
    arguments.common.output().print(
        &json!({ "topic": name, "records": written }),
        format_args!("Wrote {} to {name}.", counted(written, "record")),
    )
}

fn produce_lines(arguments: &Arguments, producer: &mut Producer, mut input: BufReader<impl Read>) -> Result<()> {
    let headers: Vec<_> = (arguments.header.iter())
        .map(|(key, value)| RecordHeader { key: key.as_bytes(), value: Some(value.as_bytes()) })
        .collect();
    let mut buffer = Vec::new();
    for number in 1_u64.. {
        // The next read may block for long, so what has arrived goes out first.
        if !input.buffer().contains(&b'\n') {
            producer.flush().map_err(|error| name_lines(error, producer))?;
        }
        buffer.clear();
        let mut bounded = input.by_ref().take(MAX_LINE_BYTES as u64 + 1);
        if bounded.read_until(b'\n', &mut buffer).context("cannot read standard input")? == 0 {
            break;
        }
        match parse_line(arguments, &buffer, number, &headers) {
            Ok(record) => producer.send(&record).map_err(|error| name_lines(error, producer))?,
            Err(error) => return producer.flush().map_err(|error| name_lines(error, producer)).and(Err(error)),
        }
    }
    Ok(())
}

/// Adds to a producer's error which lines it concerns.
fn name_lines(error: ClientError, producer: &Producer) -> anyhow::Error {
    let first = producer.acknowledged() + 1;
    anyhow::Error::new(error).context(match producer.unacknowledged() {
        1 => format!("line {first} was not acknowledged"),
        count => format!("lines {first} to {} were not all acknowledged", first + count - 1),
    })
}

fn parse_line<'a>(
    arguments: &Arguments,
    raw: &'a [u8],
    number: u64,
    headers: &'a [RecordHeader],
) -> Result<ProducerRecord<'a>> {
    ensure!(raw.len() <= MAX_LINE_BYTES, "line {number} is longer than {} MiB", MAX_LINE_BYTES >> 20);
    let is_utf16 = number == 1 && matches!(raw, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
    ensure!(!is_utf16, "the input is UTF-16; pipe it through `iconv -f UTF-16 -t UTF-8`");
    let text = raw.strip_suffix(b"\r\n").or(raw.strip_suffix(b"\n")).unwrap_or(raw);
    let text = text.strip_prefix(BYTE_ORDER_MARK).filter(|_| number == 1).unwrap_or(text);
    let (key, value) = match &arguments.key_separator {
        None => (None, text),
        Some(separator) => {
            let at = text.windows(separator.len()).position(|window| window == separator.as_bytes());
            let at = at.ok_or_else(|| anyhow!("line {number} has no {separator:?} between a key and a value"))?;
            (Some(&text[..at]), &text[at + separator.len()..])
        }
    };
    let not_null = |bytes: &&[u8]| arguments.null_marker.as_ref().is_none_or(|marker| marker.as_bytes() != *bytes);
    Ok(ProducerRecord {
        partition: arguments.partition,
        timestamp_ms: Utc::now().timestamp_millis(),
        key: key.filter(not_null),
        value: Some(value).filter(not_null),
        headers,
    })
}
