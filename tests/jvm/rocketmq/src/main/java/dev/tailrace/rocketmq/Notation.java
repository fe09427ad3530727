package dev.tailrace.rocketmq;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.StringJoiner;
import java.util.TreeMap;
import java.util.TreeSet;
import org.apache.rocketmq.client.apis.message.Message;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;

/** A message as one word: its body, and then fields such as {@code ,tag=paid}. */
final class Notation {
    private Notation() {}

    static Message parse(MessageBuilder message, String word) {
        String[] fields = word.split(",");
        String body = fields[0];
        for (int i = 1; i < fields.length; i++) {
            String[] field = fields[i].split("=", 2);
            switch (field[0]) {
                case "tag" -> message.setTag(field[1]);
                case "keys" -> message.setKeys(field[1].split("\\+"));
                case "group" -> message.setMessageGroup(field[1]);
                case "due" -> message.setDeliveryTimestamp(Long.parseLong(field[1]) * 1000);
                case "pad" -> body += " ".repeat(Integer.parseInt(field[1]));
                default -> message.addProperty(field[0], field[1]);
            }
        }
        return message.setBody(body.getBytes(UTF_8)).build();
    }

    static String format(MessageView message) {
        var fields = new TreeMap<>(message.getProperties());
        message.getTag().ifPresent(tag -> fields.put("tag", tag));
        message.getMessageGroup().ifPresent(group -> fields.put("group", group));
        message.getDeliveryTimestamp().ifPresent(ms -> fields.put("due", Long.toString(ms / 1000)));
        if (!message.getKeys().isEmpty()) {
            fields.put("keys", String.join("+", new TreeSet<>(message.getKeys())));
        }
        String body = body(message);
        int pad = message.getBody().remaining() - body.getBytes(UTF_8).length;
        if (pad > 0) {
            fields.put("pad", Integer.toString(pad));
        }
        var word = new StringJoiner(",").add(body);
        fields.forEach((name, value) -> word.add(name + "=" + value));
        return word.toString();
    }

    static String body(MessageView message) {
        return UTF_8.decode(message.getBody()).toString().stripTrailing();
    }

    static String body(String word) {
        return word.split(",")[0];
    }
}
