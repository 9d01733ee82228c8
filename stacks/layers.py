"""The layers that every function shares."""

from aws_cdk import aws_lambda as lambda_
from constructs import Construct

from stacks.bundling import Bundle, Bundles

# These two must match the Python version and platform in stacks.bundling.
RUNTIME = lambda_.Runtime.PYTHON_3_12
ARCHITECTURE = lambda_.Architecture.ARM_64


def shared_layers(scope: Construct, bundles: Bundles) -> list[lambda_.ILayerVersion]:
    return [_layer(scope, "DependenciesLayer", bundles.dependencies), _layer(scope, "CodeLayer", bundles.code)]


def _layer(scope: Construct, name: str, bundle: Bundle) -> lambda_.LayerVersion:
    return lambda_.LayerVersion(
        scope,
        name,
        code=lambda_.Code.from_asset(str(bundle.folder), asset_hash=bundle.fingerprint),
        compatible_runtimes=[RUNTIME],
        compatible_architectures=[ARCHITECTURE],
    )
