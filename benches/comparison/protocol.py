"""The few Kafka requests that setting up and timing a broker takes, each in its simplest version.

A tool would do for set-up, but starting one takes longer than the 200 ms in which a broker should be serving.
"""

import socket
import struct
from collections.abc import Mapping, Sequence
from typing import Any

from .system import BenchError

FETCH, LIST_OFFSETS, METADATA, CREATE_TOPICS, DELETE_TOPICS = 1, 2, 3, 19, 20
LATEST, EARLIEST = -1, -2
TIMEOUT_MS = 90_000


def string(text: str) -> bytes:
    return struct.pack(">h", len(text.encode())) + text.encode()


def array(items: Sequence[bytes]) -> bytes:
    return struct.pack(">i", len(items)) + b"".join(items)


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

    def enter_only_topic(self) -> None:
        """Skips the count of topics and the name of the first."""
        self.number("i")
        self.string()


class Client:
    """Talks to one broker on loopback, with a connection for each request."""

    def __init__(self, port: int) -> None:
        self.port = port

    def _call(self, api: int, version: int, body: bytes) -> Reply:
        request = struct.pack(">hhi", api, version, 0) + string("compare") + body
        address = ("127.0.0.1", self.port)
        with socket.create_connection(address, TIMEOUT_MS / 1000 + 5) as connection, connection.makefile("rb") as wire:
            connection.sendall(struct.pack(">i", len(request)) + request)
            header = wire.read(8)
            if len(header) < 8:
                raise ConnectionResetError("the broker closed the connection")
            return Reply(wire.read(Reply(header).number("i") - 4))

    def serves(self) -> bool:
        """Whether Metadata is answered, and lists a broker."""
        try:
            return self._call(METADATA, 1, array([])).number("i") > 0
        except ConnectionError:
            return False

    def create_topic(self, name: str, partitions: int, config: Mapping[str, str]) -> None:
        settings = array([string(key) + string(value) for key, value in config.items()])
        topic = string(name) + struct.pack(">ih", partitions, 1) + array([]) + settings
        reply = self._call(CREATE_TOPICS, 2, array([topic]) + struct.pack(">i?", TIMEOUT_MS, False))
        reply.number("i")
        reply.enter_only_topic()
        if error := reply.number("h"):
            raise BenchError(f"cannot create topic {name}: error {error}, {reply.string()}")

    def delete_topic(self, name: str) -> None:
        reply = self._call(DELETE_TOPICS, 1, array([string(name)]) + struct.pack(">i", TIMEOUT_MS))
        reply.number("i")
        reply.enter_only_topic()
        if error := reply.number("h"):
            raise BenchError(f"cannot delete topic {name}: error {error}")

    def offsets(self, name: str, partitions: int, which: int = LATEST) -> dict[int, int] | None:
        """Each partition's end or start, or None unless every one of them is being served."""
        topic = string(name) + array([struct.pack(">iq", index, which) for index in range(partitions)])
        try:
            reply = self._call(LIST_OFFSETS, 1, struct.pack(">i", -1) + array([topic]))
        except ConnectionError:
            return None
        reply.enter_only_topic()
        answers = [reply.take("ihqq") for _ in range(reply.number("i"))]
        offsets = {index: offset for index, error, _, offset in answers if error == 0}
        return offsets if len(offsets) == partitions else None

    def await_records(self, name: str, partitions: int) -> None:
        """One long poll of an empty topic, with the Java consumer's default wait of half a second."""
        topic = string(name) + array([struct.pack(">iqi", index, 0, 1 << 20) for index in range(partitions)])
        reply = self._call(FETCH, 4, struct.pack(">iiiib", -1, 500, 1, 50 << 20, 0) + array([topic]))
        reply.number("i")
        reply.enter_only_topic()
        if error := reply.take("iih")[2]:
            raise BenchError(f"cannot fetch from {name}: error {error}")
