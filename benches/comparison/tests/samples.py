"""Made-up rows for the tests."""

import tempfile
import unittest
from pathlib import Path

from ..figures import Figure, Mark
from ..store import Row, Run, Setting, Store

SETTING = Setting("Spool abc1234", "abc1234", "a machine", 8, 1)


def row(figure: Figure, *values: float, mark: Mark | None = None) -> Row:
    return Row(SETTING, "2000-01-01", [Run({figure: value}, {mark} if mark else set()) for value in values])


def empty_store(test: unittest.TestCase) -> Store:
    return Store(Path(test.enterContext(tempfile.TemporaryDirectory())))
