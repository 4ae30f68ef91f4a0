// Carries out the orders of compat/README.md with KafkaJS. Takes a broker.

import { createInterface } from "node:readline";
import kafkajs from "kafkajs";

const { CompressionTypes, ConfigResourceTypes, Kafka, Partitioners, logLevel } = kafkajs;

// Its logger writes warnings and errors to standard error, and the rest among our answers.
const kafka = new Kafka({ brokers: [process.argv[2]], logLevel: logLevel.WARN });
const admin = kafka.admin();
const type = ConfigResourceTypes.TOPIC;

/** @type {Record<string, (...words: string[]) => Promise<unknown[] | void>>} */
const orders = {
  async produce(topic, codec, ...records) {
    const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
    await producer.connect();
    const messages = records.map((record) => record.split("=")).map(([key, value]) => ({ key, value }));
    const compression = codec === "gzip" ? CompressionTypes.GZIP : CompressionTypes.None;
    await producer.send({ topic, messages, compression });
    await producer.disconnect();
  },

  async consume(topic, groupId, count) {
    // Disconnecting waits for the last fetch, and for the commit that follows each batch.
    const consumer = kafka.consumer({ groupId, maxWaitTimeInMs: 200 });
    await consumer.connect();
    await consumer.subscribe({ topic, fromBeginning: true });
    /** @type {string[]} */
    const records = [];
    await new Promise((resolve, reject) => {
      consumer.on(consumer.events.END_BATCH_PROCESS, () => records.length >= Number(count) && resolve(undefined));
      consumer
        .run({ eachMessage: async ({ message }) => void records.push(`${message.key}=${message.value}`) })
        .catch(reject);
    });
    await consumer.disconnect();
    return records;
  },

  async partitions(topic) {
    const { topics } = await admin.fetchTopicMetadata({ topics: [topic] });
    return [topics[0].partitions.length];
  },

  async groups() {
    return (await admin.listGroups()).groups.map((group) => group.groupId);
  },

  async create(topic, partitions) {
    await admin.createTopics({ topics: [{ topic, numPartitions: Number(partitions) }] });
  },

  async grow(topic, partitions) {
    await admin.createPartitions({ topicPartitions: [{ topic, count: Number(partitions) }] });
  },

  async set(topic, name, value) {
    const resources = [{ type, name: topic, configEntries: [{ name, value }] }];
    await admin.alterConfigs({ validateOnly: false, resources });
  },

  async get(topic, name) {
    const resources = [{ type, name: topic, configNames: [name] }];
    const described = await admin.describeConfigs({ includeSynonyms: false, resources });
    return [described.resources[0].configEntries[0].configValue];
  },

  async delete(topic) {
    await admin.deleteTopics({ topics: [topic] });
  },
};

await admin.connect();
console.log("none gzip admin");
for await (const line of createInterface({ input: process.stdin })) {
  const [order, ...words] = line.split(" ");
  console.log(((await orders[order](...words)) ?? []).join(" "));
}
await admin.disconnect();
