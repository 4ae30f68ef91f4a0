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

from .probe import Probe
from .system import ROOT, BenchError, Command, core_list, last_lines, pinned, wait_until
from .tls import Tls

KAFKA_LAUNCHER = ROOT / "compat" / "kafka"

# Neither touches the data path. One frees a deleted topic's disk space at once, and the other lets the JVM be paused.
PROMPT_DELETION = {"log.initial.task.delay.ms": "1000", "log.segment.delete.delay.ms": "200"}
LONG_SESSION = {"broker.session.timeout.ms": "86400000"}


def free_ports(count: int) -> list[int]:
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


class Server:
    """A broker's process. Its output goes to a file beside its data."""

    def __init__(
        self,
        command: Command,
        port: int,
        directory: Path,
        probe: Path,
        env: Mapping[str, str] | None = None,
        host: str = "127.0.0.1",
    ) -> None:
        self.address = f"{host}:{port}"
        self.probe = Probe(probe, self.address)
        # Where loadgen connects, and the flags that it needs there.
        self.load_address = self.address
        self.load_flags: Command = ()
        self.directory = directory
        self._command = command
        self._env = {**os.environ, **(env or {})}
        self._log = directory.with_suffix(".log")
        self._process = self._spawn()

    def _spawn(self) -> subprocess.Popen[bytes]:
        self._spawned_at = time.monotonic()
        with self._log.open("ab") as log:
            return subprocess.Popen(self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self._env)

    @property
    def pid(self) -> int:
        return self._process.pid

    def check_alive(self) -> None:
        if (status := self._process.poll()) is not None:
            raise BenchError(f"the broker ended with status {status}: {last_lines(self._log.read_text('latin-1'))}")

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

    def stop(self) -> None:
        self._process.terminate()
        wait_until(lambda: self._process.poll() is not None, "the broker to stop")

    def start_if_ended(self) -> None:
        if self._process.poll() is not None:
            self._process = self._spawn()

    def kill_and_restart(self) -> None:
        self.kill()
        self.start_if_ended()

    def load_over(self, tls: Tls, port: int) -> None:
        self.load_address, self.load_flags = f"127.0.0.1:{port}", ("--command-config", tls.client_properties)

    def remove(self) -> None:
        self.kill()
        self.probe.close()
        # A file system that discards what it frees takes milliseconds over each of thousands of partitions.
        with ThreadPoolExecutor(32) as pool:
            for pattern in ("*/*/*/", "*/*/", "*/"):
                list(pool.map(partial(shutil.rmtree, ignore_errors=True), list(self.directory.glob(pattern))))
        shutil.rmtree(self.directory, ignore_errors=True)
        os.sync()


@dataclass(frozen=True)
class Topic:
    """A topic whose partitions are all being served."""

    server: Server
    name: str
    partitions: int
    # The other brokers of a cluster, each of which holds a replica.
    peers: tuple[Server, ...] = ()

    @property
    def servers(self) -> tuple[Server, ...]:
        return (self.server, *self.peers)

    def check_alive(self) -> None:
        for server in self.servers:
            server.check_alive()

    @classmethod
    def create(cls, server: Server, name: str, partitions: int, config: Mapping[str, str]) -> "Topic":
        server.probe.create_topic(name, partitions, config)
        server.wait_until(lambda: server.probe.offsets(name, partitions) is not None, "the new topic")
        os.sync()
        return cls(server, name, partitions)


def spool_command(binary: Path, directory: Path, cores: Collection[int], settings: Mapping[str, str]) -> Command:
    overrides = [f"--override={key}={value}" for key, value in settings.items()]
    return pinned(cores, [binary, "serve", "--data-dir", directory, "--cores", core_list(cores), *overrides])


def kafka_server(
    directory: Path,
    probe: Path,
    port: int,
    cores: Collection[int],
    heap: str,
    settings: Mapping[str, str],
    java_flags: str = "",
) -> Server:
    """`settings` name the listeners and the voters."""
    command: list[str | Path] = [KAFKA_LAUNCHER, "serve", "--data-dir", directory, "--heap", heap]
    command += [word for key, value in settings.items() for word in ("--override", f"{key}={value}")]
    flags = f"-XX:+AlwaysPreTouch {java_flags} {os.environ.get('KAFKA_JAVA_OPTS', '')}"
    return Server(pinned(cores, command), port, directory, probe, {"KAFKA_JAVA_OPTS": flags})


@contextmanager
def spool(
    binary: Path, directory: Path, probe: Path, cores: Collection[int], settings: Mapping[str, str], tls: Tls | None
) -> Iterator[Server]:
    """A Spool that has just been started, on an empty data directory. It may not be serving yet."""
    port, tls_port = free_ports(2)
    listeners = f"PLAINTEXT://127.0.0.1:{port}"
    settings = {"listeners": listeners, **(tls.settings(listeners, tls_port) if tls else {}), **settings}
    server = Server(spool_command(binary, directory, cores, settings), port, directory, probe)
    if tls:
        server.load_over(tls, tls_port)
    try:
        yield server
    except (BenchError, OSError):
        server.check_alive()  # If the broker has died, its log explains more than the client's error.
        raise
    finally:
        server.remove()


class Kafka:
    """One JVM for the whole comparison, so that it is warmed only once. Between its turns it is paused."""

    def __init__(self, directory: Path, probe: Path, core: int, heap: str, tls: Tls | None) -> None:
        port, quorum_port, tls_port = free_ports(3)
        listeners = f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{quorum_port}"
        settings = {"listeners": listeners, "controller.quorum.voters": f"1@127.0.0.1:{quorum_port}"}
        settings |= PROMPT_DELETION | LONG_SESSION | (tls.settings(listeners, tls_port) if tls else {})
        self.server = kafka_server(directory, probe, port, [core], heap, settings)
        if tls:
            self.server.load_over(tls, tls_port)
        self.usable = False
        self._topics_made = 0

    def wait_for_start(self) -> None:
        self.server.wait_until(self.server.probe.serves, "Kafka to start", interval=0.2)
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
                    self.server.probe.delete_topic(topic.name)
                    logs = self.server.directory / "logs"
                    self.server.wait_until(lambda: not any(logs.glob("bench*")), "Kafka to delete its logs")
                    self.usable = True
        finally:
            self.server.signal(signal.SIGSTOP)
            os.sync()
