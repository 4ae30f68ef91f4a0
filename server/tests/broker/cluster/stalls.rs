//! A disk stops completing writes. `benches/sick-disk` freezes and fills real file systems, which takes root.

use std::fs::{self, File};
use std::os::fd::AsRawFd;

use kafka_protocol::ResponseError;
use spool_client::ClientError;

use super::SETTINGS;
use super::replicas::{Named, send};
use crate::monitoring::get;
use crate::support::{Nodes, batch_of, own_address, produce_request, wait_until};

/// The libc crate leaves it out.
const F_SETSIG: libc::c_int = 10;

/// Takes a lease on the file that the partition's first segment will be, so that the broker's `open` of it hangs until
/// the file is dropped.
fn stall(nodes: &Nodes, id: i32, partition: Named) -> File {
    let directory = nodes.partition_dir(id, partition);
    fs::create_dir_all(&directory).unwrap();
    let file = File::create(directory.join("00000000000000000000.0.log")).unwrap();
    for (command, argument) in [(F_SETSIG, libc::SIGURG), (libc::F_SETLEASE, libc::F_WRLCK)] {
        // SAFETY: the descriptor is open, and neither command takes a pointer. The signal is one that is ignored.
        assert_eq!(unsafe { libc::fcntl(file.as_raw_fd(), command, argument) }, 0);
    }
    file
}

/// It is too large for the journal.
fn large_value() -> String {
    "x".repeat(100_000)
}

fn refusal_of_a_write(nodes: &Nodes, partition: Named) -> ResponseError {
    let request = produce_request(partition.0, [(0, batch_of(&[large_value()]))]).with_timeout_ms(500);
    match send(&mut nodes.client(), partition, &request) {
        Err(ClientError::Refused { error, .. }) => error,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_write_times_out_on_a_stalled_disk_and_the_health_check_says_why() {
    let http = own_address();
    let nodes = Nodes::start(1, &[&format!("spool.http={http}")]);
    let chat = nodes.place("chat", &[1], &[]);
    let lease = stall(&nodes, 1, chat);
    assert_eq!(refusal_of_a_write(&nodes, chat), ResponseError::RequestTimedOut);
    wait_until("the health check fails", || matches!(get(&http, "/healthz"), (503, why) if why.contains("is stalled")));
    assert_eq!(get(&http, "/livez").0, 200);
    assert_eq!(refusal_of_a_write(&nodes, chat), ResponseError::KafkaStorageError);

    drop(lease);
    wait_until("the health check passes", || get(&http, "/healthz").0 == 200);
    nodes.write(chat, &["again"]);
}

#[test]
fn a_broker_with_a_stalled_disk_leaves_every_isr_until_the_disk_is_back() {
    // Only the report of the stall can take a follower out in the time of this test.
    let nodes = Nodes::start_apart(1, 3, &[SETTINGS, &["replica.lag.time.max.ms=600000"]].concat());
    let [led, idle, followed] = [("led", [1, 2, 3]), ("idle", [1, 3, 2]), ("followed", [2, 1, 3])]
        .map(|(name, on)| nodes.place(name, &on, &[]));
    let lease = stall(&nodes, 1, led);
    assert_eq!(refusal_of_a_write(&nodes, led), ResponseError::RequestTimedOut);
    for partition in [led, idle, followed] {
        nodes.await_without(partition, 1);
        nodes.write(partition, &["without broker 1"]);
    }

    drop(lease);
    for partition in [led, idle, followed] {
        assert_eq!(nodes.identical_values(partition).last().unwrap(), "without broker 1");
    }
}

#[test]
fn a_broker_with_a_shard_that_hangs_is_fenced_until_that_answers() {
    let mut nodes = Nodes::start_apart(1, 2, &[SETTINGS, &["broker.session.timeout.ms=2000"]].concat());
    let chat = nodes.place("chat", &[1, 2], &[]);
    let mut threads = fs::read_dir(format!("/proc/{}/task", nodes.process(1).id())).unwrap().flatten();
    let is_shard =
        |thread: &fs::DirEntry| fs::read_to_string(thread.path().join("comm")).is_ok_and(|it| it == "shard-0\n");
    let shard: libc::pid_t = threads.find(is_shard).unwrap().file_name().to_str().unwrap().parse().unwrap();
    // SAFETY: none of these requests takes a pointer, and the thread is of our own child.
    let trace = |request| assert_eq!(unsafe { libc::ptrace(request, shard, 0_usize, 0_usize) }, 0);
    trace(libc::PTRACE_SEIZE);
    trace(libc::PTRACE_INTERRUPT);
    nodes.process(101).wait_for_log("fencing broker 1: no heartbeat");
    trace(libc::PTRACE_DETACH);
    assert_eq!(nodes.await_in_sync(chat).in_sync_replicas.len(), 2);
}
