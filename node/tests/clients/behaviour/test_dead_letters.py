"""Dead-lettering, the history that it writes into a message, and the limit on deliveries."""

from datetime import datetime, timezone

import pytest

from client import texts, unique


def reject(client, queue):
    message = client.hold(queue)
    client.channel.basic_reject(message.tag, requeue=False)
    return message


def deaths(message):
    return [(death["queue"], death["reason"], death["count"]) for death in message.headers["x-death"]]


def summary(message, which):
    return [message.headers[f"x-{which}-death-{key}"] for key in ("queue", "reason", "exchange")]


def test_a_rejected_message_is_republished_with_its_history(client, kind):
    source, target = client.exchange(), client.exchange()
    queue, dead = client.queue(kind, dead_letter_exchange=target), client.bound_queue(target, "key")
    client.channel.queue_bind(queue, source, "key")
    client.publish("key", "a", source, message_id="7", headers={"mine": 1})
    reject(client, queue)
    letter = client.get(dead)
    method = letter.method
    assert (method.exchange, method.routing_key, method.redelivered) == (target, "key", False)
    assert (letter.text, letter.properties.message_id, letter.headers["mine"]) == ("a", "7", 1)
    [death] = letter.headers["x-death"]
    age = datetime.now(timezone.utc) - death.pop("time").replace(tzinfo=timezone.utc)
    assert 0 <= age.total_seconds() < 60
    assert death == {
        "count": 1,
        "reason": "rejected",
        "queue": queue,
        "exchange": source,
        "routing-keys": ["key"],
    }
    assert summary(letter, "first") == summary(letter, "last") == [queue, "rejected", source]


def test_the_history_has_the_field_types_that_typed_clients_expect(client, wire, kind):
    queue, dead = client.dead_lettering_queue(kind)
    client.publish(queue, "a")
    reject(client, queue)
    properties, _ = wire.open().receive(dead)
    for tagged in (b"x-deathA", b"countl", b"timeT", b"reasonS", b"queueS", b"exchangeS", b"routing-keysA"):
        assert tagged in properties


def test_a_dead_letter_routing_key_replaces_all_keys_and_bcc_stays_hidden(client, kind):
    queue, dead = client.dead_lettering_queue(kind)
    copy = client.queue()
    client.publish(queue, "a", headers={"CC": [copy], "BCC": ["blind"]})
    reject(client, queue)
    letter = client.get(dead)
    assert letter.method.routing_key == dead
    assert letter.headers["x-death"][0]["routing-keys"] == [queue, copy]
    assert "BCC" not in letter.headers
    assert texts(client.drain(copy)) == "a"


def test_without_a_routing_key_a_dead_letter_follows_all_its_own(client, kind):
    target = client.exchange()
    queue = client.queue(kind, dead_letter_exchange=target)
    dead = [client.bound_queue(target, key) for key in (queue, "copy")]
    client.publish(queue, "a", headers={"CC": ["copy"]})
    reject(client, queue)
    assert texts(map(client.get, dead)) == "aa"


def test_an_expiration_moves_into_the_history(client, kind):
    queue, dead = client.dead_lettering_queue(kind)
    client.publish(queue, "a", expiration="20")
    letter = client.get(dead)
    assert deaths(letter) == [(queue, "expired", 1)]
    assert (letter.properties.expiration, letter.headers["x-death"][0]["original-expiration"]) == (None, "20")


def test_a_retry_loop_counts_each_queue_and_reason_with_the_latest_first(client, kind):
    work = unique()
    wait = client.queue(kind, message_ttl=20, dead_letter_exchange="", dead_letter_routing_key=work)
    client.queue(kind, name=work, dead_letter_exchange="", dead_letter_routing_key=wait)
    client.publish(work, "a")
    for _ in range(3):
        reject(client, work)
    letter = client.get(work)
    assert deaths(letter) == [(wait, "expired", 3), (work, "rejected", 3)]
    assert summary(letter, "first") == [work, "rejected", ""]
    assert summary(letter, "last") == [wait, "expired", ""]


def test_a_history_from_the_publisher_is_not_continued(client, kind):
    queue, dead = client.dead_lettering_queue(kind)
    client.publish(queue, "a", headers={"x-death": [{"queue": queue, "reason": "rejected", "count": 5}]})
    assert deaths(reject(client, queue)) == [(queue, "rejected", 5)]
    assert deaths(client.get(dead)) == [(queue, "rejected", 1)]


def test_a_message_may_be_rejected_back_into_its_own_queue(client, kind):
    queue = client.queue(kind, dead_letter_exchange="")
    client.publish(queue, "a")
    for _ in range(2):
        reject(client, queue)
    assert deaths(client.get(queue)) == [(queue, "rejected", 2)]


def test_a_cycle_with_no_rejection_is_cut_and_other_queues_get_their_copy(client, kind):
    exchange = client.exchange("fanout")
    queue = client.queue(kind, message_ttl=10, dead_letter_exchange=exchange)
    client.channel.queue_bind(queue, exchange)
    watcher = client.consume(client.bound_queue(exchange))
    client.publish(queue, "a")
    assert deaths(watcher.next()) == [(queue, "expired", 1)]
    watcher.assert_idle()
    assert client.drain(queue) == []


def test_an_absent_dead_letter_exchange_does_not_hold_the_queue_up(client, kind):
    queue = client.queue(kind, dead_letter_exchange=unique())
    client.publish(queue, "ab")
    reject(client, queue)
    assert texts(client.drain(queue)) == "b"


def test_acked_purged_and_deleted_messages_are_not_dead_lettered(client, kind):
    queue, dead = client.dead_lettering_queue(kind)
    client.publish(queue, "ab")
    client.channel.basic_ack(client.hold(queue).tag)
    client.channel.queue_purge(queue)
    client.publish(queue, "c")
    client.channel.queue_delete(queue)
    client.pause()
    assert client.drain(dead) == []


def test_at_least_once_dead_lettering_delivers_in_order(client):
    queue, dead = client.dead_lettering_queue(
        "quorum", dead_letter_strategy="at-least-once", overflow="reject-publish"
    )
    client.publish(queue, "abc")
    for _ in range(3):
        reject(client, queue)
    assert texts(client.consume(dead).take(3)) == "abc"


@pytest.mark.parametrize("failure", ["nack", "reject", "close"])
def test_a_message_is_dead_lettered_when_its_returns_exceed_the_delivery_limit(client, failure):
    queue, dead = client.dead_lettering_queue("quorum", delivery_limit=2)
    client.publish(queue, "a")
    counts = []
    for _ in range(3):
        consumer = client.consume(queue)
        message = consumer.next()
        counts.append(message.headers.get("x-delivery-count"))
        if failure == "close":
            consumer.channel.close()
        else:
            consumer.cancel()
            getattr(consumer.channel, f"basic_{failure}")(message.tag)
    assert counts == [None, 1, 2]
    letter = client.get(dead)
    assert deaths(letter) == [(queue, "delivery_limit", 1)]
    assert "x-delivery-count" not in letter.headers
    assert client.drain(queue) == []


def requeue_repeatedly(client, queue, times):
    client.publish(queue, "a")
    for _ in range(times):
        client.channel.basic_reject(client.hold(queue).tag)


def test_a_quorum_queue_allows_twenty_returns_by_default(client):
    queue, dead = client.dead_lettering_queue("quorum")
    requeue_repeatedly(client, queue, 21)
    assert deaths(client.get(dead)) == [(queue, "delivery_limit", 1)]


@pytest.mark.parametrize(
    "kind, arguments, count", [("classic", {}, None), ("quorum", {"delivery_limit": -1}, 25)], ids=str
)
def test_a_classic_queue_or_a_negative_limit_allows_any_number_of_returns(client, kind, arguments, count):
    queue = client.queue(kind, **arguments)
    requeue_repeatedly(client, queue, 25)
    assert client.get(queue).headers.get("x-delivery-count") == count
