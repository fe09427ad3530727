package main

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	rocketmq "github.com/apache/rocketmq-clients/golang/v5"
)

// parse reads a message that is one word: its body, and then fields such as ",tag=paid".
func parse(topic, word string) *rocketmq.Message {
	fields := strings.Split(word, ",")
	message := &rocketmq.Message{Topic: topic, Body: []byte(fields[0])}
	for _, field := range fields[1:] {
		switch name, value, _ := strings.Cut(field, "="); name {
		case "tag":
			message.SetTag(value)
		case "keys":
			message.SetKeys(strings.Split(value, "+")...)
		case "group":
			message.SetMessageGroup(value)
		case "due":
			message.SetDelayTimestamp(time.Unix(int64(number(value)), 0))
		case "pad":
			message.Body = append(message.Body, strings.Repeat(" ", number(value))...)
		default:
			message.AddProperty(name, value)
		}
	}
	return message
}

func format(message *rocketmq.MessageView) string {
	fields := map[string]string{"keys": strings.Join(slices.Sorted(slices.Values(message.GetKeys())), "+")}
	maps.Copy(fields, message.GetProperties())
	if tag := message.GetTag(); tag != nil {
		fields["tag"] = *tag
	}
	if group := message.GetMessageGroup(); group != nil {
		fields["group"] = *group
	}
	if due := message.GetDeliveryTimestamp(); due != nil {
		fields["due"] = strconv.FormatInt(due.Unix(), 10)
	}
	word := body(message)
	if pad := len(message.GetBody()) - len(word); pad > 0 {
		fields["pad"] = strconv.Itoa(pad)
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if fields[name] != "" {
			word += "," + name + "=" + fields[name]
		}
	}
	return word
}

func report(event string, attempt int32, message *rocketmq.MessageView) {
	fmt.Println(event, message.GetMessageId(), attempt, format(message))
}

func body(message *rocketmq.MessageView) string {
	return strings.TrimRight(string(message.GetBody()), " ")
}

func bodyOf(word string) string {
	body, _, _ := strings.Cut(word, ",")
	return body
}

func number(word string) int {
	value, err := strconv.Atoi(word)
	if err != nil {
		panic(err)
	}
	return value
}
