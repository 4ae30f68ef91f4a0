package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/IBM/sarama"
)

type saramaAdapter struct {
	brokers []string
	admin   sarama.ClusterAdmin
}

func newSarama(broker string) adapter {
	brokers := []string{broker}
	return saramaAdapter{brokers, must(sarama.NewClusterAdmin(brokers, sarama.NewConfig()))}
}

func (s saramaAdapter) produce(topic, codec string, records []string) {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true
	check(config.Producer.Compression.UnmarshalText([]byte(codec)))
	producer := must(sarama.NewSyncProducer(s.brokers, config))
	var messages []*sarama.ProducerMessage
	for _, record := range records {
		key, value, _ := strings.Cut(record, "=")
		message := sarama.ProducerMessage{Topic: topic, Key: sarama.StringEncoder(key), Value: sarama.StringEncoder(value)}
		messages = append(messages, &message)
	}
	check(producer.SendMessages(messages))
	check(producer.Close())
}

// A collector gathers the records of every claim, and ends the session once it has enough.
type collector struct {
	sync.Mutex
	records []string
	wanted  int
	finish  context.CancelFunc
}

func (*collector) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*collector) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (c *collector) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		session.MarkMessage(message, "")
		c.Lock()
		c.records = append(c.records, fmt.Sprintf("%s=%s", message.Key, message.Value))
		if len(c.records) >= c.wanted {
			c.finish()
		}
		c.Unlock()
	}
	return nil
}

// The end of the session commits.
func (s saramaAdapter) consume(topic, group string, count int) []string {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	member := must(sarama.NewConsumerGroup(s.brokers, group, config))
	session, finish := context.WithCancel(context.Background())
	handler := collector{wanted: count, finish: finish}
	check(member.Consume(session, []string{topic}, &handler))
	check(member.Close())
	return handler.records
}

func (s saramaAdapter) partitions(topic string) int {
	return int(must(s.admin.ListTopics())[topic].NumPartitions)
}

func (s saramaAdapter) groups() []string {
	return slices.Collect(maps.Keys(must(s.admin.ListConsumerGroups())))
}

func (s saramaAdapter) create(topic string, partitions int) {
	check(s.admin.CreateTopic(topic, &sarama.TopicDetail{NumPartitions: int32(partitions), ReplicationFactor: 1}, false))
}

func (s saramaAdapter) grow(topic string, partitions int) {
	check(s.admin.CreatePartitions(topic, int32(partitions), nil, false))
}

func (s saramaAdapter) set(topic, key, value string) {
	change := sarama.IncrementalAlterConfigsEntry{Operation: sarama.IncrementalAlterConfigsOperationSet, Value: &value}
	changes := map[string]sarama.IncrementalAlterConfigsEntry{key: change}
	check(s.admin.IncrementalAlterConfig(sarama.TopicResource, topic, changes, false))
}

func (s saramaAdapter) get(topic, key string) string {
	resource := sarama.ConfigResource{Type: sarama.TopicResource, Name: topic, ConfigNames: []string{key}}
	return must(s.admin.DescribeConfig(resource))[0].Value
}

func (s saramaAdapter) delete(topic string) {
	check(s.admin.DeleteTopic(topic))
}
