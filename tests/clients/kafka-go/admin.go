package main

import (
	"fmt"

	"github.com/segmentio/kafka-go"
)

func create(arguments []string) {
	wanted := kafka.TopicConfig{
		Topic:             topic,
		NumPartitions:     1,
		ReplicationFactor: 3,
		ConfigEntries:     []kafka.ConfigEntry{{ConfigName: arguments[0], ConfigValue: arguments[1]}},
	}
	created := must(client().CreateTopics(ctx, &kafka.CreateTopicsRequest{Topics: []kafka.TopicConfig{wanted}}))
	check(created.Errors[topic])
}

func alter(arguments []string) {
	resources := []kafka.AlterConfigRequestResource{{
		ResourceType: kafka.ResourceTypeTopic,
		ResourceName: topic,
		Configs:      []kafka.AlterConfigRequestConfig{{Name: arguments[0], Value: arguments[1]}},
	}}
	for _, err := range must(client().AlterConfigs(ctx, &kafka.AlterConfigsRequest{Resources: resources})).Errors {
		check(err)
	}
	counts := []kafka.TopicPartitionsConfig{{Name: topic, Count: 2}}
	check(must(client().CreatePartitions(ctx, &kafka.CreatePartitionsRequest{Topics: counts})).Errors[topic])
}

func describe(arguments []string) {
	metadata := must(client().Metadata(ctx, &kafka.MetadataRequest{Topics: []string{topic}}))
	fmt.Println("brokers", len(metadata.Brokers))
	fmt.Println("partitions", len(metadata.Topics[0].Partitions))
	resources := []kafka.DescribeConfigRequestResource{
		{ResourceType: kafka.ResourceTypeTopic, ResourceName: topic, ConfigNames: arguments},
	}
	configs := must(client().DescribeConfigs(ctx, &kafka.DescribeConfigsRequest{Resources: resources}))
	for _, entry := range configs.Resources[0].ConfigEntries {
		fmt.Println(entry.ConfigName, entry.ConfigValue)
	}
	for _, listed := range must(client().ListGroups(ctx, &kafka.ListGroupsRequest{})).Groups {
		if listed.GroupID == topic {
			groups := must(client().DescribeGroups(ctx, &kafka.DescribeGroupsRequest{GroupIDs: []string{topic}}))
			fmt.Println("group", groups.Groups[0].GroupState)
		}
	}
	first := kafka.OffsetFetchRequest{GroupID: topic, Topics: map[string][]int{topic: {0}}}
	fmt.Println("offset", must(client().OffsetFetch(ctx, &first)).Topics[topic][0].CommittedOffset)
}

func remove([]string) {
	check(must(client().DeleteTopics(ctx, &kafka.DeleteTopicsRequest{Topics: []string{topic}})).Errors[topic])
}
