//! A data directory's file system and disk.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use spool_config::machine::{below, mounts, read};
use spool_engine::UringDisk;
use spool_text::output::size;

use super::measure::Probe;
use super::{Finding, quoted};

const ELSEWHERE: &str = "spool serve --data-dir DIR ...  # with DIR on a local SSD, under ext4 or XFS";
const MEASURED_BYTES: u64 = 256 << 20;
const LOW_FREE_BYTES: u64 = 1 << 30;
/// Every acknowledgement waits for at least one sync.
const SLOW_SYNC: Duration = Duration::from_millis(5);
const SLOW_BYTES_PER_SECOND: f64 = (100 << 20) as f64;

pub(super) fn examine(root: &Path, directory: &Path, measure: bool) -> Vec<Finding> {
    let directory = std::path::absolute(directory).unwrap_or_else(|_| directory.to_owned());
    // The broker makes the directory at its first start, on the file system of what exists of its path.
    let existing =
        directory.ancestors().find_map(|ancestor| ancestor.canonicalize().ok()).unwrap_or_else(|| "/".into());
    let space = UringDisk::file_system_space(&existing).map_or(0, |space| space.free_bytes);
    let mut findings = vec![file_system(root, &directory, &existing, space)];
    if let Ok(device) = existing.metadata().map(|about| about.dev()) {
        findings.push(scheduler(root, rustix::fs::major(device), rustix::fs::minor(device)));
    }
    let probe = Probe::create(&existing);
    findings.push(match &probe {
        Ok(_) => Finding::ok("direct I/O", "works"),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Finding::fail(
            "direct I/O",
            format!("this user cannot write to {}", existing.display()),
            format!("install -d -o {} {}", rustix::process::geteuid().as_raw(), quoted(&directory)),
        ),
        Err(error) => Finding::fail("direct I/O", format!("fails in {}: {error}", existing.display()), ELSEWHERE),
    });
    if let Some(probe) = probe.ok().filter(|_| measure) {
        let speeds = speeds(&probe, MEASURED_BYTES.min(space / 4));
        findings.extend(speeds.unwrap_or_else(|error| vec![Finding::fail("disk speed", error, ELSEWHERE)]));
    }
    findings
}

pub(super) fn file_system(root: &Path, directory: &Path, existing: &Path, free_bytes: u64) -> Finding {
    let (check, mounts) = ("file system", mounts(root));
    let holders = mounts.iter().filter(|mount| existing.starts_with(&mount.point));
    let Some(mount) = holders.max_by_key(|mount| mount.point.as_os_str().len()) else {
        return Finding::ok(check, format!("that of {} cannot be seen", directory.display()));
    };
    let found = format!("{} is on {}, with {} free", directory.display(), mount.kind, size(free_bytes as i64));
    let has = |option: &str| mount.options.iter().any(|given| given == option);
    let warn = |reason: &str, fix: &str| Finding::warn(check, format!("{found}: {reason}"), fix);
    match mount.kind.as_str() {
        "tmpfs" | "ramfs" => warn("records would not survive a reboot", ELSEWHERE),
        "overlay" => warn("records would go with the container", "docker run --volume spool:/var/lib/spool ..."),
        "ext4" if has("nobarrier") || has("barrier=0") => warn(
            "without barriers a sync is not durable",
            &format!("mount -o remount,barrier {}", quoted(&mount.point)),
        ),
        "ext4" if has("data=journal") => warn("data=journal turns direct I/O off", ELSEWHERE),
        "ext4" | "xfs" if free_bytes < LOW_FREE_BYTES => warn("appends would soon be refused", ELSEWHERE),
        "ext4" | "xfs" => Finding::ok(check, found),
        _ => warn("Spool's writes are designed for ext4 and XFS", ELSEWHERE),
    }
}

pub(super) fn scheduler(root: &Path, major: u32, minor: u32) -> Finding {
    // A partition has its queue in the disk above it.
    let queues = ["queue", "../queue"].map(|queue| format!("/sys/dev/block/{major}:{minor}/{queue}"));
    let Some((queue, choices)) =
        queues.iter().find_map(|queue| Some((queue, read(root, format!("{queue}/scheduler"))?)))
    else {
        return Finding::ok("disk scheduler", "no block device can be seen");
    };
    let current = choices.split(['[', ']']).nth(1).unwrap_or(&choices);
    let spins = read(root, format!("{queue}/rotational")).is_some_and(|flag| flag == "1");
    let best = if spins { "mq-deadline" } else { "none" };
    if current == "none" || current == best {
        return Finding::ok("disk scheduler", current);
    }
    let file = format!("{queue}/scheduler");
    let real = below(root, Path::new(&file)).canonicalize().unwrap_or_else(|_| file.into());
    let found = format!("{current} holds requests back, and this disk needs no such help");
    Finding::warn("disk scheduler", found, format!("echo {best} > {}", quoted(&real)))
}

fn speeds(probe: &Probe, max_bytes: u64) -> std::io::Result<Vec<Finding>> {
    let (bandwidth, times) = (probe.bandwidth(max_bytes)?, probe.sync_times()?);
    let (median, worst) = (times[times.len() / 2], times[times.len() - 1]);
    let graded = |check, is_slow, found: String| match is_slow {
        true => Finding::warn(check, found, ELSEWHERE),
        false => Finding::ok(check, found),
    };
    let latency = format!("median {median:.2?}, worst {worst:.2?} of {} durable 4 KiB writes", times.len());
    let speed = format!("{}/s in durable 4 MiB writes, one at a time", size(bandwidth as i64));
    Ok(vec![
        graded("sync latency", median > SLOW_SYNC, latency),
        graded("bandwidth", bandwidth < SLOW_BYTES_PER_SECOND, speed),
    ])
}
