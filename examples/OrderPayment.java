import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/**
 * An order is charged if and only if the order service has stored it, wherever that service dies.
 *
 * <pre>
 * java OrderPayment.java 127.0.0.1:8081 payments
 * java OrderPayment.java 127.0.0.1:8081 orders FOLDER [ORDER...]
 * </pre>
 */
final class OrderPayment {
    private static final ClientServiceProvider ROCKETMQ = ClientServiceProvider.loadService();

    private OrderPayment() {}

    public static void main(String[] arguments) throws Exception {
        var settings = ClientConfiguration.newBuilder().setEndpoints(arguments[0]).build();
        if ("payments".equals(arguments[1])) {
            takePayments(settings);
        } else {
            var store = Files.createDirectories(Path.of(arguments[2]));
            placeOrders(settings, store, List.of(arguments).subList(3, arguments.length));
        }
        // The one waits for orders, and the other for the broker's checks.
        Thread.currentThread().join();
    }

    private static void placeOrders(ClientConfiguration settings, Path store, List<String> orders)
            throws ClientException {
        var producer = ROCKETMQ.newProducerBuilder()
            .setClientConfiguration(settings)
            .setTopics("orders")
            // The broker asks about a message whose sender has not decided. If the order is missing,
            // cancelling it keeps a sender that is only slow from storing it after this answer.
            .setTransactionChecker(message -> {
                String order = UTF_8.decode(message.getBody()).toString();
                boolean stored = insert(store, order, "cancelled").equals(message.getMessageId().toString());
                System.out.println("checked " + order + ": " + (stored ? "stored" : "not stored"));
                return stored ? TransactionResolution.COMMIT : TransactionResolution.ROLLBACK;
            })
            .build();
        for (String order : orders) {
            var message = ROCKETMQ.newMessageBuilder().setTopic("orders").setBody(order.getBytes(UTF_8));
            var transaction = producer.beginTransaction();
            String id = producer.send(message.build(), transaction).getMessageId().toString();
            if (insert(store, order, id).equals(id)) {
                transaction.commit();
                System.out.println("placed " + order);
            } else {
                transaction.rollback();
                System.out.println("refused " + order + ": its number is taken");
            }
        }
    }

    private static void takePayments(ClientConfiguration settings) throws ClientException {
        ROCKETMQ.newPushConsumerBuilder()
            .setClientConfiguration(settings)
            .setConsumerGroup("payments")
            .setSubscriptionExpressions(Map.of("orders", FilterExpression.SUB_ALL))
            .setMessageListener(message -> {
                // It comes again if this service dies here, so give the bank the order as idempotency key.
                System.out.println("charged " + UTF_8.decode(message.getBody()));
                return ConsumeResult.SUCCESS;
            })
            .build();
        System.out.println("waiting for orders");
    }

    /** Stands in for a table with a primary key: adds the row unless there is one, and returns its value. */
    private static String insert(Path store, String order, String value) {
        try {
            try {
                // A link is made and filled in one atomic step.
                Files.createSymbolicLink(store.resolve(order), Path.of(value));
                return value;
            } catch (FileAlreadyExistsException taken) {
                return Files.readSymbolicLink(store.resolve(order)).toString();
            }
        } catch (IOException failure) {
            throw new UncheckedIOException(failure);
        }
    }
}
