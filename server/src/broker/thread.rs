//! Sets up a shard's thread and its executor.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::rc::Rc;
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
/// Each sync and each write that grows a file occupies one. The default is four per core, and on a small machine the
/// syncs then queue, where together they would share one flush of the device.
const KERNEL_WORKERS: u32 = 80;
const IORING_REGISTER_IOWQ_AFF: libc::c_uint = 17;
const IORING_REGISTER_IOWQ_MAX_WORKERS: libc::c_uint = 19;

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
    if let Err(error) = set_up_kernel_workers(cores) {
        tracing::debug!("io_uring's workers keep their defaults: {error}");
    }
    Ok(executor)
}

/// Lets the shard look for I/O if it may not have done so for a turn. Loops that need never wait must call this.
///
/// Busy tasks queue for their turns. Otherwise each would take one between two looks, and the disk would stand idle.
pub async fn yield_if_busy() {
    thread_local! {
        static TURN_BEGAN: Cell<Instant> = Cell::new(Instant::now());
        // Unlike glommio's locks, this one is first come, first served. It needs no runtime.
        static QUEUE: Rc<tokio::sync::Mutex<()>> = Rc::default();
    }
    let queue = QUEUE.with(Rc::clone);
    let _first_in_line = queue.lock().await;
    if TURN_BEGAN.get().elapsed() > TURN {
        look_for_io().await;
        TURN_BEGAN.set(Instant::now());
    }
}

/// Only the reactor ends a sleep, however short, whereas a plain yield would resume without it.
pub(super) async fn look_for_io() {
    glommio::timer::sleep(Duration::from_micros(1)).await;
}

/// The kernel's workers, which carry out syncs, ignore their thread's affinity. Their settings belong to the thread, so
/// a throw-away ring can make them for glommio's rings too.
fn set_up_kernel_workers(mut cores: libc::cpu_set_t) -> io::Result<()> {
    let mut parameters = [0u64; 15];
    // SAFETY: `parameters` is a zeroed `io_uring_params`, 120 bytes that the kernel may fill.
    let ring = unsafe { libc::syscall(libc::SYS_io_uring_setup, 1, parameters.as_mut_ptr()) };
    if ring < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    let ring = unsafe { OwnedFd::from_raw_fd(ring as libc::c_int) };
    let register = |operation: libc::c_uint, argument: *mut libc::c_void, count: usize| {
        // SAFETY: both callers pass a live argument of the size that `count` tells the kernel.
        match unsafe { libc::syscall(libc::SYS_io_uring_register, ring.as_raw_fd(), operation, argument, count) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    };
    // The second limit is for socket work, and zero leaves it alone.
    let mut limits = [KERNEL_WORKERS, 0];
    register(IORING_REGISTER_IOWQ_AFF, std::ptr::from_mut(&mut cores).cast(), size_of::<libc::cpu_set_t>())?;
    register(IORING_REGISTER_IOWQ_MAX_WORKERS, limits.as_mut_ptr().cast(), limits.len())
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
