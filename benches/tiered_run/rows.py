"""The measurements. The broker has the first core, and the clients and the S3 server share the others."""

import http.client
import os
import shutil
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from comparison import brokers, build, tools
from comparison.brokers import Server, Topic, free_ports
from comparison.figures import Figure
from comparison.probe import EARLIEST_LOCAL, LAST_TIERED
from comparison.system import MIB, BenchError, cpu_seconds, output_of, pinned, proc_bytes, say, wait_until

from .delay import delayed
from .seaweed import Store

RATE, PARTITIONS, OBJECT_BYTES = 1_500_000, 16, 32 * MIB
TIERED = {"remote.storage.enable": "true"}
ONLY_IN_BUCKET = TIERED | {"local.retention.ms": "1"}
PROMPT = {"spool.remote.upload.interval.ms": "2000", "log.retention.check.interval.ms": "500"}
DELAY_SECONDS = 0.030
# Past the first two rounds of uploads, in which the broker's memory grows to its working size.
WARMUP = "9s"
# As many as one reader's blocks that are on their way.
DOWNLOADS = 16


@dataclass(frozen=True)
class Row:
    what: str
    found: str
    target: str
    is_met: bool


@dataclass(frozen=True)
class Rig:
    bin_dir: Path
    directory: Path
    repeats: int

    @property
    def others(self) -> list[int]:
        cores = sorted(os.sched_getaffinity(0))
        return cores[1:] or cores

    @contextmanager
    def broker(self, settings: Mapping[str, str]) -> Iterator[tuple[Server, int]]:
        """With the port of its metrics."""
        (port,), core = free_ports(1), min(os.sched_getaffinity(0))
        settings = {**settings, "spool.http": f"127.0.0.1:{port}"}
        probe = build.probe(self.bin_dir)
        with brokers.spool(self.bin_dir / "spool", self.directory / "broker", probe, [core], settings, None) as server:
            server.wait_until(server.probe.serves, "the broker")
            yield server, port

    def produce(self, topic: Topic, *flags: str, seconds: float) -> Mapping[Figure, float]:
        flags = (*flags, "--duration", str(seconds), "--consumers", "0")
        return tools.loadgen(self.bin_dir / "loadgen", self.others, topic, flags, seconds).figures


def metric(port: int, name: str) -> float:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
    return sum(float(line.rsplit(" ", 1)[1]) for line in lines if line.startswith(name))


def wait_until_only_in_bucket(topic: Topic, timeout: float = 90) -> list[int]:
    """Returns the ends."""
    ends, probe = topic.end_offsets() or [], topic.server.probe

    def is_done() -> bool:
        topic.check_alive()
        found = (probe.offsets(topic.name, topic.partitions, which) or {} for which in (EARLIEST_LOCAL, LAST_TIERED))
        starts, lasts = found
        return all((starts.get(nth), lasts.get(nth)) == (end, end - 1) for nth, end in enumerate(ends))

    wait_until(is_done, "the records to leave the disk", timeout, interval=0.5)
    return ends


@contextmanager
def directory_bucket(parent: Path) -> Iterator[tuple[Path, dict[str, str]]]:
    """With its settings."""
    bucket = parent / f"spool-objects-{os.getpid()}"
    bucket.mkdir()
    try:
        yield bucket, {"remote.log.storage.system.enable": "true", "spool.remote.url": f"file://{bucket}"}
    finally:
        shutil.rmtree(bucket)


def uploads(rig: Rig, store: Store, seconds: float, parent: Path) -> list[Row]:
    """The runs take turns. A directory shows what the broker can do where the S3 server is short of CPU."""
    p99s, rates, backlogs = (defaultdict[str, list[float]](list) for _ in range(3))
    for _ in range(rig.repeats):
        with directory_bucket(parent) as (_, in_directory):
            for name, settings in {"none": {}, "seaweedfs": store.settings(), "a directory": in_directory}.items():
                with rig.broker(settings) as (server, port):
                    topic = Topic.create(server, "orders", PARTITIONS, TIERED if settings else {})
                    figures = rig.produce(topic, "--rate", str(RATE), "--warmup", WARMUP, seconds=seconds)
                    waiting, done = (metric(port, f"spool_remote_upload_{it}") / MIB for it in ("lag_bytes", "bytes"))
                p99s[name].append(figures[Figure.ACK_P99_MS])
                rates[name].append(figures[Figure.RATE])
                backlogs[name].append(waiting)
                say(f"{name}: p99 {p99s[name][-1]:.2f} ms, {done:.0f} MiB uploaded, {waiting:.0f} MiB waiting")

    # Less than one object of a partition is not yet due, and one more may be on its way.
    rows, plain, most = [], statistics.median(p99s.pop("none")), 2 * PARTITIONS * OBJECT_BYTES // MIB
    for name in p99s:
        p99, rate, waiting = (statistics.median(it[name]) for it in (p99s, rates, backlogs))
        found = f"{p99:.1f} ms, and {plain:.1f} without"
        rows.append(Row(f"Ack p99 with uploads to {name}", found, "at most half more", p99 <= 1.5 * plain))
        found, target = f"{rate:,.0f} records/s, {waiting:.0f} MiB waiting", f"{RATE:,}, under {most} MiB"
        rows.append(Row(f"Uploads to {name} keep up", found, target, rate >= 0.99 * RATE and waiting < most))
    return rows


def download_rate(rig: Rig, store: Store, sizes: Mapping[str, int]) -> float:
    """What curl gets of these objects, several at a time, and throws away."""
    targets = [word for name in sizes for word in (store.url(f"/{name}"), "--output", os.devnull)]
    command, began = (
        store.curl(["--parallel", "--parallel-immediate", "--parallel-max", str(DOWNLOADS), *targets]),
        time.monotonic(),
    )
    output_of(pinned([min(os.sched_getaffinity(0))], command), 300)
    return sum(sizes.values()) / (time.monotonic() - began)


def reads(rig: Rig, store: Store, seconds: float) -> list[Row]:
    rows = []
    for delay in (0, DELAY_SECONDS):
        with delayed(store.port, delay) as port:
            way, earlier = Store(port) if delay else store, store.objects()
            with rig.broker(way.settings() | PROMPT) as (server, _):
                topic = Topic.create(server, "orders", 1, ONLY_IN_BUCKET)
                rig.produce(topic, "--rate", str(RATE // 10), "--size", "1000", seconds=seconds)
                ends = wait_until_only_in_bucket(topic)
                sizes = {
                    name: size
                    for name, size in store.objects().items()
                    if name.endswith(".data") and name not in earlier
                }
                os.sync()
                raw, served = [], []
                for _ in range(rig.repeats):
                    raw.append(download_rate(rig, way, sizes))
                    began, cpu = time.monotonic(), cpu_seconds(server.pid)
                    served.append(server.probe.read_whole(topic.name, ends) / (time.monotonic() - began))
                    busy = (cpu_seconds(server.pid) - cpu) / (time.monotonic() - began)
                    say(f"curl {raw[-1] / MIB:.0f} and a consumer {served[-1] / MIB:.0f} MiB/s, broker {busy:.0%} busy")
        got, given = statistics.median(served), statistics.median(raw)
        what = f"One consumer, with {delay * 1000:.0f} ms added" if delay else "One consumer from the bucket"
        rows.append(
            Row(what, f"{got / MIB:.0f} of {given / MIB:.0f} MiB/s, {got / given:.0%}", "80%", got >= 0.8 * given)
        )
    return rows


def objects(rig: Rig, count: int, parent: Path) -> list[Row]:
    """In a directory, since an S3 server on the same machine would take most of an hour over so many."""
    memory_mib, partitions = 256, 1000
    settings = PROMPT | {
        "spool.remote.object.bytes": "1024",
        "log.retention.check.interval.ms": "5000",
        "spool.memory.bytes": f"{memory_mib}MiB",
    }
    with directory_bucket(parent) as (bucket, in_directory), rig.broker(settings | in_directory) as (server, _):
        topic = Topic.create(server, "orders", partitions, ONLY_IN_BUCKET)
        metadata_sizes, ends = [], [0]
        # Each record is a batch, and each batch a range of two objects.
        while 2 * sum(ends) < count:
            rig.produce(
                topic, "--rate", "20000", "--size", "1024", "--batch-size", "1100", "--warmup", "0", seconds=2.5
            )
            ends = wait_until_only_in_bucket(topic, 600)
            metadata_sizes.append(sum(path.stat().st_size for path in (server.directory / "metadata").iterdir()))
            say(f"{2 * sum(ends):,} objects, {metadata_sizes[-1] / MIB:.1f} MiB of metadata")
        server.probe.read_whole(topic.name, [min(end, 100) for end in ends])
        peak = proc_bytes(f"/proc/{server.pid}/status", "VmHWM")
        found = sum(len(files) for _, _, files in os.walk(bucket))
    if found < count:
        raise BenchError(f"the bucket has only {found:,} objects")
    half = (len(metadata_sizes) + 1) // 2
    early, late = max(metadata_sizes[:half]), max(metadata_sizes[half - 1 :])
    return [
        Row(
            f"Peak memory with {found:,} objects",
            f"{peak / MIB:.0f} MiB",
            f"{memory_mib} MiB",
            peak <= memory_mib * MIB,
        ),
        Row(
            "Metadata log, at most in each half of that run",
            f"{early / MIB:.1f} and {late / MIB:.1f} MiB",
            "no growth",
            late <= 1.5 * early,
        ),
    ]
