"""The command line of benches/upgrade, and the course of a rolling upgrade."""

import argparse
import os
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from comparison import build
from comparison.brokers import Server, Topic, spool_command
from comparison.cli import binaries
from comparison.cluster import IDS, Cluster, loopback, node_settings
from comparison.system import BenchError, exit_status, output_of, say, wait_until

from . import harness

LAST_RELEASE = "12cb513"
# How long the load runs on each mixture of versions.
STAGE_SECONDS = 2


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benches/upgrade",
        description="Upgrades three brokers one by one under load, on loopback, and checks that nothing is lost.",
        epilog="The exit status is 1 if the cluster failed, and 2 if the run could not be set up.",
    )
    add = parser.add_argument
    add("--from", dest="old", default=LAST_RELEASE, metavar="COMMIT", help="or a spool binary (default: %(default)s)")
    add("--rate", type=int, default=2000, help="records per second (default: %(default)s)")
    harness.add_directory_options(parser)
    return parser.parse_args(arguments)


class Upgrade:
    """Each node runs whichever binary its link names."""

    def __init__(self, old: Path, new: Path, probe: Path, directory: Path) -> None:
        self.old, self.new, self.directory = old, new, directory
        places, cores = loopback(), sorted(os.sched_getaffinity(0))

        def start(node: int) -> Server:
            data, settings = directory / f"broker-{node}", node_settings(node, places) | harness.SETTINGS
            self.link(node).symlink_to(old)
            command = spool_command(self.link(node), data, [cores[node % len(cores)]], settings)
            return Server(command, places[node][1], data, probe)

        self.cluster = Cluster(new, start)

    def close(self) -> None:
        self.cluster.close()

    def link(self, node: int) -> Path:
        return self.directory / f"spool-{node}"

    def restart(self, node: int, binary: Path, topic: Topic, *, kill: bool = False) -> None:
        version = "new" if binary == self.new else "old"
        say(f"Broker {node} is {'killed' if kill else 'stopped'}, and started in the {version} version")
        server = self.cluster.nodes[node]
        (server.kill if kill else server.stop)()
        self.link(node).unlink()
        self.link(node).symlink_to(binary)
        server.start_if_ended()
        self.cluster.wait_until_whole(topic, harness.RECOVERY_SECONDS)
        self.cluster.quorum()
        time.sleep(STAGE_SECONDS)

    def feature_level(self, node: int) -> int | None:
        level: int | None = self.cluster.status([node])["feature_level"]
        return level

    def roll(self, topic: Topic) -> None:
        controller = self.cluster.quorum()["leader"]
        first, last = (node for node in IDS if node != controller)
        self.restart(first, self.new, topic)
        level = self.feature_level(first)
        # Until every node has the new version, any can go back, even after a crash.
        self.restart(first, self.old, topic, kill=True)
        self.restart(first, self.new, topic, kill=True)
        self.restart(controller, self.new, topic)
        if self.feature_level(first) != level:
            raise BenchError(f"the feature level rose while broker {last} had the old version")
        self.restart(last, self.new, topic)
        wait_until(lambda: all(self.feature_level(node) != level for node in IDS), "a new feature level", interval=0.5)
        self.restart(self.cluster.quorum()["leader"], self.new, topic, kill=True)

    def run(self, bin_dir: Path, rate: int) -> list[str]:
        self.cluster.wait_until_whole()
        topic = self.cluster.create_topic("upgrade", harness.PARTITIONS, {"segment.bytes": str(1 << 20)})
        with harness.traffic(bin_dir, topic, self.directory, rate, 8 * harness.RECOVERY_SECONDS) as it:
            self.roll(topic)
            result = it.finish(timeout=3 * harness.RECOVERY_SECONDS)
        problems = harness.losses(result, self.cluster, topic)
        for server in self.cluster.nodes.values():
            server.stop()
            output_of([self.new, "log", "verify", server.directory], 600)
        return problems


def passes(options: argparse.Namespace) -> bool:
    bin_dir = binaries(options)
    old = Path(options.old).resolve() if Path(options.old).is_file() else build.earlier_spool(options.old)
    probe = build.probe(bin_dir)
    directory = harness.new_directory(options.data_dir, "upgrade")
    with closing(Upgrade(old, bin_dir / "spool", probe, directory)) as upgrade:
        problems = harness.problems_of(lambda: upgrade.run(bin_dir, options.rate))
    return harness.conclude(problems, directory)


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    return exit_status(lambda: passes(options))
