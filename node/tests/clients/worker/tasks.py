"""A Celery application, configured as Celery's guide has it for each mode."""

import os
import sys
import time

from celery import Celery, shared_task


@shared_task(name="add")
def add(left, right):
    return left + right


@shared_task(name="when", bind=True)
def when(self):
    """The time, and the queues that the task has waited in."""
    deaths = (self.request.headers or {}).get("x-death", [])
    return time.time(), [death["queue"] for death in deaths]


@shared_task(name="succeed_at_third_attempt", bind=True)
def succeed_at_third_attempt(self):
    if self.request.retries < 2:
        raise self.retry(countdown=1)
    return self.request.retries


@shared_task(name="die_at_first_attempt", bind=True, acks_late=True, reject_on_worker_lost=True)
def die_at_first_attempt(self):
    if not self.request.delivery_info["redelivered"]:
        os._exit(1)
    return "survived"


def application(mode, queue):
    app = Celery("tasks", broker=os.environ["AMQP_URL"], backend="rpc://", set_as_current=False)
    app.conf.task_default_queue = queue
    if mode == "quorum":
        app.conf.update(
            task_default_queue_type="quorum",
            broker_transport_options={"confirm_publish": True},
            # Celery leaves delays to the broker only behind a topic exchange.
            task_default_exchange_type="topic",
        )
    return app


if __name__ == "__main__":
    mode, queue = sys.argv[1:]
    options = ["--concurrency=2", "--loglevel=INFO", f"--hostname={queue}@test"]
    application(mode, queue).worker_main(["worker", *options])
