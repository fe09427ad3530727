// Drives segmentio/kafka-go for tests/tests/blackbox/clients/driver.rs, which lists the commands.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"

	"github.com/segmentio/kafka-go"
)

var (
	ctx     = context.Background()
	brokers []string
	topic   string
)

func main() {
	log.SetFlags(log.Lshortfile)
	brokers, topic = strings.Split(os.Args[1], ","), os.Args[3]
	commands := map[string]func(arguments []string){
		"write": write, "read": read, "pair": pair, "follow": follow, "fetch": fetch,
		"create": create, "alter": alter, "describe": describe, "delete": remove,
	}
	command, found := commands[os.Args[2]]
	if !found {
		log.Fatal("there is no command ", os.Args[2])
	}
	command(os.Args[4:])
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func number(text string) int {
	return must(strconv.Atoi(text))
}

func client() *kafka.Client {
	return &kafka.Client{Addr: kafka.TCP(brokers...)}
}

func show(key, value []byte) {
	fmt.Printf("%s=%s\n", key, value)
}
