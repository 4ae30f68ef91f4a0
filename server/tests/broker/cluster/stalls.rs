//! A disk stops completing writes. `benches/sick-disk` freezes and fills real file systems, which takes root.

use std::fs::{self, File};
use std::os::fd::AsRawFd;

use kafka_protocol::ResponseError;
use spool_wire::ClientError;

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
