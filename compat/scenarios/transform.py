"""A consume-transform-produce program, named by the last arguments, must copy each record exactly once."""

import sys

from ordeal import Ordeal
from stage import set_stage
from traffic import Records, Writer


def feed(writer: Writer, number: int, expected: Records) -> None:
    key, word = f"key-{number % 11}", f"word-{number}"
    writer.write("words", key, word)
    expected.setdefault(("shouts", key), []).append(word.upper())


with set_stage() as stage:
    stage.start_brokers()
    stage.create("words", "shouts")
    print(Ordeal(stage, stage.start("shout", *sys.argv[3:], stage.bootstrap), ["shouts"], feed).run())
