//! Starting and stopping: the settings that the broker takes, and what it says.

use std::fs;
use std::io::ErrorKind;
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use kafka_protocol::messages::MetadataRequest;
use serde_json::Value;
use spool_client::Connection;

use crate::support::{
    Broker, DEFAULTS, PATIENCE, Process, Requests, cores, own_address, refusal_of, scratch, serve, spool,
};

fn advertised(connection: &mut Connection) -> String {
    let broker = connection.send(&MetadataRequest::default()).unwrap().brokers.remove(0);
    format!("{}@{}:{}", broker.node_id.0, broker.host, broker.port)
}

#[test]
fn it_prints_its_address_cores_and_data_directory() {
    let broker = Broker::start();
    let line = broker.process().announcement();
    assert!(line.contains("cores ") && line.contains(broker.data_dir().to_str().unwrap()), "{line}");
    assert_eq!(advertised(&mut broker.connect()), format!("1@{}", broker.address()));
}

#[test]
fn sigterm_and_ctrl_c_stop_it_cleanly_with_a_client_connected() {
    let directory = scratch();
    for (offset, signal) in (0..).zip([libc::SIGTERM, libc::SIGINT]) {
        let mut process = Process::start(serve(directory.path(), DEFAULTS));
        let mut client = process.connect();
        if offset == 0 {
            client.create_topic("kept", 1);
        }
        assert_eq!(client.produce("kept", 0, &["value"]), offset);
        process.stop_with(signal);
    }
}

#[test]
fn a_single_node_kafka_4_file_starts_it_with_one_warning() {
    let directory = scratch();
    let file = "process.roles=broker,controller\nnode.id=3\ncontroller.quorum.bootstrap.servers=localhost:9093\n\
        listeners=PLAINTEXT://localhost:0,CONTROLLER://:9093\ninter.broker.listener.name=PLAINTEXT\n\
        advertised.listeners=PLAINTEXT://example.org:9092,CONTROLLER://localhost:9093\n\
        controller.listener.names=CONTROLLER\nlistener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,\
        SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL\nnum.network.threads=3\nnum.io.threads=8\n\
        socket.send.buffer.bytes=102400\nsocket.receive.buffer.bytes=102400\nsocket.request.max.bytes=104857600\n\
        log.dirs=logs\nnum.partitions=1\nnum.recovery.threads.per.data.dir=1\noffsets.topic.replication.factor=1\n\
        share.coordinator.state.topic.replication.factor=1\nshare.coordinator.state.topic.min.isr=1\n\
        transaction.state.log.replication.factor=1\ntransaction.state.log.min.isr=1\nlog.retention.hours=168\n\
        log.segment.bytes=1073741824\nlog.retention.check.interval.ms=300000\n";
    let address = own_address();
    let file = file.replace("localhost:9093", &address).replace("//:9093", &format!("//{address}"));
    fs::write(directory.path().join("server.properties"), file).unwrap();
    let mut command = spool(&format!("serve server.properties --override {}", cores(2)));
    command.current_dir(&directory);
    let process = Process::start(command);

    assert_eq!(advertised(&mut process.connect()), "3@example.org:9092");
    assert!(directory.path().join("logs/metadata").is_dir());
    let log = process.log();
    assert!(log.matches("WARN").count() == 1 && log.matches("num.io.threads").count() == 1, "{log}");
}

#[test]
fn each_listener_advertises_its_own_address() {
    let broker = Broker::start_with(&[
        "listeners=INSIDE://127.0.0.1:0,OUTSIDE://127.0.0.1:0",
        "listener.security.protocol.map=INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT",
        "advertised.listeners=OUTSIDE://example.org:7",
    ]);
    let outside = broker.process().listener(1);
    assert_eq!(advertised(&mut broker.connect()), format!("1@{}", broker.address()));
    assert_eq!(advertised(&mut Connection::connect(outside).unwrap()), "1@example.org:7");
}

#[test]
fn a_taken_port_is_named_even_when_another_broker_has_it() {
    let (other_program, other_broker) = (TcpListener::bind("127.0.0.1:0").unwrap(), Broker::start());
    for address in [&other_program.local_addr().unwrap().to_string(), other_broker.address()] {
        let said = refusal_of(serve(scratch().path(), &[format!("listeners=PLAINTEXT://{address}")]));
        assert!(said.contains(&format!("cannot listen on {address}")) && said.contains("--listen"), "{said}");
    }
}

#[test]
fn a_port_that_a_killed_broker_still_holds_for_a_moment_is_waited_for() {
    let (directory, address) = (scratch(), own_address());
    let lingering = TcpListener::bind(&address).unwrap();
    let mut process = Process::launch(serve(directory.path(), &[format!("listeners=PLAINTEXT://{address}")]));
    // Long enough for the broker to find the port taken, and far shorter than it waits.
    std::thread::sleep(Duration::from_millis(500));
    drop(lingering);
    process.wait_until_serving();
    assert_eq!(process.address(), address);
}

#[test]
fn a_broker_that_has_stopped_takes_no_more_connections() {
    for _ in 0..5 {
        let (directory, address) = (scratch(), own_address());
        let mut process = Process::start(serve(directory.path(), &[format!("listeners=PLAINTEXT://{address}")]));
        process.stop_with(libc::SIGTERM);
        assert_eq!(TcpStream::connect(process.address()).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    }
}

#[test]
fn a_bad_setting_is_named_before_anything_is_written() {
    let directory = scratch();
    for (setting, expected) in [
        ("num.partitions=several", "num.partitions"),
        ("zookeeper.connect=localhost:2181", "process.roles=broker,controller"),
        ("listeners=SASL_SSL://127.0.0.1:0", "TLS needs a certificate"),
        ("spool.cores=1023", "cannot run on core 1023"),
    ] {
        let said = refusal_of(serve(directory.path(), &[setting]));
        assert!(said.contains(expected), "{said}");
    }
    let mut command = serve(directory.path(), DEFAULTS);
    command.arg("absent.properties");
    assert!(refusal_of(command).contains("cannot read the settings file absent.properties"));
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
}

#[test]
fn a_service_takes_its_environment_logs_json_and_says_when_it_is_ready() {
    let (directory, sockets) = (scratch(), tempfile::tempdir().unwrap());
    let path = sockets.path().join("notify");
    let manager = UnixDatagram::bind(&path).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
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
    assert!(process.announcement().contains("node 7"));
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
