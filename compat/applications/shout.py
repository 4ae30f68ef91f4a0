"""Copies `words` to `shouts` in upper case with librdkafka, and aborts every fourth transaction. Takes the brokers."""

import itertools
import sys
from collections.abc import Callable

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer


def retried(call: Callable[[], object]) -> None:
    while True:
        try:
            call()
        except KafkaException as failure:
            if not failure.args[0].retriable():
                raise
        else:
            return


def transact(consumer: Consumer, producer: Producer, commit: bool) -> bool:
    """Returns whether the transaction was committed."""
    producer.begin_transaction()
    try:
        for _ in range(5):
            for message in consumer.consume(1000, timeout=0.1):
                if message.error():
                    print(message.error(), file=sys.stderr)
                else:
                    producer.produce("shouts", key=message.key(), value=(message.value() or b"").upper())
        positions = consumer.position(consumer.assignment())
        retried(lambda: producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata()))
        producer.flush()
        if commit:
            retried(producer.commit_transaction)
            return True
    except KafkaException as failure:
        if not failure.args[0].txn_requires_abort():
            raise
        print(failure, file=sys.stderr)
    retried(producer.abort_transaction)
    return False


def rewind(consumer: Consumer) -> None:
    for partition in consumer.committed(consumer.assignment()):
        if partition.offset < 0:
            partition.offset = OFFSET_BEGINNING
        consumer.seek(partition)


def main(brokers: str) -> None:
    producer = Producer({"bootstrap.servers": brokers, "transactional.id": "shout"})
    retried(producer.init_transactions)
    group = {"group.id": "shout", "group.instance.id": "only", "auto.offset.reset": "earliest"}
    consumer = Consumer({"bootstrap.servers": brokers, "enable.auto.commit": False, **group})
    consumer.subscribe(["words"])
    for number in itertools.count(1):
        if not transact(consumer, producer, commit=number % 4 != 0):
            retried(lambda: rewind(consumer))


main(sys.argv[1])
