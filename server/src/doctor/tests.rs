use spool_testkit::with_files;

use super::*;

fn fix(finding: Finding) -> String {
    assert_eq!(finding.grade == Grade::Ok, finding.fix.is_none());
    finding.fix.unwrap_or_default().split("  #").next().unwrap().to_owned()
}

#[test]
fn a_machine_that_shows_nothing_gets_no_advice() {
    let (root, settings) = (with_files(&[]), Settings::with_overrides(&[]));
    let (root, data) = (root.path(), Path::new("/data"));
    let findings = [
        cpu::governor(root, &[0]),
        cpu::quota(root, &[0]),
        network::interrupts(root, &[0]),
        network::buffers(root, &settings),
        disk::scheduler(root, 8, 0),
        disk::file_system(root, data, data, 0),
        process::memory(root, &settings.memory),
    ];
    assert_eq!(findings.map(fix), [""; 7]);
}

#[test]
fn only_the_brokers_cores_need_speed_and_quota() {
    let root = with_files(&[
        ("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor", "performance"),
        ("/sys/devices/system/cpu/cpu1/cpufreq/scaling_governor", "powersave"),
        ("/proc/self/cgroup", "0::/"),
        ("/proc/self/mountinfo", "1 2 0:3 / /cg rw - cgroup2 cgroup2 rw"),
        ("/cg/cpu.max", "150000 100000"),
    ]);
    let fixes = |cores| [cpu::governor(root.path(), cores), cpu::quota(root.path(), cores)].map(fix);
    assert_eq!(fixes(&[0, 0]), ["", ""]);
    let expected =
        ["cpupower --cpu 1 frequency-set --governor performance", "systemctl set-property spool CPUQuota=200%"];
    assert_eq!(fixes(&[0, 1]), expected);
}

#[test]
fn interrupts_go_to_spare_cores_or_else_are_spread() {
    let root = with_files(&[
        ("/sys/devices/system/cpu/online", "0-2"),
        ("/sys/class/net/eth0/device/msi_irqs/30", "msix"),
        ("/sys/class/net/eth0/device/msi_irqs/31", "msix"),
        ("/proc/irq/30/effective_affinity_list", "0"),
        ("/proc/irq/31/smp_affinity_list", "0"),
    ]);
    let moves = |a, b| format!("echo {a} > /proc/irq/30/smp_affinity_list; echo {b} > /proc/irq/31/smp_affinity_list");
    assert_eq!(fix(network::interrupts(root.path(), &[1, 2])), "");
    assert_eq!(fix(network::interrupts(root.path(), &[0, 1])), moves(2, 2));
    assert_eq!(fix(network::interrupts(root.path(), &[0, 1, 2])), moves(0, 1));
}

#[test]
fn buffers_are_judged_by_the_ceiling_that_applies() {
    let root = with_files(&[
        ("/proc/sys/net/ipv4/tcp_wmem", "4096\t16384\t65536"),
        ("/proc/sys/net/ipv4/tcp_rmem", "4096\t16384\t65536"),
        ("/proc/sys/net/core/rmem_max", "212992"),
        ("/proc/sys/net/core/somaxconn", "4096"),
    ]);
    let finding = network::buffers(root.path(), &Settings::with_overrides(&["socket.receive.buffer.bytes=1000000"]));
    assert_eq!(fix(finding), "sysctl -w net.ipv4.tcp_wmem='4096 16384 4194304' net.core.rmem_max='1000000'");
}

#[test]
fn an_ssd_needs_no_scheduler() {
    for (rotational, is_fine) in [("0", false), ("1", true)] {
        let root = with_files(&[
            ("/sys/dev/block/8:0/queue/scheduler", "none [mq-deadline] bfq"),
            ("/sys/dev/block/8:0/queue/rotational", rotational),
        ]);
        let fix = fix(disk::scheduler(root.path(), 8, 0));
        assert!(if is_fine { fix.is_empty() } else { fix.starts_with("echo none > ") }, "{fix}");
    }
}

#[test]
fn the_deepest_mount_is_judged_and_its_name_is_quoted() {
    let mounts = "1 0 8:1 / / rw - xfs /dev/a rw\n2 1 0:9 / /tmp rw - tmpfs tmpfs rw\n\
                  3 1 8:2 / /it's\\040$(x) rw - ext4 /dev/b rw,nobarrier";
    let root = with_files(&[("/proc/self/mountinfo", mounts)]);
    let judge = |path| disk::file_system(root.path(), Path::new(path), Path::new(path), 1 << 40);
    assert_eq!(fix(judge("/tmpx")), "");
    assert!(judge("/tmp/x").found.ends_with("would not survive a reboot"));
    assert_eq!(fix(judge("/it's $(x)/data")), r"mount -o remount,barrier '/it'\''s $(x)'");
}
