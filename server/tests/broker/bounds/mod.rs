//! Whatever clients do, the broker stays inside its memory setting and serves those that behave.
//!
//! `SPOOL_FULL_SIZE=1` runs the same tests at full size. With `--nocapture` each prints what it measured.

mod bombs;
mod crowds;
mod overload;
mod stalls;

use std::time::Instant;

use crate::support::{Broker, Process, Requests, cores};

/// The least that one shard starts with, rounded up.
const SMALL_MIB: usize = 128;

fn sized<T>(quick: T, full: T) -> T {
    if std::env::var_os("SPOOL_FULL_SIZE").is_some() { full } else { quick }
}

fn limits(memory_mib: usize, shards: usize) -> [String; 2] {
    [format!("spool.memory.bytes={memory_mib}MiB"), cores(shards)]
}

fn broker_with(memory_mib: usize, shards: usize) -> Broker {
    Broker::start_with(&limits(memory_mib, shards).each_ref().map(String::as_str))
}

/// A line of the process's status, such as `VmRSS`.
fn kib(process: &Process, name: &str) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.strip_suffix("kB"));
    value.unwrap().trim().parse().unwrap()
}

#[track_caller]
pub fn assert_peak_within(process: &Process, memory_mib: usize) {
    let peak_mib = kib(process, "VmHWM").div_ceil(1024);
    println!("peak: {peak_mib} of {memory_mib} MiB");
    assert!(peak_mib <= memory_mib, "the broker took {peak_mib} MiB with a setting of {memory_mib}");
}

/// A new client makes the topic, writes a record of this size and reads it back.
fn serve_a_healthy_client(broker: &Broker, topic: &str, value_bytes: usize) {
    let (began, mut client, value) = (Instant::now(), broker.connect(), "h".repeat(value_bytes));
    client.create_topic(topic, 1);
    assert!(client.topics().iter().any(|found| found.name.as_ref().is_some_and(|name| name.as_str() == topic)));
    client.produce(topic, 0, &[&value]);
    assert!(client.fetch(topic, 0, 0) == [(0, value)]);
    println!("a healthy client with {value_bytes} bytes took {:.2?}", began.elapsed());
}
