"""What counts as met, missed and slipped, and how the page says so."""

import unittest
from dataclasses import replace
from xml.etree import ElementTree

from .. import page, plots, quick
from ..cases import KAFKA, SPOOL
from ..figures import Figure, Mark
from ..store import Row, Run
from ..targets import AGAINST_KAFKA, BY_ITSELF, Verdict
from .samples import SETTING, empty_store, row

RATE, P50 = Figure.RATE, Figure.ACK_P50_MS


class TargetTest(unittest.TestCase):
    def verdict(self, case: str, spool: Row, kafka: Row) -> Verdict:
        store = empty_store(self)
        store.rows = {(case, SPOOL): spool, (case, KAFKA): kafka}
        return next(target for target in AGAINST_KAFKA if target.cell.case == case).verdict(store)

    def test_medians_decide(self) -> None:
        self.assertEqual(self.verdict("peak-512", row(RATE, 1, 250, 260), row(RATE, 100)), Verdict.MET)
        self.assertEqual(self.verdict("peak-512", row(RATE, 1, 249, 900), row(RATE, 100)), Verdict.MISSED)
        self.assertEqual(self.verdict("p50", row(P50, 0.39), row(P50, 0.3)), Verdict.MET)
        self.assertEqual(self.verdict("p50", row(P50, 0.41), row(P50, 0.3)), Verdict.MISSED)

    def test_one_faulty_or_failed_run_misses_the_target(self) -> None:
        for bad in (Run({RATE: 9}, {Mark.FAULTY}), Run(error="crashed")):
            spool = row(RATE, 9, 9)
            spool.runs.append(bad)
            self.assertEqual(self.verdict("peak", spool, row(RATE, 1)), Verdict.MISSED)

    def test_a_win_needs_a_fair_rival_and_the_real_load(self) -> None:
        limited = row(RATE, 1, mark=Mark.GENERATOR_LIMITED)
        scaled = replace(row(RATE, 1), setting=replace(SETTING, rate_scale=0.1))
        self.assertEqual(self.verdict("peak", row(RATE, 9), limited), Verdict.UNDECIDED)
        self.assertEqual(self.verdict("peak", row(RATE, 9), scaled), Verdict.SCALED)
        self.assertEqual(self.verdict("peak", row(RATE, 9), row(RATE)), Verdict.UNMEASURED)

    def test_a_stalled_baseline_wins_nothing(self) -> None:
        store, target = empty_store(self), next(target for target in BY_ITSELF if target.cell.case == "backlog")
        store.rows["p99", SPOOL] = row(Figure.ACK_P99_MS, 3, 20, 30)
        for draining, expected in ((6, Verdict.MET), (10, Verdict.UNDECIDED), (41, Verdict.MISSED)):
            store.rows["backlog", SPOOL] = row(Figure.DRAIN_ACK_P99_MS, draining)
            self.assertEqual(target.verdict(store), expected)


class SlipTest(unittest.TestCase):
    def test_more_than_a_tenth_worse_has_slipped(self) -> None:
        for figure, now, expected in (
            (RATE, 91, "ok"),
            (RATE, 89, "slipped"),
            (RATE, 200, "ok"),
            (P50, 109, "ok"),
            (P50, 111, "slipped"),
        ):
            self.assertEqual(quick.verdict(figure, row(figure, 100), row(figure, now))[1], expected)

    def test_a_better_figure_does_not_excuse_a_missed_rate_or_a_fault(self) -> None:
        self.assertEqual(quick.verdict(P50, row(P50, 9), row(P50, 1, mark=Mark.RATE_NOT_HELD))[1], "slipped")
        self.assertEqual(quick.verdict(P50, row(P50, 9), row(P50, 1, mark=Mark.FAULTY))[1], "failed")


class PageTest(unittest.TestCase):
    def test_losses_spread_and_failures_are_published(self) -> None:
        store = empty_store(self)
        store.rows["peak", SPOOL] = row(RATE, 900, 1000, 1200, mark=Mark.GENERATOR_LIMITED)
        store.rows["peak", KAFKA] = row(RATE, 2000)
        store.rows["idle", SPOOL] = Row(SETTING, "", [Run(error="<b>a|b</b>\nc")])
        text = page.render(store, [])
        self.assertIn("| 1,000/s (900 to 1,200) G | 2,000/s | 0.50x | at least 1x | **missed** |", text)
        self.assertIn(r"\<b\>a\|b\</b\> c", text)
        self.assertIn("1,000/s G", list(ElementTree.fromstring(plots.bars(store) or "").itertext()))
