"""The order of messages with priorities."""

from broker import BROKER
from client import texts


def publish(client, queue, priorities):
    for body, priority in priorities.items():
        client.publish(queue, body, priority=priority)


def test_higher_priorities_go_first_and_equal_ones_keep_their_order(client):
    queue = client.queue(max_priority=5)
    publish(client, queue, {"a": 0, "b": 3, "c": None, "d": 5, "e": 3, "f": 0})
    assert texts(client.drain(queue)) == "dbeacf"


def test_a_priority_above_the_queues_counts_as_its_highest_and_arrives_unchanged(client):
    queue = client.queue(max_priority=2)
    publish(client, queue, {"a": 1, "b": 2, "c": 200, "d": 2})
    got = [(message.text, message.properties.priority) for message in client.drain(queue)]
    assert got == [("b", 2), ("c", 200), ("d", 2), ("a", 1)]


def test_a_classic_queue_ignores_priorities_unless_asked(client):
    queue = client.queue()
    publish(client, queue, {"a": 0, "b": 9, "c": 5})
    assert texts(client.drain(queue)) == "abc"


def test_a_requeued_message_keeps_its_priority(client):
    queue = client.queue(max_priority=5)
    publish(client, queue, {"a": 1, "b": 3})
    held = client.hold(queue)
    publish(client, queue, {"c": 5})
    client.channel.basic_reject(held.tag)
    client.assert_ready(queue, 3)
    assert texts(client.drain(queue)) == "cba"


def test_an_urgent_message_overtakes_what_a_consumer_has_not_prefetched(client):
    queue = client.queue(max_priority=5)
    publish(client, queue, {"a": 1, "b": 1})
    consumer = client.consume(queue, prefetch=1)
    held = consumer.next()
    publish(client, queue, {"c": 5})
    consumer.channel.basic_ack(held.tag)
    assert consumer.next().text == "c"


def test_a_quorum_queue_puts_priorities_above_four_first_unasked(client):
    queue = client.queue("quorum")
    publish(client, queue, {"a": None, "b": 4, "c": 0, "D": 9, "E": 5})
    assert texts(client.drain(queue)) == "DEabc"


def test_a_quorum_queue_keeps_the_order_within_each_of_its_two_priorities(client):
    queue = client.queue("quorum")
    publish(client, queue, {"a": 0, "b": 4, "c": 0, "D": 5, "E": 9, "F": 5, "G": 9, "H": 5})
    assert texts(client.drain(queue)) == ("DEaFGbHc" if BROKER.interleaves_priorities else "DEFGHabc")
