//! Plans from made-up runs: a million 100-byte records cost 0.4 CPU seconds, and each takes 110 bytes.

use super::sizing::Resource;
use super::*;
use crate::analysis::fixtures::{self, run};
use crate::result::RunResult;

/// Plans with no headroom, a second's retention and a fast disk, unless `flags` say otherwise.
fn try_plan(results: &[RunResult], flags: &str) -> anyhow::Result<Answer> {
    let directory = tempfile::tempdir().unwrap();
    let save = |(n, result)| fixtures::save(directory.path(), &format!("{n}.json"), result);
    let files: Vec<_> = results.iter().enumerate().map(save).collect();
    let flags = flags.replace("LAST", files.last().unwrap());
    let mut arguments: Vec<_> = files.iter().map(String::as_str).chain(flags.split(' ')).collect();
    for default in [["--headroom", "0"], ["--retention", "1s"], ["--disk-bandwidth", "100GB"]] {
        if !flags.contains(default[0]) {
            arguments.extend(default);
        }
    }
    let args: PlanArgs = fixtures::parse(&arguments);
    let answer = args.answer()?;
    assert!(text::describe(&args.target, &answer).contains("limiting"));
    Ok(answer)
}

fn plan(results: &[RunResult], flags: &str) -> Plan {
    try_plan(results, flags).unwrap().plan
}

fn with_cpu(flags: &str, seconds_per_million: f64) -> RunResult {
    let mut result = run(flags, 1_000);
    result.broker.as_mut().unwrap().cpu_seconds_per_million_records = seconds_per_million;
    result
}

#[track_caller]
fn assert_near(actual: f64, expected: f64) {
    assert!((actual / expected - 1.0).abs() < 1e-6, "{actual} is not {expected}");
}

#[test]
fn a_rate_between_two_runs_is_interpolated_and_not_marked() {
    let plan = plan(&[with_cpu("--rate 500k", 0.6), with_cpu("--rate 1.5M", 0.4)], "--rate 1M");
    assert_near(plan.predicted.cpu_cores, 0.45);
    assert_near(plan.predicted.disk_write_bytes_per_second, 110e6);
    assert_eq!((plan.brokers, plan.cores_per_broker, plan.partitions), (1, 1, 16));
    assert!(plan.extrapolated.is_empty(), "{:?}", plan.extrapolated);
}

#[test]
fn each_resource_can_set_the_number_of_brokers() {
    for (flags, resource, brokers) in [
        ("--rate 10M --cores 1 --network 100", Resource::Cores, 4),
        ("--rate 10M --cores 1 --network 100 --headroom 50%", Resource::Cores, 8),
        ("--rate 10M --memory 210MiB --network 100", Resource::Memory, 2),
        ("--rate 1M --retention 1d --disk-space 1TB", Resource::DiskSpace, 10),
        ("--rate 1M --disk-bandwidth 50MB", Resource::DiskBandwidth, 3),
        ("--rate 1M --network 0.5 --readers 0", Resource::NetworkIn, 2),
        ("--rate 1M --network 1 --readers 5", Resource::NetworkOut, 5),
    ] {
        let plan = plan(&[run("--rate 1M", 1_000)], flags);
        assert_eq!((plan.limiting_resource, plan.brokers), (resource, brokers), "{flags}");
    }
}

#[test]
fn replicas_multiply_storage_and_traffic() {
    let plan = plan(&[run("--rate 1M", 1_000)], "--rate 1M --replication-factor 3 --readers 2 --consumers 20");
    let need = |resource| plan.needs.iter().find(|need| need.resource == resource).unwrap().cluster;
    assert_near(need(Resource::DiskSpace), 330e6);
    assert_near(need(Resource::NetworkOut), 440e6);
    assert_near(plan.predicted.cpu_cores, 0.2 * 7.0);
    assert_eq!((plan.brokers, plan.brokers_set_by_replication, plan.partitions), (3, true, 21));
    assert!(plan.extrapolated.iter().any(|step| step.starts_with("Replication")));
}

#[test]
fn a_replicated_cluster_is_sized_for_one_broker_down() {
    let runs = [run("--rate 1M", 1_000)];
    let need = |plan: &Plan, resource| plan.needs.iter().find(|need| need.resource == resource).unwrap().per_broker;
    // Two brokers send all that three did, but there is nowhere to move the third replica to.
    let small = plan(&runs, "--rate 1M --replication-factor 3");
    assert_near(need(&small, Resource::NetworkOut), 165e6);
    assert_near(need(&small, Resource::DiskSpace), 110e6);
    assert_near(need(&small, Resource::Cores), 0.5);

    let brokers = |down| plan(&runs, &format!("--rate 1M --replication-factor 3 --disk-space 55MB{down}")).brokers;
    assert_eq!([" --brokers-down 0", "", " --brokers-down 2"].map(brokers), [6, 7, 8]);
}

#[test]
fn sizes_are_interpolated_between_runs_and_marked_beyond_them() {
    let runs = [with_cpu("--rate 1M", 0.4), with_cpu("--rate 200k --size 1100", 2.4)];
    let between = plan(&runs, "--rate 100k --size 600");
    assert_near(between.predicted.cpu_cores, 0.14);
    assert_near(between.predicted.disk_write_bytes_per_second, 61e6);
    assert!(!between.extrapolated.iter().any(|step| step.contains("size")));

    let beyond = plan(&runs, "--rate 100k --size 2200");
    assert_near(beyond.predicted.cpu_cores, 0.48);
    assert_near(beyond.predicted.disk_write_bytes_per_second, 221e6);
    assert!(beyond.extrapolated.iter().any(|step| step.contains("1100 bytes")));
}

#[test]
fn a_latency_target_caps_the_rate_per_core() {
    let runs = [run("--rate 500k", 1_000), run("--rate 2M", 90_000)];
    assert_eq!(plan(&runs, "--rate 2M").cores_per_broker, 1);
    assert_eq!(plan(&runs, "--rate 2M --p99 10ms").cores_per_broker, 4);
}

#[test]
fn runs_that_failed_or_describe_another_workload_are_left_out_by_name() {
    let missed = RunResult { rate_held: false, ..run("--rate 9M", 1) };
    let plan = plan(&[run("", 1), missed, run("--partitions 512", 1)], "--rate 100k");
    assert_eq!(plan.runs_used, 1);
    assert!(plan.notes[0].contains("rate not held") && plan.notes[1].contains("partitions"), "{:?}", plan.notes);
}

#[test]
fn a_prediction_is_checked_only_against_a_run_of_the_same_load() {
    let runs = [with_cpu("--rate 1M", 0.5)];
    assert_near(try_plan(&runs, "--rate 1M --check LAST").unwrap().measured.unwrap().cpu_cores, 0.5);
    assert!(try_plan(&runs, "--rate 2M --check LAST").is_err());

    let mut replicated = with_cpu("--rate 1M --replication-factor 3", 1.4);
    replicated.conditions.broker_count = 3;
    let mut runs = [runs[0].clone(), replicated];
    let flags = "--rate 1M --replication-factor 3 --check LAST";
    assert!(try_plan(&runs, flags).is_err(), "only one of its brokers was measured");
    runs[1].broker.as_mut().unwrap().processes = 3;
    let answer = try_plan(&runs, flags).unwrap();
    assert_near(answer.plan.predicted.cpu_cores, 1.5);
    assert_near(answer.measured.unwrap().cpu_cores, 1.4);
}

#[test]
fn a_check_against_another_number_of_brokers_is_noted() {
    let notes = |flags| plan(&[with_cpu("--rate 1M", 0.5)], flags).notes.join(" ");
    assert!(notes("--rate 1M --check LAST --disk-bandwidth 50MB").contains("3 in the plan and 1 in the real run"));
    assert!(!notes("--rate 1M --check LAST").contains("real run"));
}

#[test]
fn impossible_questions_are_refused() {
    for (result, flags, complaint) in [
        (RunResult { broker: None, ..run("", 1) }, "--rate 1M", "--broker-pid"),
        (run("", 1), "--rate 0", "--rate must be above zero"),
        (run("", 1), "--rate 1M --headroom 100%", "below 100%"),
        (run("", 1), "--rate 1M --brokers-down 1", "below --replication-factor"),
        (run("", 1), "--rate 1M --memory 1MiB", "--memory is less"),
        (run("", 1), "--rate 1e18", "check the units"),
    ] {
        let error = try_plan(&[result], flags).err().unwrap().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}
