//! `--hdr-log`: HdrHistogram's standard interval log.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use crate::measure::Interval;

pub struct HdrLog {
    file: File,
    has_header: bool,
}

impl HdrLog {
    pub fn create(path: &Path) -> anyhow::Result<Self> {
        let file = File::create(path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { file, has_header: false })
    }

    /// Adds an interval that lasted until `end`. Its times count from the start of the window.
    pub fn append(&mut self, interval: &Interval, end: u64, window_start: u64, unix_ms: u64) -> anyhow::Result<()> {
        let mut builder = IntervalLogWriterBuilder::new();
        if !std::mem::replace(&mut self.has_header, true) {
            let began = SystemTime::UNIX_EPOCH + Duration::from_millis(unix_ms);
            builder.add_comment("[Histogram log format version 1.3]").add_comment("[Values are microseconds]");
            builder.with_start_time(began).with_base_time(began);
        }
        let mut serializer = V2DeflateSerializer::new();
        let mut writer = builder.begin_log_with(&mut self.file, &mut serializer)?;
        let start = Duration::from_micros(interval.start - window_start);
        let length = Duration::from_micros(end.saturating_sub(interval.start));
        for (tag, latencies) in [("ack", &interval.ack), ("end-to-end", &interval.end_to_end)] {
            writer.write_histogram(&latencies.measured, start, length, Tag::new(tag))?;
        }
        Ok(())
    }
}
