"""Drives RocketMQ's Python client. tests/tests/blackbox/clients/rocketmq/driver.rs describes the commands."""

import os
import sys
from collections import Counter
from typing import Any, cast

from rocketmq import (
    ClientConfiguration,
    ConsumeResult,
    Credentials,
    FilterExpression,
    Message,
    MessageListener,
    Producer,
    PushConsumer,
    SendReceipt,
    SimpleConsumer,
    Transaction,
    TransactionChecker,
)
from rocketmq.grpc_protocol import FilterType, TransactionResolution
from rocketmq.v5.client import Client

# The shortest that RocketMQ allows.
LONG_POLL_SECONDS = 5


def say(line: str) -> None:
    """One write, because the client's threads speak too."""
    os.write(sys.stdout.fileno(), f"{line}\n".encode())


def parse(topic: str, word: str) -> Message:
    body, *fields = word.split(",")
    # Its setters stand apart from their getters, where type checkers miss them.
    message: Any = Message()
    for name, value in (field.split("=", 1) for field in fields):
        match name:
            case "tag":
                message.tag = value
            case "keys":
                for key in value.split("+"):
                    message.keys = key
            case "group":
                message.message_group = value
            case "due":
                message.delivery_timestamp = int(value)
            case "pad":
                body += " " * int(value)
            case _:
                message.add_property(name, value)
    message.topic, message.body = topic, body.encode()
    return cast(Message, message)


def report(event: str, attempt: int, message: Message) -> str:
    """Returns the body."""
    body = bytes(message.body).rstrip()
    fields = {
        **message.properties,
        "tag": message.tag,
        "keys": "+".join(sorted(message.keys)),
        "group": message.message_group,
        # It is set in seconds, and read in milliseconds.
        "due": (message.delivery_timestamp or 0) // 1000,
        "pad": len(message.body) - len(body),
    }
    word = "".join(f",{name}={value}" for name, value in sorted(fields.items()) if value)
    say(f"{event} {message.message_id} {attempt} {body.decode()}{word}")
    return body.decode()


class Checker(TransactionChecker):
    def check(self, message: Message) -> TransactionResolution:
        report("checked", 0, message)
        answers = {"commit": TransactionResolution.COMMIT, "rollback": TransactionResolution.ROLLBACK}
        unknown = TransactionResolution.TRANSACTION_RESOLUTION_UNSPECIFIED
        return answers.get(message.properties.get("check"), unknown)


class Listener(MessageListener):
    def __init__(self) -> None:
        # When this client retries a FIFO message, it leaves the attempt at 1.
        self.attempts: Counter[str] = Counter()

    def consume(self, message: Message) -> ConsumeResult:
        self.attempts[message.message_id] += 1
        report("consumed", message.delivery_attempt, message)
        fails = self.attempts[message.message_id] <= int(message.properties.get("fail", 0))
        return ConsumeResult.FAILURE if fails else ConsumeResult.SUCCESS


def filter_of(kind: str, words: list[str]) -> FilterExpression:
    return FilterExpression(" ".join(words), FilterType.SQL if kind == "sql" else FilterType.TAG)


class Driver:
    producer: Producer
    consumer: SimpleConsumer
    push_consumer: PushConsumer

    def __init__(self, endpoints: str, *key: str) -> None:
        self.config = ClientConfiguration(endpoints, Credentials(*key))
        self.endpoints = endpoints
        self.clients: list[Client] = []
        self.receipts: dict[str, SendReceipt] = {}
        self.transactions: dict[str, Transaction] = {}
        self.received: dict[str, Message] = {}

    def obey(self, words: list[str]) -> None:
        match words:
            case ["namespace", name]:
                self.config = ClientConfiguration(self.endpoints, self.config.credentials, name)
            case ["producer", *topics]:
                self.producer = Producer(self.config, topics, Checker())
                self.start(self.producer)
            case ["send", topic, word]:
                self.note(word, self.producer.send(parse(topic, word)))
            case ["burst", topic, *all_words]:
                sends = [self.producer.send_async(parse(topic, word)) for word in all_words]
                for word, send in zip(all_words, sends, strict=True):
                    self.note(word, send.result())
            case ["recall", topic, body]:
                self.producer.recall_message(topic, self.receipts[body].recall_handle)
            case ["begin", topic, word]:
                transaction = self.transactions[word.split(",")[0]] = self.producer.begin_transaction()
                self.note(word, self.producer.send(parse(topic, word), transaction))
            case ["commit", body]:
                self.transactions[body].commit()
            case ["rollback", body]:
                self.transactions[body].rollback()
            case ["simple", group, topic, kind, *expression]:
                subscription = {topic: filter_of(kind, expression)}
                self.consumer = SimpleConsumer(self.config, group, subscription, LONG_POLL_SECONDS)
                self.start(self.consumer)
                # A new group begins when the broker has these, and no other client starts without them.
                if not self.consumer._init_settings_event.wait(10):
                    raise TimeoutError("the broker has sent no settings")
            case ["receive", most, seconds]:
                for message in self.consumer.receive(int(most), int(seconds)):
                    self.received[report("received", message.delivery_attempt, message)] = message
            case ["ack", body]:
                self.consumer.ack(self.received[body])
            case ["hide", body, seconds]:
                self.consumer.change_invisible_duration(self.received[body], int(seconds))
            case ["push", group, topic, kind, *expression]:
                subscription = {topic: filter_of(kind, expression)}
                self.push_consumer = PushConsumer(self.config, group, Listener(), subscription)
                self.start(self.push_consumer)
            case ["subscribe", topic]:
                self.push_consumer.subscribe(topic)
            case ["close"]:
                while self.clients:
                    self.clients.pop().shutdown()
            case _:
                raise ValueError(f"there is no command {words}")

    def start(self, client: Client) -> None:
        client.startup()
        self.clients.append(client)

    def note(self, word: str, receipt: SendReceipt) -> None:
        self.receipts[word.split(",")[0]] = receipt
        say(f"sent {receipt.message_id} 0 {word}")


def main() -> None:
    driver = Driver(*sys.argv[1:])
    for line in sys.stdin:
        try:
            driver.obey(line.rstrip("\n").split(" "))
            say("ok")
        except Exception as error:
            code = getattr(error, "code", None)
            say(f"error {code if isinstance(code, int) else 0} {error!r}".replace("\n", " "))
    # The client's threads would keep the process alive.
    os._exit(0)


if __name__ == "__main__":
    main()
