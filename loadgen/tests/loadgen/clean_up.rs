//! However a run ends, what it made goes and what it found stays.

use crate::harness::{Broker, Loadgen, eventually, signal};

const LONG_RUN: &str = "--rate 1k --duration 5m --partitions 2";

fn is_running(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| !status.contains("State:\tZ"))
}

#[test]
fn ctrl_c_reports_the_run_so_far_and_removes_the_scratch_broker() {
    let loadgen = Loadgen::start(LONG_RUN).under_load();
    let broker = loadgen.scratch_broker_pid();
    signal(loadgen.pid(), libc::SIGINT);

    let finished = loadgen.finish();
    let result = finished.result();
    assert!(result.interrupted && result.acked > 0 && result.measured_seconds < 300.0);
    assert_eq!(finished.status, Some(130));
    assert!(!is_running(broker) && !finished.left_data_behind());
}

#[test]
fn a_scratch_broker_removes_itself_when_loadgen_is_killed() {
    let loadgen = Loadgen::start(LONG_RUN).under_load();
    let broker = loadgen.scratch_broker_pid();
    signal(loadgen.pid(), libc::SIGKILL);

    let finished = loadgen.finish();
    eventually("the broker and its data are gone", || !is_running(broker) && !finished.left_data_behind());
}

#[test]
fn the_death_of_the_scratch_broker_is_an_error() {
    let loadgen = Loadgen::start(LONG_RUN).under_load();
    signal(loadgen.scratch_broker_pid(), libc::SIGKILL);
    loadgen.finish().assert_refused("the scratch broker stopped");
}

#[test]
fn only_topics_that_loadgen_made_are_deleted() {
    let broker = Broker::start();
    broker.create_topic("theirs", 3);
    // The second run must take no notice of the first one's records.
    for _ in 0..2 {
        let result = broker.loadgen("--rate 1k --duration 200ms --topic theirs").finish().intact_result();
        assert_eq!((result.consumed, result.conditions.workload.partitions), (200, 3));
    }

    let loadgen = broker.loadgen(&format!("{LONG_RUN} --topic ours --topics 2")).under_load();
    assert_eq!(broker.topic_names(), ["ours-0", "ours-1", "theirs"]);
    signal(loadgen.pid(), libc::SIGTERM);
    loadgen.finish();
    broker.loadgen("--rate 1 --size 2MiB --partitions 1").finish().assert_refused("max.message.bytes");
    assert_eq!(broker.topic_names(), ["theirs"]);
}
