//! Many connections, at once or one after another.

use std::os::fd::AsRawFd;

use kafka_protocol::messages::{ApiVersionsRequest, FetchRequest};
use spool_client::Connection;

use super::*;
use crate::support::{Broker, Pipeline, Requests, WITH_NAMES, eventually, fetch_request, wait_until};

fn greeted(broker: &Broker) -> Pipeline {
    let mut client = Pipeline::connect(broker.address());
    client.send(1, 0, &ApiVersionsRequest::default());
    assert_eq!(client.receive::<ApiVersionsRequest>(0).1.error_code, 0);
    client
}

#[test]
fn one_record_wakes_a_crowd_of_waiting_consumers() {
    let (count, memory_mib) = sized((200, 256), (5000, 1536));
    let broker = broker_with(memory_mib, 2);
    broker.connect().create_topic("t", 1);
    let before_kib = broker.process().status_kib("VmRSS");
    let mut consumers: Vec<_> = (0..count).map(|_| greeted(&broker)).collect();
    let poll = fetch_request("t", [(0, 0)]).with_min_bytes(1).with_max_wait_ms(300_000);
    consumers.iter_mut().for_each(|consumer| consumer.send(2, WITH_NAMES, &poll));
    serve_a_healthy_client(&broker, "healthy", 100);
    println!("{count} connections took {} KiB", broker.process().status_kib("VmRSS").saturating_sub(before_kib));
    broker.connect().produce("t", 0, &["x".repeat(20_000)]);
    for consumer in &mut consumers {
        let (_, response) = consumer.receive::<FetchRequest>(WITH_NAMES);
        assert!(response.responses[0].partitions[0].records.as_ref().unwrap().len() > 20_000);
    }
    broker.process().assert_peak_within(memory_mib);
}

#[test]
fn a_client_past_what_the_memory_allows_is_refused_until_another_leaves() {
    let broker = broker_with(SMALL_MIB, 1);
    let mut seated: Vec<_> = (0..512).map(|_| greeted(&broker)).collect();
    (0..100).for_each(|_| Pipeline::connect(broker.address()).expect_closed());
    broker.process().wait_for_log("spool.memory.bytes and `ulimit -n` allow 512");
    seated.pop();
    eventually("the place is free again", || Connection::connect(broker.address()).ok());
    broker.process().assert_peak_within(SMALL_MIB);
}

/// A reset leaves no port in TIME_WAIT, of which a million connects would run out.
fn reset(client: Pipeline) {
    let linger = libc::linger { l_onoff: 1, l_linger: 0 };
    let (value, length) = (std::ptr::from_ref(&linger).cast(), size_of_val(&linger) as libc::socklen_t);
    // SAFETY: the descriptor is open, and the kernel reads just the one structure.
    assert_eq!(unsafe { libc::setsockopt(client.0.as_raw_fd(), libc::SOL_SOCKET, libc::SO_LINGER, value, length) }, 0);
}

#[test]
fn connections_that_come_and_go_leave_no_memory_or_descriptor_behind() {
    const AT_ONCE: usize = 50;
    let (broker, count) = (broker_with(256, 2), sized(4000, 1_000_000));
    broker.connect().create_topic("t", 1);
    let poll = fetch_request("t", [(0, 0)]).with_session_epoch(0);
    let churn = |count| {
        for _ in 0..count / AT_ONCE {
            let mut clients: Vec<_> = (0..AT_ONCE).map(|_| Pipeline::connect(broker.address())).collect();
            // Some go without a word, some before their answer, and some after it.
            clients[10..].iter_mut().for_each(|client| client.send(1, WITH_NAMES, &poll));
            clients[40..].iter_mut().for_each(|client| drop(client.receive::<FetchRequest>(WITH_NAMES)));
            clients.into_iter().for_each(reset);
        }
    };
    let descriptors = || std::fs::read_dir(format!("/proc/{}/fd", broker.process().id())).unwrap().count();
    let open_before = descriptors();
    churn(1000);
    let (before_kib, began) = (broker.process().status_kib("VmRSS"), Instant::now());
    churn(count);
    wait_until("the descriptors are closed", || descriptors() <= open_before);
    let after_kib = broker.process().status_kib("VmRSS");
    println!("{count} connects in {:.1?}: from {before_kib} to {after_kib} KiB", began.elapsed());
    assert!(after_kib < before_kib + 3072, "memory grew from {before_kib} to {after_kib} KiB");
    serve_a_healthy_client(&broker, "healthy", 100);
}
