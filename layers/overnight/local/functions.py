"""The functions of a deployment, loaded from the same files, and called as Lambda would call them."""

import importlib.util
from typing import Any
from uuid import uuid4

from aws_lambda_powertools.utilities.typing import LambdaContext

from overnight.kit.lambdas import LambdaEvent
from overnight.kit.services import Services
from overnight.topology import FUNCTIONS, function_folder


def build_function(name: str, services: Services) -> Any:
    spec = importlib.util.spec_from_file_location(f"overnight_function_{name}", function_folder(name) / "handler.py")
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.build(services)


class _Context(LambdaContext):
    def __init__(self, name: str) -> None:
        self._function_name = name
        self._aws_request_id = str(uuid4())


class Functions:
    def __init__(self, services: Services) -> None:
        self.built = {function.name: build_function(function.name, services) for function in FUNCTIONS}

    def invoke(self, name: str, event: LambdaEvent) -> Any:
        return self.built[name](event, _Context(name))
