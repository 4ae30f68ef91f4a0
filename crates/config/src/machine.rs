//! What Linux allows this process. Files are read below a root, so that tests can bring their own files.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::{Resource, getrlimit};

/// A line of `/proc/self/mountinfo`.
#[derive(Debug)]
pub struct Mount {
    /// The directory of the file system that appears at `point`.
    root: PathBuf,
    pub point: PathBuf,
    pub kind: String,
    pub options: Vec<String>,
}

/// A small file's text without the space around it. `path` may be absolute.
pub fn read(root: &Path, path: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(below(root, path.as_ref())).ok()?).trim().to_owned())
}

pub fn below(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

/// A size from a file such as `/proc/meminfo`, whose lines look like `MemTotal:  8192 kB`.
pub fn listed_bytes(text: &str, name: &str) -> Option<u64> {
    let line = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}

pub fn mounts(root: &Path) -> Vec<Mount> {
    let path = |field: &str| PathBuf::from(field.replace("\\040", " ").replace("\\011", "\t").replace("\\134", "\\"));
    let parse = |line: &str| {
        let (place, about) = line.split_once(" - ")?;
        let (place, about): (Vec<_>, Vec<_>) = (place.split(' ').collect(), about.split(' ').collect());
        let options = place.get(5)?.split(',').chain(about.get(2)?.split(',')).map(str::to_owned).collect();
        Some(Mount { root: path(place[3]), point: path(place[4]), kind: about[0].to_owned(), options })
    };
    read(root, "/proc/self/mountinfo").unwrap_or_default().lines().filter_map(parse).collect()
}

/// The directories of our cgroup and of its ancestors, in either version. A limit on any of them holds for us.
fn cgroups(root: &Path, controller: &str) -> Vec<PathBuf> {
    let (memberships, mounts) = (read(root, "/proc/self/cgroup").unwrap_or_default(), mounts(root));
    let mut directories = Vec::new();
    for (controllers, path) in memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':')) {
        let is_ours = |mount: &&Mount| match mount.kind.as_str() {
            "cgroup2" => controllers.is_empty(),
            "cgroup" => {
                controllers.split(',').any(|name| name == controller) && mount.options.iter().any(|o| o == controller)
            }
            _ => false,
        };
        for mount in mounts.iter().filter(is_ours) {
            // A container may see only its own part of the tree.
            let inside = Path::new(path).strip_prefix(&mount.root).unwrap_or(Path::new(""));
            directories.extend(inside.ancestors().map(|directory| mount.point.join(directory)));
        }
    }
    directories
}

/// The machine's memory, or the cgroup's limit if that is less.
pub fn memory_limit(root: &Path) -> Option<u64> {
    let files = ["memory.max", "memory.high", "memory.limit_in_bytes"];
    let limits =
        cgroups(root, "memory").into_iter().flat_map(|directory| files.map(|file| read(root, directory.join(file))));
    let installed = read(root, "/proc/meminfo").and_then(|text| listed_bytes(&text, "MemTotal"));
    limits.filter_map(|text| text?.parse().ok()).chain(installed).min()
}

/// How many cores the cgroup lets us keep busy, if it has a quota.
pub fn cpu_quota(root: &Path) -> Option<f64> {
    let quota = |directory: PathBuf| {
        let file = |name| read(root, directory.join(name));
        let old = || Some(format!("{} {}", file("cpu.cfs_quota_us")?, file("cpu.cfs_period_us")?));
        let both = file("cpu.max").or_else(old)?;
        let (quota, period) = both.split_once(' ')?;
        Some(quota.parse::<u64>().ok()? as f64 / period.parse::<f64>().ok()?)
    };
    cgroups(root, "cpu").into_iter().filter_map(quota).min_by(f64::total_cmp)
}

/// `u64::MAX` stands for no limit.
pub fn hard_limit(resource: Resource) -> u64 {
    getrlimit(resource).maximum.unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use spool_testkit::with_files;

    use super::*;

    const INSTALLED: (&str, &str) = ("/proc/meminfo", "MemTotal:        8388608 kB\nMemFree:  12 kB");

    fn limits(files: &[(&str, &str)]) -> (Option<u64>, Option<f64>) {
        let root = with_files(files);
        (memory_limit(root.path()), cpu_quota(root.path()))
    }

    #[test]
    fn the_tightest_limit_of_any_ancestor_holds() {
        let files = [
            INSTALLED,
            ("/proc/self/cgroup", "0::/system.slice/spool.service"),
            ("/proc/self/mountinfo", "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw"),
            ("/sys/fs/cgroup/system.slice/memory.max", "1000"),
            ("/sys/fs/cgroup/system.slice/cpu.max", "max 100000"),
            ("/sys/fs/cgroup/system.slice/spool.service/memory.max", "max"),
            ("/sys/fs/cgroup/system.slice/spool.service/memory.high", "2000"),
            ("/sys/fs/cgroup/system.slice/spool.service/cpu.max", "150000 100000"),
        ];
        assert_eq!(limits(&files), (Some(1000), Some(1.5)));
    }

    #[test]
    fn a_container_of_the_first_version_sees_its_own_cgroup_at_the_mount() {
        let mounts = "1 2 0:3 /docker/a /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n\
                      2 2 0:4 /docker/a /sys/fs/cgroup/c\\040pu ro - cgroup cgroup rw,cpu,cpuacct";
        let files = [
            INSTALLED,
            ("/proc/self/cgroup", "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/"),
            ("/proc/self/mountinfo", mounts),
            ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "536870912"),
            ("/sys/fs/cgroup/c pu/cpu.cfs_quota_us", "50000"),
            ("/sys/fs/cgroup/c pu/cpu.cfs_period_us", "100000"),
        ];
        assert_eq!(limits(&files), (Some(512 << 20), Some(0.5)));
    }

    #[test]
    fn without_a_limit_the_machine_is_the_limit() {
        let files = [
            INSTALLED,
            ("/proc/self/cgroup", "4:memory,cpu:/"),
            ("/proc/self/mountinfo", "1 2 0:3 / /cg rw - cgroup cgroup rw,memory,cpu"),
            ("/cg/memory.limit_in_bytes", "9223372036854771712"),
            ("/cg/cpu.cfs_quota_us", "-1"),
            ("/cg/cpu.cfs_period_us", "100000"),
        ];
        assert_eq!(limits(&files), (Some(8 << 30), None));
        assert_eq!(limits(&[]), (None, None));
    }
}
