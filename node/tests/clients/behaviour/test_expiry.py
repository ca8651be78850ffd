"""Messages and queues that run out of time."""

import time

import pytest

from client import PRECONDITION_FAILED, texts


@pytest.mark.parametrize(
    "arguments, properties",
    [
        ({"message_ttl": 300}, {}),
        ({}, {"expiration": "300"}),
        ({"message_ttl": 300}, {"expiration": "600000"}),
        ({"message_ttl": 600_000}, {"expiration": "300"}),
    ],
    ids=str,
)
def test_a_message_expires_after_the_shorter_of_its_own_and_its_queues_time(
    client, kind, arguments, properties
):
    queue, dead = client.dead_lettering_queue(kind, **arguments)
    consumer, started = client.consume(dead), time.monotonic()
    client.publish(queue, "a", **properties)
    assert consumer.next().text == "a"
    assert time.monotonic() - started > 0.29
    assert client.drain(queue) == []


def test_an_expired_message_is_dropped_if_there_is_no_dead_letter_exchange(client, queue):
    client.publish(queue, "a", expiration="50")
    client.publish(queue, "b")
    client.assert_ready(queue, 1)
    assert texts(client.drain(queue)) == "b"


def test_a_message_that_expires_behind_another_is_not_delivered(client):
    queue = client.queue()
    client.publish(queue, "a")
    client.publish(queue, "b", expiration="20")
    client.publish(queue, "c")
    client.pause()
    assert texts(client.drain(queue)) == "ac"


def test_a_time_beyond_32_bits_does_not_wrap(client, kind):
    queue = client.queue(kind, message_ttl=2**32 + 1)
    client.publish(queue, "a")
    client.publish(queue, "b", expiration=str(2**32 + 1))
    client.pause()
    assert texts(client.drain(queue)) == "ab"


def test_with_no_time_at_all_a_message_reaches_only_a_waiting_consumer(client, kind):
    queue, dead = client.dead_lettering_queue(kind, message_ttl=0)
    client.publish(queue, "a")
    assert client.get(dead).text == "a"
    consumer = client.consume(queue)
    client.publish(queue, "b")
    assert consumer.next().text == "b"


def test_a_held_message_expires_only_once_it_is_requeued(client, kind):
    queue, dead = client.dead_lettering_queue(kind, message_ttl=200)
    consumer = client.consume(queue)
    client.publish(queue, "a")
    held = consumer.next()
    consumer.cancel()
    client.pause(0.3)
    assert client.drain(dead) == []
    consumer.channel.basic_reject(held.tag)
    assert client.get(dead).headers["x-first-death-reason"] == "expired"


@pytest.mark.parametrize("expiration", ["soon", "-1", "1.5", ""])
def test_an_expiration_must_be_a_whole_number(client, expiration):
    with client.refused(PRECONDITION_FAILED, "invalid expiration"):
        client.publish(client.queue(), "a", expiration=expiration)


def test_a_queue_expires_only_after_its_last_consumer_has_left(client, kind):
    queue, dead = client.dead_lettering_queue(kind, expires=1000)
    consumer = client.consume(queue)
    client.pause(1.3)
    assert client.has_queue(queue)
    consumer.cancel()
    client.publish(queue, "a")
    # A declare would count as a use. A publish does not, and comes back once the queue is gone.
    client.wait_for("the queue to go", lambda: not client.routes(queue))
    assert client.drain(dead) == []


def test_gets_keep_a_queue_from_expiring(client, kind):
    queue = client.queue(kind, expires=1000)
    for _ in range(13):
        assert client.try_get(queue) is None
        client.pause(0.1)
