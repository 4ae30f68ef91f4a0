//! The metrics that every Prometheus client gives for its process, under their usual names.

use std::path::Path;
use std::time::Duration;

use rustix::process::Resource;
use rustix::time::{ClockId, clock_gettime};
use spool_config::machine::{listed_bytes, read};
use spool_text::prometheus::Page;

pub(super) fn cpu_time(clock: ClockId) -> Duration {
    let time = clock_gettime(clock);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub(super) fn write(page: &mut Page) {
    let root = Path::new("/");
    let cpu = cpu_time(ClockId::ProcessCPUTime).as_secs_f64();
    page.counter("process_cpu_seconds_total", "CPU time of all threads, io_uring's workers included.").set(&[], cpu);
    if let Some(bytes) = read(root, "/proc/self/status").and_then(|status| listed_bytes(&status, "VmRSS")) {
        page.gauge("process_resident_memory_bytes", "Resident memory.").set(&[], bytes);
    }
    if let Ok(files) = std::fs::read_dir("/proc/self/fd") {
        page.gauge("process_open_fds", "Open files and sockets.").set(&[], files.count());
    }
    let limit = spool_config::machine::hard_limit(Resource::Nofile);
    page.gauge("process_max_fds", "The limit on open files and sockets.").set(&[], limit);
}
