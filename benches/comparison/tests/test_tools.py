"""How the output of a load tool becomes figures."""

import unittest

from ..figures import Figure
from ..tools import from_java_producer


class ToolTest(unittest.TestCase):
    def test_the_java_producer_is_read_from_its_total_line(self) -> None:
        text = (
            "7 records sent, 1.4 records/sec (0.1 MB/sec), 3.0 ms avg latency, 9.0 ms max latency.\n"
            "9 records sent, 2.5 records/sec (0.1 MB/sec), 3.0 ms avg latency, 9.0 ms max latency, "
            "2 ms 50th, 4 ms 95th, 6 ms 99th, 8 ms 99.9th.\n"
        )
        expected = {Figure.RATE: 2.5, Figure.ACK_P50_MS: 2, Figure.ACK_P99_MS: 6}
        self.assertEqual(from_java_producer(text).figures, expected)
