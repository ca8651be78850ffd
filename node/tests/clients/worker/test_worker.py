"""A real Celery worker, with its default settings and with quorum queues."""

import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress

import pytest

import tasks

PATIENCE_S = 60


@pytest.fixture(scope="module", params=["default", "quorum"])
def app(request, tmp_path_factory):
    """The application, with a worker that is ready and that must have met no trouble by the end."""
    queue, log = f"tasks-{uuid.uuid4().hex[:12]}", tmp_path_factory.mktemp("worker") / "log"
    with log.open("w") as output:
        command = [sys.executable, tasks.__file__, request.param, queue]
        worker = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
    try:
        deadline = time.monotonic() + PATIENCE_S
        while " ready." not in log.read_text():
            assert worker.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        with tasks.application(request.param, queue) as app:
            yield app
        worker.terminate()
        assert worker.wait(PATIENCE_S) == 0
        # A worker survives most of a broker's mistakes, by connecting again.
        for trouble in ("amqp.exceptions", "Connection to broker lost", "Failed to"):
            assert trouble not in log.read_text()
    finally:
        # The group includes the worker's pool.
        with suppress(ProcessLookupError):
            os.killpg(worker.pid, signal.SIGKILL)
        print(log.read_text())


def run(app, task, *arguments, **options):
    return app.tasks[task].apply_async(arguments, **options).get(PATIENCE_S)


def test_each_task_returns_its_own_result(app):
    results = [app.tasks["add"].delay(number, 1) for number in range(100)]
    assert [result.get(PATIENCE_S) for result in results] == list(range(1, 101))


def test_a_chain_passes_its_result_on(app):
    add = app.tasks["add"]
    assert (add.s(1, 2) | add.s(3) | add.s(4)).delay().get(PATIENCE_S) == 10


def test_a_large_argument_and_result_arrive_whole(app):
    text = uuid.uuid4().hex * 20_000
    assert run(app, "add", text, "!") == text + "!"


def test_a_failure_reaches_the_caller(app):
    with pytest.raises(TypeError, match="unsupported operand"):
        run(app, "add", 1, "one")


def test_a_countdown_is_kept_by_the_worker_or_in_quorum_mode_by_the_broker(app):
    sent = time.time()
    ran, waited_in = run(app, "when", countdown=3)
    assert ran - sent > 2.9
    # Each queue stands for one bit of the delay.
    in_broker = app.conf.task_default_queue_type == "quorum"
    assert waited_in == (["celery_delayed_0", "celery_delayed_1"] if in_broker else [])


def test_a_task_is_retried_until_it_succeeds(app):
    assert run(app, "succeed_at_third_attempt") == 2


def test_a_task_whose_process_dies_is_delivered_again(app):
    assert run(app, "die_at_first_attempt") == "survived"


def test_the_worker_answers_pings_and_inspection(app):
    queue = app.conf.task_default_queue
    name = f"{queue}@test"
    assert app.control.ping([name], timeout=PATIENCE_S) == [{name: {"ok": "pong"}}]
    [active] = app.control.inspect([name], timeout=PATIENCE_S).active_queues()[name]
    assert active["name"] == queue
