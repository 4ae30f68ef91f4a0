"""Kills an exactly-once application, a partition's leader and the coordinator, each inside an open transaction."""

import contextlib
import itertools
import signal
import time
from collections.abc import Callable
from typing import NamedTuple

from kafka import KafkaAdminClient

from stage import Process, Stage
from traffic import Reader, Records, Writer, count, expect_records

# Input pauses while this many results are due, so that a slow machine is not given more work.
MAX_BACKLOG = 300


class Transaction(NamedTuple):
    coordinator: int
    # The leaders of its output partitions.
    leaders: set[int]


class Ordeal:
    """`feed` writes the input with a given number, and adds what must come of it to the records that it is given."""

    def __init__(
        self, stage: Stage, application: Process, outputs: list[str], feed: Callable[[Writer, int, Records], None]
    ) -> None:
        self.stage = stage
        self.application = application
        self.outputs = outputs
        self.feed = feed
        self.numbers = itertools.count()
        self.expected: Records = {}
        self.writer = Writer(stage)
        self.reader = Reader(stage, outputs)

    def run(self) -> str:
        self.make_progress("the first results")

        self.freeze(lambda transaction: transaction.leaders)
        self.application.end()
        self.application.start()
        self.make_progress("results from the new process")

        self.kill_broker("a leader", lambda transaction: transaction.leaders - {transaction.coordinator})
        self.kill_broker("the coordinator", lambda transaction: {transaction.coordinator})

        self.writer.flush()
        self.stage.wait_for("every result", lambda: self.reader.poll() >= count(self.expected))
        expect_records(self.reader.records, self.expected)
        # A second reader gets from the stored log what the first got as it happened.
        expect_records(Reader(self.stage, self.outputs).read_all(), self.expected)
        aborted = count(Reader(self.stage, self.outputs, "read_uncommitted").read_all()) - count(self.expected)
        if aborted <= 0:
            raise AssertionError("the output holds no aborted record, so the kills showed nothing")
        return f"{count(self.expected)} exact results and {aborted} aborted ones, through 3 kills"

    def tick(self) -> int:
        received = self.reader.poll()
        if count(self.expected) - received < MAX_BACKLOG:
            for number in itertools.islice(self.numbers, 3):
                self.feed(self.writer, number, self.expected)
        return received

    def make_progress(self, what: str) -> None:
        """Goes on until some input that is written from now on has come out."""
        goal = count(self.expected) + 30
        self.stage.wait_for(what, lambda: self.tick() >= goal)

    def kill_broker(self, role: str, choose: Callable[[Transaction], set[int]]) -> None:
        broker = self.stage.brokers[self.freeze(choose)]
        broker.end()
        self.application.send(signal.SIGCONT)
        self.make_progress(f"results without {role}, {broker.log.stem}")
        broker.start()
        self.stage.wait_for("every replica in sync", lambda: self.tick() and self.stage.is_whole())

    def freeze(self, choose: Callable[[Transaction], set[int]]) -> int:
        """Leaves the application stopped in a transaction from which `choose` picks a broker, and returns that one."""
        chosen: set[int] = set()

        def is_caught() -> bool:
            self.tick()
            self.application.send(signal.SIGSTOP)
            # An EndTxn may be under way.
            time.sleep(0.2)
            chosen.update(node for transaction in self.open_transactions() for node in choose(transaction))
            if not chosen:
                self.application.send(signal.SIGCONT)
                time.sleep(0.1)
            return bool(chosen)

        self.stage.wait_for("an open transaction", is_caught)
        return min(chosen)

    def open_transactions(self) -> list[Transaction]:
        with contextlib.closing(KafkaAdminClient(bootstrap_servers=self.stage.bootstrap.split(","))) as admin:
            listed = admin.list_transactions(state_filters=["Ongoing"]).values()
            names = [listing.transactional_id for listings in listed for listing in listings]
            described = admin.describe_transactions(names).values()
        return [
            Transaction(
                each.coordinator_id,
                {self.stage.leader(*place) for place in each.topic_partitions if place.topic in self.outputs},
            )
            for each in described
            if each.state == "Ongoing"
        ]
