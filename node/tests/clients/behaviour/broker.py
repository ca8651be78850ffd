"""The broker under test, and each point where Quayside is meant to differ from RabbitMQ 4."""

import os
import ssl
from dataclasses import dataclass

import pika


@dataclass(frozen=True)
class Traits:
    product: str
    # The type of a durable queue that is declared without one.
    durable_queue_type: str
    # Whether each type of queue takes the arguments that RabbitMQ keeps for the other type.
    takes_every_argument: bool
    # Whether a prefetch shared by the channel's consumers holds them back, on a quorum queue too.
    global_prefetch_on_quorum: bool
    # Whether an exclusive consumer keeps others off a quorum queue. RabbitMQ ignores the flag there.
    exclusive_consumers_on_quorum: bool
    # Whether a quorum queue can be deleted with if-unused and if-empty.
    conditional_delete_on_quorum: bool
    # How many messages a quorum queue takes beyond its limit before it refuses publishers.
    quorum_overshoot: int
    # Whether a queue that was declared with no type may be declared again with either.
    untyped_matches_either: bool
    # Whether a quorum queue lets one normal message through after two of high priority.
    interleaves_priorities: bool


BROKER = {
    "quayside": Traits(
        product="Quayside",
        durable_queue_type="quorum",
        takes_every_argument=True,
        global_prefetch_on_quorum=True,
        exclusive_consumers_on_quorum=True,
        conditional_delete_on_quorum=True,
        quorum_overshoot=0,
        untyped_matches_either=True,
        interleaves_priorities=False,
    ),
    "rabbitmq": Traits(
        product="RabbitMQ",
        durable_queue_type="classic",
        takes_every_argument=False,
        global_prefetch_on_quorum=False,
        exclusive_consumers_on_quorum=False,
        conditional_delete_on_quorum=False,
        quorum_overshoot=1,
        untyped_matches_either=False,
        interleaves_priorities=True,
    ),
}[os.environ.get("AMQP_BROKER", "quayside")]

URL = os.environ["AMQP_URL"]
OTHER_URL = os.environ.get("AMQP_OTHER_URL", URL)


def parameters(url=URL):
    found = pika.URLParameters(url)
    if found.ssl_options:
        context = ssl.create_default_context(cafile=os.environ.get("AMQP_CA"))
        found.ssl_options = pika.SSLOptions(context, found.host)
    return found
