package dev.tailrace.flink;

import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.SimpleStringSchema;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.sink.TransactionNamingStrategy;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/** Copies the topic {@code in} exactly once, to a topic for each of Flink's ways to name transactions. */
public final class Copy {
    private static final AtomicBoolean HAS_CRASHED = new AtomicBoolean();

    private Copy() {}

    public static void main(String[] arguments) throws Exception {
        var bootstrap = System.getProperty("bootstrap.servers");
        var settings = Configuration.fromMap(Map.of(
            "execution.checkpointing.interval", "500 ms",
            "jobmanager.bind-host", "127.0.0.1",
            "taskmanager.bind-host", "127.0.0.1",
            "rest.bind-address", "127.0.0.1"));
        var flink = StreamExecutionEnvironment.createLocalEnvironment(1, settings);
        var source = KafkaSource.<String>builder()
            .setBootstrapServers(bootstrap)
            .setTopics("in")
            .setGroupId("flink")
            .setValueOnlyDeserializer(new SimpleStringSchema())
            .build();
        var lines = flink.fromSource(source, WatermarkStrategy.noWatermarks(), "in").map(Copy::crashOnce);
        for (var naming : TransactionNamingStrategy.values()) {
            var serializer = KafkaRecordSerializationSchema.<String>builder()
                .setTopic(naming.name())
                .setValueSerializationSchema(new SimpleStringSchema())
                .build();
            lines.sinkTo(KafkaSink.<String>builder()
                .setBootstrapServers(bootstrap)
                .setRecordSerializer(serializer)
                .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
                .setTransactionalIdPrefix(naming.name())
                .setTransactionNamingStrategy(naming)
                // Flink's default of an hour is over the brokers' limit, as it is over Kafka's.
                .setProperty("transaction.timeout.ms", "600000")
                .build());
        }
        flink.execute();
    }

    /** Flink then goes back to its last checkpoint, and must settle the transactions that it had open. */
    private static String crashOnce(String line) {
        if (line.equals("crash") && !HAS_CRASHED.getAndSet(true)) {
            throw new IllegalStateException("the line says crash");
        }
        return line;
    }
}
