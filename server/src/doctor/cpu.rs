//! Whether the broker's cores run at full speed all the time.

use std::collections::BTreeSet;
use std::path::Path;

use spool_config::machine::{cpu_quota, read};
use spool_text::output::{counted, listed};

use super::Finding;

pub(super) fn governor(root: &Path, cores: &[usize]) -> Finding {
    let file = |core: &usize| format!("/sys/devices/system/cpu/cpu{core}/cpufreq/scaling_governor");
    let known: BTreeSet<_> = cores.iter().filter_map(|core| Some((core, read(root, file(core))?))).collect();
    let slow: Vec<_> = known.iter().filter(|(_, governor)| governor != "performance").collect();
    let Some((_, governor)) = slow.first() else {
        let found = if known.is_empty() { "none: the kernel does not set the frequency" } else { "performance" };
        return Finding::ok("CPU governor", found);
    };
    Finding::warn(
        "CPU governor",
        format!("{governor} on {}, so a core that has waited for the disk wakes up slow", counted(slow.len(), "core")),
        format!("cpupower --cpu {} frequency-set --governor performance", listed(slow.iter().map(|slow| slow.0))),
    )
}

pub(super) fn quota(root: &Path, cores: &[usize]) -> Finding {
    let used = cores.iter().collect::<BTreeSet<_>>().len();
    match cpu_quota(root) {
        Some(quota) if quota < used as f64 => Finding::warn(
            "CPU quota",
            format!("{quota} cores for shards on {used}, so all of them stall once it is spent"),
            format!("systemctl set-property spool CPUQuota={used}00%  # or: docker update --cpus {used} CONTAINER"),
        ),
        Some(quota) => Finding::ok("CPU quota", format!("{quota} cores for shards on {used}")),
        None => Finding::ok("CPU quota", format!("none; shards run on {}", counted(used, "core"))),
    }
}
