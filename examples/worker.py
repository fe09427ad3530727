"""A member of the share group "mailers", which takes its jobs from the topic "emails".

pip install 'confluent-kafka>=2.15'
python worker.py [BOOTSTRAP]
"""

import sys

from confluent_kafka import AcknowledgeType, KafkaException, ShareConsumer


def send(email: str, delivery: int) -> AcknowledgeType:
    """Stands in for real work. RELEASE asks for another try, and REJECT gives the job up."""
    if email == "malformed":
        return AcknowledgeType.REJECT
    return AcknowledgeType.RELEASE if email == "flaky" and delivery < 3 else AcknowledgeType.ACCEPT


def main(bootstrap: str = "127.0.0.1:9092") -> None:
    settings = {
        "bootstrap.servers": bootstrap,
        "group.id": "mailers",
        "share.acknowledgement.mode": "explicit",
    }
    with ShareConsumer(settings) as consumer:
        consumer.subscribe(["emails"])
        while True:
            for job in consumer.poll(1):
                if job.error():
                    raise KafkaException(job.error())
                key, email = (job.key() or b"").decode(), (job.value() or b"").decode()
                delivery = job.delivery_count() or 1
                outcome = send(email, delivery)
                print(f"{key}: {email}, delivery {delivery}, {outcome.name.lower()}", flush=True)
                consumer.acknowledge(job, outcome)
            for partition, error in consumer.commit_sync().items():
                if error:
                    print(f"jobs of partition {partition.partition} may come again: {error}", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
