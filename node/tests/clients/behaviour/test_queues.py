"""Declaring, purging and deleting queues, and those that go by themselves."""

import pytest
from pika import spec

from broker import BROKER
from client import (
    ACCESS_REFUSED,
    NOT_FOUND,
    NOT_IMPLEMENTED,
    PRECONDITION_FAILED,
    RESOURCE_LOCKED,
    texts,
    unique,
)

USES = {
    "passive declare": lambda channel, queue: channel.queue_declare(queue, passive=True),
    "bind": lambda channel, queue: channel.queue_bind(queue, "amq.direct", queue),
    "purge": lambda channel, queue: channel.queue_purge(queue),
    "get": lambda channel, queue: channel.basic_get(queue),
    "consume": lambda channel, queue: channel.basic_consume(queue, print),
}
OWNERS_USES = {
    **USES,
    "declare": lambda channel, queue: channel.queue_declare(queue, exclusive=True),
    "delete": lambda channel, queue: channel.queue_delete(queue),
}


def test_declare_counts_ready_messages_and_consumers(client, queue, kind):
    client.publish(queue, "abc")
    assert client.status(queue).message_count == 3
    client.consume(queue, prefetch=1).next()
    again = client.channel.queue_declare(queue, durable=True, arguments={"x-queue-type": kind}).method
    assert (again.queue, again.message_count, again.consumer_count) == (queue, 2, 1)


@pytest.mark.parametrize("use", USES)
def test_an_absent_queue_is_not_found(client, use):
    name = unique()
    with client.refused(NOT_FOUND, f"no queue '{name}'") as channel:
        USES[use](channel, name)


def test_the_broker_names_a_queue_that_has_no_name(client):
    names = {client.channel.queue_declare("", exclusive=True).method.queue for _ in range(2)}
    assert len(names) == 2
    for name in names:
        assert name.startswith("amq.gen-")
        client.publish(name, "a")
        assert client.get(name).text == "a"


def test_names_that_start_with_amq_are_reserved(client):
    with client.refused(ACCESS_REFUSED, "amq."):
        client.queue(name="amq.mine")


@pytest.mark.parametrize("suffix", ["@host.celery.pidbox", " a/b:c*#%", "-очередь", "x" * 234], ids=len)
def test_a_name_may_be_any_short_text(client, kind, suffix):
    queue = client.queue(kind, name=unique() + suffix)
    client.publish(queue, "a")
    assert client.get(queue).method.routing_key == queue


def test_an_empty_name_means_the_queue_last_declared_on_the_channel(client):
    exchange = client.exchange()
    client.queue()
    queue = client.queue()
    # With the key empty too, the queue's name is the key.
    client.channel.queue_bind("", exchange, "")
    client.publish(queue, "abc", exchange)
    assert client.get("").text == "a"
    assert client.channel.queue_purge("").method.message_count == 2
    client.channel.queue_delete("")
    assert not client.has_queue(queue)


def test_an_empty_name_is_not_found_before_any_declare(client):
    with client.refused(NOT_FOUND, "no previously declared queue") as channel:
        channel.basic_get("")


@pytest.mark.parametrize("flag", ["durable", "auto_delete"])
def test_declaring_again_with_other_flags_is_refused(client, flag):
    flags = {"durable": True, "auto_delete": False}
    flags[flag] = not flags[flag]
    with client.refused(PRECONDITION_FAILED, f"inequivalent arg '{flag}'") as channel:
        channel.queue_declare(client.queue(), arguments={"x-queue-type": "classic"}, **flags)


@pytest.mark.parametrize("use", OWNERS_USES)
def test_an_exclusive_queue_is_locked_to_other_connections(client, other, use):
    queue = other.channel.queue_declare(unique(), exclusive=True).method.queue
    with client.refused(RESOURCE_LOCKED) as channel:
        OWNERS_USES[use](channel, queue)


def test_a_shared_queue_cannot_become_exclusive(client):
    with client.refused(RESOURCE_LOCKED) as channel:
        channel.queue_declare(client.queue(), durable=True, exclusive=True)


@pytest.mark.parametrize("durable", [False, True])
def test_an_exclusive_queue_takes_anyones_messages_and_lasts_as_long_as_its_connection(
    client, other, durable
):
    queue = other.channel.queue_declare(unique(), durable=durable, exclusive=True).method.queue
    other.channel.close()
    client.publish(queue, "a")
    assert other.get(queue).text == "a"
    other.close()
    client.wait_for("the queue to go", lambda: not client.has_queue(queue))


def test_an_exclusive_queue_goes_when_its_connection_breaks(client, wire):
    queue = wire.open().call(spec.Queue.Declare(exclusive=True), spec.Queue.DeclareOk).queue
    assert client.has_queue(queue)
    wire.close()
    client.wait_for("the queue to go", lambda: not client.has_queue(queue))


@pytest.mark.parametrize("durable", [False, True])
def test_an_auto_delete_queue_goes_with_its_last_consumer(client, durable):
    queue = client.channel.queue_declare(unique(), durable=durable, auto_delete=True).method.queue
    assert client.try_get(queue) is None
    client.channel.close()
    first, second = client.consume(queue), client.consume(queue)
    first.cancel()
    client.pause()
    assert client.has_queue(queue)
    second.channel.close()
    client.wait_for("the queue to go", lambda: not client.has_queue(queue))


def test_purge_counts_and_removes_only_ready_messages(client, queue):
    client.publish(queue, "abc")
    held = client.hold(queue)
    assert client.channel.queue_purge(queue).method.message_count == 2
    client.channel.basic_reject(held.tag)
    client.assert_ready(queue, 1)
    assert texts(client.drain(queue)) == "a"


def test_delete_counts_the_messages_and_a_namesake_inherits_nothing(client, queue, kind):
    exchange = client.exchange("fanout")
    client.channel.queue_bind(queue, exchange)
    client.publish("", "ab", exchange)
    assert client.channel.queue_delete(queue).method.message_count == 2
    client.queue(kind, name=queue)
    client.publish("", "c", exchange)
    client.publish(queue, "d")
    assert texts(client.drain(queue)) == "d"


@pytest.mark.parametrize("condition, complaint", [("if_empty", "not empty"), ("if_unused", "in use")])
def test_a_conditional_delete_spares_a_busy_queue(client, queue, kind, condition, complaint):
    def delete():
        client.channel.queue_delete(queue, **{condition: True})

    if kind == "quorum" and not BROKER.conditional_delete_on_quorum:
        with client.refused(NOT_IMPLEMENTED):
            delete()
        return
    client.publish(queue, "ab")
    consumer = client.consume(queue, prefetch=1)
    consumer.next()
    with client.refused(PRECONDITION_FAILED, complaint):
        delete()
    consumer.cancel()
    client.channel.queue_purge(queue)
    # The message that is still unacknowledged does not count.
    delete()
    assert not client.has_queue(queue)
