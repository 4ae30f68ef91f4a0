"""A fault run must fail when replicas differ or a figure grows."""

import unittest

from .replicas import first_difference
from .trend import Sample, growth


class VerdictTest(unittest.TestCase):
    def test_logs_may_start_apart_but_must_agree_from_there_to_their_ends(self) -> None:
        log = {0: 11, 5: 12, 9: 13}
        self.assertIsNone(first_difference([log, {5: 12, 9: 13}, log]))
        self.assertEqual(first_difference([log, log, {**log, 5: 99}]), 5)
        self.assertEqual(first_difference([log, {0: 11, 5: 12}, log]), 9)
        self.assertEqual(first_difference([log, {}, log]), 0)

    def test_only_the_figure_that_grows_is_named(self) -> None:
        self.assertEqual(growth([Sample(minute, 200, 40 + minute % 3, 3) for minute in range(30)]), [])
        leaking = [Sample(minute, 200, 40 + 5 * minute, 3) for minute in range(30)]
        self.assertEqual(growth(leaking), ["descriptors grew from 85.0 to 185.0"])
