"""Writes three orders with Confluent's serializers, to the topic that is named after their format."""

import argparse
import json
import uuid
from collections.abc import Callable
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

from confluent_kafka import Producer
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
    prefix_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    message_factory,
    struct_pb2,
    text_format,
    timestamp_pb2,
    wrappers_pb2,
)

PLACED = datetime(2026, 1, 31, 9, 30, 0, 250_000, tzinfo=UTC)
ORDERS = [("eu", "99.99"), ("eu", "100.25"), ("us", "500.00")]

# From a region and a total.
Writer = Callable[[str, str, SerializationContext], bytes | None]
Config = dict[str, Any]

BUYER_FILE = """
name: "buyer.proto" package: "people" syntax: "proto3"
message_type { name: "Buyer" field { name: "region" number: 1 type: TYPE_STRING } }
"""
# The order is the second message inside the second, so its indexes are written out.
ORDER_FILE = """
name: "order.proto" package: "shop" syntax: "proto3"
dependency: ["buyer.proto", "google/protobuf/timestamp.proto", "google/protobuf/wrappers.proto",
             "google/protobuf/struct.proto"]
enum_type { name: "State" value { name: "NEW" number: 0 } value { name: "PAID" number: 1 } }
message_type { name: "Other" }
message_type {
  name: "Events"
  nested_type { name: "Refund" }
  nested_type {
    name: "Order"
    field { name: "buyer" number: 1 type_name: ".people.Buyer" }
    field { name: "total" number: 2 type: TYPE_DOUBLE }
    field { name: "placed" number: 3 type_name: ".google.protobuf.Timestamp" }
    field { name: "state" number: 4 type_name: ".shop.State" }
    field { name: "labels" number: 5 label: LABEL_REPEATED type_name: ".shop.Events.Order.LabelsEntry" }
    field { name: "count" number: 6 type: TYPE_INT64 }
    field { name: "sizes" number: 7 label: LABEL_REPEATED type: TYPE_SINT32 }
    field { name: "note" number: 8 type_name: ".google.protobuf.StringValue" }
    field { name: "extra" number: 9 type_name: ".google.protobuf.Struct" }
    nested_type {
      name: "LabelsEntry" options { map_entry: true }
      field { name: "key" number: 1 type: TYPE_STRING }
      field { name: "value" number: 2 type: TYPE_STRING }
    }
  }
}
"""


def avro(registry: SchemaRegistryClient, config: Config) -> Writer:
    buyer = {"type": "record", "name": "people.Buyer", "fields": [{"name": "region", "type": "string"}]}
    registry.register_schema("buyer", Schema(json.dumps(buyer), "AVRO"))
    types = {
        "buyer": ["null", "people.Buyer"],
        "total": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
        "placed": {"type": "long", "logicalType": "timestamp-millis"},
        "paid": ["null", {"type": "int", "logicalType": "date"}],
        "state": {"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]},
        "labels": {"type": "map", "values": "string"},
        "note": ["null", "string"],
        "token": {"type": "fixed", "name": "Token", "size": 2},
        "id": {"type": "string", "logicalType": "uuid"},
    }
    fields = [{"name": name, "type": kind} for name, kind in types.items()]
    text = json.dumps({"type": "record", "name": "Order", "namespace": "shop", "fields": fields})
    schema = Schema(text, "AVRO", [SchemaReference("people.Buyer", "buyer", 1)])
    serializer: Any = AvroSerializer(registry, schema, conf=config)

    def write(region: str, total: str, context: SerializationContext) -> bytes | None:
        own = {"paid": date(2026, 1, 31), "note": None, "token": b"\x00\xff", "id": uuid.UUID(int=7)}
        order = common(region) | own | {"total": Decimal(total), "placed": PLACED}
        return bytes(serializer(order, context))

    return write


def protobuf(registry: SchemaRegistryClient, config: Config) -> Writer:
    pool = descriptor_pool.DescriptorPool()
    for module in (timestamp_pb2, wrappers_pb2, struct_pb2):
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    for text in (BUYER_FILE, ORDER_FILE):
        pool.AddSerializedFile(
            text_format.Parse(text, descriptor_pb2.FileDescriptorProto()).SerializeToString()
        )
    order_type: Any = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Events.Order"))
    serializer: Any = ProtobufSerializer(order_type, registry, config)

    def write(region: str, total: str, context: SerializationContext) -> bytes | None:
        order = order_type(**common(region), total=float(total), sizes=[-1, 300], note={"value": "gift"})
        order.placed.FromDatetime(PLACED)
        order.extra.update({"a": [True, None]})
        return bytes(serializer(order, context))

    return write


def json_schema(registry: SchemaRegistryClient, config: Config) -> Writer:
    serializer: Any = JSONSerializer(json.dumps({"title": "Order", "type": "object"}), registry, conf=config)

    def write(region: str, total: str, context: SerializationContext) -> bytes | None:
        order = common(region) | {"total": float(total), "placed": "2026-01-31T09:30:00.250Z"}
        return bytes(serializer(order, context))

    return write


def common(region: str) -> dict[str, Any]:
    return {"buyer": {"region": region}, "state": "PAID", "labels": {"tier": "gold"}}


def main() -> None:
    formats = {"avro": avro, "protobuf": protobuf, "json": json_schema}
    framings = {"prefix": prefix_schema_id_serializer, "header": header_schema_id_serializer}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bootstrap")
    parser.add_argument("registry")
    parser.add_argument("format", choices=formats)
    parser.add_argument("framing", choices=framings)
    arguments = parser.parse_args()

    registry = SchemaRegistryClient({"url": arguments.registry})
    config = {"schema.id.serializer": framings[arguments.framing]}
    write_value = formats[arguments.format](registry, config)
    write_key: Any = AvroSerializer(registry, '"string"', conf=config)
    producer = Producer({"bootstrap.servers": arguments.bootstrap})
    for number, (region, total) in enumerate(ORDERS):
        headers: list[tuple[str, str | bytes | None]] = []
        key = write_key(f"order-{number}", SerializationContext(arguments.format, MessageField.KEY, headers))
        value = write_value(
            region, total, SerializationContext(arguments.format, MessageField.VALUE, headers)
        )
        producer.produce(arguments.format, value, key, headers=headers)
    if producer.flush(30):
        raise SystemExit("some orders were not written")


if __name__ == "__main__":
    main()
