"""Compares replicas as a client can: each broker in turn leads every partition, and is read from end to end."""

import struct
import zlib

from comparison.brokers import Topic
from comparison.cluster import Cluster
from comparison.protocol import EARLIEST, FETCH, TIMEOUT_MS, Client, array, string
from comparison.system import BenchError, wait_until

ELECT_LEADERS, ALTER_PARTITION_REASSIGNMENTS = 43, 45
# In the flexible versions, this ends each structure.
NO_TAGS = b"\0"
BATCH_PREFIX = struct.Struct(">qi")

# A checksum of each batch, by its first offset.
Log = dict[int, int]


def short_count(count: int) -> bytes:
    """A length in the flexible encoding, where it fits one byte."""
    assert count < 127
    return bytes([count + 1])


def make_leader(cluster: Cluster, topic: Topic, node: int) -> None:
    client = cluster.nodes[node].client
    replicas = sorted(cluster.nodes, key=lambda other: other != node)
    order = short_count(len(replicas)) + struct.pack(f">{len(replicas)}i", *replicas) + NO_TAGS
    moves = short_count(topic.partitions) + b"".join(struct.pack(">i", n) + order for n in range(topic.partitions))
    topics = short_count(1) + short_count(len(topic.name)) + topic.name.encode() + moves + NO_TAGS
    timeout = struct.pack(">i", TIMEOUT_MS)

    def leads() -> bool:
        client.call(ALTER_PARTITION_REASSIGNMENTS, 0, NO_TAGS + timeout + topics + NO_TAGS)
        client.call(ELECT_LEADERS, 0, struct.pack(">i", -1) + timeout)
        return client.offsets(topic.name, topic.partitions) is not None

    wait_until(leads, f"broker {node} to lead every partition", interval=0.25)


def read(client: Client, topic: str, partition: int, offset: int, end: int) -> Log:
    log = {}
    while offset < end:
        wanted = string(topic) + array([struct.pack(">iqi", partition, offset, 8 << 20)])
        reply = client.call(FETCH, 4, struct.pack(">iiiib", -1, 0, 0, 8 << 20, 0) + array([wanted]))
        reply.number("i")
        reply.enter_only_topic()
        _, _, error, _, _, aborted = reply.take("iihqqi")
        reply.take(f"{max(aborted, 0) * 2}q")
        (records,), at, before = reply.take(f"{max(reply.number('i'), 0)}s"), 0, offset
        while at + BATCH_PREFIX.size <= len(records):
            base, length = BATCH_PREFIX.unpack_from(records, at)
            if (after := at + BATCH_PREFIX.size + length) > len(records):
                break
            log[base] = zlib.crc32(records[at:after])
            offset, at = base + struct.unpack_from(">i", records, at + 23)[0] + 1, after
        if error or offset == before:
            raise BenchError(f"cannot read partition {partition} at offset {offset}: error {error}")
    return log


def logs_of(cluster: Cluster, topic: Topic, node: int) -> list[Log]:
    make_leader(cluster, topic, node)
    client = cluster.nodes[node].client
    starts, ends = client.offsets(topic.name, topic.partitions, EARLIEST), client.offsets(topic.name, topic.partitions)
    if starts is None or ends is None:
        raise BenchError(f"broker {node} stopped leading while it was read")
    return [read(client, topic.name, index, starts[index], ends[index]) for index in range(topic.partitions)]


def first_difference(logs: list[Log]) -> int | None:
    """The offset at which the logs differ. Each broker's retention may have cut its own at another place."""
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
