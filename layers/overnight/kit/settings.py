"""A deployment's settings. On AWS they come from OVERNIGHT_* variables; local mode passes them in."""

from pydantic import SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict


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

    # A path means something only where the host is the user's own machine.
    allow_local_repositories: bool = False
