"""Stands where Lambda's queue pollers and EventBridge's schedules would."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Any
from uuid import uuid4

from overnight.local.functions import Functions
from overnight.topology import FUNCTIONS

log = logging.getLogger(__name__)

# EventBridge's shortest period is a minute. Here a tick is free, and a lost effect need not wait so long.
_SCHEDULE_SPEED_UP = 6


def _poll(functions: Functions, name: str, sqs: Any, queue_url: str, stopped: threading.Event) -> None:
    messages = sqs.receive_message(QueueUrl=queue_url, MaxNumberOfMessages=10, WaitTimeSeconds=5).get("Messages")
    if not messages or stopped.is_set():
        return
    records = [
        {
            "messageId": message["MessageId"],
            "receiptHandle": message["ReceiptHandle"],
            "body": message["Body"],
            "md5OfBody": message["MD5OfBody"],
            "attributes": message.get("Attributes", {}),
            "messageAttributes": {},
            "eventSource": "aws:sqs",
        }
        for message in messages
    ]
    failed = {
        failure["itemIdentifier"] for failure in functions.invoke(name, {"Records": records})["batchItemFailures"]
    }
    for message in messages:
        if message["MessageId"] not in failed:
            sqs.delete_message(QueueUrl=queue_url, ReceiptHandle=message["ReceiptHandle"])


def _tick(functions: Functions, name: str, period_s: float, stopped: threading.Event) -> None:
    if not stopped.wait(period_s):
        event = {"version": "0", "id": str(uuid4()), "source": "aws.events", "detail-type": "Scheduled Event"}
        functions.invoke(
            name, event | {"time": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}", "resources": [], "detail": {}}
        )


def _repeat(step: Callable[[threading.Event], None], stopped: threading.Event) -> None:
    while not stopped.is_set():
        try:
            step(stopped)
        except Exception:
            if not stopped.wait(1):
                log.exception("A trigger failed, and will fire again")


@contextmanager
def triggering(functions: Functions, sqs: Any, queue_urls: Mapping[str, str]) -> Iterator[None]:
    stopped = threading.Event()
    steps = [partial(_poll, functions, each.name, sqs, queue_urls[each.queue]) for each in FUNCTIONS if each.queue]
    steps += [
        partial(_tick, functions, each.name, each.schedule_s / _SCHEDULE_SPEED_UP)
        for each in FUNCTIONS
        if each.schedule_s
    ]
    for step in steps:
        threading.Thread(target=_repeat, args=(step, stopped), name="trigger", daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
