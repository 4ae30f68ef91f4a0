"""The quick mode: Spool against an earlier Spool, both driven by the current loadgen."""

from collections.abc import Sequence
from pathlib import Path

from .bench import Bench, describe
from .cases import SPOOL
from .figures import Figure, Mark
from .page import spread, table
from .schedule import Job
from .store import Row, Setting
from .system import say

TOLERANCE = 0.10


def verdict(figure: Figure, earlier: Row, current: Row) -> tuple[str, str]:
    """The change in the median, and one of `ok`, `slipped`, `failed` and `no baseline`."""
    before, now = earlier.summary(figure), current.summary(figure)
    if now is None or len(current.finished) < len(current.runs) or Mark.FAULTY in current.marks:
        return "", "failed"
    if before is None or before.median == 0:
        return "", "no baseline"
    change = now.median / before.median - 1
    worse_by = -change if figure.value.higher_is_better else change
    lost_the_rate = Mark.RATE_NOT_HELD in current.marks and Mark.RATE_NOT_HELD not in earlier.marks
    return f"{change:+.1%}", "slipped" if worse_by > TOLERANCE or lost_the_rate else "ok"


def compare(bench: Bench, jobs: Sequence[Job], earlier_binary: Path, setting: Setting) -> bool:
    """Prints a table, and returns whether every row was compared and none slipped."""
    lines = []
    for job in jobs:
        earlier, current = Row(setting, ""), Row(setting, "")
        sides = [("earlier", earlier, earlier_binary), ("current", current, None)]
        for number in range(job.runs):
            # Neither side always goes first, in case one run leaves the disk tired for the next.
            for name, row, binary in sides[:: -1 if number % 2 else 1]:
                row.runs.append(bench.run(job.case, SPOOL, binary))
                say(f"{job.case.name}, {name}, run {number + 1}: {describe(job.case, row.runs[-1])}")
        for figure in job.case.figures:
            figures = [spread(earlier, figure), spread(current, figure)]
            lines.append([job.case.name, figure.value.title, *figures, *verdict(figure, earlier, current)])
    print(table(["Case", "Figure", "Earlier", "Current", "Change", "Verdict"], lines))
    return all(line[-1] == "ok" for line in lines)
