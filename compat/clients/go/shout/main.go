// Copies `words` to `shouts` in upper case with franz-go's transactions, and aborts every fourth. Takes the brokers.
package main

import (
	"bytes"
	"context"
	"log"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func main() {
	session, err := kgo.NewGroupTransactSession(
		kgo.SeedBrokers(strings.Split(os.Args[1], ",")...),
		kgo.TransactionalID("shout"),
		kgo.ConsumerGroup("shout"),
		kgo.InstanceID("only"),
		kgo.ConsumeTopics("words"),
		kgo.DefaultProduceTopic("shouts"),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxWait(500*time.Millisecond),
		kgo.MetadataMinAge(250*time.Millisecond),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelInfo, nil)),
	)
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	for number := 1; ; number++ {
		if err := session.Begin(); err != nil {
			log.Fatal(err)
		}
		promise := kgo.AbortingFirstErrPromise(session.Client())
		for start := time.Now(); time.Since(start) < 500*time.Millisecond; {
			brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
			for _, word := range session.PollFetches(brief).Records() {
				session.Produce(ctx, kgo.KeySliceRecord(word.Key, bytes.ToUpper(word.Value)), promise.Promise())
			}
			cancel()
		}
		if _, err := session.End(ctx, promise.Err() == nil && number%4 != 0); err != nil {
			log.Fatal(err)
		}
	}
}
