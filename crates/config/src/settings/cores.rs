//! Chooses the cores that shards run on.

use std::io;
use std::num::NonZeroUsize;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::thread::{CpuSet, sched_getaffinity};

const MAX_CORES: usize = CpuSet::MAX_CPU;

/// Reads a list such as `0,2-5`. An empty one means as many allowed cores as the CPU quota can keep busy.
/// Also returns whether the shards are to be pinned.
pub(super) fn resolve(list: &[&str]) -> Result<(Vec<usize>, bool)> {
    if list.is_empty() {
        let allowed = allowed_cores().context("cannot read the CPU affinity mask; name the cores with --cores")?;
        return Ok(under_quota(allowed, std::thread::available_parallelism().map_or(MAX_CORES, NonZeroUsize::get)));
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
    Ok((cores, true))
}

/// A CPU quota does not narrow the affinity mask, so pinning would put every container on the host's first cores.
fn under_quota(mut allowed: Vec<usize>, quota_cores: usize) -> (Vec<usize>, bool) {
    let pins = quota_cores >= allowed.len();
    allowed.truncate(quota_cores);
    (allowed, pins)
}

/// The cores in the calling thread's affinity mask.
pub fn allowed_cores() -> io::Result<Vec<usize>> {
    let set = sched_getaffinity(None)?;
    Ok((0..MAX_CORES).filter(|&core| set.is_set(core)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_are_not_pinned_under_a_quota_smaller_than_the_affinity_mask() {
        assert_eq!(under_quota(vec![0, 1, 2, 3], 2), (vec![0, 1], false));
        assert_eq!(under_quota(vec![4, 5], 2), (vec![4, 5], true));
        assert_eq!(resolve(&["1"]).unwrap(), (vec![1], true));
    }
}
