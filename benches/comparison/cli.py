"""The command line of benches/compare."""

import argparse
import math
import os
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from . import build, page, plots, quick, schedule, suite_page
from .bench import Bench
from .cases import BROKERS, QUICK_CASES, SPOOL, Case, Method
from .preparation import set_up, settings
from .schedule import Job
from .store import Store, write_whole
from .suites import SINGLE, SUITES, Suite
from .system import ROOT, BenchError, exit_status, say

QUICK_SECONDS = 4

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
    ends = [(int(first), int(last or first)) for first, _, last in (part.partition("-") for part in text.split(","))]
    if not all(first <= last < 1 << 16 for first, last in ends):
        raise argparse.ArgumentTypeError("write it as 0,2-5")
    return [core for first, last in ends for core in range(first, last + 1)]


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
    add("--against", metavar="COMMIT", help="quick mode: alternate with a commit, or a spool binary or its directory")
    add = parser.add_argument
    add("--list", action="store_true", help="print the cases and about how long they take, with no runs")
    add("--suite", choices=SUITES, default=SINGLE.name, help="which comparison (default: single)")
    add("--only", action="append", metavar="CASES", help="only these cases; see --list")
    add("--brokers", type=names_from(BROKERS), default=list(BROKERS), help=f"some of {','.join(BROKERS)}")
    add("--seconds", type=positive, help="the length of every run (default: each case's own)")
    add("--runs", type=int, default=3, help="runs for each median (default: 3)")
    add("--minutes", type=positive, default=math.inf, help="leave out the runs that would end later than this")
    add("--rate-scale", type=positive, default=1.0, metavar="X", help="scale fixed rates for a trial; judges nothing")
    add("--output", type=Path, metavar="DIR", help="default: results/, or the suite's directory in it")
    add("--data-dir", type=Path, default=build.TARGET, metavar="DIR", help="on the disk to measure (default: target/)")
    add("--bin-dir", type=Path, metavar="DIR", help="use the spool, loadgen and bench-probe there instead of building")
    add("--commit", help="what --bin-dir was built from (default: the commit that is checked out around it)")
    add("--broker-core", type=int, metavar="N", help="default: the first allowed core")
    add("--generator-cores", type=cores, metavar="LIST", help="default: the last allowed core")
    add("--kafka-heap", metavar="SIZE", help="default: 4G, or 1G for each of a cluster")
    add("--kafka-warmup", type=positive, metavar="SECONDS", help="default: 120, or 90 for TLS")
    options = parser.parse_args(arguments)
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    if options.commit and (options.against or not options.bin_dir):
        parser.error("--commit goes with --bin-dir, in a comparison that is saved")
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


def binaries(options: argparse.Namespace) -> Path:
    bin_dir: Path = options.bin_dir.resolve() if options.bin_dir else build.build()
    for name in ("spool", "loadgen"):
        if not os.access(bin_dir / name, os.X_OK):
            raise BenchError(f"there is no {name} to run in {bin_dir}")
    return bin_dir


def render(saved: Store, suite: Suite, bin_dir: Path) -> None:
    path = saved.directory / "README.md"
    if suite is SINGLE:
        text, tally = page.render(saved, plots.draw(saved, bin_dir / "loadgen")), page.tally(saved)
    else:
        text, tally = suite_page.render(saved, suite), page.tally(saved, suite.targets)
    write_whole(path, text)
    say(f"Wrote {path}. {tally}")


def run_quick(options: argparse.Namespace, jobs: Sequence[Job]) -> bool:
    given = Path(options.against)
    if (given / "spool").is_file():
        given /= "spool"
    earlier = given.resolve() if given.is_file() else build.earlier_spool(options.against)
    with set_up(options, jobs, binaries(options)) as rig:
        say(estimate(options, jobs))
        return quick.compare(Bench(rig, ()), jobs, earlier, settings(rig, "")(jobs[0]), deadline(options))


def render_saved(options: argparse.Namespace) -> None:
    saved = Store(options.output.resolve())
    if not saved.rows:
        raise BenchError(f"{options.output} holds no saved figures")
    render(saved, options.suite, binaries(options))


def commit_to_record(options: argparse.Namespace) -> str:
    """Binaries of no known commit are refused, since --resume could not tell one such build from another."""
    if options.commit:
        return build.short_name(options.commit)
    commit = build.commit_of(options.bin_dir or ROOT)
    if commit is None and options.bin_dir:
        raise BenchError(f"{options.bin_dir} is in no checkout; say with --commit what its binaries were built from")
    return commit or "unknown"


def run_full(options: argparse.Namespace, jobs: Sequence[Job]) -> bool:
    suite, saved = options.suite, Store(options.output.resolve())
    bin_dir, commit = binaries(options), commit_to_record(options)
    try:
        with set_up(options, jobs, bin_dir) as rig, closing(suite.bench(rig, suite.cases.values(), saved)) as bench:
            say(estimate(options, jobs) + (" Less, since saved runs are kept." if options.resume else ""))
            failures = schedule.fill(saved, jobs, settings(rig, commit), bench.run, options.resume, deadline(options))
    finally:
        if saved.rows:
            render(saved, suite, bin_dir)
    if failures:
        say(f"{failures} of the runs failed or were left out; --resume makes them.")
    return failures == 0


def carry_out(options: argparse.Namespace) -> bool:
    jobs = choose_jobs(options)
    if options.list:
        list_cases(options, jobs)
    elif options.render:
        render_saved(options)
    else:
        return (run_quick if options.against else run_full)(options, jobs)
    return True


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    advice = "" if options.against else "The finished runs are saved; --resume makes the rest."
    return exit_status(lambda: carry_out(options), advice)
