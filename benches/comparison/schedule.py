"""Decides which runs a comparison makes, and makes them with the brokers taking turns."""

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from .bench import describe
from .cases import CASES, SPOOL, Case, Method
from .store import Row, Run, Setting, Store
from .system import say

# On a file system that discards freed blocks at once. Others are faster.
DELETED_BYTES_PER_SECOND = 1.3e9
# What Spool and Kafka take over a disturbance, and over recovering from it.
DISTURBANCE_SECONDS = {Method.KILL_LEADER: (3, 16), Method.KILL_CONTROLLER: (3, 18), Method.ROLLING_RESTART: (8, 35)}


@dataclass(frozen=True)
class Job:
    """One row to fill."""

    case: Case
    broker: str
    runs: int


def select(
    names: Collection[str], brokers: Collection[str], cases: Mapping[str, Case] = CASES
) -> list[tuple[Case, str]]:
    """The named cases on the named brokers, with Spool's rows of the cases that they are held against."""
    needed = {need for name in names for need in cases[name].needs}
    return [
        (case, broker)
        for case in cases.values()
        for broker in case.brokers
        if broker in brokers and (case.name in names or (broker == SPOOL and case.name in needed))
    ]


def estimate_seconds(jobs: Sequence[Job]) -> float:
    """Leaves out Kafka's warm-up."""
    return sum(job.runs * one_run_seconds(job) for job in jobs)


def one_run_seconds(job: Job) -> float:
    case, partitions = job.case, job.case.partitions
    # Making and removing a topic takes longer the more partitions it has.
    overhead = 0.7 + partitions / 2000 if job.broker == SPOOL else 1.2 + partitions / 60
    overhead += case.replicas - 1 + DISTURBANCE_SECONDS.get(case.method, (0, 0))[job.broker != SPOOL]
    seconds = case.seconds + case.warmup_seconds + case.backlog_bytes / 300e6
    stored_bytes = seconds * 110 * (case.rate * case.replicas if case.rate else 1_600_000)
    return seconds + overhead + stored_bytes / DELETED_BYTES_PER_SECOND


def fits(job: Job, deadline: float, runs: int = 1) -> bool:
    return time.monotonic() + runs * one_run_seconds(job) <= deadline


def fill(
    store: Store,
    jobs: Sequence[Job],
    setting_of: Callable[[Job], Setting],
    measure: Callable[[Case, str], Run],
    resume: bool,
    deadline: float = math.inf,
) -> int:
    """Makes the runs, saving after each, and returns how many failed or did not fit before the deadline."""
    if not resume:
        for job in jobs:
            if row := store.rows.get((job.case.name, job.broker)):
                row.superseded = True
        store.save()
    kept = [runs_to_keep(store, job, setting_of(job)) for job in jobs]

    # Case by case, and within a case round by round, so that a slow minute of the machine hits every broker alike.
    order = [job.case.name for job in jobs]
    turns = [(number, index) for index, job in enumerate(jobs) for number in range(len(kept[index]), job.runs)]
    turns.sort(key=lambda turn: (order.index(jobs[turn[1]].case.name), turn))
    started, failures = time.monotonic(), 0
    for done, (number, index) in enumerate(turns, 1):
        job = jobs[index]
        if not fits(job, deadline):
            say(f"{job.case.name}, {job.broker}, run {number + 1}: left out for lack of time")
            failures += 1
            continue
        run = measure(job.case, job.broker)
        kept[index].append(run)
        failures += run.error is not None
        store.put(job.case.name, job.broker, Row(setting_of(job), datetime.now(UTC).date().isoformat(), kept[index]))
        minutes, seconds = divmod(round(time.monotonic() - started), 60)
        progress = f"[{minutes}:{seconds:02} {done}/{len(turns)}]"
        say(f"{progress} {job.case.name}, {job.broker}, run {number + 1}: {describe(job.case, run)}")
    return failures


def runs_to_keep(store: Store, job: Job, setting: Setting) -> list[Run]:
    """A complete row stands as it is. An incomplete one is continued only under the same conditions."""
    row = store.rows.get((job.case.name, job.broker))
    if row is None or row.superseded or (len(row.finished) < job.runs and row.setting != setting):
        return []
    return row.finished
