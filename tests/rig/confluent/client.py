"""Writes and reads topics with Confluent's own serializers.

client.py KAFKA REGISTRY write PREFIX: the same orders to PREFIX.json, .avro and .protobuf.
client.py KAFKA REGISTRY read FORMAT TOPIC: each value as a line of JSON.
"""

import base64
import datetime as dt
import importlib
import json
import random
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import grpc_tools.protoc
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka import schema_registry as sr
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.protobuf import (
    ProtobufDeserializer,
    ProtobufSerializer,
)
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.json_format import MessageToDict, ParseDict
from google.type import date_pb2

Row = dict[str, Any]
Serializer = Callable[[Any, SerializationContext], bytes | None]

HERE = Path(__file__).parent
COUNT = 300
START = dt.datetime(2026, 1, 1, tzinfo=dt.UTC)
BY_TOPIC = {"subject.name.strategy": sr.topic_subject_name_strategy}
ADDRESS = {
    "type": "record",
    "name": "shop.common.Address",
    "fields": [{"name": "country", "type": "string"}, {"name": "floor", "type": "int"}],
}
EXTRA = {"type": "record", "name": "Extra", "fields": [{"name": "a", "type": "string"}]}
FIELDS: Row = {
    "order_id": {"type": "string", "logicalType": "uuid"},
    "product_id": "int",
    "amount": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    "ts": {"type": "long", "logicalType": "timestamp-micros"},
    "day": {"type": "int", "logicalType": "date"},
    "status": {"type": "enum", "name": "Status", "symbols": ["PLACED", "PAID"]},
    "tags": {"type": "array", "items": "string"},
    "scores": {"type": "array", "items": "long"},
    "counts": {"type": "map", "values": "long"},
    "note": ["null", "string"],
    "shipping": "shop.common.Address",
    "blob": "bytes",
    "big": "long",
    "is_gift": ["null", "boolean"],
    "extra": ["null", "string", EXTRA],
    "card": ["string", "null"],
    "voucher": ["null", "int"],
}


def orders() -> Iterator[Row]:
    """One in five repeats the one before. The second half have one more field."""
    rng = random.Random(1)
    order: Row = {}
    for index in range(COUNT):
        if index % 5 != 4:
            time = START + dt.timedelta(seconds=index * 7, microseconds=index * 1001)
            by_card = rng.random() < 0.5
            order = {
                "order_id": uuid.UUID(int=rng.getrandbits(128)),
                "product_id": rng.randrange(6),
                "amount": Decimal(rng.randrange(-500, 100_000)).scaleb(-2),
                "ts": time,
                "day": dt.date(1969, 12, 1) + dt.timedelta(days=index * 90),
                "status": rng.choice(["PLACED", "PAID"]),
                "tags": rng.sample(["gift", 'a "b"', "東京", ""], rng.randrange(3)),
                "scores": [rng.randrange(-999, 999) for _ in range(rng.randrange(3))],
                "counts": {f"k-{key}": -key for key in range(rng.randrange(3))},
                "note": rng.choice([None, "", "line\nbreak"]),
                "shipping": {"country": "DE", "floor": rng.randrange(-2, 3)},
                "blob": rng.randbytes(rng.randrange(5)),
                "big": 2**62 + index,
                "is_gift": rng.choice([None, False, True]),
                "extra": rng.choice([None, {"a": "b"}]),
                "card": "" if by_card else None,
                "voucher": None if by_card else 0,
            }
        yield order | ({"channel": "web"} if index >= COUNT // 2 else {})


def plain(value: object) -> object:
    """As Weir's docs spell a value in JSON."""
    match value:
        case dt.datetime():
            text = value.replace(tzinfo=None).isoformat(timespec="microseconds")
            return text.rstrip("0").rstrip(".") + ("Z" if value.tzinfo else "")
        case bytes():
            return base64.b64encode(value).decode()
        case Decimal():
            return int(value) if value == int(value) else float(value)
        case _:
            return str(value)


def avro_writer(
    registry: sr.SchemaRegistryClient, is_second: bool, conf: Row
) -> Serializer:
    registry.register_schema("address", sr.Schema(json.dumps(ADDRESS), "AVRO"))
    fields: list[Row] = [{"name": name, "type": kind} for name, kind in FIELDS.items()]
    if is_second:
        fields.append({"name": "channel", "type": "string", "default": "shop"})
    text = json.dumps({"type": "record", "name": "shop.Order", "fields": fields})
    reference = sr.SchemaReference("shop.common.Address", "address", 1)
    return AvroSerializer(registry, sr.Schema(text, "AVRO", [reference]), conf=conf)


def message_class(files: list[descriptor_pb2.FileDescriptorProto], name: str) -> Any:
    """The files come after those that they import, unless Python has those."""
    pool = descriptor_pool.DescriptorPool()
    added = {file.name for file in files}

    def add(file: descriptor_pb2.FileDescriptorProto) -> None:
        for path in file.dependency:
            if path not in added:
                added.add(path)
                module = path.removesuffix(".proto").replace("/", ".") + "_pb2"
                if path.startswith("confluent"):
                    module = f"confluent_kafka.schema_registry.{module}"
                known = importlib.import_module(module).DESCRIPTOR.serialized_pb
                add(descriptor_pb2.FileDescriptorProto.FromString(known))
        pool.Add(file)

    for file in files:
        add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def protobuf_writer(
    registry: sr.SchemaRegistryClient, is_second: bool, conf: Row
) -> Serializer:
    known = Path(grpc_tools.__path__[0]) / "_proto"
    includes = [HERE, known, Path(date_pb2.__file__).parents[2]]
    with tempfile.NamedTemporaryFile() as compiled:
        flags = [f"-I{folder}" for folder in includes] + [f"-o{compiled.name}"]
        grpc_tools.protoc.main(["protoc", *flags, "address.proto", "orders.proto"])
        files = list(descriptor_pb2.FileDescriptorSet.FromString(compiled.read()).file)
    if not is_second:
        order = files[-1].message_type[0].nested_type[0]
        del order.field[-1], order.oneof_decl[-1]
    kind = message_class(files, "shop.Shop.Order")
    serializer = ProtobufSerializer(kind, registry, conf)

    def write(order: Row, context: SerializationContext) -> bytes | None:
        day = {part: getattr(order["day"], part) for part in ("year", "month", "day")}
        fields = json.loads(json.dumps(order | {"day": day}, default=plain))
        return serializer(ParseDict(fields, kind()), context)

    return write


def write(kafka: str, registry: sr.SchemaRegistryClient, prefix: str) -> None:
    """The second version has its id in a header, and the first in front."""
    producer = Producer({"bootstrap.servers": kafka})
    in_header = BY_TOPIC | {"schema.id.serializer": sr.header_schema_id_serializer}
    keys = AvroSerializer(registry, '"string"', conf=BY_TOPIC)
    versions: dict[str, list[Serializer]] = {
        "json": [lambda order, _: json.dumps(order, default=plain).encode()] * 2,
    }
    for name, writer in [("avro", avro_writer), ("protobuf", protobuf_writer)]:
        versions[name] = [
            writer(registry, False, BY_TOPIC),
            writer(registry, True, in_header),
        ]
    for name, serializers in versions.items():
        topic = f"{prefix}.{name}"
        for order in orders():
            headers: list[Any] = [("trace", b"t")]
            context = SerializationContext(topic, MessageField.VALUE, headers)
            value = serializers["channel" in order](order, context)
            key: bytes | None = str(order["order_id"]).encode()
            if name == "avro":
                context = SerializationContext(topic, MessageField.KEY)
                key = keys(str(order["order_id"]), context)
            producer.produce(topic, value, key, headers=headers)
    assert producer.flush(60) == 0


def from_message(value: Any) -> Any:
    if not hasattr(value, "DESCRIPTOR"):
        return value
    match value.DESCRIPTOR.full_name:
        case "google.protobuf.Timestamp":
            return value.ToDatetime(dt.UTC)
        case "google.type.Date":
            return dt.date(value.year, value.month, value.day)
        case "confluent.type.Decimal":
            digits = int.from_bytes(value.value, signed=True)
            return Decimal(digits).scaleb(-value.scale)
        case name if name.startswith("google.protobuf."):
            return MessageToDict(value)
    row: Row = {}
    for field in value.DESCRIPTOR.fields:
        own = getattr(value, field.name)
        if field.has_presence and not value.HasField(field.name):
            continue
        if field.message_type and field.message_type.GetOptions().map_entry:
            row[field.name] = {key: from_message(each) for key, each in own.items()}
        elif field.is_repeated:
            row[field.name] = [from_message(each) for each in own]
        elif field.enum_type:
            row[field.name] = field.enum_type.values_by_number[own].name
        else:
            row[field.name] = from_message(own)
    return row


def protobuf_reader(registry: sr.SchemaRegistryClient) -> Callable[..., Any]:
    """With the class of the schema that each record names, as generated code would be."""

    def files(schema: sr.Schema, name: str) -> list[Any]:
        imports = []
        for each in schema.references or []:
            imported = registry.get_version(each.subject, each.version).schema
            imports += files(imported, each.name)
        descriptor = base64.b64decode(schema.schema_str)
        file = descriptor_pb2.FileDescriptorProto.FromString(descriptor)
        file.name = name
        return [*imports, file]

    readers: dict[str, Any] = {}

    def read(value: bytes, context: SerializationContext) -> Any:
        frame = sr.serde.SchemaId("PROTOBUF")
        sr.dual_schema_id_deserializer(value, context, frame)
        which = f"{frame.id} {frame.guid}"
        if which not in readers:
            by_guid = frame.guid and registry.get_schema_by_guid(str(frame.guid))
            own = files(by_guid or registry.get_schema(frame.id), "default")
            name, messages = own[-1].package, own[-1].message_type
            for index in frame.message_indexes:
                name += "." + messages[index].name
                messages = messages[index].nested_type
            kind = message_class(own, name)
            readers[which] = ProtobufDeserializer(kind, BY_TOPIC, registry)
        return from_message(readers[which](value, context))

    return read


def read(kafka: str, registry: sr.SchemaRegistryClient, kind: str, topic: str) -> None:
    avro = AvroDeserializer(registry, conf=BY_TOPIC)
    decode = avro if kind == "avro" else protobuf_reader(registry)
    settings = {"group.id": "client", "enable.partition.eof": True}
    consumer = Consumer(
        settings | {"bootstrap.servers": kafka, "fetch.wait.max.ms": 10}
    )
    consumer.assign([TopicPartition(topic, 0, 0)])
    while (record := consumer.poll(60)) is not None and not record.error():
        context = SerializationContext(topic, MessageField.VALUE, record.headers())
        value = record.value()
        row = None if value is None else decode(value, context)
        print(json.dumps(row, default=plain))


if __name__ == "__main__":
    _, brokers, url, command, *rest = sys.argv
    client = sr.SchemaRegistryClient({"url": url})
    (write if command == "write" else read)(brokers, client, *rest)
