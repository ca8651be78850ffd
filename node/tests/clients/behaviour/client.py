"""A pika connection, with the steps that the tests share. All names are unique, so tests can run at once."""

import time
import uuid
from collections import namedtuple
from contextlib import contextmanager, suppress

import pika
import pytest
from pika.exceptions import ChannelClosedByBroker, ConnectionClosedByBroker, NackError, UnroutableError

from broker import URL, parameters

PATIENCE_S = 15
# How long something must fail to happen.
QUIET_S = 0.15

ACCESS_REFUSED, NOT_FOUND, RESOURCE_LOCKED, PRECONDITION_FAILED = 403, 404, 405, 406
FRAME_ERROR, CHANNEL_ERROR, UNEXPECTED_FRAME = 501, 504, 505
NO_ROUTE, NOT_ALLOWED, NOT_IMPLEMENTED = 312, 530, 540


class Message(namedtuple("Message", "method properties body")):
    @property
    def text(self):
        return self.body.decode()

    @property
    def tag(self):
        return self.method.delivery_tag

    @property
    def headers(self):
        return self.properties.headers or {}


def unique():
    return f"test-{uuid.uuid4().hex[:16]}"


def texts(messages):
    """Most bodies are one letter, so that a queue's content reads as a word."""
    return "".join(message.text for message in messages)


def queue_arguments(kind=None, **arguments):
    """`max_length=1` stands for the argument `x-max-length`."""
    arguments = {"queue_type": kind, **arguments} if kind else arguments
    return {"x-" + key.replace("_", "-"): value for key, value in arguments.items()}


class Client:
    def __init__(self, url=URL):
        self.connection = pika.BlockingConnection(parameters(url))
        self.queues, self.exchanges = [], []
        self._channel = None

    @property
    def channel(self):
        """Is in confirm mode, so a message has been routed when `publish` returns. An error replaces it."""
        if not (self._channel and self._channel.is_open):
            self._channel = self.connection.channel()
            self._channel.confirm_delivery()
        return self._channel

    def close(self):
        if self.connection.is_open:
            self.connection.close()

    def queue(self, kind="classic", name=None, **arguments):
        name = name or unique()
        self.channel.queue_declare(name, durable=True, arguments=queue_arguments(kind, **arguments))
        self.queues.append(name)
        return name

    def exchange(self, kind="direct", **options):
        name = unique()
        self.channel.exchange_declare(name, kind, **options)
        self.exchanges.append(name)
        return name

    def bound_queue(self, exchange, key="", arguments=None):
        queue = self.queue()
        self.channel.queue_bind(queue, exchange, key, arguments)
        return queue

    def dead_lettering_queue(self, kind, **arguments):
        """A queue, and the one that gets its dead letters."""
        dead = self.queue()
        return self.queue(kind, dead_letter_exchange="", dead_letter_routing_key=dead, **arguments), dead

    def publish(self, key, bodies, exchange="", **properties):
        for body in bodies:
            self.channel.basic_publish(exchange, key, body, pika.BasicProperties(**properties))

    def offer(self, key, bodies, exchange=""):
        """The bodies that were confirmed rather than refused."""
        taken = ""
        for body in bodies:
            with suppress(NackError):
                self.publish(key, [body], exchange)
                taken += body
        return taken

    def routes(self, key, exchange=""):
        try:
            # A queue that is being deleted may refuse the message.
            with suppress(NackError):
                self.channel.basic_publish(exchange, key, "", mandatory=True)
        except UnroutableError:
            return False
        return True

    def pause(self, seconds=QUIET_S):
        self.connection.sleep(seconds)

    def wait_for(self, what, answer):
        deadline = time.monotonic() + PATIENCE_S
        while not (found := answer()):
            assert time.monotonic() < deadline, f"waited in vain for {what}"
            self.connection.process_data_events(0.02)
        return found

    def status(self, queue):
        return self.channel.queue_declare(queue, passive=True).method

    def assert_ready(self, queue, count):
        self.wait_for(f"{count} ready messages", lambda: self.status(queue).message_count == count)

    def has_queue(self, name):
        return self._exists(lambda: self.status(name))

    def has_exchange(self, name):
        return self._exists(lambda: self.channel.exchange_declare(name, passive=True))

    def try_get(self, queue, auto_ack=True, channel=None):
        message = Message(*(channel or self.channel).basic_get(queue, auto_ack))
        return message if message.method else None

    def get(self, queue, auto_ack=True, channel=None):
        return self.wait_for("a message", lambda: self.try_get(queue, auto_ack, channel))

    def hold(self, queue, channel=None):
        return self.get(queue, auto_ack=False, channel=channel)

    def drain(self, queue):
        return list(iter(lambda: self.try_get(queue), None))

    def consume(self, queue, prefetch=None, channel=None, **options):
        """Opens a channel for the consumer, unless one is given."""
        channel = channel or self.connection.channel()
        if prefetch is not None:
            channel.basic_qos(prefetch_count=prefetch)
        return Consumer(self, channel, queue, **options)

    @contextmanager
    def refused(self, code, text="", channel=None):
        """The block must make the broker close the channel or, with a code from 500, the connection."""
        channel = channel or self.channel
        error = ChannelClosedByBroker if code < 500 else ConnectionClosedByBroker
        with pytest.raises(error) as caught:
            yield channel
            # A method that has no reply fails only the next call that waits.
            for _ in range(100):
                channel.basic_qos()
                time.sleep(0.02)
        assert caught.value.reply_code == code, caught.value.reply_text
        assert text in caught.value.reply_text
        self._forget_error()

    def _exists(self, declare_passively):
        try:
            declare_passively()
        except ChannelClosedByBroker as error:
            self._forget_error()
            # The queue may be exclusive to another connection.
            assert error.reply_code in (NOT_FOUND, RESOURCE_LOCKED)
            return error.reply_code == RESOURCE_LOCKED
        return True

    def _forget_error(self):
        """pika raises a channel's error once more, from the connection."""
        if self.connection.is_open:
            with suppress(ChannelClosedByBroker):
                self.connection.process_data_events()


class Consumer:
    def __init__(self, client, channel, queue, **options):
        self.client, self.channel, self.arrived = client, channel, []
        self.tag = channel.basic_consume(queue, self._on_message, **options)

    def _on_message(self, _channel, *parts):
        self.arrived.append(Message(*parts))

    def take(self, count):
        self.client.wait_for(f"{count} deliveries", lambda: len(self.arrived) >= count)
        taken, self.arrived = self.arrived[:count], self.arrived[count:]
        return taken

    def next(self):
        return self.take(1)[0]

    def assert_idle(self):
        self.client.pause()
        assert texts(self.arrived) == ""

    def cancel(self):
        self.channel.basic_cancel(self.tag)
