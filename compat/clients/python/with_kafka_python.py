"""Carries out orders with kafka-python. Takes a broker."""

import sys
from itertools import islice

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.admin import ConfigResource

from orders import serve


class Adapter:
    def __init__(self, broker: str) -> None:
        self.broker = broker
        self.admin = KafkaAdminClient(bootstrap_servers=broker)

    def produce(self, topic: str, codec: str, *records: str) -> None:
        producer = KafkaProducer(bootstrap_servers=self.broker, compression_type=None if codec == "none" else codec)
        pairs = (record.encode().split(b"=") for record in records)
        for receipt in [producer.send(topic, key=key, value=value) for key, value in pairs]:
            receipt.get()
        producer.close()

    def consume(self, topic: str, group: str, count: str) -> list[str]:
        consumer = KafkaConsumer(topic, bootstrap_servers=self.broker, group_id=group, auto_offset_reset="earliest")
        records = [f"{record.key.decode()}={record.value.decode()}" for record in islice(consumer, int(count))]
        consumer.close()  # This commits.
        return records

    def partitions(self, topic: str) -> list[int]:
        return [len(self.admin.describe_topics([topic])[0]["partitions"])]

    def groups(self) -> list[str]:
        return [group["group_id"] for group in self.admin.list_groups()]

    def create(self, topic: str, partitions: str) -> None:
        self.admin.create_topics({topic: {"num_partitions": int(partitions)}})

    def grow(self, topic: str, partitions: str) -> None:
        self.admin.create_partitions({topic: int(partitions)})

    def set(self, topic: str, key: str, value: str) -> None:
        self.admin.alter_configs([ConfigResource("topic", topic, {key: value})])

    def get(self, topic: str, key: str) -> list[str]:
        return [self.admin.describe_configs([ConfigResource("topic", topic)])["topic"][topic][key]["value"]]

    def delete(self, topic: str) -> None:
        self.admin.delete_topics([topic])


serve(Adapter(*sys.argv[1:]))
