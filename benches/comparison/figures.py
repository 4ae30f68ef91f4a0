"""The quantities that runs measure."""

from dataclasses import dataclass
from enum import Enum


@dataclass(frozen=True)
class Unit:
    title: str
    suffix: str
    decimals: int
    higher_is_better: bool = False


class Figure(Enum):
    """A member's lower-case name is its key in the saved results."""

    RATE = Unit("Rate", "/s", 0, higher_is_better=True)
    ACK_P50_MS = Unit("Ack p50", " ms", 2)
    ACK_P99_MS = Unit("Ack p99", " ms", 2)
    END_TO_END_P99_MS = Unit("End-to-end p99", " ms", 2)
    CPU_SECONDS_PER_MILLION = Unit("Broker CPU per million records", " s", 3)
    MEMORY_MIB = Unit("Peak resident memory", " MiB", 0)
    WRITTEN_PER_PAYLOAD_BYTE = Unit("Bytes written per payload byte", "", 2)
    STORED_MIB_PER_SECOND = Unit("Record bytes stored", " MiB/s", 0, higher_is_better=True)
    DRAIN_ACK_P99_MS = Unit("Ack p99 during the drain", " ms", 2)
    DRAIN_MIB_PER_SECOND = Unit("Drain rate", " MiB/s", 0, higher_is_better=True)
    RESTART_SECONDS = Unit("From a restart after `kill -9` until all partitions serve", " s", 2)
    START_MS = Unit("From exec until Metadata is answered", " ms", 0)
    IDLE_CPU_PERCENT = Unit("Share of a core", "%", 2)
    PAUSE_SECONDS = Unit("Longest pause for writers", " s", 2)
    FAILED_RECORDS = Unit("Records lost, repeated, reordered or unanswered", "", 0)
    LEADER_CHANGES = Unit("Changes of leader", "", 0)
    CONTROLLER_CHANGES = Unit("Changes of controller", "", 0)
    DISK_NEW_MIB_PER_SECOND = Unit("Durable writes into new blocks", " MiB/s", 0, higher_is_better=True)
    DISK_OLD_MIB_PER_SECOND = Unit("Durable writes over old blocks", " MiB/s", 0, higher_is_better=True)
    DISK_COMMIT_MS = Unit("One durable 4 KiB overwrite, mean", " ms", 2)
    DISK_STALL_MS = Unit("The slowest sync of 56 KiB appends at 1,000 a second", " ms", 1)
    PREDICTED_CPU_PERCENT = Unit("Predicted share of a core", "%", 1)
    MEASURED_CPU_PERCENT = Unit("Measured share of a core", "%", 1)
    PREDICTED_WRITES_MIB_PER_SECOND = Unit("Predicted disk writes", " MiB/s", 0)
    MEASURED_WRITES_MIB_PER_SECOND = Unit("Measured disk writes", " MiB/s", 0)
    PREDICTED_MEMORY_MIB = Unit("Predicted memory", " MiB", 0)
    MEASURED_MEMORY_MIB = Unit("Measured memory", " MiB", 0)

    def number(self, amount: float) -> str:
        return f"{amount:,.{self.value.decimals}f}"

    def format(self, amount: float) -> str:
        return self.number(amount) + self.value.suffix


class Mark(Enum):
    """Something that a reader of a figure must know. The value is its symbol in a table."""

    GENERATOR_LIMITED = "G"
    RATE_NOT_HELD = "R"
    FAULTY = "F"
