"""A deployment's settings. On AWS they come from OVERNIGHT_* variables; local mode passes them in."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict


def _issuer(url: str) -> str:
    parts = urlsplit(url)
    if not parts.hostname or parts.scheme not in (
        ["https", "http"] if parts.hostname in ("127.0.0.1", "localhost") else ["https"]
    ):
        raise ValueError("must be an https URL, since its keys decide who is who")
    return url


def _claim_and_value(text: str) -> str:
    if not all(text.partition("=")):
        raise ValueError("must be CLAIM=VALUE, such as email=ada@example.com")
    return text


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="OVERNIGHT_", frozen=True)

    # Either a URL, or a Secrets Manager secret in the shape that RDS writes.
    database_url: SecretStr | None = None
    database_secret_arn: str | None = None

    state_machine_arn: str = ""
    worker_queue_url: str = ""
    pool_queue_urls: dict[str, str] = {}
    blob_bucket: str = ""
    kms_key_arn: str = ""

    # Sign-in. With no issuer, only API tokens are accepted.
    oidc_issuer: Annotated[str, AfterValidator(_issuer)] | None = None
    oidc_client_id: str = "overnight"
    oidc_audience: str | None = None  # the client's id, unless access tokens are issued for an API of their own
    oidc_groups_claim: str | None = None  # `groups`, or Cognito's `cognito:groups`
    oidc_scopes: str = "openid email profile"
    platform_admins: list[Annotated[str, AfterValidator(_claim_and_value)]] = []

    # A path means something only where the host is the user's own machine.
    allow_local_repositories: bool = False
