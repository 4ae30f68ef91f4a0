//! What a service manager and an operator rely on: the environment, the log, readiness, memory and `spool doctor`.

use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::support::{Broker, DEFAULTS, Process, Requests, refusal_of, scratch, serve};

#[test]
fn a_service_takes_its_environment_logs_json_and_says_when_it_is_ready() {
    let (directory, sockets) = (scratch(), tempfile::tempdir().unwrap());
    let path = sockets.path().join("notify");
    let manager = UnixDatagram::bind(&path).unwrap();
    manager.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let heard = || {
        let mut message = [0; 64];
        let length = manager.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).trim().to_owned()
    };
    let mut command = serve(directory.path(), DEFAULTS);
    command.env("NOTIFY_SOCKET", &path).env("SPOOL_LOG_FORMAT", "json").env("SPOOL_LOG", "info");
    command.env("SPOOL_NODE_ID", "7").env("SPOOL_PORT", "tcp://127.0.0.1:1").env("SPOOL_A\"\nB", "1");
    let mut process = Process::start(command);
    assert_eq!(heard(), "READY=1");
    assert!(process.announcement.contains("node 7"));
    process.stop_with(libc::SIGTERM);
    assert_eq!(heard(), "STOPPING=1");

    let events: Vec<Value> = process.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(events[0]["level"] == "WARN" && events[0]["message"].as_str().unwrap().starts_with("SPOOL_A\"\nB"));
    assert!(events.len() < 10, "{events:?}");

    let mut command = serve(directory.path(), DEFAULTS);
    command.env("SPOOL_LOG_FORMAT", "xml");
    assert!(refusal_of(command).contains("must be text or json"));
}

#[test]
fn the_memory_setting_may_change_across_a_crash() {
    let (small, value) = ("spool.memory.bytes=200MiB", "x".repeat(40_000));
    let mut broker = Broker::start_with(&["spool.memory.bytes=2GiB"]);
    broker.connect().create_topic("orders", 1);
    // Each round is more than the small journal holds.
    for setting in [small, "spool.memory.bytes=2GiB"] {
        let mut connection = broker.connect();
        for _ in 0..400 {
            connection.produce("orders", 0, &[&value]);
        }
        broker.kill();
        broker.restart_with(&[setting]);
    }
    let records = broker.connect().fetch("orders", 0, 0);
    assert!(records.len() == 800 && records.iter().all(|(_, found)| *found == value));
}

#[test]
fn the_doctor_measures_the_disk_and_leaves_nothing_behind() {
    let directory = scratch();
    let doctor = |data_dir| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_spool"));
        let output = command.args(["doctor", "--json", "--data-dir"]).arg(data_dir).output().unwrap();
        (output.status.code(), serde_json::from_slice::<Vec<Value>>(&output.stdout).unwrap())
    };
    let (status, findings) = doctor(directory.path().join("not/yet"));
    assert_eq!(status, Some(0), "{findings:?}");
    for check in ["io_uring", "direct I/O", "sync latency", "bandwidth"] {
        assert!(findings.iter().any(|finding| finding["check"] == check), "{findings:?}");
    }
    assert!(findings.iter().all(|finding| (finding["grade"] == "ok") == finding["fix"].is_null()));
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);

    std::fs::write(directory.path().join("file"), "").unwrap();
    let (status, findings) = doctor(directory.path().join("file"));
    assert!(status == Some(1) && findings.iter().any(|finding| finding["grade"] == "fail"), "{findings:?}");
}
