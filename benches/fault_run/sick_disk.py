"""The command line of benches/sick-disk, and the course of a run."""

import argparse
import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path

from comparison import build
from comparison.brokers import Server, Topic, free_ports, spool_command
from comparison.cli import binaries
from comparison.cluster import IDS, Cluster, loopback, node_settings
from comparison.system import BenchError, exit_status, require, say, wait_until

from . import harness
from .volume import Volume, leave_the_machines_mounts

BUSY_SECONDS = 12
# What happens to the volume, how that is said, and whether its broker is the controller.
FAULTS = (
    (Volume.frozen, "is frozen", False),
    (Volume.frozen, "is frozen", True),
    (Volume.full, "is full", True),
    (Volume.out_of_inodes, "has no inodes left", False),
)


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="sudo benches/sick-disk",
        description="Freezes, fills and overworks the disk of one broker in three, in a mount namespace of its own.",
        epilog="The exit status is 1 if the cluster failed, and 2 if the run could not be set up.",
    )
    add = parser.add_argument
    add("--rate", type=int, default=2000, help="records per second (default: %(default)s)")
    add("--within", type=float, default=10, metavar="SECONDS", help="to leave every ISR (default: %(default)s)")
    harness.add_directory_options(parser)
    return parser.parse_args(arguments)


class Run:
    def __init__(self, spool: Path, probe: Path, directory: Path, stack: ExitStack) -> None:
        self.volumes = {node: stack.enter_context(closing(Volume(directory / f"broker-{node}"))) for node in IDS}
        self.http_ports = dict(zip(IDS, free_ports(len(IDS)), strict=True))
        places, cores = loopback(), sorted(os.sched_getaffinity(0))

        def start(node: int) -> Server:
            settings = node_settings(node, places) | harness.SETTINGS
            settings["spool.http"] = f"127.0.0.1:{self.http_ports[node]}"
            path = self.volumes[node].path
            return Server(spool_command(spool, path / "data", cores[:2], settings), places[node][1], path, probe)

        self.cluster = stack.enter_context(closing(Cluster(spool, start)))

    def is_healthy(self, node: int) -> bool:
        with closing(HTTPConnection("127.0.0.1", self.http_ports[node], timeout=30)) as connection:
            connection.request("GET", "/healthz")
            return connection.getresponse().status == 200

    def places_in_isrs(self, node: int, topic: Topic) -> int:
        """As another broker sees it."""
        witness = self.cluster.nodes[node % len(IDS) + 1]
        return sum(node in partition.isr for partition in witness.probe.metadata(topic.name)[1])

    def seconds_to_leave(self, node: int, topic: Topic) -> float:
        started = time.monotonic()
        wait_until(lambda: self.places_in_isrs(node, topic) == 0, f"broker {node} to leave every ISR")
        seconds = time.monotonic() - started
        time.sleep(2)
        self.cluster.check_alive()
        if self.is_healthy(node) or self.places_in_isrs(node, topic):
            raise BenchError(f"broker {node} passes for healthy")
        return seconds

    def inject_faults(self, topic: Topic, within: float) -> list[str]:
        problems = []
        for fault, words, hits_controller in FAULTS:
            controller = self.cluster.quorum()["leader"]
            victim = controller if hits_controller else controller % len(IDS) + 1
            event = f"The disk of broker {victim}{', the controller,' if hits_controller else ''} {words}"
            with fault(self.volumes[victim]):
                seconds = self.seconds_to_leave(victim, topic)
            say(f"{event}: it left every ISR after {seconds:.1f} s")
            problems += [f"{event}, and it took {seconds:.1f} s to leave"] if seconds > within else []
            self.cluster.wait_until_whole(topic, harness.RECOVERY_SECONDS)
        with self.volumes[1].busy():
            end = time.monotonic() + BUSY_SECONDS
            while time.monotonic() < end:
                if not self.is_healthy(1) or self.places_in_isrs(1, topic) < topic.partitions:
                    return [*problems, "a disk that was only busy was taken for sick"]
                time.sleep(0.1)
        say("The disk of broker 1 is busy: it stayed in every ISR")
        return problems

    def run(self, options: argparse.Namespace, bin_dir: Path, directory: Path) -> list[str]:
        self.cluster.wait_until_whole()
        topic = self.cluster.create_topic("sick-disk", harness.PARTITIONS, {})
        with harness.traffic(bin_dir, topic, directory, options.rate, 6 * harness.RECOVERY_SECONDS) as it:
            problems = self.inject_faults(topic, options.within)
            result = it.finish(timeout=3 * harness.RECOVERY_SECONDS)
        return problems + harness.losses(result, self.cluster, topic)


def passes(options: argparse.Namespace) -> bool:
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    require({"mkfs.ext4": "e2fsprogs", "fsfreeze": "util-linux"})
    bin_dir = binaries(options)
    probe = build.probe(bin_dir)
    leave_the_machines_mounts()
    directory = harness.new_directory(options.data_dir, "sick-disk")
    with ExitStack() as stack:
        run = Run(bin_dir / "spool", probe, directory, stack)
        problems = harness.problems_of(lambda: run.run(options, bin_dir, directory))
    return harness.conclude(problems, directory)


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    return exit_status(lambda: passes(options))
