//! Chooses the cores that shards run on.

use std::io;
use std::num::NonZeroUsize;

use anyhow::{Context, Result, anyhow, ensure};

const MAX_CORES: usize = libc::CPU_SETSIZE as usize;

/// Reads a list such as `0,2-5`. An empty one means as many allowed cores as the CPU quota can keep busy.
pub(super) fn resolve(list: &[&str]) -> Result<Vec<usize>> {
    if list.is_empty() {
        let mut cores = allowed_cores().context("cannot read the CPU affinity mask; name the cores with --cores")?;
        cores.truncate(std::thread::available_parallelism().map_or(MAX_CORES, NonZeroUsize::get));
        return Ok(cores);
    }
    let mut cores = Vec::new();
    for item in list {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let core = |text: &str| text.trim().parse().ok().filter(|&core: &usize| core < MAX_CORES);
        let (first, last) = core(first).zip(core(last)).filter(|(first, last)| first <= last).ok_or_else(|| {
            anyhow!("--cores (spool.cores): cannot read {item}; expected core numbers below {MAX_CORES}, as in 0,2-5")
        })?;
        cores.extend(first..=last);
        ensure!(cores.len() <= MAX_CORES, "--cores (spool.cores) lists more than {MAX_CORES} cores");
    }
    Ok(cores)
}

/// The cores in the calling thread's affinity mask.
pub fn allowed_cores() -> io::Result<Vec<usize>> {
    // SAFETY: the set is a plain bit mask, the kernel writes no more than the size passed, and every index is in it.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        if libc::sched_getaffinity(0, size_of_val(&set), &mut set) != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok((0..MAX_CORES).filter(|&core| libc::CPU_ISSET(core, &set)).collect())
    }
}
