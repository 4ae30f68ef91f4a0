package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

var franzCodecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

type franz struct {
	seed  kgo.Opt
	admin *kadm.Client
}

func newFranz(broker string) adapter {
	seed := kgo.SeedBrokers(broker)
	return franz{seed, must(kadm.NewOptClient(seed))}
}

func (f franz) produce(topic, codec string, records []string) {
	client := must(kgo.NewClient(f.seed, kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(franzCodecs[codec])))
	defer client.Close()
	var batch []*kgo.Record
	for _, record := range records {
		key, value, _ := strings.Cut(record, "=")
		batch = append(batch, kgo.KeyStringRecord(key, value))
	}
	check(client.ProduceSync(context.Background(), batch...).FirstErr())
}

func (f franz) consume(topic, group string, count int) (records []string) {
	client := must(kgo.NewClient(f.seed, kgo.ConsumeTopics(topic), kgo.ConsumerGroup(group)))
	defer client.Close()
	for len(records) < count {
		fetches := client.PollFetches(context.Background())
		check(fetches.Err())
		for _, record := range fetches.Records() {
			records = append(records, fmt.Sprintf("%s=%s", record.Key, record.Value))
		}
	}
	check(client.CommitUncommittedOffsets(context.Background()))
	return records
}

func (f franz) partitions(topic string) int {
	return len(must(f.admin.ListTopics(context.Background(), topic))[topic].Partitions)
}

func (f franz) groups() []string {
	return must(f.admin.ListGroups(context.Background())).Groups()
}

func (f franz) create(topic string, partitions int) {
	must(f.admin.CreateTopic(context.Background(), int32(partitions), -1, nil, topic))
}

func (f franz) grow(topic string, partitions int) {
	check(must(f.admin.UpdatePartitions(context.Background(), partitions, topic)).Error())
}

func (f franz) set(topic, key, value string) {
	changes := []kadm.AlterConfig{{Op: kadm.SetConfig, Name: key, Value: &value}}
	check(must(f.admin.AlterTopicConfigs(context.Background(), changes, topic))[0].Err)
}

func (f franz) get(topic, key string) string {
	for _, config := range must(f.admin.DescribeTopicConfigs(context.Background(), topic))[0].Configs {
		if config.Key == key {
			return config.MaybeValue()
		}
	}
	return ""
}

func (f franz) delete(topic string) {
	must(f.admin.DeleteTopic(context.Background(), topic))
}
