"""Getting, settling and redelivering."""

import pytest
from pika import spec

from client import PRECONDITION_FAILED, texts

VERDICTS = ["basic_ack", "basic_nack", "basic_reject"]


def hold_all(client, queue, bodies):
    client.publish(queue, bodies)
    consumer = client.consume(queue, channel=client.channel)
    held = consumer.take(len(bodies))
    consumer.cancel()
    return [message.tag for message in held]


def assert_left_after_close(client, queue, bodies):
    client.channel.close()
    client.assert_ready(queue, len(bodies))
    assert texts(client.drain(queue)) == bodies


def test_get_takes_one_message_and_counts_the_rest(client, queue):
    client.publish(queue, "abc")
    got = [(m.text, m.tag, m.method.message_count, m.method.redelivered) for m in client.drain(queue)]
    assert got == [("a", 1, 2, False), ("b", 2, 1, False), ("c", 3, 0, False)]
    assert_left_after_close(client, queue, "")


def test_a_get_sees_what_its_channel_has_just_published_without_confirms(client):
    queue, channel = client.queue(), client.connection.channel()
    for body in "abc":
        channel.basic_publish("", queue, body)
        assert client.try_get(queue, channel=channel).text == body


def test_acks_may_come_in_any_order(client, queue):
    tags = hold_all(client, queue, "abcd")
    client.channel.basic_ack(tags[3])
    client.channel.basic_ack(tags[1])
    assert_left_after_close(client, queue, "ac")


def test_a_multiple_ack_settles_all_up_to_its_tag_in_every_queue(client, queue):
    second = client.queue()
    tags = hold_all(client, queue, "ab") + hold_all(client, second, "cd")
    client.channel.basic_ack(tags[1])
    client.channel.basic_ack(tags[2], multiple=True)
    assert_left_after_close(client, second, "d")
    assert client.drain(queue) == []


def test_a_multiple_ack_of_tag_zero_settles_everything(client, queue):
    hold_all(client, queue, "abc")
    client.channel.basic_ack(0, multiple=True)
    client.publish(queue, "d")
    assert_left_after_close(client, queue, "d")


def test_a_multiple_nack_requeues_all_up_to_its_tag(client, queue):
    tags = hold_all(client, queue, "abc")
    client.channel.basic_nack(tags[1], multiple=True)
    client.assert_ready(queue, 2)
    assert [(m.text, m.method.redelivered) for m in client.drain(queue)] == [("a", True), ("b", True)]


def test_nack_and_reject_without_requeue_discard(client, queue):
    tags = hold_all(client, queue, "abcd")
    client.channel.basic_nack(tags[1], multiple=True, requeue=False)
    client.channel.basic_reject(tags[3], requeue=False)
    assert_left_after_close(client, queue, "c")


def test_a_requeued_message_goes_before_newer_ones_and_is_marked(client, queue):
    client.publish(queue, "abc")
    client.channel.basic_reject(client.hold(queue).tag)
    client.assert_ready(queue, 3)
    got = [(m.text, m.method.redelivered) for m in client.drain(queue)]
    assert got == [("a", True), ("b", False), ("c", False)]


@pytest.mark.parametrize("end", ["channel close", "channel error", "connection close"])
def test_unsettled_messages_return_in_order_when_their_channel_ends(client, other, queue, end):
    client.publish(queue, "abcd")
    other.hold(queue)
    other.consume(queue, prefetch=2, channel=other.channel).take(2)
    if end == "channel error":
        with other.refused(PRECONDITION_FAILED) as channel:
            channel.basic_ack(99)
    else:
        (other.channel if end == "channel close" else other).close()
    client.assert_ready(queue, 4)
    got = {m.text: m.method.redelivered for m in client.drain(queue)}
    assert got == {"a": True, "b": True, "c": True, "d": False}
    # What was got and what was consumed return separately.
    assert "".join(got).replace("a", "") == "bcd"


def test_unsettled_messages_return_when_the_socket_breaks(client, wire, queue):
    client.publish(queue, "a")
    wire.open().call(spec.Basic.Consume(queue=queue), spec.Basic.ConsumeOk)
    wire.expect(spec.Basic.Deliver)
    wire.close()
    assert client.get(queue).method.redelivered


def test_an_ack_just_before_the_connection_closes_is_kept(client, other, queue):
    other.channel.basic_ack(hold_all(other, queue, "ab")[0])
    other.close()
    assert_left_after_close(client, queue, "b")


def test_recover_delivers_again_under_new_tags(client, queue):
    client.publish(queue, "ab")
    consumer = client.consume(queue, prefetch=2)
    consumer.take(2)
    consumer.channel.basic_recover(requeue=True)
    got = [(m.text, m.tag, m.method.redelivered) for m in consumer.take(2)]
    assert got == [("a", 3, True), ("b", 4, True)]


@pytest.mark.parametrize("verdict", VERDICTS)
def test_a_tag_cannot_be_settled_twice(client, verdict):
    tags = hold_all(client, client.queue(), "ab")
    client.channel.basic_ack(tags[0])
    with client.refused(PRECONDITION_FAILED, "unknown delivery tag 1") as channel:
        getattr(channel, verdict)(tags[0])


@pytest.mark.parametrize("multiple", [False, True])
def test_a_tag_that_was_never_given_is_unknown(client, multiple):
    hold_all(client, client.queue(), "a")
    with client.refused(PRECONDITION_FAILED, "unknown delivery tag 7") as channel:
        channel.basic_ack(7, multiple)


def test_a_tag_that_needed_no_ack_is_unknown(client, queue):
    client.publish(queue, "a")
    with client.refused(PRECONDITION_FAILED, "unknown delivery tag") as channel:
        channel.basic_ack(client.get(queue).tag)
