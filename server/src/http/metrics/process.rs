//! The metrics that every Prometheus client gives for its process, under their usual names.

use std::path::Path;
use std::time::Duration;

use spool_config::machine::{listed_bytes, read};
use spool_text::prometheus::Page;

pub(super) fn cpu_time(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes only to `time`.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub(super) fn write(page: &mut Page) {
    let root = Path::new("/");
    let cpu = cpu_time(libc::CLOCK_PROCESS_CPUTIME_ID).as_secs_f64();
    page.counter("process_cpu_seconds_total", "CPU time of all threads, io_uring's workers included.").set(&[], cpu);
    if let Some(bytes) = read(root, "/proc/self/status").and_then(|status| listed_bytes(&status, "VmRSS")) {
        page.gauge("process_resident_memory_bytes", "Resident memory.").set(&[], bytes);
    }
    if let Ok(files) = std::fs::read_dir("/proc/self/fd") {
        page.gauge("process_open_fds", "Open files and sockets.").set(&[], files.count());
    }
    if let Ok(limit) = spool_config::machine::hard_limit(libc::RLIMIT_NOFILE as _) {
        page.gauge("process_max_fds", "The limit on open files and sockets.").set(&[], limit);
    }
}
