//! Whatever clients do, the broker stays inside its memory setting and serves those that behave.
//!
//! `SPOOL_FULL_SIZE=1` runs the same tests at full size. With `--nocapture` each prints what it measured.

mod bombs;
mod crowds;
mod overload;
mod stalls;

use std::time::Instant;

use crate::support::{Broker, Requests, cores};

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

/// A new client makes the topic, writes a record of this size and reads it back.
fn serve_a_healthy_client(broker: &Broker, topic: &str, value_bytes: usize) {
    let (began, mut client, value) = (Instant::now(), broker.connect(), "h".repeat(value_bytes));
    client.create_topic(topic, 1);
    assert!(client.topic_names().iter().any(|name| name == topic));
    client.produce(topic, 0, &[&value]);
    assert!(client.fetch(topic, 0, 0) == [(0, value)]);
    println!("a healthy client with {value_bytes} bytes took {:.2?}", began.elapsed());
}
