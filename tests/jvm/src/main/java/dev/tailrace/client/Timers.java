package dev.tailrace.client;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Instant;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.InvalidRecordException;

/** Java's turn on a schedule topic that librdkafka writes too. The test checks what is delivered. */
public final class Timers {
    private static final int KEYS = 30;
    private static final String DELIVER_AT = "tailrace-deliver-at";

    private Timers() {
    }

    public static void main(String[] arguments) throws Exception {
        try (var cluster = new Cluster(); var producer = cluster.producer(Map.of())) {
            // A refusal gives its reason, and the producer goes on.
            var refused = producer.send(withHeader(0, "never", DELIVER_AT, "tomorrow"));
            var cause = assertThrows(ExecutionException.class, refused::get).getCause();
            assertInstanceOf(InvalidRecordException.class, cause);
            assertTrue(cause.getMessage().contains("give milliseconds since 1970"), cause.getMessage());

            for (int number = 0; number < KEYS; number++) {
                if (number % 2 == 0) {
                    producer.send(withHeader(number, null, "tailrace-cancel", "true")).get();
                }
                producer.send(withHeader(number, "java", DELIVER_AT, Instant.now())).get();
            }
        }
    }

    private static ProducerRecord<String, String> withHeader(int key, String value, String name, Object it) {
        var record = new ProducerRecord<>("java-timers", "order-" + key, value);
        record.headers().add(name, it.toString().getBytes(UTF_8));
        return record;
    }
}
