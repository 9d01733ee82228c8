"""What each `Access` of the topology means on AWS: the settings that name a resource, and the right to use it."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from aws_cdk import Stack
from aws_cdk import aws_iam as iam

from overnight.kit.settings import Settings
from overnight.topology import Access
from stacks.data import DataStack
from stacks.queues import Queues


@dataclass(frozen=True)
class Grant:
    environment: dict[str, str]
    statements: list[iam.PolicyStatement]


def database_grant(data: DataStack) -> Grant:
    secret = data.database_secret.secret_arn
    return Grant({"OVERNIGHT_DATABASE_SECRET_ARN": secret}, [_allow(["secretsmanager:GetSecretValue"], secret)])


def access_grants(data: DataStack, queues: Queues, state_machine_arn: str) -> dict[Access, Grant]:
    """Actions are spelled out because CDK's grant methods allow more than the functions use."""
    key = data.key.key_arn
    pool_urls = {pool: queue.queue_url for pool, queue in queues.pools.items()}
    return {
        Access.EFFECTS: Grant(
            {
                "OVERNIGHT_STATE_MACHINE_ARN": state_machine_arn,
                "OVERNIGHT_WORKER_QUEUE_URL": queues.worker.queue_url,
                "OVERNIGHT_POOL_QUEUE_URLS": Stack.of(queues).to_json_string(pool_urls),
            },
            [
                _allow(
                    ["states:StartExecution", "states:SendTaskSuccess", "states:SendTaskHeartbeat"], state_machine_arn
                ),
                _allow(["sqs:SendMessage"], *(queue.queue_arn for queue in (queues.worker, *queues.pools.values()))),
            ],
        ),
        Access.BLOBS: Grant(
            {"OVERNIGHT_BLOB_BUCKET": data.bucket.bucket_name},
            [_allow(["s3:GetObject", "s3:PutObject"], data.bucket.arn_for_objects("transcripts/*"))],
        ),
        Access.ENCRYPT: Grant({"OVERNIGHT_KMS_KEY_ARN": key}, [_allow(["kms:GenerateDataKey"], key)]),
        Access.DECRYPT: Grant({"OVERNIGHT_KMS_KEY_ARN": key}, [_allow(["kms:Decrypt"], key)]),
        Access.SIGN_IN: Grant(sign_in_environment(data.node.try_get_context), []),
    }


def sign_in_environment(context: Callable[[str], Any]) -> dict[str, str]:
    """Sign-in's settings, from context values of the same names. A wrong one fails the synth."""
    names = [name for name in Settings.model_fields if name.startswith("oidc_") or name == "platform_admins"]
    given = {name: value for name in names if (value := context(name))}
    if isinstance(given.get("platform_admins"), str):
        given["platform_admins"] = [given["platform_admins"]]
    Settings.model_validate(given)
    return {
        f"OVERNIGHT_{name.upper()}": value if isinstance(value, str) else json.dumps(value)
        for name, value in given.items()
    }


def _allow(actions: list[str], *resources: str) -> iam.PolicyStatement:
    return iam.PolicyStatement(actions=actions, resources=list(resources))
