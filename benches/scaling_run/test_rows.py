"""The verdict on a figure's growth."""

import unittest

from .rows import FACTOR, Measure, Row


class Verdicts(unittest.TestCase):
    def test_linear_growth_passes_and_quadratic_growth_fails(self) -> None:
        measure = Measure("create", FACTOR)
        self.assertFalse(Row(measure, 50, 700).grows_too_fast)
        self.assertTrue(Row(measure, 50, 5000).grows_too_fast)

    def test_a_figure_that_should_stay_fails_if_it_follows_the_size_but_not_by_noise(self) -> None:
        measure = Measure("look up", 1)
        self.assertTrue(Row(measure, 50, 500).grows_too_fast)
        self.assertFalse(Row(measure, 0.1, 2).grows_too_fast)
