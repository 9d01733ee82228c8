"""The REST API: each function's route, as a proxy for every method and path."""

from collections.abc import Mapping

from aws_cdk import Duration
from aws_cdk import aws_apigateway as apigateway
from aws_cdk import aws_lambda as lambda_
from constructs import Construct

from overnight.topology import FUNCTIONS


def create_rest_api(scope: Construct, functions: Mapping[str, lambda_.Function]) -> apigateway.RestApi:
    api = apigateway.RestApi(
        scope,
        "RestApi",
        rest_api_name="overnight",
        # The default, an edge endpoint, drops a stream after 30 s of silence.
        endpoint_types=[apigateway.EndpointType.REGIONAL],
        # Uploads arrive as raw bytes, which would otherwise be decoded as UTF-8.
        binary_media_types=["application/octet-stream"],
    )
    for spec in FUNCTIONS:
        if spec.route is None:
            continue
        integration = apigateway.LambdaIntegration(
            functions[spec.name],
            timeout=Duration.seconds(spec.timeout_s),
            response_transfer_mode=apigateway.ResponseTransferMode.STREAM if spec.streams else None,
            allow_test_invoke=False,
        )
        prefix = api.root.resource_for_path(spec.route)
        # A greedy path does not match the bare prefix.
        for resource in (prefix, prefix.add_resource("{proxy+}")):
            resource.add_method("ANY", integration)
    return api
