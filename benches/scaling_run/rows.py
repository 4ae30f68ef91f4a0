"""What is measured, how fast each figure may grow, and the table that shows it."""

from collections.abc import Sequence
from dataclasses import dataclass

FACTOR = 10
# Caches and noise take a figure somewhat past its work. Quadratic growth takes it ten times past.
TOLERANCE = 2.5


@dataclass(frozen=True)
class Measure:
    title: str
    # By how much the work grows: FACTOR, or 1 if the size should not matter.
    work: int
    unit: str = "ms of CPU"
    # A smaller figure is mostly noise, and is judged as if it were this.
    floor: float = 10


@dataclass(frozen=True)
class Row:
    measure: Measure
    small: float
    large: float

    @property
    def grows_too_fast(self) -> bool:
        return self.large > TOLERANCE * self.measure.work * max(self.small, self.measure.floor)


def memory(title: str, work: int) -> Measure:
    return Measure(title, work, "MiB", floor=4)


def table(sizes: tuple[str, str], rows: Sequence[Row]) -> str:
    lines = [f"| | Unit | {sizes[0]} | {sizes[1]} | Ratio | Work | Verdict |", "|---|---|---:|---:|---:|---:|---|"]
    for row in rows:
        ratio = f"{row.large / row.small:.1f}" if row.small > 0 else ""
        cells = (row.measure.title, row.measure.unit, f"{row.small:,.1f}", f"{row.large:,.1f}", ratio)
        verdict = "**too fast**" if row.grows_too_fast else "ok"
        lines.append(f"| {' | '.join(cells)} | {row.measure.work} | {verdict} |")
    return "\n".join(lines)
