"""Replies that go straight to a channel, with no queue."""

import pytest

from client import PRECONDITION_FAILED, texts

REPLY_TO = "amq.rabbitmq.reply-to"


def ask(client, queue):
    """The consumer of replies, and the address that the request arrives with."""
    replies = client.consume(REPLY_TO, channel=client.channel, auto_ack=True)
    client.publish(queue, "?", reply_to=REPLY_TO)
    return replies, client.get(queue).properties.reply_to


def test_replies_reach_the_channel_that_asked(client, other, queue):
    (mine, my_address), (theirs, their_address) = ask(client, queue), ask(other, queue)
    assert my_address.startswith(REPLY_TO + ".")
    other.publish(my_address, "ab", correlation_id="7")
    client.publish(their_address, "c")
    first, second = mine.take(2)
    assert (texts([first, second]), theirs.next().text) == ("ab", "c")
    assert (first.properties.correlation_id, first.method.routing_key) == ("7", my_address)


def test_a_mandatory_reply_is_not_returned(client, other):
    replies, address = ask(client, client.queue())
    other.channel.basic_publish("", address, "a", mandatory=True)
    assert replies.next().text == "a"


def test_a_passive_declare_tells_whether_the_asker_is_still_there(client, other):
    replies, address = ask(client, client.queue())
    assert other.status(address).consumer_count == 1
    replies.cancel()
    other.wait_for("the address to go", lambda: not other.has_queue(address))


def test_a_reply_to_a_closed_channel_is_confirmed_and_dropped(client, other):
    queue = client.queue()
    _, address = ask(client, queue)
    client.channel.close()
    other.publish(address, "a")
    ask(client, queue)[0].assert_idle()


@pytest.mark.parametrize("passive", [False, True])
def test_the_pseudo_queue_can_be_declared(client, passive):
    assert client.channel.queue_declare(REPLY_TO, passive=passive).method.queue == REPLY_TO


def test_replies_cannot_be_acknowledged(client):
    with client.refused(PRECONDITION_FAILED, "reply consumer cannot acknowledge") as channel:
        client.consume(REPLY_TO, channel=channel)


def test_a_channel_has_one_consumer_of_replies(client):
    with client.refused(PRECONDITION_FAILED, "reply consumer already set") as channel:
        for _ in range(2):
            client.consume(REPLY_TO, channel=channel, auto_ack=True)


def test_a_request_needs_a_consumer_of_replies_on_its_own_channel(client):
    client.consume(REPLY_TO, auto_ack=True)
    with client.refused(PRECONDITION_FAILED, "reply consumer does not exist"):
        client.publish(client.queue(), "?", reply_to=REPLY_TO)
