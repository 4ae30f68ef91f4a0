//! Starting and stopping: what the broker says, and what it needs from the machine.

use std::fs::{self, File};
use std::io;
use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use kafka_protocol::messages::MetadataRequest;
use spool_wire::Connection;

use crate::support::{
    Broker, DEFAULTS, Process, Requests, cores, own_address, refusal_of, scratch, serve, serve_arguments,
};

fn advertised(connection: &mut Connection) -> String {
    let broker = connection.send(&MetadataRequest::default()).unwrap().brokers.remove(0);
    format!("{}@{}:{}", broker.node_id.0, broker.host, broker.port)
}

fn succeeded(result: i32) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Lowers a limit for the child alone.
fn limit(command: &mut Command, resource: u32, soft: u64, hard: u64) {
    // SAFETY: the closure makes only system calls, with pointers to its own stack.
    unsafe {
        command.pre_exec(move || {
            let mut old = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
            succeeded(libc::getrlimit(resource as _, &mut old))?;
            let new = libc::rlimit { rlim_cur: soft.min(old.rlim_max), rlim_max: hard.min(old.rlim_max) };
            succeeded(libc::setrlimit(resource as _, &new))
        })
    };
}

#[test]
fn it_prints_its_address_cores_and_data_directory() {
    let broker = Broker::start();
    let line = &broker.process().announcement;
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
    let mut command = Command::new(env!("CARGO_BIN_EXE_spool"));
    command.args(["serve", "server.properties", "--override", &cores(2)]).current_dir(&directory);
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
    let outside = broker.process().announcement.split(" and ").nth(1).unwrap().split(' ').next().unwrap();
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
    std::thread::sleep(Duration::from_millis(500));
    drop(lingering);
    process.wait_until_serving();
    assert_eq!(process.address(), address);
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
fn io_uring_blocked_by_seccomp_is_named() {
    let step =
        |code: u32, skip_unless_equal, k| libc::sock_filter { code: code as u16, jt: 0, jf: skip_unless_equal, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, libc::SYS_io_uring_setup as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let directory = scratch();
    let mut command = serve(directory.path(), DEFAULTS);
    // SAFETY: the closure makes only system calls, and the program that it points to outlives them.
    unsafe {
        command.pre_exec(move || {
            let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
            succeeded(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))?;
            succeeded(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program))
        })
    };
    let said = refusal_of(command);
    assert!(said.contains("io_uring is not available") && said.contains("seccomp"), "{said}");
}

#[test]
fn too_little_lockable_memory_is_named() {
    let directory = scratch();
    let mut command = serve(directory.path(), DEFAULTS);
    limit(&mut command, libc::RLIMIT_MEMLOCK as _, 64 << 10, 64 << 10);
    assert!(refusal_of(command).contains("ulimit -l"));
}

#[test]
fn an_ordinary_user_can_run_it_under_default_limits() {
    const NOBODY: u32 = 65_534;
    // That user may not be able to reach the build folder, so the program is run through an open descriptor.
    let program = File::open(env!("CARGO_BIN_EXE_spool")).unwrap();
    let directory = tempfile::tempdir().unwrap();
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o777)).unwrap();
    let mut command = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
    command.args(serve_arguments(&directory.path().join("data"), DEFAULTS));
    // SAFETY: `geteuid` takes nothing and cannot fail.
    if unsafe { libc::geteuid() } == 0 {
        command.uid(NOBODY).gid(NOBODY);
    }
    limit(&mut command, libc::RLIMIT_NOFILE as _, 1024, 4096);
    limit(&mut command, libc::RLIMIT_MEMLOCK as _, 64 << 10, 8 << 20);
    let mut process = Process::start(command);

    let mut client = process.connect();
    client.create_topic("plain", 2);
    for partition in 0..2 {
        client.produce("plain", partition, &["value"]);
        assert_eq!(client.fetch("plain", partition, 0), [(0, "value".into())]);
    }
    process.stop_with(libc::SIGTERM);
}
