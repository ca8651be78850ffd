"""A socket and pika's codec, for what pika's connections hide: the order of frames, and their bytes."""

import socket
import struct

from pika import frame, spec

from broker import parameters
from client import PATIENCE_S

PROTOCOL_HEADER = b"AMQP\x00\x00\x09\x01"
HEADERS_FLAG = b"\x20\x00"


def sized(data):
    return struct.pack(">I", len(data)) + data


def field(name, tagged_value):
    return bytes([len(name)]) + name.encode() + tagged_value


def raw_frame(kind, channel, payload):
    return struct.pack(">BH", kind, channel) + sized(payload) + b"\xce"


def content_header(size, properties=b"\0\0"):
    return raw_frame(spec.FRAME_HEADER, 1, struct.pack(">HHQ", spec.Basic.INDEX, 0, size) + properties)


class Wire:
    def __init__(self):
        self.parameters = parameters()
        self.socket = socket.create_connection((self.parameters.host, self.parameters.port), PATIENCE_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls := self.parameters.ssl_options:
            self.socket = tls.context.wrap_socket(self.socket, server_hostname=tls.server_hostname)
        self.input = self.socket.makefile("rb")

    def close(self):
        self.input.close()
        self.socket.close()

    def start(self):
        self.socket.sendall(PROTOCOL_HEADER)
        return self.expect(spec.Connection.Start)

    def log_in(self, mechanism="PLAIN", password=None, capabilities=("authentication_failure_close",)):
        self.start()
        user = self.parameters.credentials.username.encode()
        password = (password or self.parameters.credentials.password).encode()
        response = {
            "PLAIN": b"\0" + user + b"\0" + password,
            "AMQPLAIN": field("LOGIN", b"S" + sized(user)) + field("PASSWORD", b"S" + sized(password)),
        }[mechanism]
        properties = {"capabilities": dict.fromkeys(capabilities, True)}
        self.send(spec.Connection.StartOk(properties, mechanism, response), channel=0)

    def tune(self, heartbeat=0, frame_max=131072, vhost=None):
        self.expect(spec.Connection.Tune)
        self.send(spec.Connection.TuneOk(100, frame_max, heartbeat), channel=0)
        self.send(spec.Connection.Open(vhost or self.parameters.virtual_host), channel=0)

    def open(self, **tuning):
        """Leaves channel 1 open."""
        self.log_in()
        self.tune(**tuning)
        self.expect(spec.Connection.OpenOk)
        self.call(spec.Channel.Open(), spec.Channel.OpenOk)
        return self

    def send(self, *methods, channel=1):
        self.socket.sendall(b"".join(frame.Method(channel, method).marshal() for method in methods))

    def call(self, method, reply, channel=1):
        self.send(method, channel=channel)
        return self.expect(reply)

    def publish(self, key, parts=(b"x",), properties=b"\0\0", **options):
        self.send(spec.Basic.Publish(routing_key=key, **options))
        bodies = b"".join(raw_frame(spec.FRAME_BODY, 1, part) for part in parts)
        self.socket.sendall(content_header(sum(map(len, parts)), properties) + bodies)

    def read(self):
        """A frame's kind, channel and payload, or None once the broker has hung up."""
        try:
            head = self.input.read(7)
        except ConnectionResetError:
            return None
        if not head:
            return None
        kind, channel, size = struct.unpack(">BHI", head)
        payload = self.input.read(size)
        assert self.input.read(1) == b"\xce"
        return kind, channel, payload

    def expect(self, method):
        found = self.read()
        assert found, f"the broker hung up before {method.NAME}"
        found = frame.decode_frame(raw_frame(*found))[1]
        assert isinstance(getattr(found, "method", None), method), found
        return found.method

    def content(self):
        """The undecoded properties, and the payloads of the body's frames."""
        kind, _, header = self.read()
        assert kind == spec.FRAME_HEADER
        size, parts = int.from_bytes(header[4:12], "big"), []
        while sum(map(len, parts)) < size:
            kind, _, part = self.read()
            assert kind == spec.FRAME_BODY
            parts.append(part)
        return header[12:], parts

    def receive(self, queue):
        self.call(spec.Basic.Consume(queue=queue, no_ack=True), spec.Basic.ConsumeOk)
        self.expect(spec.Basic.Deliver)
        return self.content()

    def assert_closed_with(self, code):
        close = self.expect(spec.Connection.Close)
        assert close.reply_code == code, close.reply_text
