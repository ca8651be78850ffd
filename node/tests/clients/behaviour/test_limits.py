"""What a full queue does."""

import pytest

from broker import BROKER
from client import texts


@pytest.mark.parametrize("overflow", [{}, {"overflow": "drop-head"}], ids=str)
def test_a_full_queue_drops_its_oldest_messages(client, kind, overflow):
    queue = client.queue(kind, max_length=2, **overflow)
    assert client.offer(queue, "abcd") == "abcd"
    assert texts(client.drain(queue)) == "cd"


def test_only_bodies_count_towards_the_limit_in_bytes(client, kind):
    queue = client.queue(kind, max_length_bytes=6)
    client.publish(queue, ["aaa", "bb", "c", "ddd"], headers={"padding": "x" * 100})
    assert texts(client.drain(queue)) == "bbcddd"


def test_held_messages_do_not_count_towards_the_limit(client, kind):
    queue = client.queue(kind, max_length=2)
    client.publish(queue, "a")
    client.hold(queue)
    client.publish(queue, "bc")
    assert texts(client.drain(queue)) == "bc"


def test_a_limit_of_zero_keeps_nothing(client, kind):
    queue, dead = client.dead_lettering_queue(kind, max_length=0)
    client.publish(queue, "a")
    assert client.get(dead).text == "a"
    assert client.drain(queue) == []


def test_dropped_messages_are_dead_lettered_in_order(client, kind):
    queue, dead = client.dead_lettering_queue(kind, max_length=1)
    client.publish(queue, "abc")
    letters = client.consume(dead).take(2)
    assert [(m.text, m.headers["x-death"][0]["reason"]) for m in letters] == [(t, "maxlen") for t in "ab"]
    assert texts(client.drain(queue)) == "c"


@pytest.mark.parametrize("limit", ["max_length", "max_length_bytes"])
def test_reject_publish_refuses_new_messages_until_there_is_room(client, kind, limit):
    queue, dead = client.dead_lettering_queue(kind, overflow="reject-publish", **{limit: 2})
    taken = "abcde"[: 2 + (BROKER.quorum_overshoot if kind == "quorum" else 0)]
    assert client.offer(queue, "abcde") == taken
    assert texts(client.drain(queue)) == taken
    client.wait_for("room", lambda: client.offer(queue, "f"))
    assert client.drain(dead) == []


def test_reject_publish_dlx_also_dead_letters_what_it_refuses(client):
    queue, dead = client.dead_lettering_queue("classic", max_length=1, overflow="reject-publish-dlx")
    assert client.offer(queue, "ab") == "a"
    letter = client.get(dead)
    assert (letter.text, letter.headers["x-death"][0]["reason"]) == ("b", "maxlen")
    assert texts(client.drain(queue)) == "a"


def test_one_full_queue_makes_a_nack_though_the_others_take_the_message(client):
    exchange, full = client.exchange("fanout"), client.queue(max_length=1, overflow="reject-publish")
    client.channel.queue_bind(full, exchange)
    roomy = client.bound_queue(exchange)
    assert client.offer("", "ab", exchange) == "a"
    client.assert_ready(roomy, 2)
    assert texts(client.drain(full)) == "a"


def test_a_refusal_without_confirms_is_silent(client):
    queue = client.queue(max_length=1, overflow="reject-publish")
    channel = client.connection.channel()
    for body in "ab":
        channel.basic_publish("", queue, body)
    assert client.get(queue, channel=channel).text == "a"
    assert client.try_get(queue, channel=channel) is None
