"""Compares replicas as a client can: each broker in turn leads every partition, and is read from end to end."""

from comparison.brokers import Topic
from comparison.cluster import Cluster
from comparison.probe import EARLIEST
from comparison.system import BenchError, wait_until

# A hash of each batch, by its base offset.
Log = dict[int, int]


def make_leader(cluster: Cluster, topic: Topic, node: int) -> None:
    probe = cluster.nodes[node].probe
    replicas = sorted(cluster.nodes, key=lambda other: other != node)

    def leads() -> bool:
        probe.prefer_replicas(topic.name, topic.partitions, replicas)
        return probe.offsets(topic.name, topic.partitions) is not None

    wait_until(leads, f"broker {node} to lead every partition", interval=0.25)


def logs_of(cluster: Cluster, topic: Topic, node: int) -> list[Log]:
    make_leader(cluster, topic, node)
    probe = cluster.nodes[node].probe
    starts, ends = probe.offsets(topic.name, topic.partitions, EARLIEST), probe.offsets(topic.name, topic.partitions)
    if starts is None or ends is None:
        raise BenchError(f"broker {node} stopped leading while it was read")
    return [probe.hash_batches(topic.name, index, starts[index], ends[index]) for index in range(topic.partitions)]


def first_difference(logs: list[Log]) -> int | None:
    """The offset at which the logs differ. Retention may have left each with another start offset."""
    start = max(min(log, default=0) for log in logs)
    offsets = sorted({offset for log in logs for offset in log if offset >= start})
    return next((offset for offset in offsets if len({log.get(offset) for log in logs}) > 1), None)


def compare(cluster: Cluster, topic: Topic) -> tuple[int, list[str]]:
    """How many batches were read, and what is wrong."""
    by_node = [logs_of(cluster, topic, node) for node in cluster.nodes]
    differences = ((index, first_difference(list(logs))) for index, logs in enumerate(zip(*by_node, strict=True)))
    problems = [
        f"the replicas of partition {index} differ at offset {at}" for index, at in differences if at is not None
    ]
    return sum(len(log) for logs in by_node for log in logs), problems
