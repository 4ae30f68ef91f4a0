"""The command line of benches/faults, and the course of a run."""

import argparse
import math
import os
import random
import shutil
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from comparison import build, load
from comparison.brokers import Server, Topic, spool_command
from comparison.cli import binaries, positive
from comparison.cluster import IDS, Cluster, node_settings
from comparison.system import BenchError, exit_status, require, say
from comparison.tools import FAULTS

from . import faults, replicas, report, trend
from .network import Network, host
from .trend import Sample

PARTITIONS = 6
PORT, QUORUM_PORT = 9092, 9093
# The short form shortens the timeouts, so that a fault of a few seconds outlasts them.
SHORT_SETTINGS = {"broker.session.timeout.ms": "2500", "replica.lag.time.max.ms": "2500"}
SETTINGS = {
    "group.initial.rebalance.delay.ms": "0",
    "leader.imbalance.check.interval.seconds": "2",
    "log.retention.check.interval.ms": "1000",
    "offsets.topic.num.partitions": "3",
}
# Retention keeps this much of the load, so that a reader can sit out any fault.
RETAINED_SECONDS = 120
RECOVERY_SECONDS = 120

EXAMPLES = """examples:
  benches/faults                 each kind of fault once, in about a minute
  benches/faults --minutes 30    a soak: retention on, and a random fault each minute

The exit status is 1 if the cluster failed, and 2 if the run could not be set up."""


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benches/faults",
        description="Kills, pauses and cuts off three brokers under load, in network namespaces of its own.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--minutes", type=positive, help="soak for this long, with the brokers' default timeouts")
    add(
        "--interval", type=positive, default=60.0, metavar="SECONDS", help="from fault to fault in a soak (default: 60)"
    )
    add("--hold", type=positive, metavar="SECONDS", help="how long a fault lasts (default: 5, or 15 in a soak)")
    add("--rate", type=positive, help="records per second (default: 2000, or 20000 in a soak)")
    add("--seed", type=int, default=1, help="chooses the faults and their victims (default: 1)")
    add("--data-dir", type=Path, default=build.TARGET, metavar="DIR", help="on a disk (default: target/)")
    add("--bin-dir", type=Path, metavar="DIR", help="use the spool and loadgen there instead of building them")
    add("--report", type=Path, metavar="FILE", help="also write the verdict and the figures there, as Markdown")
    options = parser.parse_args(arguments)
    if options.report and (options.report.is_dir() or not os.access(options.report.parent, os.W_OK)):
        parser.error(f"--report: cannot write {options.report}")
    options.hold = options.hold or (15 if options.minutes else 5)
    options.rate = math.ceil(options.rate or (20_000 if options.minutes else 2_000))
    return options


def start(options: argparse.Namespace, spool: Path, network: Network, folder: Path) -> Cluster:
    places = {node: (host(node), PORT, QUORUM_PORT) for node in IDS}
    cores = sorted(os.sched_getaffinity(0))

    def start_node(node: int) -> Server:
        network.add(node)
        settings = node_settings(node, places) | SETTINGS | ({} if options.minutes else SHORT_SETTINGS)
        data = folder / f"broker-{node}"
        command = spool_command(spool, data, [cores[(node - 1) % len(cores)]], settings)
        return Server([*network.within(node), *command], PORT, data, host=host(node))

    return Cluster(spool, start_node)


def torment(
    options: argparse.Namespace, cluster: Cluster, network: Network, topic: Topic, it: load.Load
) -> list[Sample]:
    chance, started, samples = random.Random(options.seed), time.monotonic(), []
    steps = (faults.endless if options.minutes else faults.each_once)(chance)
    for number, (fault, hits_controller) in enumerate(steps, 1):
        quiet = started + number * options.interval - time.monotonic() if options.minutes else 0
        time.sleep(max(quiet, 1))
        it.check_running()
        samples.append(Sample.of(cluster))
        if options.minutes and time.monotonic() - started >= options.minutes * 60:
            break
        controller = cluster.quorum()["leader"]
        victim = controller if hits_controller else chance.choice([node for node in IDS if node != controller])
        role = ", the controller," if hits_controller else ""
        say(f"[{time.monotonic() - started:4.0f} s] Broker {victim}{role} {fault.value}")
        samples[-1] = replace(samples[-1], fault=f"Broker {victim}{role} {fault.value}")
        fault.inflict(victim, cluster, network)
        time.sleep(options.hold)
        fault.lift(victim, cluster, network)
        cluster.wait_until_whole(topic, RECOVERY_SECONDS)
    return samples


def run(
    options: argparse.Namespace, bin_dir: Path, cluster: Cluster, network: Network, folder: Path, findings: list[str]
) -> list[str]:
    """Returns what went wrong. The figures are printed and added to `findings`, which outlasts an error."""

    def tell(finding: str) -> None:
        print(finding, end="\n\n")
        findings.append(finding)

    retained = max(options.rate * 150 * RETAINED_SECONDS // PARTITIONS, 4 << 20)
    retention = {"retention.bytes": str(retained), "segment.bytes": str(retained // 4)}
    cluster.wait_until_whole()
    topic = cluster.create_topic("faults", PARTITIONS, retention if options.minutes else {})
    longest = (options.minutes or 0) * 60 + options.interval + 8 * (options.hold + RECOVERY_SECONDS)
    flags = ["--rate", str(options.rate), "--duration", str(longest), "--timeout", str(options.hold + RECOVERY_SECONDS)]
    flags += ["--keys", "uniform", "--producers", "2", "--linger", "5ms", "--group", "faults"]
    with load.running(bin_dir / "loadgen", [max(os.sched_getaffinity(0))], topic, flags, folder) as it:
        samples = torment(options, cluster, network, topic, it)
        result = it.finish(timeout=3 * RECOVERY_SECONDS)

    if options.minutes:
        samples = [sample.with_latency(result, options.interval / 3) for sample in samples]
        tell(trend.describe(samples))
    counts = ", ".join(f"{result[count]:,} {count}" for count in ("acked", *FAULTS))
    tell(f"Records: {counts}. Writers paused for at most {result['longest_pause_us'] / 1e6:.1f} s.")
    problems = [f"{result[count]:,} records were {count}" for count in FAULTS if result[count]]
    problems += [note for note in result["notes"] if "gave up" in note or "could not be checked a" in note]
    if not result["acked"] or result["interrupted"]:
        problems.append("loadgen was interrupted, or nothing was acknowledged")
    if result["group"]["final_lag"]:
        problems.append(f"the group's offsets ended {result['group']['final_lag']:,} records behind")
    cluster.wait_until_whole(topic, RECOVERY_SECONDS)
    batches, differences = replicas.compare(cluster, topic)
    tell(f"Replicas: {batches:,} batches read from the three brokers, {len(differences)} partitions differ.")
    cluster.check_alive()
    return problems + differences + (trend.growth(samples) if options.minutes else [])


def passes(options: argparse.Namespace) -> bool:
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    require({"nft": "nftables", "ip": "iproute2", "nsenter": "util-linux", "setpriv": "util-linux"})
    bin_dir = binaries(options)
    options.data_dir.mkdir(parents=True, exist_ok=True)
    findings: list[str] = []
    with closing(Network()) as network:
        folder = Path(tempfile.mkdtemp(prefix="faults-", dir=options.data_dir.resolve()))
        with closing(start(options, bin_dir / "spool", network, folder)) as cluster:
            try:
                problems = run(options, bin_dir, cluster, network, folder, findings)
            except (BenchError, OSError) as error:
                problems = [str(error)]
    if options.report:
        options.report.write_text(report.render(options, bin_dir, findings, problems))
    if problems:
        print(*(f"FAILED: {problem}" for problem in problems), f"The logs are in {folder}", sep="\n")
    else:
        shutil.rmtree(folder)
        print("Passed.")
    return not problems


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    return exit_status(lambda: passes(options))
