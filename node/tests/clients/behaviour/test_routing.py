"""Which queues get a message."""

import pytest

from client import PRECONDITION_FAILED, texts, unique


def test_the_default_exchange_routes_by_the_queues_name(client, queue):
    client.publish(queue, "a")
    client.publish(unique(), "b")
    [message] = client.drain(queue)
    assert (message.text, message.method.exchange, message.method.routing_key) == ("a", "", queue)


def test_a_direct_exchange_routes_to_each_queue_with_the_exact_key(client):
    exchange = client.exchange("direct")
    queues = [client.bound_queue(exchange, key) for key in ("a", "a", "b", "#")]
    for key in "abA":
        client.publish(key, key, exchange)
    assert [texts(client.drain(queue)) for queue in queues] == ["a", "a", "b", ""]


def test_a_fanout_exchange_ignores_the_key(client, queue):
    exchange = client.exchange("fanout")
    client.channel.queue_bind(queue, exchange, "one")
    second = client.bound_queue(exchange, "two")
    client.publish("three", "abc", exchange)
    assert [texts(client.drain(name)) for name in (queue, second)] == ["abc", "abc"]


KEYS = ["", "a", "b", "a.b", "a.c", "a.b.c", "a.b.b.c", "a..c", "a.", "ab"]
PATTERNS = {
    "": [""],
    "#": KEYS,
    "#.#": KEYS,
    "*": ["a", "b", "ab"],
    "*.#": KEYS[1:],
    "a.b": ["a.b"],
    "a.*": ["a.b", "a.c", "a."],
    "a.#": ["a", "a.b", "a.c", "a.b.c", "a.b.b.c", "a..c", "a."],
    "a.*.c": ["a.b.c", "a..c"],
    "a.#.c": ["a.c", "a.b.c", "a.b.b.c", "a..c"],
    "#.b.#": ["b", "a.b", "a.b.c", "a.b.b.c"],
    "a*": [],
}


def test_a_topic_exchange_matches_words(client):
    exchange = client.exchange("topic")
    queues = {pattern: client.bound_queue(exchange, pattern) for pattern in PATTERNS}
    for key in KEYS:
        client.publish(key, "x", exchange)
    got = {pattern: [m.method.routing_key for m in client.drain(queue)] for pattern, queue in queues.items()}
    assert got == PATTERNS


HEADERS = {
    "a": {"size": 1, "colour": "red"},
    "b": {"size": 1},
    "c": {"size": "1", "colour": "blue"},
    "d": {"size": 1, "x-rush": True},
    "e": {"x-rush": True},
    "f": None,
}


@pytest.mark.parametrize(
    "binding, expected",
    [
        ({"size": 1, "colour": "red"}, "a"),
        ({"x-match": "all", "size": 1, "x-rush": True}, "abd"),
        ({"x-match": "any", "size": 1, "colour": "blue", "x-rush": True}, "abcd"),
        ({"x-match": "all-with-x", "size": 1, "x-rush": True}, "d"),
        ({"x-match": "any-with-x", "colour": "red", "x-rush": True}, "ade"),
        ({"colour": None}, "ac"),
        ({"x-match": "all"}, "abcdef"),
        ({"x-match": "any"}, ""),
    ],
    ids=str,
)
def test_a_headers_exchange_matches_values(client, binding, expected):
    exchange = client.exchange("headers")
    queue = client.bound_queue(exchange, "ignored", binding)
    for body, headers in HEADERS.items():
        client.publish("", body, exchange, headers=headers)
    assert texts(client.drain(queue)) == expected


def test_an_unknown_way_to_match_headers_is_refused(client):
    with client.refused(PRECONDITION_FAILED, "x-match"):
        client.bound_queue(client.exchange("headers"), "", {"x-match": "most"})


def test_several_matching_bindings_give_one_copy(client):
    exchange = client.exchange("topic")
    queue = client.bound_queue(exchange, "#")
    client.channel.queue_bind(queue, exchange, "*")
    client.publish("key", "a", exchange)
    assert texts(client.drain(queue)) == "a"


def test_a_binding_is_identified_by_its_key_and_arguments(client):
    exchange = client.exchange()
    queue = client.bound_queue(exchange, "key", {"a": 1, "b": 2})
    client.channel.queue_bind(queue, exchange, "key", {"a": 1, "b": 2})
    client.channel.queue_unbind(queue, exchange, "key")
    client.publish("key", "a", exchange)
    client.channel.queue_unbind(queue, exchange, "key", {"a": 1, "b": 2})
    client.publish("key", "b", exchange)
    assert texts(client.drain(queue)) == "a"


def test_a_message_passes_between_exchanges_unchanged_until_they_are_unbound(client):
    source, destination = client.exchange("topic"), client.exchange("direct")
    client.channel.exchange_bind(destination, source, "a.*")
    queue = client.bound_queue(destination, "a.b")
    client.publish("a.b", "a", source)
    client.publish("a.c", "b", source)
    client.channel.exchange_unbind(destination, source, "a.*")
    client.publish("a.b", "c", source)
    [message] = client.drain(queue)
    assert (message.text, message.method.exchange, message.method.routing_key) == ("a", source, "a.b")


def test_a_cycle_of_exchanges_gives_each_queue_one_copy(client):
    ring = [client.exchange("fanout") for _ in range(3)]
    queue = client.queue()
    for index, exchange in enumerate(ring):
        client.channel.exchange_bind(exchange, ring[index - 1])
        client.channel.exchange_bind(exchange, exchange)
        client.channel.queue_bind(queue, exchange)
    client.publish("", "a", ring[0])
    assert texts(client.drain(queue)) == "a"


def test_alternate_exchanges_get_what_no_binding_matches(client):
    last = client.exchange("fanout")
    second = client.exchange(arguments={"alternate-exchange": last})
    first = client.exchange(arguments={"alternate-exchange": second})
    queues = [client.bound_queue(first, "a"), client.bound_queue(second, "b"), client.bound_queue(last)]
    for key in "abc":
        client.channel.basic_publish(first, key, key, mandatory=True)
    got = [[(m.text, m.method.exchange) for m in client.drain(queue)] for queue in queues]
    assert got == [[("a", first)], [("b", first)], [("c", first)]]


def test_a_binding_to_an_exchange_that_leads_nowhere_still_counts_as_a_match(client):
    alternate = client.exchange("fanout")
    queue = client.bound_queue(alternate)
    exchange = client.exchange(arguments={"alternate-exchange": alternate})
    client.channel.exchange_bind(client.exchange(), exchange, "a")
    for key in "ab":
        client.publish(key, key, exchange)
    assert texts(client.drain(queue)) == "b"


def test_cc_and_bcc_add_keys_and_bcc_is_not_delivered(client):
    exchange = client.exchange()
    queues = [client.bound_queue(exchange, key) for key in ("to", "cc", "bcc")]
    client.publish("to", "a", exchange, headers={"CC": ["cc", "to"], "BCC": ["bcc"]})
    for queue in queues:
        [message] = client.drain(queue)
        assert (message.method.routing_key, message.headers) == ("to", {"CC": ["cc", "to"]})


def test_cc_names_queues_on_the_default_exchange(client):
    first, second = client.queue(), client.queue()
    client.publish(first, "a", headers={"CC": [second]})
    assert [texts(client.drain(queue)) for queue in (first, second)] == ["a", "a"]


@pytest.mark.parametrize("header", ["CC", "BCC"])
def test_cc_and_bcc_must_be_arrays(client, header):
    with client.refused(PRECONDITION_FAILED, header):
        client.publish("", "a", headers={header: "key"})
