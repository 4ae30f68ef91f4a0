"""The Streams application Shop.java must give exact results while it and its brokers are killed."""

import time
from collections import Counter

from ordeal import Ordeal
from stage import JAVA, set_stage
from traffic import Records, Writer

START_MS = int(time.time() * 1000)
totals: Counter[str] = Counter()


def feed(writer: Writer, number: int, expected: Records) -> None:
    customer, ordered = f"customer-{number % 7}", START_MS + number
    # Orders of one customer may overtake each other between partitions, so only equal amounts give one right answer.
    amount = number % 7 + 1
    writer.write("orders", str(number), f"{customer}:{amount}", ordered)
    totals[customer] += amount
    expected.setdefault(("totals", customer), []).append(str(totals[customer]))

    # Payments lie at both edges of the window, and just outside them.
    delay = [0, 10_000, 10_001, -10_000, -10_001][number % 5]
    writer.write("payments", str(number), f"receipt-{number}", ordered + delay)
    if abs(delay) <= 10_000:
        expected["paid", str(number)] = [f"{customer}:{amount}:receipt-{number}"]


with set_stage() as stage:
    stage.start_brokers()
    stage.create("orders", "payments", "totals", "paid")
    # A killed process leaves its copy of RocksDB's library in the temporary folder.
    flags = [f"-Djava.io.tmpdir={stage.folder}", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    shop = stage.start("shop", *JAVA, *flags, "Shop", stage.bootstrap, f"{stage.folder}/state")
    print(Ordeal(stage, shop, ["totals", "paid"], feed).run())
