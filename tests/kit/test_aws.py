"""The AWS side of each seam, against moto. None of this has met AWS."""

import json

import boto3
import pytest
from botocore.exceptions import ClientError
from moto import mock_aws
from psycopg.conninfo import conninfo_to_dict

from overnight.kit.aws import services_from_environment
from overnight.kit.vault import LocalMasterKey, Undecryptable, Vault


@pytest.fixture
def services(monkeypatch):
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    with mock_aws():
        session = boto3.Session()
        session.client("s3").create_bucket(Bucket="blobs")
        login = {"host": "127.0.0.1", "port": 1, "username": "core", "password": "p w'", "dbname": "overnight"}
        settings = {
            "BLOB_BUCKET": "blobs",
            "KMS_KEY_ARN": session.client("kms").create_key()["KeyMetadata"]["Arn"],
            "DATABASE_SECRET_ARN": session.client("secretsmanager").create_secret(
                Name="db", SecretString=json.dumps(login)
            )["ARN"],
        }
        for name, value in settings.items():
            monkeypatch.setenv(f"OVERNIGHT_{name}", value)
        made = services_from_environment()
        yield made
        made.database.close()


def test_a_function_builds_its_services_from_its_environment(services):
    login = conninfo_to_dict(services.database_url)
    assert (login["user"], login["password"], login["sslmode"]) == ("core", "p w'", "require")
    services.blobs.put("transcripts/a/0.json", b"[]")
    assert services.blobs.get("transcripts/a/0.json") == b"[]"


def test_a_secret_opens_only_for_its_owner_with_kms(services):
    sealed = services.vault.seal("sécret", "ours")
    assert services.vault.open(sealed, "ours") == "sécret"
    with pytest.raises(ClientError, match="InvalidCiphertext"):
        services.vault.open(sealed, "theirs")


def test_a_secret_opens_only_for_its_owner_and_its_key_file():
    vault = Vault(LocalMasterKey(b"a" * 32))
    sealed = vault.seal("sécret", "ours")
    assert vault.open(sealed, "ours") == "sécret"
    for other, owner in ((vault, "theirs"), (Vault(LocalMasterKey(b"b" * 32)), "ours")):
        with pytest.raises(Undecryptable):
            other.open(sealed, owner)
