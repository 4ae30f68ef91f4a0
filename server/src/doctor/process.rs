//! What the kernel allows the process.

use std::path::Path;

use rustix::process::Resource;
use spool_config::Memory;
use spool_config::machine::{hard_limit, memory_limit, read};
use spool_text::output::size;

use super::Finding;
use crate::node::preflight::{MIN_LOCKED_BYTES, probe_io_uring, why_no_io_uring};

/// Enough for 10,000 busy partitions and as many clients.
const AMPLE_FILES: u64 = 32_768;

pub(super) fn io_uring(root: &Path) -> Finding {
    let kernel = read(root, "/proc/sys/kernel/osrelease").unwrap_or_default();
    let Err(error) = probe_io_uring() else { return Finding::ok("io_uring", format!("available on Linux {kernel}")) };
    let fix = match error.raw_os_error() {
        Some(libc::ENOMEM) => "ulimit -l 8192",
        _ if read(root, "/proc/sys/kernel/io_uring_disabled").is_some_and(|value| value != "0") => {
            "sysctl -w kernel.io_uring_disabled=0"
        }
        _ => "docker run --security-opt seccomp=deploy/seccomp.json ...  # if this is a container",
    };
    Finding::fail("io_uring", format!("{error}: {}", why_no_io_uring(&error)), fix)
}

/// The broker raises its soft limits by itself, so only the hard ones count.
pub(super) fn locked_memory() -> Finding {
    match hard_limit(Resource::Memlock) {
        u64::MAX => Finding::ok("memlock", "unlimited"),
        bytes @ MIN_LOCKED_BYTES.. => Finding::ok("memlock", size(bytes as i64)),
        bytes => {
            let found = format!("{}, and the broker needs {}", size(bytes as i64), size(MIN_LOCKED_BYTES as i64));
            Finding::fail("memlock", found, "ulimit -l 8192  # under systemd, LimitMEMLOCK=8M")
        }
    }
}

pub(super) fn open_files() -> Finding {
    match hard_limit(Resource::Nofile) {
        files @ AMPLE_FILES.. => Finding::ok("open files", files),
        files => {
            let found = format!("{files}, to be shared by segments and connections");
            Finding::warn("open files", found, "ulimit -n 524288  # under systemd, LimitNOFILE=524288")
        }
    }
}

pub(super) fn memory(root: &Path, memory: &Memory) -> Finding {
    let [limit, journal, cache] =
        [memory.limit_bytes, memory.journal_bytes, memory.tail_cache_bytes].map(|bytes| size(bytes as i64));
    match memory_limit(root).filter(|&allowed| allowed < memory.limit_bytes as u64) {
        Some(allowed) => Finding::warn(
            "memory",
            format!("spool.memory.bytes is {limit}, but this process may use only {}", size(allowed as i64)),
            format!("spool serve --override spool.memory.bytes={}MiB ...", (allowed / 4 * 3) >> 20),
        ),
        None => Finding::ok("memory", format!("{limit}; a shard's journal takes {journal} and its cache {cache}")),
    }
}
