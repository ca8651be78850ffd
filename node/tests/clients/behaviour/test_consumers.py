"""Consuming, prefetch, cancelling, and which consumer gets a message."""

from pika import spec

from broker import BROKER
from client import ACCESS_REFUSED, NOT_ALLOWED, NOT_IMPLEMENTED, PRECONDITION_FAILED, texts


def test_deliveries_keep_their_order_and_tags_count_up_across_the_channel(client, queue):
    client.publish(queue, "abc")
    assert client.hold(queue).tag == 1
    consumer = client.consume(queue, channel=client.channel)
    client.publish(queue, "d")
    got = [(m.text, m.tag, m.method.consumer_tag, m.method.redelivered) for m in consumer.take(3)]
    assert got == [(text, tag, consumer.tag, False) for tag, text in enumerate("bcd", 2)]


def test_the_broker_names_a_consumer_that_has_no_tag(wire, queue):
    tag = wire.open().call(spec.Basic.Consume(queue=queue), spec.Basic.ConsumeOk).consumer_tag
    assert tag.startswith("amq.ctag-")
    wire.publish(queue)
    assert wire.expect(spec.Basic.Deliver).consumer_tag == tag


def test_a_tag_that_is_in_use_closes_the_connection(client, wire):
    consume = spec.Basic.Consume(queue=client.queue(), consumer_tag="mine")
    wire.open().call(consume, spec.Basic.ConsumeOk)
    wire.send(consume)
    wire.assert_closed_with(NOT_ALLOWED)


def test_cancelling_an_unknown_tag_succeeds(wire):
    assert wire.open().call(spec.Basic.Cancel("nobody"), spec.Basic.CancelOk).consumer_tag == "nobody"


def test_auto_ack_ignores_prefetch_and_returns_nothing(client, queue):
    client.publish(queue, "abc")
    consumer = client.consume(queue, prefetch=1, auto_ack=True)
    assert texts(consumer.take(3)) == "abc"
    consumer.channel.close()
    client.pause()
    assert client.drain(queue) == []


def test_prefetch_bounds_each_consumer_and_an_ack_makes_room(client, queue):
    client.publish(queue, "abcdef")
    first = client.consume(queue, prefetch=2)
    held = first.take(2)
    second = client.consume(queue, channel=first.channel)
    assert (texts(held), texts(second.take(2))) == ("ab", "cd")
    first.assert_idle()
    first.channel.basic_ack(held[1].tag)
    assert first.next().text == "e"
    second.assert_idle()
    assert client.status(queue).message_count == 1


def test_prefetch_applies_to_later_consumers_only_and_never_to_gets(client, queue):
    client.publish(queue, "abcdef")
    first = client.consume(queue, prefetch=1)
    assert first.next().text == "a"
    assert texts(client.hold(queue, first.channel) for _ in range(2)) == "bc"
    second = client.consume(queue, prefetch=2, channel=first.channel)
    assert texts(second.take(2)) == "de"
    first.assert_idle()


def test_global_prefetch_bounds_the_channel_and_changes_at_once(client, kind):
    queues = [client.queue(kind), client.queue(kind)]
    channel = client.connection.channel()
    channel.basic_qos(prefetch_count=3, global_qos=True)
    if kind == "quorum" and not BROKER.global_prefetch_on_quorum:
        with client.refused(NOT_IMPLEMENTED, channel=channel):
            client.consume(queues[0], channel=channel)
        return
    client.publish(queues[0], "ab")
    client.publish(queues[1], "cdef")
    held = client.consume(queues[0], channel=channel).take(2)
    second = client.consume(queues[1], channel=channel)
    assert second.next().text == "c"
    second.assert_idle()
    channel.basic_ack(held[0].tag)
    assert second.next().text == "d"
    channel.basic_qos(prefetch_count=4, global_qos=True)
    assert second.next().text == "e"
    second.assert_idle()


def test_consumers_share_a_queue_evenly(client, queue):
    consumers = [client.consume(queue, prefetch=10) for _ in range(2)]
    client.publish(queue, "abcdef")
    assert sorted(texts(consumer.take(3)) for consumer in consumers) == ["ace", "bdf"]


def test_an_exclusive_consumer_has_the_queue_to_itself(client, queue, kind):
    owner = client.consume(queue, exclusive=True)
    if kind == "quorum" and not BROKER.exclusive_consumers_on_quorum:
        client.consume(queue)
        assert client.status(queue).consumer_count == 2
        return
    with client.refused(ACCESS_REFUSED, "exclusive use") as channel:
        client.consume(queue, channel=channel)
    owner.cancel()
    client.consume(queue)
    with client.refused(ACCESS_REFUSED, "exclusive use") as channel:
        client.consume(queue, channel=channel, exclusive=True)


def test_a_cancelled_consumer_gets_no_more_and_can_still_settle_what_it_has(client, queue):
    client.publish(queue, "abc")
    consumer = client.consume(queue)
    acked, requeued, _kept = consumer.take(3)
    consumer.cancel()
    client.publish(queue, "d")
    assert texts(client.drain(queue)) == "d"
    consumer.channel.basic_ack(acked.tag)
    consumer.channel.basic_reject(requeued.tag)
    assert client.get(queue).text == "b"
    consumer.channel.close()
    client.assert_ready(queue, 1)
    assert texts(client.drain(queue)) == "c"


def test_deleting_a_queue_cancels_its_consumers_and_a_late_ack_is_harmless(client, other, queue):
    client.publish(queue, "a")
    consumer, cancelled = client.consume(queue), []
    consumer.channel.add_on_cancel_callback(lambda frame: cancelled.append(frame.method.consumer_tag))
    held = consumer.next()
    other.channel.queue_delete(queue)
    assert client.wait_for("the cancel", lambda: cancelled) == [consumer.tag]
    consumer.channel.basic_ack(held.tag)
    assert client.try_get(client.queue(), channel=consumer.channel) is None


def test_a_client_that_did_not_ask_for_cancel_notices_gets_none(client, wire):
    queue = client.queue()
    wire.open().call(spec.Basic.Consume(queue=queue), spec.Basic.ConsumeOk)
    client.channel.queue_delete(queue)
    client.pause()
    wire.call(spec.Basic.Qos(), spec.Basic.QosOk)


def test_a_single_active_consumer_gets_all_until_it_leaves(client, kind):
    queue = client.queue(kind, single_active_consumer=True)
    first, second, third = (client.consume(queue, prefetch=2) for _ in range(3))
    client.publish(queue, "abc")
    assert texts(first.take(2)) == "ab"
    second.assert_idle()
    first.channel.close()
    held = second.take(2)
    second.channel.basic_ack(held[1].tag, multiple=True)
    assert sorted(texts(held + second.take(1))) == list("abc")
    third.assert_idle()


def test_a_consumer_of_lower_priority_gets_only_what_the_higher_has_no_room_for(client, queue):
    low = client.consume(queue, prefetch=10, arguments={"x-priority": -1})
    usual = client.consume(queue, prefetch=1)
    high = client.consume(queue, prefetch=2, arguments={"x-priority": 5})
    client.publish(queue, "abcde")
    assert [texts(high.take(2)), texts(usual.take(1)), texts(low.take(2))] == ["ab", "c", "de"]


def test_a_consumer_priority_must_be_a_number(client, queue):
    with client.refused(PRECONDITION_FAILED, "x-priority") as channel:
        client.consume(queue, channel=channel, arguments={"x-priority": "high"})
