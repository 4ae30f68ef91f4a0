"""What is measured. The default order puts first what matters most, in case a comparison ends early."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from .figures import Figure

SPOOL, KAFKA, KAFKA_FSYNC = "spool", "kafka", "kafka-fsync"
BROKERS = {SPOOL: "Spool", KAFKA: "Kafka as shipped", KAFKA_FSYNC: "Kafka with fsync"}
PEAK_SECONDS = 30


class Method(Enum):
    LOAD = auto()
    LOAD_WITH_RETENTION = auto()
    LOAD_THEN_RESTART = auto()
    JAVA_PRODUCER = auto()
    START = auto()
    IDLE = auto()
    DISK = auto()
    PLAN = auto()
    KILL_LEADER = auto()
    KILL_CONTROLLER = auto()
    ROLLING_RESTART = auto()
    BUSY_MACHINE = auto()


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    # What the case is for. The first is its headline.
    figures: tuple[Figure, ...]
    method: Method = Method.LOAD
    against_kafka: bool = False
    # Records per second; None is as many as the broker takes.
    rate: int | None = None
    partitions: int = 16
    flags: tuple[str, ...] = ()
    backlog_bytes: int = 0
    topic_config: Mapping[str, str] = field(default_factory=dict)
    spool_settings: Mapping[str, str] = field(default_factory=dict)
    shards: int = 1
    replicas: int = 1
    tls: bool = False
    seconds: float = 8
    warmup_seconds: float = 1
    # Run once, whatever --runs says, and not in the quick mode.
    once: bool = False
    # Cases whose figures for Spool this one is held against.
    needs: tuple[str, ...] = ()

    @property
    def brokers(self) -> tuple[str, ...]:
        if not self.against_kafka:
            return (SPOOL,)
        return (SPOOL, KAFKA) if self.tls or self.replicas > 1 else tuple(BROKERS)


def peak(name: str, title: str, *flags: str, partitions: int = 16, seconds: float = PEAK_SECONDS) -> Case:
    figures = (Figure.RATE,)
    return Case(
        name, f"Peak rate, {title}", figures, against_kafka=True, partitions=partitions, flags=flags, seconds=seconds
    )


KEYED = ("--keys", "uniform")

_CASES = (
    Case(
        "disk",
        "The disk, by fio",
        tuple(figure for figure in Figure if figure.name.startswith("DISK")),
        Method.DISK,
        warmup_seconds=0,
    ),
    Case(
        "cpu",
        "Broker CPU per million records at 1,000,000/s",
        (Figure.CPU_SECONDS_PER_MILLION,),
        against_kafka=True,
        rate=1_000_000,
    ),
    Case("p99", "Ack p99 at 500,000/s", (Figure.ACK_P99_MS,), against_kafka=True, rate=500_000),
    Case(
        "p50",
        "Ack p50 at 1,000/s with no linger",
        (Figure.ACK_P50_MS,),
        against_kafka=True,
        rate=1_000,
        flags=("--linger", "0"),
        seconds=5,
    ),
    peak("peak", "16 partitions"),
    peak("peak-512", "512 partitions, uniform keys", *KEYED, partitions=512),
    peak("peak-producers", "16 partitions, 50 keyed producers", "--producers", "50", *KEYED),
    peak("peak-1kib", "1 KiB records", "--size", "1KiB"),
    Case("p99-fast", "1,500,000/s", (Figure.ACK_P99_MS,), rate=1_500_000),
    Case(
        "plan",
        "`loadgen plan` for 1,000,000/s, from the runs at 500,000 and 1,500,000",
        tuple(figure for figure in Figure if figure.name.startswith(("PREDICTED", "MEASURED"))),
        Method.PLAN,
        rate=1_000_000,
        seconds=0,
        warmup_seconds=0,
        once=True,
        needs=("p99", "p99-fast", "cpu"),
    ),
    Case(
        "hold",
        "1,500,000/s for a minute",
        (Figure.ACK_P99_MS, Figure.RATE, Figure.MEMORY_MIB),
        rate=1_500_000,
        seconds=60,
        once=True,
    ),
    Case(
        "hold-512",
        "750,000/s over 512 partitions with uniform keys, for a minute",
        (Figure.RATE, Figure.ACK_P99_MS, Figure.MEMORY_MIB),
        rate=750_000,
        partitions=512,
        flags=KEYED,
        seconds=60,
        once=True,
    ),
    Case(
        "backlog",
        "500,000/s while a cold 2 GiB backlog drains",
        (Figure.DRAIN_ACK_P99_MS, Figure.DRAIN_MIB_PER_SECOND),
        rate=500_000,
        flags=("--cold",),
        backlog_bytes=2 << 30,
        needs=("p99",),
    ),
    Case(
        "retention",
        "500,000/s while retention deletes a segment of each partition every second",
        (Figure.ACK_P99_MS,),
        Method.LOAD_WITH_RETENTION,
        rate=500_000,
        topic_config={"segment.ms": "1000", "retention.ms": "1000"},
        spool_settings={"log.retention.check.interval.ms": "500"},
        warmup_seconds=3,
        needs=("p99",),
    ),
    Case(
        "partitions",
        "100,000 keyed records/s over 10,000 partitions",
        (Figure.MEMORY_MIB, Figure.RESTART_SECONDS),
        Method.LOAD_THEN_RESTART,
        rate=100_000,
        partitions=10_000,
        flags=KEYED,
    ),
    Case(
        "shards", "1,000,000/s on two shards", (Figure.CPU_SECONDS_PER_MILLION,), rate=10**6, shards=2, needs=("cpu",)
    ),
    Case("start", "An empty broker starting", (Figure.START_MS,), Method.START, seconds=0, warmup_seconds=0),
    Case("idle", "Idle, with a consumer waiting", (Figure.IDLE_CPU_PERCENT,), Method.IDLE, seconds=3),
    peak("peak-16kib", "16 KiB batches, as the Java producer's default", "--batch-size", "16KiB", seconds=6),
    Case(
        "java",
        "Cross-check: rate of Kafka's ProducerPerformance, no reader",
        (Figure.RATE,),
        Method.JAVA_PRODUCER,
        against_kafka=True,
        warmup_seconds=0,
        once=True,
    ),
)
CASES = {case.name: case for case in _CASES}
# What the quick mode runs unless told otherwise.
QUICK_CASES = ("cpu", "p99", "p50", "peak", "peak-512", "peak-producers", "peak-1kib", "partitions", "start", "idle")


def replicated(name: str, title: str, rate: int | None, *figures: Figure, seconds: float = 8) -> Case:
    return Case(name, title, figures, against_kafka=True, rate=rate, partitions=18, replicas=3, seconds=seconds)


def disturbed(name: str, title: str, method: Method, *figures: Figure, seconds: float, once: bool = False) -> Case:
    figures = (*figures, Figure.PAUSE_SECONDS, Figure.FAILED_RECORDS)
    case = replicated(name, f"{title}, at 20,000/s", 20_000, *figures, seconds=seconds)
    return replace(case, method=method, once=once)


def alone(name: str, rate: int) -> Case:
    title, figures = f"One broker at {rate:,}/s, for the plan", (Figure.CPU_SECONDS_PER_MILLION,)
    return Case(name, title, figures, rate=rate, partitions=18, seconds=5, once=True)


STEADY_FIGURES = (Figure.CPU_SECONDS_PER_MILLION, Figure.ACK_P99_MS, Figure.ACK_P50_MS)

# Those that restart a broker come last, since Kafka's is cold afterwards.
_CLUSTER_CASES = (
    replicated("steady", "250,000/s", 250_000, *STEADY_FIGURES),
    replicated("peak", "Peak rate", None, Figure.RATE, Figure.CPU_SECONDS_PER_MILLION, seconds=15),
    alone("alone-slow", 125_000),
    alone("alone-fast", 375_000),
    replace(
        CASES["plan"],
        title="`loadgen plan` for 250,000/s at replication factor 3",
        rate=250_000,
        replicas=3,
        needs=("alone-slow", "alone-fast", "steady"),
    ),
    disturbed(
        "busy",
        "A busy machine",
        Method.BUSY_MACHINE,
        Figure.LEADER_CHANGES,
        Figure.CONTROLLER_CHANGES,
        seconds=20,
        once=True,
    ),
    disturbed("kill", "`kill -9` of a leader", Method.KILL_LEADER, seconds=2),
    disturbed("kill-controller", "`kill -9` of a leader that is the controller", Method.KILL_CONTROLLER, seconds=2),
    disturbed("rolling", "A rolling restart", Method.ROLLING_RESTART, seconds=0, once=True),
)
CLUSTER_CASES = {case.name: case for case in _CLUSTER_CASES}

_TLS_CASES = (
    Case("steady", "500,000/s over TLS", STEADY_FIGURES, against_kafka=True, rate=500_000, tls=True),
    replace(peak("peak", "16 partitions, over TLS", seconds=10), tls=True),
)
TLS_CASES = {case.name: case for case in _TLS_CASES}
