"""The few Kafka requests that setting up and timing a broker takes, each in its simplest version.

A tool would do for set-up, but starting one takes longer than the 200 ms in which a broker should be serving.
"""

import socket
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .system import BenchError

FETCH, LIST_OFFSETS, METADATA, CREATE_TOPICS, DELETE_TOPICS = 1, 2, 3, 19, 20
LATEST, EARLIEST = -1, -2
TIMEOUT_MS = 90_000


def string(text: str) -> bytes:
    return struct.pack(">h", len(text.encode())) + text.encode()


def array(items: Sequence[bytes]) -> bytes:
    return struct.pack(">i", len(items)) + b"".join(items)


@dataclass(frozen=True)
class Partition:
    leader: int
    epoch: int
    replicas: tuple[int, ...]
    isr: tuple[int, ...]


class Reply:
    """A cursor over a response's body."""

    def __init__(self, body: bytes) -> None:
        self._body = body
        self._position = 0

    def take(self, layout: str) -> tuple[Any, ...]:
        try:
            values = struct.unpack_from(">" + layout, self._body, self._position)
        except struct.error:
            raise BenchError("the broker's response is cut short") from None
        self._position += struct.calcsize(">" + layout)
        return values

    def number(self, layout: str) -> int:
        return int(self.take(layout)[0])

    def string(self) -> str:
        return bytes(self.take(f"{max(self.number('h'), 0)}s")[0]).decode(errors="replace")

    def numbers(self) -> tuple[int, ...]:
        return self.take(f"{max(self.number('i'), 0)}i")

    def enter_only_topic(self) -> None:
        """Skips the count of topics and the name of the first."""
        self.number("i")
        self.string()


class Client:
    """Talks to one broker, with a connection for each request."""

    def __init__(self, port: int, host: str) -> None:
        self._address = (host, port)

    def call(self, api: int, version: int, body: bytes) -> Reply:
        request = struct.pack(">hhi", api, version, 0) + string("compare") + body
        connection = socket.create_connection(self._address, TIMEOUT_MS / 1000 + 5)
        with connection, connection.makefile("rb") as wire:
            connection.sendall(struct.pack(">i", len(request)) + request)
            header = wire.read(8)
            if len(header) < 8:
                raise ConnectionResetError("the broker closed the connection")
            return Reply(wire.read(Reply(header).number("i") - 4))

    def serves(self) -> bool:
        """Whether Metadata is answered, and lists a broker."""
        try:
            return self.call(METADATA, 1, array([])).number("i") > 0
        except ConnectionError:
            return False

    def metadata(self, topic: str | None) -> tuple[set[int], list[Partition]]:
        """The brokers that are up, and the topic's partitions in order."""
        reply = self.call(METADATA, 7, array([string(topic)] if topic else []) + b"\0")
        reply.number("i")
        brokers = [
            (reply.number("i"), reply.string(), reply.take("i"), reply.string()) for _ in range(reply.number("i"))
        ]
        reply.string()
        partitions = {}
        for _ in range(reply.take("ii")[1]):
            reply.number("h")
            reply.string()
            for _ in range(reply.take("?i")[1]):
                _, index, leader, epoch = reply.take("hiii")
                partitions[index] = Partition(leader, epoch, reply.numbers(), reply.numbers())
                reply.numbers()
        return {broker[0] for broker in brokers}, [partitions[index] for index in sorted(partitions)]

    def create_topic(self, name: str, partitions: int, config: Mapping[str, str], replicas: int = 1) -> None:
        settings = array([string(key) + string(value) for key, value in config.items()])
        topic = string(name) + struct.pack(">ih", partitions, replicas) + array([]) + settings
        reply = self.call(CREATE_TOPICS, 2, array([topic]) + struct.pack(">i?", TIMEOUT_MS, False))
        reply.number("i")
        reply.enter_only_topic()
        if error := reply.number("h"):
            raise BenchError(f"cannot create topic {name}: error {error}, {reply.string()}")

    def delete_topic(self, name: str) -> None:
        reply = self.call(DELETE_TOPICS, 1, array([string(name)]) + struct.pack(">i", TIMEOUT_MS))
        reply.number("i")
        reply.enter_only_topic()
        if error := reply.number("h"):
            raise BenchError(f"cannot delete topic {name}: error {error}")

    def offsets(self, name: str, partitions: int, which: int = LATEST) -> dict[int, int] | None:
        """Each partition's end or start, or None unless every one of them is being served."""
        offsets = self.served_offsets(name, partitions, which)
        return offsets if len(offsets) == partitions else None

    def served_offsets(self, name: str, partitions: int, which: int = LATEST) -> dict[int, int]:
        """The end or start of each partition that this broker serves."""
        topic = string(name) + array([struct.pack(">iq", index, which) for index in range(partitions)])
        try:
            reply = self.call(LIST_OFFSETS, 1, struct.pack(">i", -1) + array([topic]))
        except ConnectionError:
            return {}
        reply.enter_only_topic()
        answers = [reply.take("ihqq") for _ in range(reply.number("i"))]
        return {index: offset for index, error, _, offset in answers if error == 0}

    def await_records(self, name: str, partitions: int) -> None:
        """One long poll of an empty topic, with the Java consumer's default wait of half a second."""
        topic = string(name) + array([struct.pack(">iqi", index, 0, 1 << 20) for index in range(partitions)])
        reply = self.call(FETCH, 4, struct.pack(">iiiib", -1, 500, 1, 50 << 20, 0) + array([topic]))
        reply.number("i")
        reply.enter_only_topic()
        if error := reply.take("iih")[2]:
            raise BenchError(f"cannot fetch from {name}: error {error}")
