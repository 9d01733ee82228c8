"""The CDK app. Its stacks name no account or region and look nothing up, so a synth needs no credentials."""

import logging
import sys
from pathlib import Path

from aws_cdk import App

from stacks.bundling import BundlingError, build_layers
from stacks.control_plane import ControlPlaneStack
from stacks.data import DataStack
from stacks.network import NetworkStack

ROOT = Path(__file__).resolve().parent


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        bundles = build_layers(ROOT, cache=ROOT / "build" / "layers")
    except BundlingError as error:
        sys.exit(str(error))

    app = App()
    network = NetworkStack(app, "OvernightNetwork")
    data = DataStack(app, "OvernightData", network=network)
    ControlPlaneStack(app, "OvernightControlPlane", network=network, data=data, bundles=bundles)
    app.synth()


if __name__ == "__main__":
    main()
