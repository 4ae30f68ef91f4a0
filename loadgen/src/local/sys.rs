//! System calls that the standard library lacks.

use std::fs::File;
use std::io;
use std::mem::{size_of, zeroed};
use std::os::fd::AsRawFd;
use std::time::Duration;

use bytes::BytesMut;

fn check(returned: libc::c_int) -> io::Result<()> {
    if returned < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// For calls that return their error number.
fn check_code(code: libc::c_int) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) }
}

/// Appends up to `limit` bytes from a socket to `buffer`, within its spare capacity.
pub fn receive(socket: &impl AsRawFd, buffer: &mut BytesMut, limit: usize) -> io::Result<usize> {
    let spare = &mut buffer.spare_capacity_mut()[..limit];
    // SAFETY: the pointer and length describe `spare`, which the kernel only writes to.
    let received = unsafe { libc::recv(socket.as_raw_fd(), spare.as_mut_ptr().cast(), spare.len(), 0) };
    let received = usize::try_from(received).map_err(|_| io::Error::last_os_error())?;
    // SAFETY: the kernel has initialised that many bytes after the old length.
    unsafe { buffer.set_len(buffer.len() + received) };
    Ok(received)
}

/// Sleeps until `file` is readable, a signal arrives or `timeout` has passed.
pub fn wait_readable(file: &impl AsRawFd, timeout: Duration) -> io::Result<()> {
    let mut interest = libc::pollfd { fd: file.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    let timeout = libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos().into() };
    // SAFETY: both pointers are to live values, and a null signal mask is allowed.
    match check(unsafe { libc::ppoll(&mut interest, 1, &timeout, std::ptr::null()) }) {
        Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(()),
        outcome => outcome,
    }
}

/// Stops the kernel from delaying this thread's timers, by default by 50 µs, to merge them.
pub fn sharpen_timers() -> io::Result<()> {
    // SAFETY: the call takes no pointers.
    check(unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1 as libc::c_ulong) })
}

/// The cores that a process may run on. Process 0 is the calling thread.
pub fn affinity(pid: u32) -> io::Result<Vec<usize>> {
    // SAFETY: all zeroes are an empty set, the kernel is told its size, and every core asked about is within it.
    unsafe {
        let mut set: libc::cpu_set_t = zeroed();
        check(libc::sched_getaffinity(pid as libc::pid_t, size_of::<libc::cpu_set_t>(), &mut set))?;
        Ok((0..libc::CPU_SETSIZE as usize).filter(|&core| libc::CPU_ISSET(core, &set)).collect())
    }
}

/// Confines the calling thread, and what it starts from now on, to some of the cores that [`affinity`] listed.
pub fn set_affinity(cores: &[usize]) -> io::Result<()> {
    // SAFETY: all zeroes are an empty set, `CPU_SET` checks its index, and the kernel is told the set's size.
    unsafe {
        let mut set: libc::cpu_set_t = zeroed();
        cores.iter().for_each(|&core| libc::CPU_SET(core, &mut set));
        check(libc::sched_setaffinity(0, size_of::<libc::cpu_set_t>(), &set))
    }
}

/// The processor time that all threads of a process have used.
pub fn cpu_time(pid: u32) -> io::Result<Duration> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call writes to one live value.
    unsafe {
        check_code(libc::clock_getcpuclockid(pid as libc::pid_t, &mut clock))?;
        check(libc::clock_gettime(clock, &mut time))?;
    }
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// Drops a file's clean pages from the page cache.
pub fn drop_cached_pages(file: &File) -> io::Result<()> {
    // SAFETY: the call takes no pointers.
    check_code(unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) })
}

pub fn raise_open_file_limit() -> io::Result<()> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls get a pointer to a live value.
    unsafe {
        check(libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit))?;
        limit.rlim_cur = limit.rlim_max;
        check(libc::setrlimit(libc::RLIMIT_NOFILE, &limit))
    }
}

/// Sends SIGTERM to a child that has not been waited for.
pub fn terminate(child: &std::process::Child) -> io::Result<()> {
    // SAFETY: the call takes no pointers.
    check(unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGTERM) })
}
