"""Orders that expire unless they are paid. docs/timers.md creates the topics.

pip install confluent-kafka
python order_timeouts.py place order-1     # starts the order's timer
python order_timeouts.py pay order-1       # records the payment and cancels the timer, together
python order_timeouts.py watch             # prints the orders that expire
"""

import argparse
import sys
import time

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer

TIMEOUTS = "order-timeouts"
EXPIRED = "expired-orders"
PAYMENTS = "payments"


def place(bootstrap: str, order: str, seconds: float | None) -> None:
    def check(error: KafkaError | None, _: Message) -> None:
        if error:
            raise KafkaException(error)

    # Without the header, the record waits for the topic's tailrace.schedule.delay.ms.
    headers: dict[str, str | bytes | None] = {}
    if seconds is not None:
        headers["tailrace-deliver-at"] = str(round((time.time() + seconds) * 1000))
    producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True})
    producer.produce(TIMEOUTS, key=order, value="not paid", headers=headers, on_delivery=check)
    producer.flush()


def pay(bootstrap: str, order: str) -> None:
    # A service keeps one such producer, and each of its instances has an id of its own.
    producer = Producer({"bootstrap.servers": bootstrap, "transactional.id": "cashier"})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(PAYMENTS, key=order, value="paid")
    producer.produce(TIMEOUTS, key=order, headers={"tailrace-cancel": "true"})
    # A crash before this leaves neither the payment nor the cancel.
    producer.commit_transaction()


def watch(bootstrap: str, count: int | None) -> None:
    settings = {"bootstrap.servers": bootstrap, "group.id": "expiry", "auto.offset.reset": "earliest"}
    with Consumer(settings) as consumer:
        consumer.subscribe([EXPIRED])
        while count != 0:
            record = consumer.poll(1)
            if record is None:
                continue
            if record.error():
                print(record.error(), file=sys.stderr)
                continue
            print((record.key() or b"").decode(), "has expired", flush=True)
            count = count and count - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=["place", "pay", "watch"])
    parser.add_argument("order", nargs="?", help="the order's id")
    parser.add_argument("--seconds", type=float, help="until the order expires, instead of the topic's delay")
    parser.add_argument("--count", type=int, help="how many expired orders to wait for")
    parser.add_argument("--bootstrap", default="127.0.0.1:9092")
    flags = parser.parse_args()
    if flags.command == "watch":
        watch(flags.bootstrap, flags.count)
    elif flags.order is None:
        parser.error(f"{flags.command} needs an order's id")
    elif flags.command == "place":
        place(flags.bootstrap, flags.order, flags.seconds)
    else:
        pay(flags.bootstrap, flags.order)


if __name__ == "__main__":
    main()
