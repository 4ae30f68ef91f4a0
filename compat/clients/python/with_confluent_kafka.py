"""Carries out orders with confluent-kafka. Takes a group protocol and a broker."""

import sys

from confluent_kafka import Consumer, KafkaException, Producer
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType
from confluent_kafka.cimpl import NewPartitions, NewTopic

from orders import serve


class Adapter:
    def __init__(self, protocol: str, broker: str) -> None:
        self.protocol = protocol
        self.broker = broker
        self.admin = AdminClient({"bootstrap.servers": broker})

    def produce(self, topic: str, codec: str, *records: str) -> None:
        producer = Producer({"bootstrap.servers": self.broker, "compression.type": codec})
        for record in records:
            key, value = record.split("=")
            producer.produce(topic, key=key, value=value)
        producer.flush()

    def consume(self, topic: str, group: str, count: str) -> list[str]:
        settings = {"group.id": group, "group.protocol": self.protocol, "auto.offset.reset": "earliest"}
        consumer = Consumer({"bootstrap.servers": self.broker, **settings})
        consumer.subscribe([topic])
        records = []
        for message in consumer.consume(int(count)):
            if message.error():
                raise KafkaException(message.error())
            records.append(b"=".join([message.key() or b"", message.value() or b""]).decode())
        consumer.close()  # This commits.
        return records

    def partitions(self, topic: str) -> list[int]:
        return [len(self.admin.list_topics().topics[topic].partitions)]

    def groups(self) -> list[str]:
        return [group.group_id for group in self.admin.list_consumer_groups().result().valid]

    def create(self, topic: str, partitions: str) -> None:
        self.admin.create_topics([NewTopic(topic, int(partitions))])[topic].result()

    def grow(self, topic: str, partitions: str) -> None:
        self.admin.create_partitions([NewPartitions(topic, int(partitions))])[topic].result()

    def set(self, topic: str, key: str, value: str) -> None:
        change = ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[change])
        self.admin.incremental_alter_configs([resource])[resource].result()

    def get(self, topic: str, key: str) -> list[str]:
        resource = ConfigResource(ResourceType.TOPIC, topic)
        return [self.admin.describe_configs([resource])[resource].result()[key].value]

    def delete(self, topic: str) -> None:
        self.admin.delete_topics([topic])[topic].result()


serve(Adapter(*sys.argv[1:]))
