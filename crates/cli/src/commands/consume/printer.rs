//! Records as lines of output.

use std::io::{self, BufWriter, StdoutLock, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use spool_records::Record;
use spool_text::output::Output;

/// How Kafka's console consumer prints a missing key or value.
const NULL: &[u8] = b"null";

pub struct Printer {
    out: BufWriter<StdoutLock<'static>>,
    output: Output,
    key_separator: Option<String>,
}

#[derive(Serialize)]
struct JsonRecord<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    timestamp: i64,
    key: Option<Data<'a>>,
    value: Option<Data<'a>>,
    headers: Vec<JsonHeader<'a>>,
}

#[derive(Serialize)]
struct JsonHeader<'a> {
    key: Data<'a>,
    value: Option<Data<'a>>,
}

/// JSON strings cannot hold arbitrary bytes.
#[derive(Serialize)]
#[serde(untagged)]
enum Data<'a> {
    Text(&'a str),
    Binary { base64: String },
}

impl<'a> Data<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        str::from_utf8(bytes).map_or_else(|_| Self::Binary { base64: BASE64_STANDARD.encode(bytes) }, Self::Text)
    }
}

impl Printer {
    pub fn new(output: Output, key_separator: Option<String>) -> Self {
        Self { out: BufWriter::with_capacity(64 << 10, io::stdout().lock()), output, key_separator }
    }

    pub fn print(&mut self, topic: &str, partition: i32, record: &Record) -> io::Result<()> {
        match self.output {
            Output::Json => {
                let headers = (record.headers.iter())
                    .map(|header| JsonHeader { key: Data::new(header.key), value: header.value.map(Data::new) });
                let json = JsonRecord {
                    topic,
                    partition,
                    offset: record.offset,
                    timestamp: record.timestamp,
                    key: record.key.map(Data::new),
                    value: record.value.map(Data::new),
                    headers: headers.collect(),
                };
                serde_json::to_writer(&mut self.out, &json)?;
            }
            Output::Text => {
                if let Some(separator) = &self.key_separator {
                    self.out.write_all(record.key.unwrap_or(NULL))?;
                    self.out.write_all(separator.as_bytes())?;
                }
                self.out.write_all(record.value.unwrap_or(NULL))?;
            }
        }
        self.out.write_all(b"\n")
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
