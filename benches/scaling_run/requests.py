"""Requests for one partition, and connections that stay open."""

import socket
import struct

from comparison.brokers import Server
from comparison.protocol import FETCH, Reply, array, string
from comparison.system import BenchError


class Connection:
    def __init__(self, server: Server) -> None:
        host, port = server.address.split(":")
        self._socket = socket.create_connection((host, int(port)), timeout=90)

    def close(self) -> None:
        self._socket.close()

    def send(self, api: int, version: int, body: bytes) -> None:
        request = struct.pack(">hhi", api, version, 0) + string("scaling") + body
        self._socket.sendall(struct.pack(">i", len(request)) + request)

    def receive(self) -> Reply:
        return Reply(self._read(Reply(self._read(8)).number("i") - 4))

    def _read(self, count: int) -> bytes:
        parts = []
        while count > 0:
            parts.append(self._socket.recv(count))
            if not parts[-1]:
                raise ConnectionResetError("the broker closed the connection")
            count -= len(parts[-1])
        return b"".join(parts)

    def send_fetch(self, topic: str, offset: int, max_bytes: int, wait_ms: int = 0) -> None:
        wanted = string(topic) + array([struct.pack(">iqi", 0, offset, max_bytes)])
        self.send(FETCH, 4, struct.pack(">iiiib", -1, wait_ms, 1, max_bytes, 0) + array([wanted]))

    def receive_fetch(self) -> tuple[int, int]:
        """The offset that follows the records, and the greatest timestamp in their last batch."""
        reply = self.receive()
        reply.number("i")
        reply.enter_only_topic()
        _, _, error, _, _, _, left = reply.take("iihqqii")
        if error or left <= 0:
            raise BenchError(f"a fetch brought no records: error {error}")
        while left > 0:
            base, length, last_delta, timestamp = reply.take("qi11xi8xq")
            reply.take(f"{length - 31}x")
            left -= length + 12
        return base + last_delta + 1, timestamp
