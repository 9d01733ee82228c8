"""The AWS side of each service."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import boto3
from aws_lambda_powertools import Logger
from botocore.config import Config
from botocore.exceptions import ClientError
from psycopg.conninfo import make_conninfo

from overnight.kit.database import Database
from overnight.kit.services import Services
from overnight.kit.settings import Settings
from overnight.kit.vault import Vault

_SPENT_TOKEN = ("InvalidToken", "TaskDoesNotExist", "TaskTimedOut")


class Clients:
    """boto3 clients, each made on first use: a cold start pays only for those that it needs."""

    def __init__(self, session: boto3.Session, endpoint_url: str | None = None) -> None:
        self._session = session
        self._endpoint_url = endpoint_url
        self._made: dict[str, Any] = {}
        self._lock = threading.Lock()

    def __getitem__(self, service: str) -> Any:
        with self._lock:
            if service not in self._made:
                config = Config(
                    connect_timeout=3, read_timeout=10, retries={"mode": "standard"}, max_pool_connections=50
                )
                self._made[service] = self._session.client(service, endpoint_url=self._endpoint_url, config=config)
            return self._made[service]


@contextmanager
def _ignoring(*codes: str) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        if error.response["Error"]["Code"] not in codes:
            raise


class StepFunctions:
    def __init__(self, clients: Clients, state_machine_arn: str) -> None:
        self._clients = clients
        self._arn = state_machine_arn

    def start(self, name: str, payload: str) -> None:
        with _ignoring("ExecutionAlreadyExists"):
            self._clients["stepfunctions"].start_execution(stateMachineArn=self._arn, name=name, input=payload)

    def wake(self, token: str) -> None:
        with _ignoring(*_SPENT_TOKEN):
            self._clients["stepfunctions"].send_task_success(taskToken=token, output="{}")

    def heartbeat(self, token: str) -> None:
        with _ignoring(*_SPENT_TOKEN):
            self._clients["stepfunctions"].send_task_heartbeat(taskToken=token)


class Sqs:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients

    def send(self, queue_url: str, body: str) -> None:
        self._clients["sqs"].send_message(QueueUrl=queue_url, MessageBody=body)


class S3:
    def __init__(self, clients: Clients, bucket: str) -> None:
        self._clients = clients
        self._bucket = bucket

    def put(self, key: str, content: bytes) -> None:
        self._clients["s3"].put_object(Bucket=self._bucket, Key=key, Body=content)

    def get(self, key: str) -> bytes:
        return bytes(self._clients["s3"].get_object(Bucket=self._bucket, Key=key)["Body"].read())


class Kms:
    def __init__(self, clients: Clients, key_arn: str) -> None:
        self._clients = clients
        self._key_arn = key_arn

    def new_data_key(self, context: str) -> tuple[bytes, bytes]:
        made = self._clients["kms"].generate_data_key(
            KeyId=self._key_arn, KeySpec="AES_256", EncryptionContext={"owner": context}
        )
        return made["Plaintext"], made["CiphertextBlob"]

    def unwrap(self, wrapped: bytes, context: str) -> bytes:
        opened = self._clients["kms"].decrypt(
            KeyId=self._key_arn, CiphertextBlob=wrapped, EncryptionContext={"owner": context}
        )
        return bytes(opened["Plaintext"])


def _database_url(settings: Settings, clients: Clients) -> str:
    if settings.database_url:
        return settings.database_url.get_secret_value()
    stored = clients["secretsmanager"].get_secret_value(SecretId=settings.database_secret_arn)
    secret = json.loads(stored["SecretString"])
    fields = {name: secret[name] for name in ("host", "port", "password", "dbname")}
    return make_conninfo(user=secret["username"], sslmode="require", **fields)


def services_from_environment() -> Services:
    settings = Settings()
    clients = Clients(boto3.Session())
    url = _database_url(settings, clients)
    return Services(
        settings=settings,
        logger=Logger(service="overnight"),
        database_url=url,
        database=Database(url),
        vault=Vault(Kms(clients, settings.kms_key_arn)),
        blobs=S3(clients, settings.blob_bucket),
        queues=Sqs(clients),
        engine=StepFunctions(clients, settings.state_machine_arn),
    )
