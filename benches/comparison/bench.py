"""Makes one run of one case on one broker."""

import itertools
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from . import brokers, tools
from .brokers import Kafka, Server, Topic
from .cases import BROKERS, KAFKA_FSYNC, SPOOL, Case, Method
from .figures import Figure, Mark
from .probe import EARLIEST
from .store import Run, Store
from .system import ROOT, BenchError, cpu_seconds, proc_bytes, say
from .tls import Tls

MAX_KAFKA_STARTS = 2
JAVA_RECORDS_PER_SECOND = 500_000


@dataclass(frozen=True)
class Rig:
    """Where and how runs are made."""

    bin_dir: Path
    probe: Path
    scratch: Path
    broker_core: int
    # Where a second shard goes. On a machine of two cores the generator is there too.
    second_core: int
    generator_cores: tuple[int, ...]
    rate_scale: float
    kafka_heap: str
    kafka_warmup_seconds: float


class Bench:
    """Owns the Kafka JVM, which it starts and warms when a run first needs it."""

    def __init__(self, rig: Rig, cases: Collection[Case], store: Store | None = None) -> None:
        """Kafka is warmed with those of `cases` that are a plain load."""
        self.rig = rig
        self.cases = cases
        self._tls = Tls.create(rig.scratch) if any(case.tls for case in cases) else None
        self._store = store
        self._kafka: Kafka | None = None
        self._kafka_starts = 0

    def close(self) -> None:
        if self._kafka is not None:
            self._kafka.server.remove()
            self._kafka = None

    def run(self, case: Case, broker: str, spool_binary: Path | None = None) -> Run:
        """A failure is returned as a run with an error, so that the other runs go on."""
        try:
            return self._measure(case, broker, spool_binary or self.rig.bin_dir / "spool")
        except (BenchError, OSError, ValueError, LookupError, TypeError, ArithmeticError) as error:
            reason = str(error) if isinstance(error, BenchError | OSError) else repr(error)
            for directory in (
                self.rig.scratch,
                self.rig.bin_dir,
                ROOT,
            ):  # The reason is published; local paths are not.
                reason = reason.replace(f"{directory}/", "")
            return Run(error=reason)

    def _measure(self, case: Case, broker: str, spool_binary: Path) -> Run:
        if broker == SPOOL:
            return self._run_spool(case, spool_binary)
        return self._run_kafka(self._warm_kafka(), case, broker)

    def _count_kafka_start(self) -> None:
        if self._kafka_starts == MAX_KAFKA_STARTS:
            raise BenchError(f"Kafka failed {MAX_KAFKA_STARTS} times and was not started again")
        self._kafka_starts += 1
        say(f"Starting Kafka, and warming it for {self.rig.kafka_warmup_seconds:g} s")

    def _warm_kafka(self) -> Kafka:
        if self._kafka is not None and self._kafka.usable:
            return self._kafka
        self.close()
        self._count_kafka_start()
        kafka = self._kafka = Kafka(
            self.rig.scratch / "kafka", self.rig.probe, self.rig.broker_core, self.rig.kafka_heap, self._tls
        )
        kafka.wait_for_start()
        deadline = time.monotonic() + self.rig.kafka_warmup_seconds
        loads = [case for case in self.cases if case.against_kafka and case.method is Method.LOAD]
        for broker, case in itertools.cycle(itertools.product(loads[0].brokers[1:], loads)):
            if time.monotonic() >= deadline or not kafka.usable:
                break
            try:
                self._run_kafka(kafka, replace(case, seconds=min(case.seconds, 5), warmup_seconds=0), broker)
            except BenchError as error:
                say(f"  warming with {case.name} failed: {error}")
        if not kafka.usable:
            raise BenchError("Kafka stopped answering while it was warmed")
        return kafka

    def _run_kafka(self, kafka: Kafka, case: Case, broker: str) -> Run:
        config = {**case.topic_config, **({"flush.messages": "1"} if broker == KAFKA_FSYNC else {})}
        with kafka.turn(case.partitions, config) as topic:
            return self._load(case, broker, topic)

    def _run_spool(self, case: Case, binary: Path) -> Run:
        if case.method is Method.DISK:
            return tools.fio(self.rig.scratch, self.rig.broker_core, case.seconds)
        if case.method is Method.PLAN:
            return self._check_plan(case)
        with self._spool(case, binary) as (server, start_seconds):
            if case.method is Method.START:
                return Run({Figure.START_MS: start_seconds * 1000})
            topic = Topic.create(server, "bench", case.partitions, case.topic_config)
            if case.method is Method.IDLE:
                return idle(case, topic)
            run = self._load(case, SPOOL, topic)
            server.check_alive()
            # The kernel's high-water mark also covers set-up and the moments between loadgen's samples.
            high_water = proc_bytes(f"/proc/{server.pid}/status", "VmHWM") / tools.MIB
            run.figures[Figure.MEMORY_MIB] = max(high_water, run.figures.get(Figure.MEMORY_MIB, 0))
            if case.method is Method.LOAD_THEN_RESTART:
                restart(topic, run)
            if case.method is Method.LOAD_WITH_RETENTION:
                starts = server.probe.offsets(topic.name, topic.partitions, EARLIEST)
                if not starts or min(starts.values()) == 0:
                    raise BenchError("retention did not delete from every partition during the run")
            return run

    @contextmanager
    def _spool(self, case: Case, binary: Path) -> Iterator[tuple[Server, float]]:
        """A serving Spool, and the seconds that it took to get there."""
        cores = [self.rig.broker_core, self.rig.second_core][: case.shards]
        directory = self.rig.scratch / "spool"
        with brokers.spool(binary, directory, self.rig.probe, cores, case.spool_settings, self._tls) as server:
            yield server, server.wait_until(server.probe.serves, "Spool to start", interval=0.002)

    def _scaled(self, amount: float) -> int:
        return max(round(amount * self.rig.rate_scale), 1)

    def _load(self, case: Case, broker: str, topic: Topic) -> Run:
        cores = self.rig.generator_cores
        if case.method is Method.JAVA_PRODUCER:
            return tools.java_producer(cores, topic, self._scaled(JAVA_RECORDS_PER_SECOND * case.seconds))
        seconds = case.seconds + case.warmup_seconds
        return tools.loadgen(self.rig.bin_dir / "loadgen", cores, topic, self._flags(case, broker), seconds)

    def _flags(self, case: Case, broker: str) -> list[str]:
        flags = ["--rate", str(self._scaled(case.rate)) if case.rate else "max", "--label", BROKERS[broker]]
        flags += ["--duration", str(case.seconds), "--warmup", str(case.warmup_seconds), *case.flags]
        if case.backlog_bytes:
            flags += ["--backlog", str(self._scaled(case.backlog_bytes))]
        return flags

    def _check_plan(self, case: Case) -> Run:
        assert self._store is not None and case.rate is not None, "a plan is checked against saved runs"
        *measured, check = (self._store.results_path(name, SPOOL) for name in case.needs)
        return tools.plan(self.rig.bin_dir / "loadgen", self._scaled(case.rate), case.replicas, measured, check)


def idle(case: Case, topic: Topic) -> Run:
    def cpu_share(seconds: float) -> float:
        started, cpu_before = time.monotonic(), cpu_seconds(topic.server.pid)
        while True:
            topic.server.probe.long_poll(topic.name, topic.partitions)
            if (elapsed := time.monotonic() - started) >= seconds:
                return (cpu_seconds(topic.server.pid) - cpu_before) / elapsed

    cpu_share(case.warmup_seconds)
    return Run({Figure.IDLE_CPU_PERCENT: cpu_share(case.seconds) * 100})


def restart(topic: Topic, run: Run) -> None:
    """Adds the time to recover from `kill -9`, and a fault if a partition comes back shorter."""
    server = topic.server
    before = server.probe.offsets(topic.name, topic.partitions)
    if before is None:
        raise BenchError("some partitions were no longer served at the end of the run")
    after: dict[int, int] = {}

    def all_served() -> bool:
        after.update(server.probe.offsets(topic.name, topic.partitions) or {})
        return bool(after)

    server.kill_and_restart()
    run.figures[Figure.RESTART_SECONDS] = server.wait_until(all_served, "every partition after a restart", 0.02)
    if any(after[partition] < end for partition, end in before.items()):
        run.marks.add(Mark.FAULTY)


def describe(case: Case, run: Run) -> str:
    """A run's outcome in one line of progress."""
    if run.error is not None:
        return f"FAILED: {run.error}"
    figures = [figure.format(run.figures[figure]) for figure in case.figures if figure in run.figures]
    return ", ".join(figures + sorted(mark.name.lower().replace("_", " ") for mark in run.marks))
