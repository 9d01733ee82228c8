"""The pool's queue. A message only names a run: the claim decides who works it."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar
from uuid import UUID

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from pydantic import ValidationError

from overnight_contract.protocol import QueueMessage

log = logging.getLogger(__name__)

T = TypeVar("T")
_LONG_POLL_S = 20


@dataclass(frozen=True)
class Offer:
    run_id: UUID
    receipt: str


class PoolQueue:
    def __init__(self, url: str) -> None:
        self._url = url
        self._sqs = boto3.client("sqs", config=Config(read_timeout=_LONG_POLL_S + 10))

    async def receive(self) -> Offer | None:
        reply = await self._call("receive_message", MaxNumberOfMessages=1, WaitTimeSeconds=_LONG_POLL_S)
        for message in reply.get("Messages", []):
            try:
                return Offer(QueueMessage.model_validate_json(message["Body"]).run_id, message["ReceiptHandle"])
            except ValidationError:
                log.warning("Message %s names no run, and is left for the dead-letter queue", message["MessageId"])
        return None

    async def delete(self, offer: Offer) -> None:
        await self._call("delete_message", ReceiptHandle=offer.receipt)

    async def _call(self, operation: str, **params: object) -> dict[str, Any]:
        try:
            return await _in_daemon_thread(lambda: dict(getattr(self._sqs, operation)(QueueUrl=self._url, **params)))
        except (BotoCoreError, ClientError) as error:
            log.warning("The queue did not answer %s: %s", operation, error)
            await asyncio.sleep(2)
            return {}


async def _in_daemon_thread(call: Callable[[], T]) -> T:
    """A long poll can't be interrupted, and must not keep the steward from exiting."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return await asyncio.wrap_future(future)
