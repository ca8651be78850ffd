"""Logging in, heartbeats, channels, and frames that break the protocol."""

import time

import pytest
from pika import frame, spec

from broker import BROKER
from client import (
    ACCESS_REFUSED,
    CHANNEL_ERROR,
    FRAME_ERROR,
    NOT_ALLOWED,
    NOT_FOUND,
    NOT_IMPLEMENTED,
    UNEXPECTED_FRAME,
    unique,
)
from wire import PROTOCOL_HEADER, content_header, raw_frame


def test_the_greeting_names_the_product_its_mechanisms_and_its_extensions(wire):
    start = wire.start()
    assert (start.version_major, start.version_minor) == (0, 9)
    assert start.server_properties["product"] == BROKER.product
    assert {"PLAIN", "AMQPLAIN"} <= set(start.mechanisms.decode().split())
    assert {name for name, on in start.server_properties["capabilities"].items() if on} >= {
        "authentication_failure_close",
        "basic.nack",
        "connection.blocked",
        "consumer_cancel_notify",
        "consumer_priorities",
        "direct_reply_to",
        "exchange_exchange_bindings",
        "per_consumer_qos",
        "publisher_confirms",
    }


def test_another_protocol_version_is_answered_with_ours(wire):
    wire.socket.sendall(b"AMQP\x00\x00\x0a\x00")
    assert wire.input.read(8) == PROTOCOL_HEADER


@pytest.mark.parametrize("mechanism", ["PLAIN", "AMQPLAIN"])
def test_the_right_password_opens_a_connection(wire, mechanism):
    wire.log_in(mechanism)
    wire.tune()
    wire.expect(spec.Connection.OpenOk)
    wire.call(spec.Connection.Close(200, "", 0, 0), spec.Connection.CloseOk, channel=0)


@pytest.mark.parametrize("mechanism", ["PLAIN", "AMQPLAIN"])
def test_a_wrong_password_is_refused(wire, mechanism):
    wire.log_in(mechanism, password="wrong")
    wire.assert_closed_with(ACCESS_REFUSED)


def test_an_unknown_vhost_is_refused(wire):
    wire.log_in()
    wire.tune(vhost=unique())
    wire.assert_closed_with(NOT_ALLOWED)


def test_heartbeats_flow_both_ways_and_keep_an_idle_connection_open(wire):
    wire.open(heartbeat=1)
    started = time.monotonic()
    while time.monotonic() < started + 3.5:
        assert wire.read() == (spec.FRAME_HEARTBEAT, 0, b"")
        wire.socket.sendall(frame.Heartbeat().marshal())


def test_a_silent_client_is_dropped_and_its_messages_return(client, wire):
    queue = client.queue()
    client.publish(queue, "a")
    wire.open(heartbeat=1)
    silent_since = time.monotonic()
    wire.call(spec.Basic.Get(queue=queue), spec.Basic.GetOk)
    while wire.read():
        assert time.monotonic() < silent_since + 10
    assert time.monotonic() > silent_since + 1
    assert client.get(queue).method.redelivered


def test_a_channel_error_names_the_method_and_spares_other_channels(wire):
    wire.open().call(spec.Channel.Open(), spec.Channel.OpenOk, channel=2)
    close = wire.call(spec.Queue.Declare(queue=unique(), passive=True), spec.Channel.Close)
    assert (close.reply_code, close.class_id, close.method_id) == (NOT_FOUND, 50, 10)
    assert close.reply_text.startswith("NOT_FOUND - ")
    wire.call(spec.Basic.Qos(), spec.Basic.QosOk, channel=2)


def test_a_failed_channel_ignores_all_until_close_ok_and_can_then_be_reopened(client, wire):
    queue = client.queue()
    wire.open().call(spec.Basic.Get(queue=unique()), spec.Channel.Close)
    wire.publish(queue)
    wire.send(spec.Basic.Qos(), spec.Channel.CloseOk())
    wire.call(spec.Channel.Open(), spec.Channel.OpenOk)
    wire.call(spec.Basic.Get(queue=queue), spec.Basic.GetEmpty)


def test_a_close_that_crosses_the_brokers_close_is_answered(wire):
    wire.open().call(spec.Basic.Get(queue=unique()), spec.Channel.Close)
    wire.call(spec.Channel.Close(200, "", 0, 0), spec.Channel.CloseOk)


def test_methods_with_no_wait_take_effect_in_order_and_get_no_reply(wire):
    queue, exchange = unique(), unique()
    wire.open().send(
        spec.Exchange.Declare(exchange=exchange, type="fanout", auto_delete=True, nowait=True),
        spec.Queue.Declare(queue=queue, exclusive=True, nowait=True),
        spec.Queue.Bind(queue=queue, exchange=exchange, nowait=True),
        spec.Queue.Purge(queue=queue, nowait=True),
        spec.Basic.Consume(queue=queue, consumer_tag="mine", nowait=True),
    )
    wire.publish("", exchange=exchange)
    assert wire.expect(spec.Basic.Deliver).consumer_tag == "mine"


def test_flow_can_be_switched_on_but_not_off(wire):
    assert wire.open().call(spec.Channel.Flow(True), spec.Channel.FlowOk).active
    wire.send(spec.Channel.Flow(False))
    wire.assert_closed_with(NOT_IMPLEMENTED)


def method(method, channel=1):
    return frame.Method(channel, method).marshal()


PUBLISH = method(spec.Basic.Publish(routing_key="nowhere"))
BREACHES = {
    "channel opened twice": (method(spec.Channel.Open()), CHANNEL_ERROR),
    "channel never opened": (method(spec.Basic.Qos(), channel=7), CHANNEL_ERROR),
    "header without a method": (content_header(1), UNEXPECTED_FRAME),
    "method in place of a header": (PUBLISH + PUBLISH, UNEXPECTED_FRAME),
    "method in place of a body": (PUBLISH + content_header(1) + PUBLISH, UNEXPECTED_FRAME),
    "wrong end of frame": (method(spec.Basic.Qos())[:-1] + b"\0", FRAME_ERROR),
    "unknown kind of frame": (raw_frame(9, 1, b""), FRAME_ERROR),
    "frame beyond the agreed size": (
        PUBLISH + content_header(9000) + raw_frame(spec.FRAME_BODY, 1, bytes(9000)),
        FRAME_ERROR,
    ),
    "immediate": (method(spec.Basic.Publish(immediate=True)) + content_header(0), NOT_IMPLEMENTED),
    "prefetch by size": (method(spec.Basic.Qos(prefetch_size=1)), NOT_IMPLEMENTED),
    "recover without requeue": (method(spec.Basic.Recover(requeue=False)), NOT_IMPLEMENTED),
}


@pytest.mark.parametrize("breach", BREACHES)
def test_a_breach_of_the_protocol_closes_the_connection(wire, breach):
    data, code = BREACHES[breach]
    wire.open(frame_max=8192).socket.sendall(data)
    wire.assert_closed_with(code)
