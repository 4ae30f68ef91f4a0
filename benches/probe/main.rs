//! `bench-probe HOST:PORT`: makes single requests to one broker for the benchmark scripts.
//!
//! It reads a [`Call`] from each line of standard input and prints an [`Answer`] for it, both as JSON. It stays
//! running between calls because the scripts poll a starting broker every 2 ms, and create thousands of topics in a
//! row. Unlike the `spool` commands it asks only this broker, and does not retry.

mod broker;

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use spool_client::ClientError;

use broker::Broker;

/// The methods of [`Broker`], with their arguments.
#[derive(Deserialize)]
#[serde(tag = "call", rename_all = "snake_case", deny_unknown_fields)]
enum Call {
    Metadata { topics: Option<Vec<String>> },
    CreateTopic { topic: String, partitions: i32, replicas: i16, config: broker::Config },
    DeleteTopic { topic: String },
    ListOffsets { topic: String, partitions: i32, timestamp: i64 },
    LongPoll { topic: String, partitions: i32 },
    PreferReplicas { topic: String, partitions: i32, replicas: Vec<i32> },
    HashBatches { topic: String, partition: i32, start: i64, end: i64 },
    HoldConnections { count: usize },
    SendFetches { topic: String, offset: i64, max_bytes: i32, wait_ms: u64 },
    ReceiveFetches,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    Ok(Value),
    /// The broker refused or closed the connection, as it does while it starts.
    Unreachable(String),
    Error(String),
}

fn main() -> Result<()> {
    let mut broker = Broker::new(std::env::args().nth(1).context("usage: bench-probe HOST:PORT")?);
    for line in io::stdin().lines() {
        let answer = match carry_out(&mut broker, &line?) {
            Ok(value) => Answer::Ok(value),
            Err(error) => match error.downcast_ref() {
                Some(ClientError::Connect { .. } | ClientError::Disconnected { .. }) => {
                    Answer::Unreachable(format!("{error:#}"))
                }
                _ => Answer::Error(format!("{error:#}")),
            },
        };
        writeln!(io::stdout(), "{}", serde_json::to_string(&answer)?)?;
    }
    Ok(())
}

fn carry_out(broker: &mut Broker, line: &str) -> Result<Value> {
    Ok(match serde_json::from_str(line)? {
        Call::Metadata { topics } => json!(broker.metadata(topics.as_deref())?),
        Call::CreateTopic { topic, partitions, replicas, config } => {
            json!(broker.create_topic(&topic, partitions, replicas, &config)?)
        }
        Call::DeleteTopic { topic } => json!(broker.delete_topic(&topic)?),
        Call::ListOffsets { topic, partitions, timestamp } => {
            json!(broker.list_offsets(&topic, partitions, timestamp)?)
        }
        Call::LongPoll { topic, partitions } => json!(broker.long_poll(&topic, partitions)?),
        Call::PreferReplicas { topic, partitions, replicas } => {
            json!(broker.prefer_replicas(&topic, partitions, &replicas)?)
        }
        Call::HashBatches { topic, partition, start, end } => {
            json!(broker.hash_batches(&topic, partition, start..end)?)
        }
        Call::HoldConnections { count } => json!(broker.hold_connections(count)?),
        Call::SendFetches { topic, offset, max_bytes, wait_ms } => {
            json!(broker.send_fetches(&topic, offset, max_bytes, Duration::from_millis(wait_ms))?)
        }
        Call::ReceiveFetches => json!(broker.receive_fetches()?),
    })
}
