"""All that a function reaches outside itself. It is passed in, so that local mode can run every function at once."""

from dataclasses import dataclass
from typing import Protocol

from aws_lambda_powertools import Logger

from overnight.kit.database import Database
from overnight.kit.settings import Settings
from overnight.kit.vault import Vault


class Blobs(Protocol):
    def put(self, key: str, content: bytes) -> None: ...

    def get(self, key: str) -> bytes: ...


class Queues(Protocol):
    def send(self, queue_url: str, body: str) -> None: ...


class Engine(Protocol):
    """The state machine. Repeating a call, or using a token that is spent, does nothing."""

    def start(self, name: str, payload: str) -> None: ...

    def wake(self, token: str) -> None: ...

    def heartbeat(self, token: str) -> None: ...


@dataclass(frozen=True)
class Services:
    settings: Settings
    logger: Logger
    database_url: str
    database: Database
    vault: Vault
    blobs: Blobs
    queues: Queues
    engine: Engine

    def __repr__(self) -> str:
        return "Services(...)"
