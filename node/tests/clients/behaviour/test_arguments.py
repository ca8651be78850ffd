"""Which queue arguments are taken, and when two declarations are the same."""

import pytest
from pika import frame, spec

from broker import BROKER
from client import PRECONDITION_FAILED, unique
from wire import field, raw_frame, sized

VALID = {
    "message_ttl": (60_000, 60_001),
    "expires": (60_000, 60_001),
    "max_length": (1, 2),
    "max_length_bytes": (1, 2),
    "overflow": ("reject-publish", "drop-head"),
    "dead_letter_exchange": ("one", "two"),
    "single_active_consumer": (True, False),
}


@pytest.mark.parametrize("key", VALID)
def test_an_argument_must_be_repeated_with_the_same_value(client, kind, key):
    first, second = VALID[key]
    queue = client.queue(kind, **{key: first})
    client.queue(kind, name=queue, **{key: first})
    for arguments in ({key: second}, {}):
        with client.refused(PRECONDITION_FAILED, f"inequivalent arg 'x-{key.replace('_', '-')}'"):
            client.queue(kind, name=queue, **arguments)


def test_unknown_arguments_make_no_difference(client, kind):
    queue = client.queue(kind, unknown="one")
    client.publish(queue, "a")
    client.queue(kind, name=queue, unknown="two")
    assert client.status(queue).message_count == 1


def test_the_width_of_an_integer_makes_no_difference(client, wire):
    queue = client.queue(max_length=5)
    # pika picks one width by itself, so the table that ends the method is replaced.
    method = frame.Method(1, spec.Queue.Declare(queue=queue, durable=True)).marshal()[7:-5]
    wire.open()
    for tag, width in ((b"b", 1), (b"B", 1), (b"s", 2), (b"u", 2), (b"i", 4), (b"l", 8)):
        length = field("x-max-length", tag + (5).to_bytes(width, "big"))
        table = sized(length + field("x-queue-type", b"S" + sized(b"classic")))
        wire.socket.sendall(raw_frame(spec.FRAME_METHOD, 1, method + table))
        wire.expect(spec.Queue.DeclareOk)


def test_a_durable_queue_with_no_type_has_the_brokers_own(client):
    queue = client.queue(kind=None)
    client.queue(kind=None, name=queue)
    client.queue(BROKER.durable_queue_type, name=queue)
    [another_type] = {"classic", "quorum"} - {BROKER.durable_queue_type}
    if BROKER.untyped_matches_either:
        client.queue(another_type, name=queue)
        queue = client.queue(BROKER.durable_queue_type)
    with client.refused(PRECONDITION_FAILED, "inequivalent arg 'x-queue-type'"):
        client.queue(another_type, name=queue)


@pytest.mark.parametrize(
    "arguments",
    [
        {"message_ttl": -1},
        {"message_ttl": "1000"},
        {"expires": 0},
        {"expires": "1000"},
        {"max_length": -1},
        {"max_length": "1"},
        {"max_length_bytes": -1},
        {"overflow": "spill"},
        {"overflow": 1},
        {"dead_letter_exchange": 1},
        {"dead_letter_routing_key": "without an exchange"},
        {"single_active_consumer": "yes"},
        {"max_priority": 256},
        {"max_priority": "high"},
    ],
    ids=str,
)
def test_an_invalid_argument_is_refused_by_name_and_leaves_no_queue(client, kind, arguments):
    name, [key] = unique(), arguments
    with client.refused(PRECONDITION_FAILED, "x-" + key.replace("_", "-")):
        client.queue(kind, name=name, **arguments)
    assert not client.has_queue(name)


def test_an_unknown_queue_type_is_refused(client):
    with client.refused(PRECONDITION_FAILED):
        client.queue("sideways")


@pytest.mark.parametrize("flags", [{"durable": False}, {"exclusive": True}, {"auto_delete": True}], ids=str)
def test_a_quorum_queue_must_be_durable_and_shared(client, flags):
    with client.refused(PRECONDITION_FAILED, "invalid property") as channel:
        channel.queue_declare(unique(), arguments={"x-queue-type": "quorum"}, **{"durable": True, **flags})


@pytest.mark.parametrize(
    "kind, arguments",
    [
        ("quorum", {"max_priority": 5}),
        ("quorum", {"queue_mode": "lazy"}),
        ("classic", {"delivery_limit": 5}),
        ("classic", {"dead_letter_strategy": "at-least-once"}),
    ],
    ids=str,
)
def test_an_argument_of_the_other_type_is_taken_only_if_the_broker_takes_all(client, kind, arguments):
    if BROKER.takes_every_argument:
        assert client.has_queue(client.queue(kind, **arguments))
    else:
        with client.refused(PRECONDITION_FAILED, "invalid arg"):
            client.queue(kind, **arguments)
