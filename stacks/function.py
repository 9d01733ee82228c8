"""One function of the topology, with its own role and log group."""

from collections.abc import Sequence

from aws_cdk import Duration
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from constructs import Construct

from overnight.topology import Access, Function, function_folder
from stacks.access import Grant
from stacks.layers import ARCHITECTURE, RUNTIME
from stacks.network import FUNCTION_SUBNETS, NetworkStack
from stacks.web_adapter import START_SCRIPT, add_web_adapter

# What Lambda needs to join a VPC. AWS's managed policy for this also opens every log group.
_VPC_ACTIONS = [
    "ec2:AssignPrivateIpAddresses",
    "ec2:CreateNetworkInterface",
    "ec2:DeleteNetworkInterface",
    "ec2:DescribeNetworkInterfaces",
    "ec2:DescribeSubnets",
    "ec2:UnassignPrivateIpAddresses",
]


def create_function(
    scope: Construct,
    spec: Function,
    *,
    network: NetworkStack,
    layers: Sequence[lambda_.ILayerVersion],
    grants: Sequence[Grant],
) -> lambda_.Function:
    scope = Construct(scope, spec.name)
    role = iam.Role(scope, "Role", assumed_by=iam.ServicePrincipal("lambda.amazonaws.com"))
    role.add_to_policy(iam.PolicyStatement(actions=_VPC_ACTIONS, resources=["*"]))
    log_group = logs.LogGroup(scope, "Logs", retention=logs.RetentionDays.ONE_MONTH)
    log_group.grant_write(role)

    environment = {"POWERTOOLS_SERVICE_NAME": spec.name}
    for grant in grants:
        environment |= grant.environment
        for statement in grant.statements:
            role.add_to_policy(statement)

    # Lambda would cut the chain at 16 calls. It ends by itself: a scheduling pass never asks for another.
    feeds_itself = spec.queue is not None and Access.EFFECTS in spec.access
    function = lambda_.Function(
        scope,
        "Function",
        runtime=RUNTIME,
        architecture=ARCHITECTURE,
        code=lambda_.Code.from_asset(str(function_folder(spec.name)), exclude=["__pycache__"]),
        handler=START_SCRIPT if spec.streams else "handler.handler",
        layers=layers,
        environment=environment,
        timeout=Duration.seconds(spec.timeout_s),
        memory_size=spec.memory_mb,
        role=role,
        log_group=log_group,
        vpc=network.vpc,
        vpc_subnets=FUNCTION_SUBNETS,
        security_groups=[network.function_group],
        recursive_loop=lambda_.RecursiveLoop.ALLOW if feeds_itself else None,
    )
    if spec.streams:
        add_web_adapter(function, readiness_path=f"{spec.route}/health")
    return function
