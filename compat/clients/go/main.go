// Carries out the orders of compat/README.md with franz-go or sarama. Takes the client's name and a broker.
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
)

type adapter interface {
	produce(topic, codec string, records []string)
	consume(topic, group string, count int) []string
	partitions(topic string) int
	groups() []string
	create(topic string, partitions int)
	grow(topic string, partitions int)
	set(topic, key, value string)
	get(topic, key string) string
	delete(topic string)
}

func main() {
	adapters := map[string]func(broker string) adapter{"franz-go": newFranz, "sarama": newSarama}
	client := adapters[os.Args[1]](os.Args[2])
	fmt.Println("none gzip snappy lz4 zstd admin")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		words := strings.Fields(lines.Text())
		fmt.Println(obey(client, words[0], words[1:]))
	}
}

func obey(client adapter, order string, words []string) string {
	switch order {
	case "produce":
		client.produce(words[0], words[1], words[2:])
	case "consume":
		return strings.Join(client.consume(words[0], words[1], must(strconv.Atoi(words[2]))), " ")
	case "partitions":
		return strconv.Itoa(client.partitions(words[0]))
	case "groups":
		return strings.Join(client.groups(), " ")
	case "create":
		client.create(words[0], must(strconv.Atoi(words[1])))
	case "grow":
		client.grow(words[0], must(strconv.Atoi(words[1])))
	case "set":
		client.set(words[0], words[1], words[2])
	case "get":
		return client.get(words[0], words[1])
	case "delete":
		client.delete(words[0])
	default:
		log.Panicf("unknown order %s", order)
	}
	return ""
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
