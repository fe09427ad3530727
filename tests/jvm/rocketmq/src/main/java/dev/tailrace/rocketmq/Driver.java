package dev.tailrace.rocketmq;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.Closeable;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.regex.Pattern;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientConfigurationBuilder;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.consumer.PushConsumer;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.Message;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/**
 * {@code Driver ENDPOINTS [ACCESS_KEY SECRET]} obeys the commands on its input, which
 * tests/tests/blackbox/clients/rocketmq/driver.rs describes.
 */
final class Driver {
    private static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();
    private static final PrintStream OUT = new PrintStream(System.out, true, UTF_8);
    private static final Pattern CODE = Pattern.compile("response-code=(\\d+)");
    /** The shortest that RocketMQ allows. */
    private static final Duration LONG_POLL = Duration.ofSeconds(5);

    private final ClientConfigurationBuilder settings = ClientConfiguration.newBuilder();
    private final List<Closeable> clients = new ArrayList<>();
    private final Map<String, SendReceipt> receipts = new HashMap<>();
    private final Map<String, Transaction> transactions = new HashMap<>();
    private final Map<String, MessageView> received = new HashMap<>();
    private Producer producer;
    private SimpleConsumer consumer;
    private PushConsumer pushConsumer;

    public static void main(String[] arguments) throws IOException {
        var driver = new Driver();
        driver.settings.setEndpoints(arguments[0]);
        if (arguments.length > 1) {
            driver.settings.setCredentialProvider(
                new StaticSessionCredentialsProvider(arguments[1], arguments[2]));
        }
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        input.lines().forEach(line -> OUT.println(driver.answer(line.split(" "))));
        driver.close();
        System.exit(0);
    }

    private String answer(String[] words) {
        try {
            obey(words[0], Arrays.copyOfRange(words, 1, words.length));
            return "ok";
        } catch (ClientException | IOException | RuntimeException failure) {
            var causes = new StringBuilder();
            for (Throwable cause = failure; cause != null; cause = cause.getCause()) {
                causes.append(' ').append(cause.toString().replace('\n', ' '));
            }
            var code = CODE.matcher(causes);
            return "error " + (code.find() ? code.group(1) : "0") + causes;
        }
    }

    private void obey(String command, String[] words) throws ClientException, IOException {
        switch (command) {
            case "namespace" -> settings.setNamespace(words[0]);
            case "producer" -> producer = keep(PROVIDER.newProducerBuilder()
                .setClientConfiguration(settings.build())
                .setTopics(words)
                .setTransactionChecker(Driver::check)
                .build());
            case "send" -> note(words[1], producer.send(message(words[0], words[1])));
            case "burst" -> burst(words[0], Arrays.copyOfRange(words, 1, words.length));
            case "recall" -> producer.recallMessage(words[0], receipts.get(words[1]).getRecallHandle());
            case "begin" -> {
                var transaction = producer.beginTransaction();
                note(words[1], producer.send(message(words[0], words[1]), transaction));
                transactions.put(Notation.body(words[1]), transaction);
            }
            case "commit" -> transactions.get(words[0]).commit();
            case "rollback" -> transactions.get(words[0]).rollback();
            case "simple" -> consumer = keep(PROVIDER.newSimpleConsumerBuilder()
                .setClientConfiguration(settings.build())
                .setConsumerGroup(words[0])
                .setSubscriptionExpressions(subscription(words))
                .setAwaitDuration(LONG_POLL)
                .build());
            case "receive" -> receive(Integer.parseInt(words[0]), seconds(words[1]));
            case "ack" -> consumer.ack(received.get(words[0]));
            case "hide" -> consumer.changeInvisibleDuration(received.get(words[0]), seconds(words[1]));
            case "push" -> pushConsumer = keep(PROVIDER.newPushConsumerBuilder()
                .setClientConfiguration(settings.build())
                .setConsumerGroup(words[0])
                .setSubscriptionExpressions(subscription(words))
                .setMessageListener(Driver::consume)
                .build());
            case "subscribe" -> pushConsumer.subscribe(words[0], FilterExpression.SUB_ALL);
            case "close" -> close();
            default -> throw new IllegalArgumentException("there is no command " + command);
        }
    }

    private <T extends Closeable> T keep(T client) {
        clients.add(client);
        return client;
    }

    private void close() throws IOException {
        while (!clients.isEmpty()) {
            clients.remove(0).close();
        }
    }

    private void burst(String topic, String[] words) {
        List<CompletableFuture<SendReceipt>> sends =
            Arrays.stream(words).map(word -> producer.sendAsync(message(topic, word))).toList();
        for (int i = 0; i < words.length; i++) {
            note(words[i], sends.get(i).join());
        }
    }

    private void note(String word, SendReceipt receipt) {
        receipts.put(Notation.body(word), receipt);
        OUT.println("sent " + receipt.getMessageId() + " 0 " + word);
    }

    private void receive(int most, Duration invisible) throws ClientException {
        for (var message : consumer.receive(most, invisible)) {
            received.put(Notation.body(message), message);
            print("received", message.getDeliveryAttempt(), message);
        }
    }

    private static TransactionResolution check(MessageView message) {
        print("checked", 0, message);
        return switch (message.getProperties().getOrDefault("check", "")) {
            case "commit" -> TransactionResolution.COMMIT;
            case "rollback" -> TransactionResolution.ROLLBACK;
            default -> TransactionResolution.UNKNOWN;
        };
    }

    private static ConsumeResult consume(MessageView message) {
        int attempt = message.getDeliveryAttempt();
        print("consumed", attempt, message);
        int failures = Integer.parseInt(message.getProperties().getOrDefault("fail", "0"));
        return attempt > failures ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE;
    }

    private static void print(String event, int attempt, MessageView message) {
        OUT.println(event + " " + message.getMessageId() + " " + attempt + " " + Notation.format(message));
    }

    private static Message message(String topic, String word) {
        return Notation.parse(PROVIDER.newMessageBuilder().setTopic(topic), word);
    }

    private static Map<String, FilterExpression> subscription(String[] words) {
        var type = "sql".equals(words[2]) ? FilterExpressionType.SQL92 : FilterExpressionType.TAG;
        String expression = String.join(" ", Arrays.copyOfRange(words, 3, words.length));
        // A consumer keeps this map, and adds to it.
        return new HashMap<>(Map.of(words[1], new FilterExpression(expression, type)));
    }

    private static Duration seconds(String word) {
        return Duration.ofSeconds(Long.parseLong(word));
    }
}
