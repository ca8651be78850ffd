from contextlib import closing

import pytest

pytest.register_assert_rewrite("client", "wire")

from broker import OTHER_URL
from client import Client
from wire import Wire


@pytest.fixture
def client():
    client = Client()
    yield client
    # The test may have lost its connection, or left it in any state.
    client.close()
    with closing(Client()) as cleaner:
        for queue in client.queues:
            cleaner.channel.queue_delete(queue)
        for exchange in client.exchanges:
            cleaner.channel.exchange_delete(exchange)


@pytest.fixture
def other():
    """A second connection, to another node if there is one."""
    with closing(Client(OTHER_URL)) as other:
        yield other


@pytest.fixture
def wire():
    with closing(Wire()) as wire:
        yield wire


@pytest.fixture(params=["classic", "quorum"])
def kind(request):
    return request.param


@pytest.fixture
def queue(client, kind):
    """A test that takes this runs once for each type of queue."""
    return client.queue(kind)
