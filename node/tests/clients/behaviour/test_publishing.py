"""Confirms, returns and transactions."""

import pika
import pytest
from pika import spec

from client import NO_ROUTE, PRECONDITION_FAILED, texts, unique


@pytest.fixture
def transaction(client):
    channel = client.connection.channel()
    channel.tx_select()
    return channel


def test_each_publish_is_confirmed_once_counting_from_the_select(client, wire, queue):
    keys = [queue, client.queue(), unique()] * 100
    wire.open().publish(unique())
    wire.call(spec.Confirm.Select(), spec.Confirm.SelectOk)
    for key in keys:
        wire.publish(key)
    waiting = set(range(1, len(keys) + 1))
    while waiting:
        ack = wire.expect(spec.Basic.Ack)
        assert ack.delivery_tag in waiting
        waiting -= set(range(1, ack.delivery_tag + 1)) if ack.multiple else {ack.delivery_tag}
    wire.call(spec.Basic.Qos(), spec.Basic.QosOk)
    assert client.status(queue).message_count == 100


def test_selecting_confirms_again_keeps_the_count(wire):
    wire.open()
    for number in (1, 2):
        wire.call(spec.Confirm.Select(), spec.Confirm.SelectOk)
        wire.publish(unique())
        assert wire.expect(spec.Basic.Ack).delivery_tag == number


def test_unconfirmed_publishes_just_before_a_close_all_arrive(client, other, queue):
    channel, bodies = other.connection.channel(), [f"{number} " for number in range(200)]
    for body in bodies:
        channel.basic_publish("", queue, body)
    other.close()
    assert texts(client.consume(queue, auto_ack=True).take(200)) == "".join(bodies)


def test_an_unroutable_mandatory_message_is_returned_whole_before_its_confirm(client, wire):
    exchange = client.exchange()
    properties = b"".join(pika.BasicProperties(message_id="7", headers={"a": 1}).encode())
    wire.open().call(spec.Confirm.Select(), spec.Confirm.SelectOk)
    wire.publish("key", [b"body"], properties, exchange=exchange, mandatory=True)
    returned = wire.expect(spec.Basic.Return)
    assert (returned.reply_code, returned.reply_text) == (NO_ROUTE, "NO_ROUTE")
    assert (returned.exchange, returned.routing_key) == (exchange, "key")
    assert wire.content() == (properties, [b"body"])
    assert wire.expect(spec.Basic.Ack).delivery_tag == 1


def test_only_unroutable_mandatory_messages_are_returned_without_confirms(client, wire):
    wire.open().publish(unique())
    wire.publish(client.queue(), mandatory=True)
    wire.publish("nowhere", mandatory=True)
    assert wire.expect(spec.Basic.Return).routing_key == "nowhere"


def test_an_absent_alternate_exchange_routes_nothing(client):
    exchange = client.exchange(arguments={"alternate-exchange": unique()})
    assert not client.routes("key", exchange)


def test_publishes_take_effect_at_commit_and_not_after_rollback(client, transaction, queue):
    transaction.basic_publish("", queue, "a")
    transaction.tx_rollback()
    for body in "bc":
        transaction.basic_publish("", queue, body)
    assert client.try_get(queue, channel=transaction) is None
    transaction.tx_commit()
    assert texts(client.drain(queue)) == "bc"


def test_closing_a_channel_rolls_its_transaction_back(client, transaction, queue):
    client.publish(queue, "a")
    transaction.basic_ack(client.hold(queue, transaction).tag)
    transaction.basic_publish("", queue, "b")
    transaction.close()
    client.assert_ready(queue, 1)
    assert texts(client.drain(queue)) == "a"


def test_an_ack_makes_room_only_at_commit(client, transaction, queue):
    client.publish(queue, "ab")
    consumer = client.consume(queue, prefetch=1, channel=transaction)
    transaction.basic_ack(consumer.next().tag)
    consumer.assert_idle()
    transaction.tx_commit()
    assert consumer.next().text == "b"


def test_a_rolled_back_ack_leaves_the_message_held_under_the_same_tag(client, transaction, queue):
    client.publish(queue, "a")
    tag = client.hold(queue, transaction).tag
    transaction.basic_ack(tag)
    transaction.tx_rollback()
    transaction.basic_reject(tag)
    assert client.try_get(queue, channel=transaction) is None
    transaction.tx_commit()
    assert client.get(queue).text == "a"


def test_a_mandatory_message_in_a_transaction_is_returned_at_commit(wire):
    wire.open().call(spec.Tx.Select(), spec.Tx.SelectOk)
    wire.publish(unique(), mandatory=True)
    wire.call(spec.Basic.Qos(), spec.Basic.QosOk)
    assert wire.call(spec.Tx.Commit(), spec.Basic.Return).reply_code == NO_ROUTE
    wire.content()
    wire.expect(spec.Tx.CommitOk)


def test_a_commit_fails_if_a_queue_refuses_a_message(client, transaction):
    queue = client.queue(max_length=1, overflow="reject-publish")
    client.publish(queue, "a")
    transaction.basic_publish("", queue, "b")
    with client.refused(PRECONDITION_FAILED, "partial tx completion", transaction):
        transaction.tx_commit()


@pytest.mark.parametrize("end", ["tx_commit", "tx_rollback"])
def test_a_transaction_cannot_end_before_it_is_selected(client, end):
    with client.refused(PRECONDITION_FAILED, "not transactional", client.connection.channel()) as channel:
        getattr(channel, end)()


def test_confirms_and_transactions_exclude_each_other(client, transaction):
    with client.refused(PRECONDITION_FAILED, "from confirm to tx") as channel:
        channel.tx_select()
    with client.refused(PRECONDITION_FAILED, "from tx to confirm", transaction):
        transaction.confirm_delivery()
