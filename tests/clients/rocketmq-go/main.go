// Drives RocketMQ's Go client. tests/tests/blackbox/clients/rocketmq/driver.rs describes the commands.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	rocketmq "github.com/apache/rocketmq-clients/golang/v5"
	"github.com/apache/rocketmq-clients/golang/v5/credentials"
	protocol "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
)

// The shortest that RocketMQ allows.
const longPoll = 5 * time.Second

type client interface {
	Start() error
	GracefulStop() error
}

type driver struct {
	config       rocketmq.Config
	clients      []client
	producer     rocketmq.Producer
	consumer     rocketmq.SimpleConsumer
	pushConsumer rocketmq.PushConsumer
	receipts     map[string]*rocketmq.SendReceipt
	transactions map[string]rocketmq.Transaction
	received     map[string]*rocketmq.MessageView
}

func main() {
	d := driver{
		config:       rocketmq.Config{Endpoint: os.Args[1], Credentials: &credentials.SessionCredentials{}},
		receipts:     map[string]*rocketmq.SendReceipt{},
		transactions: map[string]rocketmq.Transaction{},
		received:     map[string]*rocketmq.MessageView{},
	}
	if len(os.Args) > 2 {
		d.config.Credentials.AccessKey, d.config.Credentials.AccessSecret = os.Args[2], os.Args[3]
	}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		words := strings.Split(input.Text(), " ")
		if err := d.obey(context.Background(), words[0], words[1:]); err != nil {
			fmt.Println("error", code(err), strings.ReplaceAll(err.Error(), "\n", " "))
		} else {
			fmt.Println("ok")
		}
	}
}

func (d *driver) obey(ctx context.Context, command string, words []string) (err error) {
	switch command {
	case "namespace":
		d.config.NameSpace = words[0]
		return nil
	case "producer":
		checker := rocketmq.WithTransactionChecker(&rocketmq.TransactionChecker{Check: check})
		d.producer, err = rocketmq.NewProducer(d.configFor(""), rocketmq.WithTopics(words...), checker)
		return d.start(d.producer, err)
	case "send":
		receipts, err := d.producer.Send(ctx, parse(words[0], words[1]))
		return d.note(words[1], receipts, err)
	case "burst":
		return d.burst(ctx, words[0], words[1:])
	case "recall":
		_, err = d.producer.Recall(ctx, words[0], d.receipts[words[1]].RecallHandle)
		return err
	case "begin":
		transaction := d.producer.BeginTransaction()
		d.transactions[bodyOf(words[1])] = transaction
		receipts, err := d.producer.SendWithTransaction(ctx, parse(words[0], words[1]), transaction)
		return d.note(words[1], receipts, err)
	case "commit":
		return d.transactions[words[0]].Commit()
	case "rollback":
		return d.transactions[words[0]].RollBack()
	case "simple":
		d.consumer, err = rocketmq.NewSimpleConsumer(d.configFor(words[0]),
			rocketmq.WithSimpleAwaitDuration(longPoll),
			rocketmq.WithSimpleSubscriptionExpressions(subscription(words)))
		return d.start(d.consumer, err)
	case "receive":
		return d.receive(ctx, number(words[0]), seconds(words[1]))
	case "ack":
		return d.consumer.Ack(ctx, d.received[words[0]])
	case "hide":
		return d.consumer.ChangeInvisibleDuration(d.received[words[0]], seconds(words[1]))
	case "push":
		d.pushConsumer, err = rocketmq.NewPushConsumer(d.configFor(words[0]),
			rocketmq.WithPushSubscriptionExpressions(subscription(words)),
			rocketmq.WithPushMessageListener(&rocketmq.FuncMessageListener{Consume: consume}))
		return d.start(d.pushConsumer, err)
	case "subscribe":
		return d.pushConsumer.Subscribe(words[0], rocketmq.SUB_ALL)
	case "close":
		for _, client := range d.clients {
			err = errors.Join(err, client.GracefulStop())
		}
		d.clients = nil
		return err
	}
	return fmt.Errorf("there is no command %s", command)
}

func (d *driver) configFor(group string) *rocketmq.Config {
	config := d.config
	config.ConsumerGroup = group
	return &config
}

func (d *driver) start(client client, err error) error {
	if err == nil {
		err = client.Start()
	}
	if err == nil {
		d.clients = append(d.clients, client)
	}
	return err
}

func (d *driver) burst(ctx context.Context, topic string, words []string) (err error) {
	outcomes := make(chan func() error)
	for _, word := range words {
		done := func(_ context.Context, receipts []*rocketmq.SendReceipt, err error) {
			outcomes <- func() error { return d.note(word, receipts, err) }
		}
		d.producer.SendAsync(ctx, parse(topic, word), done)
	}
	for range words {
		err = errors.Join(err, (<-outcomes)())
	}
	return err
}

func (d *driver) note(word string, receipts []*rocketmq.SendReceipt, err error) error {
	for _, receipt := range receipts {
		d.receipts[bodyOf(word)] = receipt
		fmt.Println("sent", receipt.MessageID, 0, word)
	}
	return err
}

func (d *driver) receive(ctx context.Context, most int, invisible time.Duration) error {
	messages, err := d.consumer.Receive(ctx, int32(most), invisible)
	for _, message := range messages {
		d.received[body(message)] = message
		report("received", message.GetDeliveryAttempt(), message)
	}
	// The other clients return an empty list.
	if code(err) == int32(protocol.Code_MESSAGE_NOT_FOUND) {
		return nil
	}
	return err
}

func check(message *rocketmq.MessageView) rocketmq.TransactionResolution {
	report("checked", 0, message)
	switch message.GetProperties()["check"] {
	case "commit":
		return rocketmq.COMMIT
	case "rollback":
		return rocketmq.ROLLBACK
	}
	return rocketmq.UNKNOWN
}

func consume(message *rocketmq.MessageView) rocketmq.ConsumerResult {
	attempt := message.GetDeliveryAttempt()
	report("consumed", attempt, message)
	if failures, _ := strconv.Atoi(message.GetProperties()["fail"]); int(attempt) <= failures {
		return rocketmq.FAILURE
	}
	return rocketmq.SUCCESS
}

func subscription(words []string) map[string]*rocketmq.FilterExpression {
	kind := rocketmq.TAG
	if words[2] == "sql" {
		kind = rocketmq.SQL92
	}
	filter := rocketmq.NewFilterExpressionWithType(strings.Join(words[3:], " "), kind)
	return map[string]*rocketmq.FilterExpression{words[1]: filter}
}

func code(err error) int32 {
	if status, ok := errors.AsType[*rocketmq.ErrRpcStatus](err); ok {
		return status.Code
	}
	return 0
}

func seconds(word string) time.Duration {
	return time.Duration(number(word)) * time.Second
}
