//! Sets up a shard's thread and its executor.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use glommio::{LocalExecutor, LocalExecutorBuilder, Placement, PoolPlacement};

/// How long a busy task may keep the shard from its sockets and its disk.
const TURN: Duration = Duration::from_micros(250);
/// glommio arms this timer on every turn of its loop, which costs most when the timer is the core's next one, and its
/// firing can stall the executor. So it is set out of reach, and tasks call [`yield_if_busy`] instead.
const PREEMPT_AFTER: Duration = Duration::from_secs(60);
/// For catch-up reads and folder operations, so that a slow one does not hold up the rest.
const BLOCKING_THREADS: usize = 4;
const RING_DEPTH: usize = 256;
const IORING_REGISTER_IOWQ_AFF: libc::c_uint = 17;

/// Pins the calling thread, and makes an executor whose helper threads stay on the same core.
pub(super) fn executor_on(core: usize) -> anyhow::Result<LocalExecutor> {
    // SAFETY: all zeros is the empty set.
    let mut cores: libc::cpu_set_t = unsafe { std::mem::zeroed() };
    // SAFETY: the settings allow only cores of the affinity mask, which fit the set. The call reads just the set.
    let pinned = unsafe {
        libc::CPU_SET(core, &mut cores);
        libc::sched_setaffinity(0, size_of_val(&cores), &cores)
    };
    if pinned != 0 {
        return Err(io::Error::last_os_error()).with_context(|| format!("cannot pin a thread to core {core}"));
    }
    let executor = LocalExecutorBuilder::new(Placement::Unbound)
        .preempt_timer(PREEMPT_AFTER)
        .ring_depth(RING_DEPTH)
        .io_memory(0)
        .blocking_thread_pool_placement(PoolPlacement::Unbound(BLOCKING_THREADS))
        .make()
        .map_err(|error| {
            anyhow!("cannot set up io_uring on core {core}: {error}; check `ulimit -l` and `ulimit -n`")
        })?;
    super::alarm::start().context("cannot start a timer; check `ulimit -i`")?;
    if let Err(error) = confine_kernel_workers(&cores) {
        tracing::debug!("io_uring's workers may run on any core: {error}");
    }
    Ok(executor)
}

/// Lets the shard look for I/O if it may not have done so for a turn. Loops that need never wait must call this.
pub async fn yield_if_busy() {
    thread_local!(static YIELDED_AT: Cell<Instant> = Cell::new(Instant::now()));
    if YIELDED_AT.get().elapsed() > TURN {
        // Only the reactor ends a sleep, however short, whereas a plain yield would resume without it.
        glommio::timer::sleep(Duration::from_micros(1)).await;
        YIELDED_AT.set(Instant::now());
    }
}

/// The kernel's workers, which carry out syncs, ignore their thread's affinity. The setting that confines them belongs
/// to the thread, so a throw-away ring can make it for glommio's rings too.
fn confine_kernel_workers(cores: &libc::cpu_set_t) -> io::Result<()> {
    let mut parameters = [0u64; 15];
    // SAFETY: `parameters` is a zeroed `io_uring_params`, 120 bytes that the kernel may fill.
    let ring = unsafe { libc::syscall(libc::SYS_io_uring_setup, 1, parameters.as_mut_ptr()) };
    if ring < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    let ring = unsafe { OwnedFd::from_raw_fd(ring as libc::c_int) };
    let (fd, mask) = (ring.as_raw_fd(), std::ptr::from_ref(cores));
    // SAFETY: the kernel reads as many bytes of the mask as we say it has.
    match unsafe { libc::syscall(libc::SYS_io_uring_register, fd, IORING_REGISTER_IOWQ_AFF, mask, size_of_val(cores)) }
    {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Record buffers come and go all the time. Handing their memory back to the kernel would cost a page fault for
/// every 4 KiB of every reuse, so the allocator keeps it until [`release_free_memory`].
pub(super) fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    for (parameter, value) in [(libc::M_MMAP_THRESHOLD, 16 << 20), (libc::M_TRIM_THRESHOLD, 256 << 20)] {
        // SAFETY: this only changes two of the allocator's limits.
        unsafe { libc::mallopt(parameter, value) };
    }
}

pub(super) fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this touches only memory that the allocator holds as free.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Other shards would wait for ever for one that has gone, so its end is the end of the process.
pub(super) struct ExitOnPanic;

impl Drop for ExitOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            die("a shard has panicked");
        }
    }
}

pub(super) fn die(cause: impl std::fmt::Display) -> ! {
    tracing::error!("stopping at once, and the next start recovers every acknowledged record: {cause}");
    std::process::exit(1)
}
