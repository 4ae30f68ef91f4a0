//! The kernel's io_uring workers, which carry out syncs and ignore their thread's affinity unless they are told.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use rustix::thread::CpuSet;

/// Each sync and each write that grows a file occupies a worker. With the default of four per core, syncs queue on a
/// small machine, when they could run together and share one flush of the device.
const WORKERS: u32 = 80;
const IORING_REGISTER_IOWQ_AFF: libc::c_uint = 17;
const IORING_REGISTER_IOWQ_MAX_WORKERS: libc::c_uint = 19;

/// The workers' settings belong to the calling thread, so a throw-away ring can make them for glommio's rings too.
pub(crate) fn set_up(mut cores: CpuSet) -> io::Result<()> {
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
    let mut limits = [WORKERS, 0];
    register(IORING_REGISTER_IOWQ_AFF, std::ptr::from_mut(&mut cores).cast(), size_of::<CpuSet>())?;
    register(IORING_REGISTER_IOWQ_MAX_WORKERS, limits.as_mut_ptr().cast(), limits.len())
}
