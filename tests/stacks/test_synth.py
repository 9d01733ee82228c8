"""Every test of the synthesized app is in this file, so that parallel workers synthesize only once."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from overnight.kit.settings import Settings
from overnight.topology import DEFAULT_POOL, FUNCTIONS, STATE_MACHINE_FILE, WORKER_QUEUE, Access, Function
from tests.stacks.assembly import ROOT, SIGN_IN, Assembly, Resource, synthesize

each_function = pytest.mark.parametrize("spec", FUNCTIONS, ids=lambda spec: spec.name)


@pytest.fixture(scope="module")
def assembly(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Assembly]:
    folder = tmp_path_factory.mktemp("cdk.out")
    yield synthesize(folder)
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def functions(assembly: Assembly) -> dict[str, Resource]:
    ours = assembly.all("Lambda::Function", Runtime="python3.12")
    return {variables(function)["POWERTOOLS_SERVICE_NAME"]: function for function in ours}


@pytest.fixture(scope="module")
def queues(assembly: Assembly, functions: dict[str, Resource]) -> dict[str, Resource]:
    """The queues by the names that the functions know them by."""
    known = variables(functions["api"])
    urls = {WORKER_QUEUE: known["OVERNIGHT_WORKER_QUEUE_URL"], **json.loads(known["OVERNIGHT_POOL_QUEUE_URLS"])}
    return {name: assembly.follow(url) for name, url in urls.items()}


@pytest.fixture(scope="module")
def layers(assembly: Assembly) -> list[Path]:
    return [assembly.asset(layer["Content"]) / "python" for layer in assembly.all("Lambda::LayerVersion")]


def variables(function: Resource) -> dict[str, str]:
    return function["Environment"]["Variables"]


def machine_arn(assembly: Assembly) -> str:
    name = assembly.one("StepFunctions::StateMachine")["StateMachineName"]
    return f"arn:<AWS::Partition>:states:<AWS::Region>:<AWS::AccountId>:stateMachine:{name}"


def rights(assembly: Assembly, role_arn: str) -> set[tuple[str, str]]:
    def listed(value: Any) -> list[str]:
        return value if isinstance(value, list) else [value]

    role = assembly.follow(role_arn)
    assert not role.get("ManagedPolicyArns")
    assert not role.get("Policies")
    return {
        (action, resource)
        for policy in assembly.all("IAM::Policy")
        if role.ref in policy["Roles"]
        for statement in policy["PolicyDocument"]["Statement"]
        for action in listed(statement["Action"])
        for resource in listed(statement["Resource"])
    }


def test_the_templates_pass_cfn_lint(assembly: Assembly) -> None:
    # W3005 is about the redundant DependsOn that CDK itself writes.
    command = [Path(sys.executable).with_name("cfn-lint"), "--ignore-checks", "W3005", "-t", *assembly.templates]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_synth_asks_for_no_lookup_and_no_image(assembly: Assembly) -> None:
    assert "missing" not in json.loads((assembly.folder / "manifest.json").read_text())
    assert not any(json.loads(path.read_text())["dockerImages"] for path in assembly.folder.glob("*.assets.json"))


def test_the_functions_are_those_of_the_topology(assembly: Assembly, functions: dict[str, Resource]) -> None:
    assert {name: (function["Timeout"], function["MemorySize"]) for name, function in functions.items()} == {
        spec.name: (spec.timeout_s, spec.memory_mb) for spec in FUNCTIONS
    }
    assert len({function["Role"] for function in functions.values()}) == len(FUNCTIONS)


@each_function
def test_a_function_ships_its_handler_and_the_layers(
    assembly: Assembly, functions: dict[str, Resource], spec: Function
) -> None:
    function = functions[spec.name]
    assert function["Architectures"] == ["arm64"]
    assert function["Handler"] == ("run.sh" if spec.streams else "handler.handler")
    assert {layer.ref for layer in assembly.all("Lambda::LayerVersion")} <= set(function["Layers"])
    assert (assembly.asset(function["Code"]) / "handler.py").is_file()


@each_function
def test_a_function_has_the_settings_that_its_access_needs(
    assembly: Assembly,
    functions: dict[str, Resource],
    queues: dict[str, Resource],
    spec: Function,
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    key = {"kms_key_arn": assembly.one("KMS::Key").arn}
    needs = {
        Access.EFFECTS: {
            "state_machine_arn": machine_arn(assembly),
            "worker_queue_url": queues[WORKER_QUEUE].ref,
            "pool_queue_urls": {DEFAULT_POOL: queues[DEFAULT_POOL].ref},
        },
        Access.BLOBS: {"blob_bucket": assembly.one("S3::Bucket").ref},
        Access.ENCRYPT: key,
        Access.DECRYPT: key,
        Access.SIGN_IN: SIGN_IN,
    }
    expected = {"database_secret_arn": assembly.one("SecretsManager::Secret").ref}
    for access in spec.access:
        expected |= needs[access]

    ours = {name: value for name, value in variables(functions[spec.name]).items() if name.startswith("OVERNIGHT_")}
    monkeypatch.setattr(os, "environ", ours)
    assert Settings().model_dump(exclude_defaults=True) == expected
    assert len(ours) == len(expected)  # Settings ignores a variable that it does not know


@each_function
def test_a_role_holds_only_what_its_access_says(
    assembly: Assembly, functions: dict[str, Resource], queues: dict[str, Resource], spec: Function
) -> None:
    def allow(service: str, actions: str, resource: str) -> set[tuple[str, str]]:
        return {(f"{service}:{action}", resource) for action in actions.split()}

    function, key = functions[spec.name], assembly.one("KMS::Key").arn
    meaning = {
        Access.EFFECTS: allow("states", "StartExecution SendTaskSuccess SendTaskHeartbeat", machine_arn(assembly))
        | {("sqs:SendMessage", queue.arn) for queue in queues.values()},
        Access.BLOBS: allow("s3", "GetObject PutObject", f"{assembly.one('S3::Bucket').arn}/transcripts/*"),
        Access.ENCRYPT: allow("kms", "GenerateDataKey", key),
        Access.DECRYPT: allow("kms", "Decrypt", key),
        Access.SIGN_IN: set(),
    }
    expected = set().union(
        allow("secretsmanager", "GetSecretValue", assembly.one("SecretsManager::Secret").ref),
        allow("logs", "CreateLogStream PutLogEvents", assembly.follow(function["LoggingConfig"]["LogGroup"]).arn),
        allow("ec2", "CreateNetworkInterface DeleteNetworkInterface DescribeNetworkInterfaces DescribeSubnets", "*"),
        allow("ec2", "AssignPrivateIpAddresses UnassignPrivateIpAddresses", "*"),
        *(meaning[access] for access in spec.access),
    )
    if spec.queue:
        consume = "ReceiveMessage DeleteMessage ChangeMessageVisibility GetQueueAttributes GetQueueUrl"
        expected |= allow("sqs", consume, queues[spec.queue].arn)
    assert rights(assembly, function["Role"]) == expected


def test_each_route_is_a_proxy_for_every_method(assembly: Assembly, functions: dict[str, Resource]) -> None:
    api = assembly.one("ApiGateway::RestApi")

    def path(reference: str) -> str:
        if reference == f"<{api.id}.RootResourceId>":
            return ""
        resource = assembly.follow(reference)
        return f"{path(resource['ParentId'])}/{resource['PathPart']}"

    methods = {path(method["ResourceId"]): method for method in assembly.all("ApiGateway::Method", HttpMethod="ANY")}
    routes = {spec.route + rest: spec for spec in FUNCTIONS if spec.route for rest in ("", "/{proxy+}")}
    assert methods.keys() == routes.keys()
    assert len(assembly.all("ApiGateway::Method")) == len(routes)
    for route, spec in routes.items():
        integration, arn = methods[route]["Integration"], functions[spec.name].arn
        assert integration["Type"] == "AWS_PROXY"
        assert integration["TimeoutInMillis"] == spec.timeout_s * 1000
        assert integration.get("ResponseTransferMode") == ("STREAM" if spec.streams else None)
        assert integration["Uri"].endswith(f"/{arn}/{'response-streaming-' * spec.streams}invocations")
        assert assembly.all("Lambda::Permission", FunctionName=arn, Principal="apigateway.amazonaws.com")


def test_the_api_is_regional_and_takes_raw_bytes(assembly: Assembly) -> None:
    api = assembly.one("ApiGateway::RestApi")
    assert api["EndpointConfiguration"]["Types"] == ["REGIONAL"]
    assert api["BinaryMediaTypes"] == ["application/octet-stream"]


def test_the_gateway_streams_behind_the_web_adapter(assembly: Assembly, functions: dict[str, Resource]) -> None:
    gateway = functions["gateway"]
    assert {name: value for name, value in variables(gateway).items() if name.startswith("AWS_")} == {
        "AWS_LAMBDA_EXEC_WRAPPER": "/opt/bootstrap",
        "AWS_LWA_INVOKE_MODE": "response_stream",
        "AWS_LWA_PORT": "8080",
        "AWS_LWA_READINESS_CHECK_PATH": "/llm/health",
        "AWS_LWA_ASYNC_INIT": "true",
    }
    assert (
        "arn:<AWS::Partition>:lambda:<AWS::Region>:753240598075:layer:LambdaAdapterLayerArm64:30" in gateway["Layers"]
    )
    assert (assembly.asset(gateway["Code"]) / "run.sh").stat().st_mode & 0o555 == 0o555


def test_each_queue_has_its_own_dead_letter_queue(assembly: Assembly, queues: dict[str, Resource]) -> None:
    assert queues.keys() == {WORKER_QUEUE, DEFAULT_POOL}
    live = [queue.arn for queue in queues.values()]
    dead = [queue["RedrivePolicy"]["deadLetterTargetArn"] for queue in queues.values()]
    assert sorted(live + dead) == sorted(queue.arn for queue in assembly.all("SQS::Queue"))


@each_function
def test_a_function_consumes_the_queue_that_the_topology_gives_it(
    assembly: Assembly, functions: dict[str, Resource], queues: dict[str, Resource], spec: Function
) -> None:
    function = functions[spec.name]
    sources = assembly.all("Lambda::EventSourceMapping", FunctionName=function.ref)
    assert [source["EventSourceArn"] for source in sources] == ([queues[spec.queue].arn] if spec.queue else [])
    assert function.get("RecursiveLoop") == ("Allow" if spec.queue == WORKER_QUEUE else None)
    for source in sources:
        assert source["FunctionResponseTypes"] == ["ReportBatchItemFailures"]
        assert queues[spec.queue]["VisibilityTimeout"] > spec.timeout_s


def test_the_schedules_are_those_of_the_topology(assembly: Assembly, functions: dict[str, Resource]) -> None:
    periods = {
        target["Arn"]: 60 * int(re.fullmatch(r"rate\((\d+) minutes?\)", rule["ScheduleExpression"])[1])
        for rule in assembly.all("Events::Rule", State="ENABLED")
        for target in rule["Targets"]
    }
    assert periods == {functions[spec.name].arn: spec.schedule_s for spec in FUNCTIONS if spec.schedule_s}


def test_the_state_machine_is_the_asl_file(assembly: Assembly, functions: dict[str, Resource]) -> None:
    machine, flow = assembly.one("StepFunctions::StateMachine"), functions["flow"].arn
    definition = STATE_MACHINE_FILE.read_text()
    assert json.loads(machine["DefinitionString"]) == json.loads(definition)
    assert machine["DefinitionSubstitutions"] == {"Partition": "<AWS::Partition>", "FlowFunctionArn": flow}
    assert set(re.findall(r"\$\{(\w+)\}", definition)) == machine["DefinitionSubstitutions"].keys()
    assert rights(assembly, machine["RoleArn"]) == {("lambda:InvokeFunction", arn) for arn in (flow, f"{flow}:*")}


def test_migrations_run_before_the_other_functions_change(assembly: Assembly, functions: dict[str, Resource]) -> None:
    trigger, migrate = assembly.one("Custom::Trigger", ExecuteOnHandlerChange=True), functions["migrate"]
    assert assembly.follow(trigger["HandlerArn"])["FunctionName"] == migrate.ref
    assert trigger["InvocationType"] == "RequestResponse"
    assert int(trigger["Timeout"]) == migrate["Timeout"] * 1000
    waiting = {name for name, function in functions.items() if trigger.id in function.body["DependsOn"]}
    assert waiting == functions.keys() - {"migrate"}


def test_the_data_is_private_and_retained(assembly: Assembly) -> None:
    cluster = assembly.one("RDS::DBCluster", Engine="aurora-postgresql", StorageEncrypted=True, DeletionProtection=True)
    assert cluster["EngineVersion"].startswith("18.")
    assert cluster["KmsKeyId"] == assembly.one("KMS::Key").arn
    assert assembly.one("RDS::DBInstance", DBInstanceClass="db.serverless")["PubliclyAccessible"] is False
    assert list(assembly.one("S3::Bucket")["PublicAccessBlockConfiguration"].values()) == [True] * 4
    assert {item.body["DeletionPolicy"] for item in assembly.resources if item.stack == cluster.stack} == {"Retain"}


def test_the_secret_holds_all_that_a_connection_needs(assembly: Assembly) -> None:
    secret, cluster = assembly.one("SecretsManager::Secret"), assembly.one("RDS::DBCluster")
    generated = secret["GenerateSecretString"]
    assert generated["GenerateStringKey"] == "password"
    assert json.loads(generated["SecretStringTemplate"]) == {"username": "overnight", "dbname": cluster["DatabaseName"]}
    # This is what adds the host and the port.
    assert assembly.one("SecretsManager::SecretTargetAttachment", SecretId=secret.ref)["TargetId"] == cluster.ref


def test_functions_reach_the_database_and_the_internet(assembly: Assembly, functions: dict[str, Resource]) -> None:
    ingress = assembly.one("EC2::SecurityGroupIngress", FromPort=5432, ToPort=5432)
    assert assembly.one("RDS::DBCluster")["VpcSecurityGroupIds"] == [ingress["GroupId"]]
    for function in functions.values():
        assert function["VpcConfig"]["SecurityGroupIds"] == [ingress["SourceSecurityGroupId"]]
        for subnet in function["VpcConfig"]["SubnetIds"]:
            table = assembly.one("EC2::SubnetRouteTableAssociation", SubnetId=subnet)["RouteTableId"]
            assert assembly.one("EC2::Route", RouteTableId=table, DestinationCidrBlock="0.0.0.0/0")["NatGatewayId"]


def test_the_layers_hold_our_packages_with_their_data(layers: list[Path]) -> None:
    (code,) = (layer for layer in layers if (layer / "overnight").is_dir())
    assert (code / STATE_MACHINE_FILE.relative_to(ROOT / "layers")).read_bytes() == STATE_MACHINE_FILE.read_bytes()
    assert {path.name for path in code.iterdir()} == {"overnight", "overnight_contract"}


def test_the_layers_hold_the_servers_dependencies_built_for_the_runtime(layers: list[Path]) -> None:
    names = {path.name for layer in layers for path in layer.iterdir()}
    assert names >= {"aws_lambda_powertools", "boto3", "fastapi", "mangum", "mcp", "psycopg_binary", "uvicorn"}
    assert not names & {"aws_cdk", "moto", "pytest"}
    extensions = {path.name.split(".")[-2] for layer in layers for path in layer.rglob("*.cpython-*.so")}
    assert extensions == {"cpython-312-aarch64-linux-gnu"}


def test_the_layers_hold_the_locked_versions(layers: list[Path]) -> None:
    lock = (ROOT / "requirements" / "dev.txt").read_text()
    locked = {f"{name.replace('-', '_')}-{version}" for name, version in re.findall(r"(?m)^([\w-]+)==([\w.]+)", lock)}
    assert {path.stem.lower() for layer in layers for path in layer.glob("*.dist-info")} <= locked


def test_a_function_fits_in_lambdas_250_mb(layers: list[Path]) -> None:
    sizes = {path: path.stat().st_size for layer in layers for path in layer.rglob("*") if path.is_file()}
    if not any(path.suffix == ".pyc" for path in sizes):
        # A machine with the runtime's Python adds bytecode, which is about as big as its source.
        sizes |= {path.with_suffix(".pyc"): size * 1.5 for path, size in sizes.items() if path.suffix == ".py"}
    handler_and_adapter = 20 * 2**20
    assert sum(sizes.values()) + handler_and_adapter < 250 * 2**20
