//! What `/proc` tells about this machine and about a broker on it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::time::Duration;

use anyhow::Context;

use super::sys;
use crate::clock::{MILLISECOND, NEVER, Timeline};
use crate::result::{BrokerStats, Host};

const MEMORY_SAMPLE_INTERVAL: u64 = 100 * MILLISECOND;

/// The value on the first `name: value` line.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name).map(|(_, v)| v.trim())
}

fn bytes(text: &str, name: &str) -> Option<u64> {
    let value = field(text, name)?;
    value.strip_suffix(" kB").map_or(value.parse().ok(), |kib| Some(kib.parse::<u64>().ok()? << 10))
}

pub fn describe_host() -> Host {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let cpus = read("/proc/cpuinfo");
    Host {
        cpu_model: field(&cpus, "model name").unwrap_or(std::env::consts::ARCH).to_owned(),
        cores: cpus.lines().filter(|line| line.starts_with("processor")).count(),
        memory_bytes: bytes(&read("/proc/meminfo"), "MemTotal").unwrap_or(0),
        kernel: read("/proc/sys/kernel/osrelease").trim().to_owned(),
    }
}

/// The cores that a process works on: those that its threads are pinned to, or else all that it may use.
pub fn cores_of(pid: u32) -> anyhow::Result<Vec<usize>> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).ok().context("there is no such process")?;
    let threads = threads.filter_map(|thread| thread.ok()?.file_name().to_str()?.parse().ok());
    let affinities = threads.filter_map(|thread| sys::affinity(thread).ok());
    let pinned: BTreeSet<_> = affinities.filter(|cores| cores.len() == 1).flatten().collect();
    Ok(if pinned.is_empty() { sys::affinity(pid)? } else { pinned.into_iter().collect() })
}

/// Writes out the files that a process has open, and drops them from the page cache.
pub fn evict_open_files(pid: u32) -> anyhow::Result<()> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd"));
    for entry in entries.with_context(|| format!("--cold cannot list the files of process {pid}"))? {
        let path = entry?.path();
        // The process may close a file at any moment, and special files have no pages.
        if fs::metadata(&path).is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0)
            && let Ok(file) = File::open(&path)
            && let Err(error) = file.sync_data().and_then(|()| sys::drop_cached_pages(&file))
            && error.kind() != ErrorKind::InvalidInput
        {
            return Err(error).context("--cold cannot empty the page cache");
        }
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Usage {
    cpu: Duration,
    resident_bytes: u64,
    /// The most that was ever resident, window or not.
    high_water_bytes: u64,
    written_bytes: Option<u64>,
}

impl Usage {
    fn of(pid: u32) -> Option<Self> {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let io = fs::read_to_string(format!("/proc/{pid}/io")).unwrap_or_default();
        Some(Self {
            cpu: sys::cpu_time(pid).ok()?,
            resident_bytes: bytes(&status, "VmRSS")?,
            high_water_bytes: bytes(&status, "VmHWM")?,
            written_bytes: bytes(&io, "write_bytes"),
        })
    }
}

/// One process over the window.
struct Watched {
    pid: u32,
    first: Option<Usage>,
    /// `None` once the process is gone.
    last: Option<Usage>,
    peak_bytes: u64,
}

/// Follows the brokers' processes through the measured window.
pub struct BrokerProbe {
    processes: Vec<Watched>,
    next_at: u64,
}

impl BrokerProbe {
    pub fn new(pids: &[u32]) -> Self {
        let watched = |&pid| Watched { pid, first: None, last: None, peak_bytes: 0 };
        Self { processes: pids.iter().map(watched).collect(), next_at: 0 }
    }

    /// Takes a sample if one is due, and returns when the next is.
    pub fn sample(&mut self, now: u64, timeline: &Timeline) -> u64 {
        self.next_at = self.next_at.max(timeline.window_start);
        if now >= self.next_at {
            for process in &mut self.processes {
                process.last = Usage::of(process.pid);
                process.first = process.first.or(process.last);
                process.peak_bytes = process.peak_bytes.max(process.last.map_or(0, |usage| usage.resident_bytes));
            }
            let is_over = now >= timeline.window_end;
            self.next_at = if is_over { NEVER } else { timeline.window_end.min(now + MEMORY_SAMPLE_INTERVAL) };
        }
        self.next_at
    }

    /// `None` if a process did not last through the window.
    pub fn stats(&self, records: u64, payload_bytes: u64) -> Option<BrokerStats> {
        let (mut cpu_seconds, mut peak_memory_bytes, mut written_bytes) = (0.0, 0, Some(0));
        for process in &self.processes {
            let (first, last) = (process.first?, process.last?);
            cpu_seconds += last.cpu.saturating_sub(first.cpu).as_secs_f64();
            let new_high_water = if last.high_water_bytes > first.high_water_bytes { last.high_water_bytes } else { 0 };
            peak_memory_bytes += process.peak_bytes.max(new_high_water);
            let written = last.written_bytes.zip(first.written_bytes).map(|(last, first)| last.saturating_sub(first));
            written_bytes = written_bytes.zip(written).map(|(sum, written)| sum + written);
        }
        Some(BrokerStats {
            processes: self.processes.len() as u32,
            cpu_seconds,
            cpu_seconds_per_million_records: cpu_seconds * 1e6 / records.max(1) as f64,
            peak_memory_bytes,
            written_bytes,
            written_bytes_per_payload_byte: written_bytes.map(|written| written as f64 / payload_bytes.max(1) as f64),
        })
    }
}
