"""Runs loadgen, fio and Kafka's ProducerPerformance, and reads their figures."""

import json
import os
import re
import tempfile
import time
from collections.abc import Collection, Sequence
from pathlib import Path

from .brokers import KAFKA_LAUNCHER, Topic
from .figures import Figure, Mark
from .store import Json, Run
from .system import BenchError, Command, core_list, last_lines, output_of, pinned

MIB = 2**20
FAULTS = ("lost", "duplicated", "reordered", "unacked", "unread")


def loadgen_command(binary: Path, cores: Collection[int], topic: Topic, flags: Sequence[str], result: Path) -> Command:
    command: list[str | Path] = [binary, "--brokers", ",".join(server.load_address for server in topic.servers)]
    command += ["--broker-pid", ",".join(str(server.pid) for server in topic.servers), *topic.server.load_flags]
    command += ["--topic", topic.name, "--partitions", str(topic.partitions), "--cores", core_list(cores)]
    return pinned(cores, [*command, "--replication-factor", str(len(topic.servers)), "--json", result, *flags])


def loadgen(binary: Path, cores: Collection[int], topic: Topic, flags: Sequence[str], seconds: float) -> Run:
    """One run on an existing topic. `seconds` is how long it should take."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "result.json"
        # Status 1 is a missed rate or a lost record, which the result describes.
        output_of(loadgen_command(binary, cores, topic, flags, path), seconds + 120, (0, 1), check=topic.check_alive)
        return from_loadgen(json.loads(path.read_bytes()))


def from_loadgen(result: Json) -> Run:
    if result["interrupted"] or result["achieved_rate"] == 0:
        reasons = [note for note in result["notes"] if "gave up" in note]
        raise BenchError(" ".join(["the run was interrupted, or nothing was acknowledged.", *reasons]))
    figures = {
        Figure.RATE: result["achieved_rate"],
        Figure.STORED_MIB_PER_SECOND: result["achieved_rate"] * result["wire_bytes_per_record"] / MIB,
        Figure.PAUSE_SECONDS: result["longest_pause_us"] / 1e6,
        Figure.FAILED_RECORDS: sum(result[count] for count in FAULTS),
    }
    for figure, latency, percentile in (
        (Figure.ACK_P50_MS, result["ack_latency_us"], "p50"),
        (Figure.ACK_P99_MS, result["ack_latency_us"], "p99"),
        (Figure.END_TO_END_P99_MS, result["end_to_end_latency_us"], "p99"),
    ):
        if latency["count"] > 0:
            figures[figure] = latency[percentile] / 1000
    if broker := result["broker"]:
        figures[Figure.CPU_SECONDS_PER_MILLION] = broker["cpu_seconds_per_million_records"]
        figures[Figure.MEMORY_MIB] = broker["peak_memory_bytes"] / MIB
        if (written := broker["written_bytes_per_payload_byte"]) is not None:
            figures[Figure.WRITTEN_PER_PAYLOAD_BYTE] = written
    if backlog := result["backlog"]:
        if backlog["drain_bytes_per_second"] is None or backlog["ack_latency_us"]["count"] == 0:
            raise BenchError("the backlog was not drained, or nothing was acknowledged meanwhile")
        figures[Figure.DRAIN_ACK_P99_MS] = backlog["ack_latency_us"]["p99"] / 1000
        figures[Figure.DRAIN_MIB_PER_SECOND] = backlog["drain_bytes_per_second"] / MIB
    marks = {
        Mark.GENERATOR_LIMITED: result["generator_limited"],
        Mark.RATE_NOT_HELD: not result["rate_held"],
        Mark.FAULTY: figures[Figure.FAILED_RECORDS] > 0,
    }
    return Run(figures, {mark for mark, applies in marks.items() if applies}, loadgen_result=result)


def plan(binary: Path, rate: int, replicas: int, measured: Sequence[Path], check: Path) -> Run:
    """What `loadgen plan` predicts for brokers of one core from some runs, beside what another run used."""
    command: Command = [binary, "plan", *measured, "--rate", str(rate), "--check", check, "--json", "-"]
    answer = json.loads(
        output_of([*command, "--headroom", "0", "--retention", "1m", "--replication-factor", str(replicas)], 60)
    )
    figures = {}
    for side in ("predicted", "measured"):
        figures[Figure[f"{side}_cpu_percent".upper()]] = answer[side]["cpu_cores"] * 100
        figures[Figure[f"{side}_writes_mib_per_second".upper()]] = answer[side]["disk_write_bytes_per_second"] / MIB
        figures[Figure[f"{side}_memory_mib".upper()]] = answer[side]["memory_bytes"] / MIB
    return Run(figures)


def fio(parent: Path, core: int, seconds: float) -> Run:
    """Direct writes, each followed by fdatasync: four writers of 4 MiB pieces, one of 4 KiB, then paced appends."""
    with tempfile.TemporaryDirectory(dir=parent) as directory:

        def write(*options: str) -> Json:
            command = ["fio", "--name=ceiling", "--rw=write", "--direct=1", "--fdatasync=1", "--ioengine=psync"]
            command += [f"--size={max(round(seconds * 16), 1) * 4}M", "--group_reporting", "--output-format=json"]
            text = output_of(pinned([core], [*command, *options]), 120 + seconds * 10, cwd=Path(directory))
            return dict(json.loads(text[text.index("{") :])["jobs"][0])

        # The second pass finds the files of the first, so that its blocks have been written before.
        new, old = (write("--bs=4M", "--numjobs=4")["write"]["bw_bytes"] / MIB for _ in range(2))
        commit_ms = 1000 / write("--bs=4k", "--runtime=1")["write"]["iops"]
        # What 500,000 records a second ask of the disk.
        paced = write("--bs=56k", "--rate_iops=1000", "--filename=appended", "--fallocate=none")
    os.sync()
    return Run(
        {
            Figure.DISK_NEW_MIB_PER_SECOND: new,
            Figure.DISK_OLD_MIB_PER_SECOND: old,
            Figure.DISK_COMMIT_MS: commit_ms,
            Figure.DISK_STALL_MS: paced["sync"]["lat_ns"]["max"] / 1e6,
        }
    )


def java_producer(cores: Collection[int], topic: Topic, records: int) -> Run:
    """Kafka's own producer, unthrottled, with loadgen's default settings."""
    command: list[str | Path] = [KAFKA_LAUNCHER, "producer-perf-test", "--bootstrap-server", topic.server.address]
    command += ["--topic", topic.name, "--num-records", str(records), "--record-size", "100", "--throughput", "-1"]
    command += ["--command-property", "acks=all", "linger.ms=1", "batch.size=262144"]
    before, started = os.times(), time.monotonic()
    timeout = 60 + records / 50_000
    text = output_of(pinned(cores, ["env", "LC_ALL=C", *command]), timeout, check=topic.server.check_alive)
    after = os.times()
    cpu_seconds = after.children_user + after.children_system - before.children_user - before.children_system
    run = from_java_producer(text)
    if cpu_seconds > 0.9 * (time.monotonic() - started):
        run.marks.add(Mark.GENERATOR_LIMITED)
    if sum((topic.server.probe.offsets(topic.name, topic.partitions) or {}).values()) != records:
        run.marks.add(Mark.FAULTY)
    return run


def from_java_producer(text: str) -> Run:
    total = re.search(r"records sent, ([\d.]+) records/sec .* (\d+) ms 50th, .* (\d+) ms 99th", text)
    if total is None:
        raise BenchError(f"ProducerPerformance printed no total: {last_lines(text)}")
    return Run(dict(zip((Figure.RATE, Figure.ACK_P50_MS, Figure.ACK_P99_MS), map(float, total.groups()), strict=True)))
