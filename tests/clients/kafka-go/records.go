package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"slices"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"
)

// More fetches than it takes to cross what any test leaves behind its last record.
const patience = 30

func write(arguments []string) {
	var codec kafka.Compression
	check(codec.UnmarshalText([]byte(arguments[0])))
	var messages []kafka.Message
	for _, record := range arguments[1:] {
		key, value, hasValue := strings.Cut(record, "=")
		message := kafka.Message{Key: []byte(key)}
		if hasValue {
			message.Value = []byte(value)
		}
		messages = append(messages, message)
	}
	writer := kafka.Writer{
		Addr:         kafka.TCP(brokers...),
		Topic:        topic,
		Balancer:     kafka.BalancerFunc(func(kafka.Message, ...int) int { return 0 }),
		BatchSize:    len(messages),
		Compression:  codec,
		RequiredAcks: kafka.RequireAll,
	}
	check(writer.WriteMessages(ctx, messages...))
	check(writer.Close())
}

func member(group string) *kafka.Reader {
	return kafka.NewReader(kafka.ReaderConfig{
		Brokers:           brokers,
		Topic:             topic,
		GroupID:           group,
		IsolationLevel:    kafka.ReadCommitted,
		MaxBytes:          1,
		MaxWait:           time.Second,
		HeartbeatInterval: 200 * time.Millisecond,
		ErrorLogger:       log.Default(),
	})
}

func read(arguments []string) {
	reader := member(arguments[0])
	var last kafka.Message
	for range number(arguments[1]) {
		last = must(reader.FetchMessage(ctx))
		show(last.Key, last.Value)
	}
	check(reader.CommitMessages(ctx, last))
	check(reader.Close())
}

// A Reader does not tell its partitions, so the coordinator is asked.
func pair([]string) {
	first, second := member(topic), member(topic)
	var assigned []int
	for len(assigned) != 2 {
		time.Sleep(100 * time.Millisecond)
		assigned = nil
		groups := must(client().DescribeGroups(ctx, &kafka.DescribeGroupsRequest{GroupIDs: []string{topic}}))
		for _, member := range groups.Groups[0].Members {
			if topics := member.MemberAssignments.Topics; len(topics) == 1 && len(topics[0].Partitions) == 1 {
				assigned = append(assigned, topics[0].Partitions[0])
			}
		}
	}
	slices.Sort(assigned)
	fmt.Printf("%d\n%d\n", assigned[0], assigned[1])
	check(errors.Join(first.Close(), second.Close()))
}

func follow(arguments []string) {
	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: brokers, Topic: topic, ErrorLogger: log.Default()})
	for range number(arguments[0]) {
		message := must(reader.FetchMessage(ctx))
		show(message.Key, message.Value)
	}
	// Each call of Stats counts from the one before.
	reader.Stats()
	for fetches := int64(0); fetches < patience; {
		second, cancel := context.WithTimeout(ctx, time.Second)
		message, err := reader.FetchMessage(second)
		cancel()
		if err == nil {
			log.Fatalf("a further record came, from offset %d: %q", message.Offset, message.Key)
		} else if !errors.Is(err, context.DeadlineExceeded) {
			log.Fatal(err)
		}
		more := reader.Stats().Fetches
		if more == 0 {
			return
		}
		fetches += more
	}
	log.Fatal("the reader does not come to rest")
}

func fetch(arguments []string) {
	request := kafka.FetchRequest{Topic: topic, MinBytes: 1, MaxBytes: 1e6, MaxWait: time.Second}
	left := number(arguments[0])
	for range patience {
		start, offset := time.Now(), request.Offset
		response := must(client().Fetch(ctx, &request))
		check(response.Error)
		for {
			record, err := response.Records.ReadRecord()
			if errors.Is(err, io.EOF) {
				break
			}
			check(err)
			if record.Offset >= request.Offset {
				show(must(kafka.ReadAll(record.Key)), must(kafka.ReadAll(record.Value)))
				request.Offset, left = record.Offset+1, left-1
			}
		}
		if left <= 0 && offset == request.Offset && time.Since(start) >= request.MaxWait {
			return
		}
	}
	log.Fatalf("the fetches do not come to rest at offset %d, with %d records left", request.Offset, left)
}
