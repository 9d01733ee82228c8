"""Lambda Web Adapter, which lets a Python function stream its response."""

from aws_cdk import Aws
from aws_cdk import aws_lambda as lambda_

START_SCRIPT = "run.sh"
# AWS publishes it from this account in the commercial regions. Elsewhere, set the context value.
_LAYER_ARN = f"arn:{Aws.PARTITION}:lambda:{Aws.REGION}:753240598075:layer:LambdaAdapterLayerArm64:30"
_LAYER_ARN_CONTEXT = "webAdapterLayerArn"


def add_web_adapter(function: lambda_.Function, *, readiness_path: str) -> None:
    arn = function.node.try_get_context(_LAYER_ARN_CONTEXT) or _LAYER_ARN
    function.add_layers(lambda_.LayerVersion.from_layer_version_arn(function, "WebAdapter", arn))
    environment = {
        "AWS_LAMBDA_EXEC_WRAPPER": "/opt/bootstrap",
        "AWS_LWA_INVOKE_MODE": "response_stream",
        "AWS_LWA_PORT": "8080",
        "AWS_LWA_READINESS_CHECK_PATH": readiness_path,
        "AWS_LWA_ASYNC_INIT": "true",  # a start that outlasts Lambda's 10 s carries on instead of starting over
    }
    for name, value in environment.items():
        function.add_environment(name, value)
