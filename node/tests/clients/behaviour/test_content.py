"""Properties and bodies arrive as they were sent."""

import random
import struct

import pika
import pytest

from broker import parameters
from client import PRECONDITION_FAILED
from wire import HEADERS_FLAG, field, sized

# In the order of their names, since a broker may sort a table.
FIELDS = {
    "array": b"A" + sized(b"I\0\0\0\x01" + b"S" + sized(b"two") + b"A" + sized(b"")),
    "boolean": b"t\x01",
    "bytes": b"x" + sized(b"\0\xff"),
    "decimal": b"D\x02" + struct.pack(">I", 314),
    "double": b"d" + struct.pack(">d", -2.5),
    "float": b"f" + struct.pack(">f", 1.5),
    "i16": b"s" + struct.pack(">h", -300),
    "i32": b"I" + struct.pack(">i", -70_000),
    "i64": b"l" + struct.pack(">q", -(2**40)),
    "i8": b"b" + struct.pack(">b", -3),
    "table": b"F" + sized(field("inner", b"F" + sized(field("void", b"V")))),
    "text": b"S" + sized("pier \N{ANCHOR}".encode()),
    "text, not UTF-8": b"S" + sized(b"\xff\xfe"),
    "time": b"T" + struct.pack(">Q", 1_700_000_000),
    "u16": b"u" + struct.pack(">H", 65_000),
    "u32": b"i" + struct.pack(">I", 4_000_000_000),
    "u8": b"B\xfa",
    "void": b"V",
}


def test_every_property_arrives(client, queue):
    properties = {
        "content_type": "text/plain",
        "content_encoding": "utf-8",
        "headers": {"text": "value", "list": [1, {"deep": True}]},
        "delivery_mode": 2,
        "priority": 3,
        "correlation_id": "question 7",
        "reply_to": "answers",
        "expiration": "600000",
        "message_id": "7",
        "timestamp": 1_700_000_000,
        "type": "greeting",
        "user_id": parameters().credentials.username,
        "app_id": "shop",
        "cluster_id": "north",
    }
    client.publish(queue, "a", **properties)
    assert vars(client.consume(queue).next().properties) == properties


def test_no_property_is_added(client, queue):
    client.publish(queue, "a")
    assert vars(client.consume(queue).next().properties) == vars(pika.BasicProperties())


def test_every_kind_of_field_keeps_its_tag_and_bytes(wire, queue):
    properties = HEADERS_FLAG + sized(b"".join(field(*entry) for entry in FIELDS.items()))
    wire.open().publish(queue, properties=properties)
    assert wire.receive(queue)[0] == properties


def test_a_long_integer_with_the_specifications_tag_is_understood(client, wire):
    exchange = client.exchange("headers")
    queue = client.bound_queue(exchange, "", {"number": 7})
    properties = HEADERS_FLAG + sized(field("number", b"L" + struct.pack(">q", 7)))
    wire.open().publish("", properties=properties, exchange=exchange)
    assert client.get(queue).headers == {"number": 7}


def test_headers_may_be_many_and_large(client, queue):
    headers = {f"header {number}": "x" * 300 for number in range(300)}
    client.publish(queue, "a", headers=headers)
    assert client.get(queue).headers == headers


# A frame of 131,072 bytes holds 131,064 of a body.
@pytest.mark.parametrize("size", [0, 131_064, 131_065, 3_000_000])
def test_a_body_of_any_size_arrives_whole(client, queue, size):
    body = random.randbytes(size)
    client.publish(queue, [body, body])
    whole = [client.get(queue).body == body, client.consume(queue).next().body == body]
    assert whole == [True, True]


def test_a_body_is_cut_to_the_receivers_frame_size(client, wire):
    queue, body = client.queue(), random.randbytes(50_000)
    client.publish(queue, [body])
    _, parts = wire.open(frame_max=8192).receive(queue)
    assert max(map(len, parts)) <= 8192 - 8
    assert b"".join(parts) == body


def test_a_body_may_be_sent_in_frames_of_any_size(client, wire):
    queue = client.queue()
    wire.open().publish(queue, [b"a", b"bcd", b"ef"])
    assert client.get(queue).text == "abcdef"


def test_a_user_id_must_be_the_publishers_own(client):
    with client.refused(PRECONDITION_FAILED, "user_id"):
        client.publish(client.queue(), "a", user_id="somebody else")
