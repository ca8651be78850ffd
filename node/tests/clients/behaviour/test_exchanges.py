"""Declaring, binding and deleting exchanges."""

import pytest

from client import ACCESS_REFUSED, NOT_FOUND, PRECONDITION_FAILED, texts, unique

STANDARD = {
    "amq.direct": "direct",
    "amq.fanout": "fanout",
    "amq.topic": "topic",
    "amq.headers": "headers",
    "amq.match": "headers",
}


@pytest.mark.parametrize("name", STANDARD)
def test_a_standard_exchange_exists_routes_and_cannot_be_deleted(client, name):
    client.channel.exchange_declare(name, STANDARD[name], durable=True)
    key = unique()
    queue = client.bound_queue(name, key, {"key": key})
    client.publish(key, [key], name, headers={"key": key})
    assert key in texts(client.drain(queue))
    with client.refused(ACCESS_REFUSED) as channel:
        channel.exchange_delete(name)


RESERVED = {
    "declare with amq": lambda channel, queue: channel.exchange_declare("amq.mine"),
    "declare the default": lambda channel, queue: channel.exchange_declare(""),
    "delete the default": lambda channel, queue: channel.exchange_delete(""),
    "bind a queue to the default": lambda channel, queue: channel.queue_bind(queue, "", "key"),
    "unbind a queue from the default": lambda channel, queue: channel.queue_unbind(queue, "", queue),
    "bind from the default": lambda channel, queue: channel.exchange_bind("amq.direct", ""),
    "bind to the default": lambda channel, queue: channel.exchange_bind("", "amq.direct"),
}


@pytest.mark.parametrize("attempt", RESERVED)
def test_reserved_exchanges_are_not_the_clients_to_change(client, attempt):
    with client.refused(ACCESS_REFUSED) as channel:
        RESERVED[attempt](channel, client.queue())


def test_an_unknown_type_is_refused(client):
    with client.refused(PRECONDITION_FAILED, "sideways"):
        client.exchange("sideways")


def test_declaring_again_keeps_the_bindings(client):
    exchange = client.exchange("fanout")
    queue = client.bound_queue(exchange)
    client.channel.exchange_declare(exchange, "fanout", arguments={"unknown": 1})
    client.publish("", "a", exchange)
    assert texts(client.drain(queue)) == "a"


@pytest.mark.parametrize(
    "name, change",
    [
        ("type", {"exchange_type": "topic"}),
        ("durable", {"durable": True}),
        ("auto_delete", {"auto_delete": True}),
        ("internal", {"internal": True}),
        ("alternate-exchange", {"arguments": {"alternate-exchange": "other"}}),
    ],
)
def test_declaring_again_differently_is_refused_unless_passive(client, name, change):
    exchange = client.exchange()
    client.channel.exchange_declare(exchange, passive=True, **change)
    with client.refused(PRECONDITION_FAILED, f"inequivalent arg '{name}'") as channel:
        channel.exchange_declare(exchange, **change)


ON_ABSENT = {
    "passive declare": lambda client, name: client.channel.exchange_declare(name, passive=True),
    "publish": lambda client, name: client.publish("", "a", name),
    "bind a queue": lambda client, name: client.bound_queue(name),
    "bind from it": lambda client, name: client.channel.exchange_bind(client.exchange(), name),
    "bind to it": lambda client, name: client.channel.exchange_bind(name, client.exchange()),
}


@pytest.mark.parametrize("attempt", ON_ABSENT)
def test_an_absent_exchange_is_not_found(client, attempt):
    name = unique()
    with client.refused(NOT_FOUND, f"no exchange '{name}'"):
        ON_ABSENT[attempt](client, name)


def test_removing_what_is_absent_succeeds(client):
    channel = client.channel
    channel.exchange_delete(unique())
    channel.exchange_unbind(unique(), unique(), "key")
    channel.queue_unbind(unique(), unique(), "key")
    channel.queue_unbind(client.queue(), client.exchange(), "key")
    assert channel.queue_delete(unique()).method.message_count == 0


def test_if_unused_spares_an_exchange_with_bindings(client):
    exchange = client.exchange()
    queue = client.bound_queue(exchange, "key")
    with client.refused(PRECONDITION_FAILED, "in use") as channel:
        channel.exchange_delete(exchange, if_unused=True)
    client.channel.queue_unbind(queue, exchange, "key")
    client.channel.exchange_delete(exchange, if_unused=True)
    assert not client.has_exchange(exchange)


def test_deleting_an_exchange_removes_the_bindings_from_it_and_to_it(client):
    source, middle = client.exchange("fanout"), client.exchange("fanout")
    client.channel.exchange_bind(middle, source)
    before = client.bound_queue(middle)
    client.channel.exchange_delete(middle)
    client.channel.exchange_declare(middle, "fanout")
    after = client.bound_queue(middle)
    client.publish("", "a", source)
    client.publish("", "b", middle)
    assert [texts(client.drain(queue)) for queue in (before, after)] == ["", "b"]


def test_an_internal_exchange_takes_messages_only_from_exchanges(client):
    front, internal = client.exchange("fanout"), client.exchange("fanout", internal=True)
    client.channel.exchange_bind(internal, front)
    queue = client.bound_queue(internal)
    client.publish("", "a", front)
    with client.refused(ACCESS_REFUSED, "internal"):
        client.publish("", "b", internal)
    assert texts(client.drain(queue)) == "a"


def test_an_auto_delete_exchange_goes_with_its_last_binding(client):
    exchange = client.exchange(auto_delete=True)
    first, second = client.bound_queue(exchange, "a"), client.bound_queue(exchange, "b")
    client.channel.queue_unbind(first, exchange, "a")
    assert client.has_exchange(exchange)
    client.channel.queue_unbind(second, exchange, "b")
    assert not client.has_exchange(exchange)


def test_deleting_a_queue_takes_a_chain_of_auto_delete_exchanges_along(client):
    outer, inner = client.exchange(auto_delete=True), client.exchange(auto_delete=True)
    client.channel.exchange_bind(inner, outer)
    client.channel.queue_delete(client.bound_queue(inner))
    assert not client.has_exchange(inner)
    assert not client.has_exchange(outer)
