//! The network's interrupts and buffers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use spool_config::Settings;
use spool_config::machine::{below, read};
use spool_text::output::{counted, joined};

use super::Finding;

/// Linux's usual ceiling for sending, which keeps 10 Gbit/s going over a round trip of 3 ms.
const TCP_BYTES: usize = 4 << 20;

pub(super) fn interrupts(root: &Path, cores: &[usize]) -> Finding {
    let ours: BTreeSet<_> = cores.iter().copied().collect();
    let spare = &core_list(&read(root, "/sys/devices/system/cpu/online").unwrap_or_default()) - &ours;
    let placed = network_interrupts(root);
    let moves = |irqs: Vec<&u32>, to: &BTreeSet<usize>| {
        let pairs = irqs.into_iter().zip(to.iter().cycle());
        let commands = pairs.map(|(irq, core)| format!("echo {core} > /proc/irq/{irq}/smp_affinity_list"));
        format!("{}  # irqbalance undoes this", joined(commands, "; "))
    };
    let disturbing: Vec<_> = placed.iter().filter(|(_, on)| !on.is_disjoint(&ours)).map(|(irq, _)| irq).collect();
    let taken: BTreeSet<_> = placed.values().flatten().collect();
    if placed.is_empty() {
        Finding::ok("IRQ placement", "no network card's interrupts can be seen")
    } else if !spare.is_empty() && !disturbing.is_empty() {
        let found = format!("the shards' cores take {}, and others are free", counted(disturbing.len(), "network IRQ"));
        Finding::warn("IRQ placement", found, moves(disturbing, &spare))
    } else if spare.is_empty() && ours.len() > 1 && placed.len() > 1 && taken.len() == 1 {
        let found = format!("one shard's core takes all {} network IRQs", placed.len());
        Finding::warn("IRQ placement", found, moves(placed.keys().collect(), &ours))
    } else {
        let found = format!("{} on {}", counted(placed.len(), "network IRQ"), counted(taken.len(), "core"));
        Finding::ok("IRQ placement", found)
    }
}

/// The network cards' interrupts, each with its cores. NVMe and virtio disks are left out: theirs cannot be moved.
fn network_interrupts(root: &Path) -> BTreeMap<u32, BTreeSet<usize>> {
    let entries = |directory: &Path| directory.read_dir().into_iter().flatten().flatten();
    let cards = entries(&below(root, Path::new("/sys/class/net")));
    // A virtio card's interrupts belong to the PCI device above it.
    let directories = cards.flat_map(|card| {
        ["device/msi_irqs", "device/../msi_irqs"]
            .map(|path| card.path().join(path))
            .into_iter()
            .find(|directory| directory.exists())
    });
    let irqs =
        directories.flat_map(|directory| entries(&directory)).filter_map(|irq| irq.file_name().to_str()?.parse().ok());
    let cores = |irq: u32| {
        let file = |name| read(root, format!("/proc/irq/{irq}/{name}")).filter(|list| !list.is_empty());
        Some((irq, core_list(&file("effective_affinity_list").or_else(|| file("smp_affinity_list"))?)))
    };
    irqs.filter_map(cores).collect()
}

fn core_list(text: &str) -> BTreeSet<usize> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    text.split(',').filter_map(range).flatten().collect()
}

pub(super) fn buffers(root: &Path, settings: &Settings) -> Finding {
    // A size in the settings switches the kernel's own tuning off, and has another ceiling.
    let ceiling = |asked: Option<usize>, fixed, tuned| asked.map_or((tuned, TCP_BYTES), |bytes| (fixed, bytes));
    let wanted = [
        ceiling(settings.socket_send_buffer_bytes, "net.core.wmem_max", "net.ipv4.tcp_wmem"),
        ceiling(settings.socket_receive_buffer_bytes, "net.core.rmem_max", "net.ipv4.tcp_rmem"),
        ("net.core.somaxconn", settings.socket_listen_backlog as usize),
    ];
    let (mut seen, mut low, mut fixes) = (Vec::new(), Vec::new(), Vec::new());
    for (name, least) in wanted {
        let text = read(root, format!("/proc/sys/{}", name.replace('.', "/"))).unwrap_or_default();
        let mut numbers: Vec<usize> = text.split_whitespace().filter_map(|number| number.parse().ok()).collect();
        let Some(most) = numbers.pop() else { continue };
        seen.push(format!("{name} {most}"));
        if most < least {
            low.push(format!("{name} allows {most}, less than {least}"));
            fixes.push(format!("{name}='{}'", joined(numbers.into_iter().chain([least]), " ")));
        }
    }
    match (seen.is_empty(), fixes.is_empty()) {
        (true, _) => Finding::ok("socket buffers", "their limits cannot be seen"),
        (false, true) => Finding::ok("socket buffers", seen.join(", ")),
        (false, false) => Finding::warn("socket buffers", low.join("; "), format!("sysctl -w {}", fixes.join(" "))),
    }
}
