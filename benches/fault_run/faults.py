"""What can go wrong, and how it is put right."""

import random
import signal
from collections.abc import Iterator
from enum import Enum

from comparison.cluster import IDS, Cluster

from .network import CLIENTS, Network


class Fault(Enum):
    """The value says what happens to the victim."""

    ISOLATE = "is cut off from the other brokers, but not from clients"
    SPLIT = "is cut off from one other broker"
    UNPLUG = "is cut off from everything"
    SHATTER = "and the other two are all cut off from each other"
    PAUSE = "is paused"
    KILL = "is killed"

    def inflict(self, victim: int, cluster: Cluster, network: Network) -> None:
        others = [node for node in IDS if node != victim]
        match self:
            case Fault.ISOLATE:
                network.block(victim, others)
            case Fault.SPLIT:
                network.block(victim, others[:1])
            case Fault.UNPLUG:
                network.block(victim, [*others, CLIENTS])
            case Fault.SHATTER:
                network.block(victim, others)
                network.block(others[0], others[1:])
            case Fault.PAUSE:
                cluster.nodes[victim].signal(signal.SIGSTOP)
            case Fault.KILL:
                cluster.nodes[victim].kill()

    def lift(self, victim: int, cluster: Cluster, network: Network) -> None:
        match self:
            case Fault.PAUSE:
                cluster.nodes[victim].signal(signal.SIGCONT)
            case Fault.KILL:
                cluster.nodes[victim].start_if_ended()
            case _:
                network.heal()


# A fault, and whether its victim is the controller.
Step = tuple[Fault, bool]


def each_once(chance: random.Random) -> Iterator[Step]:
    yield from ((Fault.ISOLATE, True), (Fault.ISOLATE, False))
    yield from ((fault, chance.random() < 0.5) for fault in Fault if fault is not Fault.ISOLATE)


def endless(chance: random.Random) -> Iterator[Step]:
    """Each kind comes once before any comes again."""
    while True:
        yield from ((fault, chance.random() < 0.5) for fault in chance.sample(list(Fault), len(Fault)))
