"""Three brokers tier their data under load and kills, lose every disk, and are restored from the bucket."""

import json
import os
import random
import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from comparison import build, load
from comparison.brokers import Server, Topic, spool_command
from comparison.cluster import IDS, Cluster, loopback, node_settings
from comparison.probe import EARLIEST_LOCAL, LAST_TIERED, LATEST
from comparison.store import Json
from comparison.system import output_of, say, wait_until
from fault_run import harness
from fault_run.harness import PARTITIONS, RECOVERY_SECONDS
from fault_run.replicas import Log

from .seaweed import Store

BACKUP_SECONDS = 1
SETTINGS = {
    "spool.remote.object.bytes": str(1 << 20),
    "spool.remote.upload.interval.ms": "2000",
    "spool.remote.backup.interval.ms": str(1000 * BACKUP_SECONDS),
    "spool.remote.delete.delay.ms": "5000",
    "broker.session.timeout.ms": "4000",
}
TOPIC_CONFIG = {"remote.storage.enable": "true", "local.retention.ms": "2000", "segment.bytes": str(1 << 20)}


def start(bin_dir: Path, directory: Path, settings: Mapping[str, str]) -> Cluster:
    places, cores = loopback(), sorted(os.sched_getaffinity(0))
    directory.mkdir()

    def start_node(node: int) -> Server:
        data = directory / f"broker-{node}"
        command = spool_command(
            bin_dir / "spool", data, [cores[node % len(cores)]], {**node_settings(node, places), **settings}
        )
        return Server(command, places[node][1], data, build.probe(bin_dir))

    return Cluster(bin_dir / "spool", start_node)


def ask(bin_dir: Path, cluster: Cluster, *command: str) -> Json:
    addresses = ",".join(server.address for server in cluster.nodes.values())
    answer: Json = json.loads(output_of([bin_dir / "spool", *command, "--json", "--brokers", addresses], 300))
    return answer


def offsets(cluster: Cluster, name: str, which: int) -> dict[int, int]:
    found: dict[int, int] = {}

    def has_all() -> bool:
        for server in cluster.nodes.values():
            found.update(server.probe.served_offsets(name, PARTITIONS, which))
        return len(found) == PARTITIONS

    wait_until(has_all, "every partition to have a leader")
    return found


def logs(cluster: Cluster, name: str) -> list[Log]:
    """From offset 0 on."""
    ends, states = offsets(cluster, name, LATEST), cluster.nodes[1].probe.metadata(name)[1]
    return [cluster.nodes[it.leader].probe.hash_batches(name, nth, 0, ends[nth]) for nth, it in enumerate(states)]


def committed(bin_dir: Path, cluster: Cluster, topic: Topic) -> dict[int, int]:
    """The offsets of the load's group, which has the topic's name."""
    rows = ask(bin_dir, cluster, "group", "describe", topic.name)["partitions"]
    return {row["partition"]: row["committed_offset"] for row in rows}


def load_with_kills(bin_dir: Path, cluster: Cluster, topic: Topic, directory: Path, rate: int, kills: int) -> list[str]:
    chance = random.Random(1)
    with harness.traffic(bin_dir, topic, directory, rate, (kills + 1) * RECOVERY_SECONDS) as traffic:
        for number in range(kills):
            time.sleep(2 + 2 * chance.random())
            victim = cluster.nodes[IDS[number % len(IDS)]]
            say(f"Killing the broker at {victim.address}")
            victim.kill()
            time.sleep(2 * chance.random())
            victim.start_if_ended()
            cluster.wait_until_whole(topic, RECOVERY_SECONDS)
        result = traffic.finish(timeout=3 * RECOVERY_SECONDS)
    return harness.losses(result, cluster, topic)


def run(bin_dir: Path, store: Store, directory: Path, rate: int, kills: int) -> list[str]:
    """Returns what went wrong."""
    settings = harness.SETTINGS | SETTINGS | store.settings()
    with closing(start(bin_dir, directory / "lost", settings)) as cluster:
        cluster.wait_until_whole()
        topic = cluster.create_topic("orders", PARTITIONS, TOPIC_CONFIG)
        problems = load_with_kills(bin_dir, cluster, topic, directory, rate, kills)
        group, groups_safe_at = committed(bin_dir, cluster, topic), time.monotonic() + 10 * BACKUP_SECONDS
        if not all(offsets(cluster, topic.name, EARLIEST_LOCAL).values()):
            problems.append("a partition has deleted nothing from its disk")
        time.sleep(max(groups_safe_at - time.monotonic(), 0))
        # The end comes in the midst of writes, so the bucket lacks the last of them.
        flags = ["--rate", str(rate), "--duration", str(RECOVERY_SECONDS), "--consumers", "0"]
        with load.running(bin_dir / "loadgen", os.sched_getaffinity(0), topic, flags, directory):
            time.sleep(3)
            uploaded = offsets(cluster, topic.name, LAST_TIERED)
            before = logs(cluster, topic.name)
            say("Killing all brokers, and deleting their disks")
            cluster.close()

    with closing(start(bin_dir, directory / "restored", settings)) as cluster:
        cluster.wait_until_whole()
        began = time.monotonic()
        ask(bin_dir, cluster, "restore", "--take-over")
        seconds, after, ends = time.monotonic() - began, logs(cluster, topic.name), offsets(cluster, topic.name, LATEST)
        for partition, (old, new) in enumerate(zip(before, after, strict=True)):
            if wrong := [at for at in old if new.get(at) != old[at] and (at <= uploaded[partition] or at in new)]:
                problems.append(f"partition {partition} lacks or has changed the batch at offset {wrong[0]}")
        if (restored := committed(bin_dir, cluster, topic)) != group:
            problems.append(f"the group is at {restored}, and was at {group}")
        records, known = sum(ends.values()), sum(uploaded.values()) + PARTITIONS
        print(f"Restored in {seconds:.1f} s: {records:,} records, of which {known:,} were known to be uploaded.")
        print(f"The group is at {sum(restored.values()):,}.")
        overrides = [f"--override={key}={value}" for key, value in settings.items()]
        print(output_of([bin_dir / "spool", "remote", "verify", *overrides], 600))
        cluster.check_alive()
    return problems
