"""Starts, pauses and stops the brokers that are measured."""

import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .protocol import Client
from .system import ROOT, BenchError, Command, core_list, last_words, pinned, wait_until

KAFKA_LAUNCHER = ROOT / "compat" / "kafka"

# None of these touches the data path. They let the JVM be paused, and free a deleted topic's disk space at once.
KAFKA_OVERRIDES = (
    "broker.session.timeout.ms=86400000",
    "log.initial.task.delay.ms=1000",
    "log.segment.delete.delay.ms=200",
)


def free_ports(count: int) -> list[int]:
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


class Server:
    """A broker's process. Its output goes to a file beside its data."""

    def __init__(self, command: Command, port: int, folder: Path, env: Mapping[str, str] | None = None) -> None:
        self.client = Client(port)
        self.address = f"127.0.0.1:{port}"
        self.folder = folder
        self._command = command
        self._env = {**os.environ, **(env or {})}
        self._log = folder.with_suffix(".log")
        self._process = self._spawn()

    def _spawn(self) -> subprocess.Popen[bytes]:
        self._spawned_at = time.monotonic()
        with self._log.open("wb") as log:
            return subprocess.Popen(self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self._env)

    @property
    def pid(self) -> int:
        return self._process.pid

    def check_alive(self) -> None:
        if (status := self._process.poll()) is not None:
            raise BenchError(f"the broker ended with status {status}: {last_words(self._log.read_text('latin-1'))}")

    def wait_until(self, ready: Callable[[], bool], what: str, interval: float = 0.05) -> float:
        """Returns the seconds from the process's start to the moment at which `ready` held."""

        def done() -> bool:
            self.check_alive()
            return ready()

        wait_until(done, what, interval=interval)
        return time.monotonic() - self._spawned_at

    def signal(self, number: signal.Signals) -> None:
        self._process.send_signal(number)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def kill_and_restart(self) -> None:
        self.kill()
        self._process = self._spawn()

    def remove(self) -> None:
        self.kill()
        # A file system that discards what it frees takes milliseconds over each of thousands of partitions.
        with ThreadPoolExecutor(32) as pool:
            for pattern in ("*/*/*/", "*/*/", "*/"):
                list(pool.map(partial(shutil.rmtree, ignore_errors=True), list(self.folder.glob(pattern))))
        shutil.rmtree(self.folder, ignore_errors=True)
        os.sync()


@dataclass(frozen=True)
class Topic:
    """A topic whose partitions are all being served."""

    server: Server
    name: str
    partitions: int

    @classmethod
    def create(cls, server: Server, name: str, partitions: int, config: Mapping[str, str]) -> "Topic":
        server.client.create_topic(name, partitions, config)
        server.wait_until(lambda: server.client.offsets(name, partitions) is not None, "the new topic")
        os.sync()
        return cls(server, name, partitions)


@contextmanager
def spool(binary: Path, folder: Path, cores: Collection[int], settings: Mapping[str, str]) -> Iterator[Server]:
    """A Spool that has just been started, on an empty data directory. It may not be serving yet."""
    (port,) = free_ports(1)
    command: Command = [binary, "serve", "--data-dir", folder, "--listen", f"127.0.0.1:{port}"]
    overrides = [f"--override={key}={value}" for key, value in settings.items()]
    server = Server(pinned(cores, [*command, "--cores", core_list(cores), *overrides]), port, folder)
    try:
        yield server
    except (BenchError, OSError):
        server.check_alive()  # A dead broker's last words say more than its client's.
        raise
    finally:
        server.remove()


class Kafka:
    """One JVM for the whole comparison, so that it is warmed only once. Between its turns it is paused."""

    def __init__(self, folder: Path, core: int, heap: str) -> None:
        port, controller_port = free_ports(2)
        command: list[str | Path] = [KAFKA_LAUNCHER, "serve", "--data-dir", folder, "--heap", heap]
        command += ["--port", str(port), "--controller-port", str(controller_port)]
        command += [word for override in KAFKA_OVERRIDES for word in ("--override", override)]
        flags = f"-XX:+AlwaysPreTouch {os.environ.get('KAFKA_JAVA_OPTS', '')}"
        self.server = Server(pinned([core], command), port, folder, {"KAFKA_JAVA_OPTS": flags})
        self.usable = False
        self._topics_made = 0

    def wait_for_start(self) -> None:
        self.server.wait_until(self.server.client.serves, "Kafka to start", interval=0.2)
        self.usable = True

    @contextmanager
    def turn(self, partitions: int, config: Mapping[str, str]) -> Iterator[Topic]:
        """A fresh topic on the running JVM. Afterwards its files are gone and nothing is left for the disk to write."""
        self.usable = False
        self._topics_made += 1
        self.server.signal(signal.SIGCONT)
        try:
            topic = Topic.create(self.server, f"bench{self._topics_made}", partitions, config)
            try:
                yield topic
            finally:
                # A run's figures stand even if the clean-up fails. The JVM is then replaced before the next.
                with suppress(BenchError, OSError):
                    self.server.client.delete_topic(topic.name)
                    logs = self.server.folder / "logs"
                    self.server.wait_until(lambda: not any(logs.glob("bench*")), "Kafka to delete its logs")
                    self.usable = True
        finally:
            self.server.signal(signal.SIGSTOP)
            os.sync()
