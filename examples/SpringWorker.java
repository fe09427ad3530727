import java.util.Map;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.kafka.annotation.EnableKafka;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.config.ShareKafkaListenerContainerFactory;
import org.springframework.kafka.core.DefaultShareConsumerFactory;

/** Worker.java with Spring Kafka 4.2, where a job fails by an exception. */
@EnableKafka
class SpringWorker {
    public static void main(String[] arguments) {
        new AnnotationConfigApplicationContext(SpringWorker.class).registerShutdownHook();
    }

    @Bean
    static ShareKafkaListenerContainerFactory<String, String> queues() {
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", System.getProperty("bootstrap.servers", "127.0.0.1:9092"),
            "key.deserializer", StringDeserializer.class,
            "value.deserializer", StringDeserializer.class);
        var consumers = new DefaultShareConsumerFactory<String, String>(settings);
        var factory = new ShareKafkaListenerContainerFactory<>(consumers);
        // Without a recoverer, Spring rejects a job at its first exception, and it is never tried again.
        factory.setShareConsumerRecordRecoverer(SpringWorker::recover);
        return factory;
    }

    /** RELEASE asks for another try after the queue's backoff, and REJECT gives the job up. */
    private static AcknowledgeType recover(ConsumerRecord<?, ?> job, Exception failure) {
        var cause = NestedExceptionUtils.getMostSpecificCause(failure);
        return cause instanceof IllegalArgumentException ? AcknowledgeType.REJECT : AcknowledgeType.RELEASE;
    }

    /** Stands in for real work. To return is to accept the job. */
    @KafkaListener(topics = "emails", groupId = "mailers", containerFactory = "queues")
    void send(ConsumerRecord<String, String> job) {
        int delivery = job.deliveryCount().orElseThrow();
        System.out.printf("%s: %s, delivery %d%n", job.key(), job.value(), delivery);
        if ("malformed".equals(job.value())) {
            throw new IllegalArgumentException("there is no such address");
        }
        if ("flaky".equals(job.value()) && delivery < 3) {
            throw new IllegalStateException("the mail server is busy");
        }
    }
}
