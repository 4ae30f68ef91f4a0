//! The cost of crossing shards, as the difference between two requests to a real broker.

use std::cell::LazyCell;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, ExitCode, Stdio};

use criterion::{BenchmarkId, Criterion, Throughput};
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{CreateTopicsRequest, ListOffsetsRequest};
use spool_client::Connection;
use spool_protocol::text;
use tempfile::TempDir;

use crate::rig::directory;

/// The first argument with which this program becomes the broker.
const AS_BROKER: &str = "--as-broker";
const TOPIC: &str = "hop";
const VERSION: i16 = 6;
const LATEST: i64 = -1;

/// Runs the broker if this process was started to be it.
pub fn serve_if_asked() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1).peekable();
    arguments.peek().filter(|first| *first == AS_BROKER)?;
    // Its input closes when the benchmark ends, however it does.
    std::thread::spawn(|| {
        let _ = std::io::stdin().read(&mut [0]);
        std::process::exit(0)
    });
    Some(spool::run(arguments))
}

pub fn round_trip(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("hop");
    let mut broker = LazyCell::new(Broker::start);
    for in_flight in [1, 32] {
        group.throughput(Throughput::Elements(in_flight as u64));
        // A new broker gives its first connection and its first partition to shard 0, and the next partition to shard
        // 1.
        for (name, partition) in [("same-shard", 0), ("other-shard", 1)] {
            let wanted = ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(LATEST);
            let topic = ListOffsetsTopic::default().with_name(text(TOPIC)).with_partitions(vec![wanted]);
            let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
            group.bench_function(BenchmarkId::new(name, in_flight), |bencher| {
                let client = &mut broker.client;
                bencher.iter(|| {
                    let ids: Vec<_> =
                        (0..in_flight).map(|_| client.write_request(&request, VERSION).unwrap()).collect();
                    for id in ids {
                        let response = client.read_response::<ListOffsetsRequest>(id, VERSION).unwrap();
                        assert_eq!(response.topics[0].partitions[0].error_code, 0);
                    }
                });
            });
        }
    }
}

/// Two shards, one topic of two partitions, and one connection.
struct Broker {
    client: Connection,
    process: Child,
    _directory: TempDir,
}

impl Broker {
    fn start() -> Self {
        let directory = directory();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([AS_BROKER, "serve", "--listen", "127.0.0.1:0", "--override"]);
        command.arg(format!("spool.cores={}", two_cores())).arg("--data-dir").arg(directory.path());
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut announcement = String::new();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut announcement).unwrap();
        let address = announcement.split_once("listening on ").and_then(|(_, rest)| rest.split_whitespace().next());
        let mut client = Connection::connect(address.expect("the broker did not start")).unwrap();
        let topic = CreatableTopic::default().with_name(text(TOPIC)).with_num_partitions(2).with_replication_factor(1);
        let created = client.send(&CreateTopicsRequest::default().with_topics(vec![topic])).unwrap();
        assert_eq!(created.topics[0].error_code, 0);
        Self { client, process, _directory: directory }
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.process.wait();
    }
}

/// Two of the cores that this process may use, or its only one twice.
fn two_cores() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    allowed.trim().split([',', '-']).cycle().take(2).collect::<Vec<_>>().join(",")
}
