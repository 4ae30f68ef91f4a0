"""The command line of benches/compare."""

import argparse
import math
import os
import shutil
import signal
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from . import build, page, plots, quick, schedule, store, suite_page
from .bench import Bench, Rig
from .brokers import KAFKA_LAUNCHER
from .cases import BROKERS, QUICK_CASES, SPOOL, Case, Method
from .schedule import Job
from .store import Setting, Store
from .suites import SINGLE, SUITES, Suite
from .system import ROOT, BenchError, core_list, describe_machine, file_system, output_of, require, say

QUICK_SECONDS = 4
# More than a broker on one core stores in a second.
PEAK_BYTES_PER_SECOND = 1.2e9

EXAMPLES = """examples:
  benches/compare                               a single broker; rewrites results/README.md
  benches/compare --suite cluster               three brokers; rewrites results/cluster/
  benches/compare --only p99,cpu --brokers spool  two of Spool's rows again, keeping the rest
  benches/compare --against HEAD~1              has anything slipped since the last commit?

The exit status is 1 if a run failed or a row slipped, and 2 if the comparison could not be made."""


def names_from(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = [name.strip() for name in text.split(",")]
        for name in names:
            if name not in known:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
        return names

    return parse


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be above zero")
    return float(text)


def cores(text: str) -> list[int]:
    ranges = (part.split("-") for part in text.split(","))
    return [core for ends in ranges for core in range(int(ends[0]), min(int(ends[-1]), 1 << 16) + 1)]


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benches/compare",
        description="Measures Spool against Apache Kafka, or against an earlier Spool.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add("--resume", action="store_true", help="make only the runs that an earlier comparison left undone or failed")
    add("--render", action="store_true", help="rewrite the page and plots from the saved figures, with no runs")
    add("--against", metavar="COMMIT", help="quick mode: alternate with a commit, or a spool binary or its folder")
    add = parser.add_argument
    add("--list", action="store_true", help="print the cases and about how long they take, with no runs")
    add("--suite", choices=SUITES, default=SINGLE.name, help="which comparison (default: single)")
    add("--only", action="append", metavar="CASES", help="only these cases; see --list")
    add("--brokers", type=names_from(BROKERS), default=list(BROKERS), help=f"some of {','.join(BROKERS)}")
    add("--seconds", type=positive, help="the length of every run (default: each case's own)")
    add("--runs", type=int, default=3, help="runs for each median (default: 3)")
    add("--minutes", type=positive, default=math.inf, help="leave out the runs that would end later than this")
    add("--rate-scale", type=positive, default=1.0, metavar="X", help="scale fixed rates for a trial; judges nothing")
    add("--output", type=Path, metavar="DIR", help="default: results/, or the suite's folder in it")
    add("--data-dir", type=Path, default=build.TARGET, metavar="DIR", help="on the disk to measure (default: target/)")
    add("--bin-dir", type=Path, metavar="DIR", help="use the spool and loadgen there instead of building them")
    add("--broker-core", type=int, metavar="N", help="default: the first allowed core")
    add("--generator-cores", type=cores, metavar="LIST", help="default: the last allowed core")
    add("--kafka-heap", metavar="SIZE", help="default: 4G, or 1G for each of a cluster")
    add("--kafka-warmup", type=positive, metavar="SECONDS", help="default: 120, or 90 for TLS")
    options = parser.parse_args(arguments)
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    suite = options.suite = SUITES[options.suite]
    if options.against and suite is not SINGLE:
        parser.error("--against compares single brokers, so it takes no --suite")
    try:
        options.only = options.only and names_from(suite.cases)(",".join(options.only))
    except argparse.ArgumentTypeError as error:
        parser.error(f"argument --only: {error}")
    options.output = options.output or ROOT / "results" / ("" if suite is SINGLE else suite.name)
    options.kafka_heap = options.kafka_heap or suite.kafka_heap
    options.kafka_warmup = options.kafka_warmup or suite.kafka_warmup_seconds
    return options


def deadline(options: argparse.Namespace) -> float:
    return time.monotonic() + float(options.minutes) * 60


def choose_jobs(options: argparse.Namespace) -> list[Job]:
    def timed(case: Case) -> Case:
        seconds = options.seconds or (min(case.seconds, QUICK_SECONDS) if options.against else case.seconds)
        return replace(case, seconds=seconds) if case.seconds else case

    known = options.suite.cases
    if options.against:
        cases = [known[name] for name in options.only or QUICK_CASES]
        rows = [(case, SPOOL) for case in cases if case.method not in (Method.DISK, Method.PLAN)]
    else:
        rows = schedule.select(options.only or known, options.brokers, known)
    if not rows:
        raise BenchError("none of those cases runs on those brokers")
    return [Job(timed(case), broker, 1 if case.once else options.runs) for case, broker in rows]


def estimate(options: argparse.Namespace, jobs: Sequence[Job]) -> str:
    seconds = schedule.estimate_seconds(jobs) * (2 if options.against else 1)
    if any(job.broker != SPOOL for job in jobs):
        seconds += options.kafka_warmup + 15
    return f"In all, about {seconds / 60:.1f} minutes."


def list_cases(options: argparse.Namespace, jobs: Sequence[Job]) -> None:
    for case in options.suite.cases.values():
        if own := [job for job in jobs if job.case.name == case.name]:
            print(f"{case.name:<16}{schedule.estimate_seconds(own):>5.0f} s  {case.title}")
    print(estimate(options, jobs))


def check_needs(jobs: Sequence[Job], scratch: Path) -> None:
    """Finds now what would otherwise fail half an hour in."""
    programs = {"taskset": "util-linux", "setpriv": "util-linux"}
    if any(job.case.method is Method.DISK for job in jobs):
        programs["fio"] = "fio"
    if any(job.case.tls for job in jobs):
        programs["openssl"] = "openssl"
    require(programs)
    if (kind := file_system(scratch)) in ("tmpfs", "ramfs"):
        raise BenchError(f"{scratch.parent} is on {kind}, where nothing is durable; give a --data-dir on a disk")
    rates = (job.case.rate * job.case.replicas * 250 if job.case.rate else PEAK_BYTES_PER_SECOND for job in jobs)
    needed = max(rate * (job.case.seconds + 1) + job.case.backlog_bytes for rate, job in zip(rates, jobs, strict=True))
    if (free := shutil.disk_usage(scratch).free) < needed:
        amounts = f"{needed / 1e9:.0f} GB, and {scratch.parent} has {free / 1e9:.0f} GB free"
        raise BenchError(f"one run may write {amounts}; use another --data-dir or fewer --seconds")
    if any(job.broker != SPOOL or job.case.method is Method.JAVA_PRODUCER for job in jobs):
        say("Making sure that Kafka's jars are here")
        output_of([KAFKA_LAUNCHER, "classpath"], 1800)


@contextmanager
def set_up(options: argparse.Namespace, jobs: Sequence[Job], bin_dir: Path) -> Iterator[Rig]:
    allowed = sorted(os.sched_getaffinity(0))
    broker_core = allowed[0] if options.broker_core is None else options.broker_core
    others = [core for core in allowed if core != broker_core]
    generator_cores = tuple(options.generator_cores or others[-1:])
    if broker_core not in allowed or not generator_cores or not set(generator_cores) <= set(others):
        raise BenchError(f"the broker and the generator need different cores, out of {core_list(allowed)}")
    second_core = min(others, key=lambda core: core in generator_cores)
    options.data_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="compare-", dir=options.data_dir.resolve()) as scratch:
        check_needs(jobs, Path(scratch))
        os.sched_setaffinity(0, generator_cores)  # Waiting for a broker must not take time from it.
        say(estimate(options, jobs) + (" Less, since saved runs are kept." if options.resume else ""))
        kafka = options.kafka_heap, options.kafka_warmup
        yield Rig(bin_dir, Path(scratch), broker_core, second_core, generator_cores, options.rate_scale, *kafka)


def settings(rig: Rig, commit: str) -> Callable[[Job], Setting]:
    placement = f"broker on core {rig.broker_core}, generator on {core_list(rig.generator_cores)}"
    machine = f"{describe_machine(rig.scratch)}; {placement}"
    version = output_of([KAFKA_LAUNCHER, "version"], 10).strip()
    java = output_of(["java", "--version"], 60).splitlines()[0] if shutil.which("java") else "no Java"
    kafka = f"Apache Kafka {version} on {java}, {rig.kafka_heap} heap, warmed for {rig.kafka_warmup_seconds:g} s"
    return lambda job: Setting(
        f"Spool {commit}" if job.broker == SPOOL else kafka, commit, machine, job.case.seconds, rig.rate_scale
    )


def binaries(options: argparse.Namespace) -> Path:
    bin_dir: Path = options.bin_dir.resolve() if options.bin_dir else build.build()
    for name in ("spool", "loadgen"):
        if not os.access(bin_dir / name, os.X_OK):
            raise BenchError(f"there is no {name} to run in {bin_dir}")
    return bin_dir


def render(saved: Store, suite: Suite, bin_dir: Path) -> None:
    path = saved.folder / "README.md"
    if suite is SINGLE:
        text, tally = page.render(saved, plots.draw(saved, bin_dir / "loadgen")), page.tally(saved)
    else:
        text, tally = suite_page.render(saved, suite), page.tally(saved, suite.targets)
    store.replace(path, text)
    say(f"Wrote {path}. {tally}")


def run_quick(options: argparse.Namespace, jobs: Sequence[Job]) -> bool:
    given = Path(options.against)
    if (given / "spool").is_file():
        given /= "spool"
    earlier = given.resolve() if given.is_file() else build.earlier_spool(options.against)
    with set_up(options, jobs, binaries(options)) as rig:
        return quick.compare(Bench(rig, ()), jobs, earlier, settings(rig, "")(jobs[0]), deadline(options))


def run_full(options: argparse.Namespace, jobs: Sequence[Job]) -> bool:
    suite, saved = options.suite, Store(options.output.resolve())
    if options.render and not saved.rows:
        raise BenchError(f"{options.output} holds no saved figures")
    bin_dir = binaries(options)
    try:
        if options.render:
            return True
        commit = build.commit_of(bin_dir if options.bin_dir else ROOT)
        with set_up(options, jobs, bin_dir) as rig, closing(suite.bench(rig, suite.cases.values(), saved)) as bench:
            failures = schedule.fill(saved, jobs, settings(rig, commit), bench.run, options.resume, deadline(options))
    finally:
        if saved.rows:
            render(saved, suite, bin_dir)
    if failures:
        say(f"{failures} of the runs failed or were left out; --resume makes them.")
    return failures == 0


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        jobs = choose_jobs(options)
        if options.list:
            list_cases(options, jobs)
            return 0
        return 0 if (run_quick if options.against else run_full)(options, jobs) else 1
    except (BenchError, OSError) as error:
        say(f"error: {error}")
        return 2
    except KeyboardInterrupt:
        say("Interrupted." + ("" if options.against else " The finished runs are saved; --resume makes the rest."))
        return 130
