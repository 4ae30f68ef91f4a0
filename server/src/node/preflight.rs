//! Prepares the process for the shards, and names the cause where the machine will not run them.

use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use rustix::io_uring::io_uring_setup;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_setaffinity};
use spool_config::machine::hard_limit;
use spool_config::{Settings, allowed_cores};
use spool_text::output::listed;

/// The executor does not start with less.
pub const MIN_LOCKED_BYTES: u64 = 512 * 1024;

pub(super) fn prepare(settings: &Settings) -> Result<()> {
    raise_to_hard_limit(Resource::Nofile).context("cannot raise the limit on open files")?;
    let locked_bytes = raise_to_hard_limit(Resource::Memlock).context("cannot raise the memlock limit")?;
    ensure!(
        locked_bytes >= MIN_LOCKED_BYTES,
        "the limit on locked memory is {} KiB, and io_uring needs at least 512 KiB. Raise it with `ulimit -l 8192`, \
         LimitMEMLOCK=8M under systemd, or `--ulimit memlock=8388608` under Docker",
        locked_bytes / 1024
    );
    if let Err(error) = probe_io_uring() {
        bail!("io_uring is not available ({error}): {}", why_no_io_uring(&error));
    }
    if settings.pins_cores { confine_to(&settings.cores) } else { Ok(()) }
}

/// Returns the new limit.
fn raise_to_hard_limit(resource: Resource) -> io::Result<u64> {
    let maximum = getrlimit(resource).maximum;
    setrlimit(resource, Rlimit { current: maximum, maximum })?;
    Ok(hard_limit(resource))
}

pub fn probe_io_uring() -> io::Result<()> {
    // SAFETY: the default parameters name no descriptor and no memory.
    Ok(unsafe { io_uring_setup(2, &mut Default::default()) }.map(drop)?)
}

pub fn why_no_io_uring(error: &io::Error) -> &'static str {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let switched_off = matches!(read("/proc/sys/kernel/io_uring_disabled").trim(), "1" | "2");
    let filtered = read("/proc/self/status").lines().any(|line| line.split_whitespace().eq(["Seccomp:", "2"]));
    match error.raw_os_error() {
        Some(libc::ENOMEM) => "the kernel would not lock memory for it. Raise the limit with `ulimit -l`",
        Some(libc::EMFILE | libc::ENFILE) => "too many files are open. Raise the limit with `ulimit -n`",
        Some(libc::EPERM) if switched_off => "it is switched off. Run `sysctl kernel.io_uring_disabled=0` as root",
        _ if filtered => {
            "a seccomp filter blocks it, as Docker's default profile does. Allow io_uring_setup, io_uring_enter and \
             io_uring_register in the profile, as `--security-opt seccomp=deploy/seccomp.json` does"
        }
        Some(libc::ENOSYS) => "this kernel was built without it. Use Linux 5.8 or later with CONFIG_IO_URING",
        _ => "a security policy such as SELinux or AppArmor may forbid it. Allow io_uring for this program",
    }
}

/// Keeps this thread, and those that it starts, on the broker's cores.
fn confine_to(cores: &[usize]) -> Result<()> {
    let inherited = allowed_cores()?;
    let mut set = CpuSet::new();
    cores.iter().for_each(|&core| set.set(core));
    let accepted = sched_setaffinity(None, &set).is_ok();
    // The kernel silently leaves out cores that are offline or outside the cpuset.
    let granted = if accepted { allowed_cores()? } else { Vec::new() };
    if let Some(core) = cores.iter().find(|core| !granted.contains(core)) {
        bail!("cannot run on core {core}; give --cores some of {}", listed(&inherited));
    }
    Ok(())
}
