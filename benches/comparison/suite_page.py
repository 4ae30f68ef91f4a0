"""Writes the page of the cluster's or the TLS comparison."""

from pathlib import Path

from . import page
from .cases import BROKERS, KAFKA, SPOOL
from .store import Store
from .suites import Suite
from .targets import Cell


def against(store: Store, suite: Suite) -> str:
    rows = []
    for case in (case for case in suite.cases.values() if case.against_kafka):
        for place, figure in enumerate(case.figures):
            ours, theirs = Cell(case.name, SPOOL, figure), Cell(case.name, KAFKA, figure)
            figures = [page.shown(store, ours), page.shown(store, theirs), page.ratio(store, ours, theirs)]
            judged = [page.judged(store, target) for target in suite.targets if target.cell == ours]
            verdicts = ["; ".join(column) for column in zip(*judged or [page.judged(store, None)], strict=True)]
            rows.append(["" if place else case.title, figure.value.title, *figures, *verdicts])
    return page.table(["Case", "Figure", "Spool", BROKERS[KAFKA], "Ratio", "Target", "Verdict"], rows)


def render(store: Store, suite: Suite) -> str:
    alone = page.without_target(store, suite.cases)
    sections = [
        f"# {suite.title}",
        f"`benches/compare --suite {suite.name}` writes this page from `comparison.json`. "
        "loadgen's own results are in `runs/`.",
        page.conditions(store, suite.cases),
        f"{page.tally(store, suite.targets)} {page.KEY}".strip(),
        against(store, suite),
        "" if all(case.against_kafka for case in suite.cases.values()) else f"## Spool alone\n\n{alone}",
        page.failures(store, suite.cases),
        Path(__file__).with_name(f"method-{suite.name}.md").read_text(encoding="utf-8").strip(),
        page.details(store, suite.cases),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"
