"""The three comparisons. Each has its own cases, saved figures and page, and runs without the others."""

from collections.abc import Mapping
from dataclasses import dataclass

from .bench import Bench
from .cases import CASES, CLUSTER_CASES, TLS_CASES, Case
from .cluster_bench import ClusterBench
from .targets import OF_THE_CLUSTER, Target


@dataclass(frozen=True)
class Suite:
    # Also its directory within results/. The single broker's page is results/README.md itself.
    name: str
    title: str
    cases: Mapping[str, Case]
    bench: type[Bench]
    kafka_heap: str
    kafka_warmup_seconds: float
    targets: tuple[Target, ...] = ()


SINGLE = Suite("single", "Spool against Apache Kafka", CASES, Bench, "4G", 120)
_OTHERS = (
    Suite("cluster", "Three brokers against Apache Kafka", CLUSTER_CASES, ClusterBench, "1G", 120, OF_THE_CLUSTER),
    Suite("tls", "TLS against Apache Kafka", TLS_CASES, Bench, "4G", 90),
)
SUITES = {suite.name: suite for suite in (SINGLE, *_OTHERS)}
