//! What the broker needs from the machine, and how `spool doctor` checks it.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::Value;

use crate::support::{DEFAULTS, Process, Requests, refusal_of, scratch, serve, serve_arguments, spool};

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
    // That user may not be able to reach the build directory, so the program is run through an open descriptor.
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

#[test]
fn the_doctor_measures_the_disk_and_leaves_nothing_behind() {
    let directory = scratch();
    let doctor = |data_dir| {
        let output = spool("doctor --json --data-dir").arg(data_dir).output().unwrap();
        (output.status.code(), serde_json::from_slice::<Vec<Value>>(&output.stdout).unwrap())
    };
    let (status, findings) = doctor(directory.path().join("not/yet"));
    assert_eq!(status, Some(0), "{findings:?}");
    for check in ["io_uring", "direct I/O", "sync latency", "bandwidth"] {
        assert!(findings.iter().any(|finding| finding["check"] == check), "{findings:?}");
    }
    assert!(findings.iter().all(|finding| (finding["grade"] == "ok") == finding["fix"].is_null()));
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);

    fs::write(directory.path().join("file"), "").unwrap();
    let (status, findings) = doctor(directory.path().join("file"));
    assert!(status == Some(1) && findings.iter().any(|finding| finding["grade"] == "fail"), "{findings:?}");
}

#[test]
fn more_connections_than_descriptors_cost_no_record() {
    let data = scratch();
    let mut command = serve(data.path(), DEFAULTS);
    limit(&mut command, libc::RLIMIT_NOFILE as _, 512, 512);
    let mut broker = Process::start(command);
    let mut client = broker.connect();
    client.create_topic("t", 200);
    let idle: Vec<_> = (0..560).map(|_| std::net::TcpStream::connect(broker.address()).unwrap()).collect();
    broker.wait_for_log("refusing new clients");
    let value = "x".repeat(60_000);
    (0..200).for_each(|partition| assert_eq!(client.produce("t", partition, &[&value]), 0));
    client.create_topic("other", 1);
    broker.stop_with(libc::SIGTERM);
    drop(idle);
    assert!(!broker.log().contains("ERROR"));
}

#[test]
fn no_other_user_can_read_the_records_of_a_new_directory_or_an_old_one() {
    let data = scratch();
    let mut command = serve(data.path(), DEFAULTS);
    // SAFETY: the closure makes one system call, which takes no pointer.
    unsafe { command.pre_exec(|| Ok(_ = libc::umask(0))) };
    let mut broker = Process::start(command);
    broker.connect().create_topic("t", 1);
    broker.connect().produce("t", 0, &["secret"]);
    broker.stop_with(libc::SIGTERM);
    let is_private = |path: &std::path::PathBuf| path.metadata().unwrap().permissions().mode() & 0o077 == 0;
    assert!(crate::support::files_below(data.path()).iter().all(is_private));

    let directories = ["journal", "topics", "metadata"].map(|name| data.path().join(name));
    directories.iter().for_each(|path| fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap());
    let _broker = Process::start(serve(data.path(), DEFAULTS));
    assert!(directories.iter().all(is_private));
}
