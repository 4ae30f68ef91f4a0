// Writes a record over SASL_SSL with franz-go, reads it back and prints it.
// Takes a broker, an authority's PEM file, a mechanism, a user, a password and a topic.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

func main() {
	broker, mechanism, user, password, topic := os.Args[1], os.Args[3], os.Args[4], os.Args[5], os.Args[6]
	authority, err := os.ReadFile(os.Args[2])
	check(err)
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(authority)
	mechanisms := map[string]sasl.Mechanism{
		"PLAIN":         plain.Auth{User: user, Pass: password}.AsMechanism(),
		"SCRAM-SHA-256": scram.Auth{User: user, Pass: password}.AsSha256Mechanism(),
		"SCRAM-SHA-512": scram.Auth{User: user, Pass: password}.AsSha512Mechanism(),
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(broker), kgo.DialTLSConfig(&tls.Config{RootCAs: trusted}),
		kgo.SASL(mechanisms[mechanism]), kgo.DefaultProduceTopic(topic))
	check(err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	check(client.Ping(ctx))
	written, err := client.ProduceSync(ctx, kgo.StringRecord("from franz-go")).First()
	check(err)
	client.AddConsumePartitions(map[string]map[int32]kgo.Offset{topic: {0: kgo.NewOffset().At(written.Offset)}})
	fetches := client.PollRecords(ctx, 1)
	check(fetches.Err())
	fmt.Println(string(fetches.Records()[0].Value))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
