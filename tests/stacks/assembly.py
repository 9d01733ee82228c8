"""Synthesizes the app as the CDK CLI would, and reads the result."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]

SIGN_IN = {"oidc_issuer": "https://issuer.example.com", "platform_admins": ["groups=operators"]}


@dataclass(frozen=True)
class Resource:
    """A resource whose references are plain text: `<Id>` for a Ref, `<Id.Arn>` for an attribute."""

    id: str
    stack: str
    body: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.body["Properties"][name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.body["Properties"].get(name, default)

    @property
    def ref(self) -> str:
        return f"<{self.id}>"

    @property
    def arn(self) -> str:
        return f"<{self.id}.Arn>"


class Assembly:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.templates = sorted(folder.glob("*.template.json"))
        stacks = {path.name.split(".")[0]: json.loads(path.read_text()) for path in self.templates}
        outputs = [output for stack in stacks.values() for output in stack.get("Outputs", {}).values()]
        self._exports = {output["Export"]["Name"]: output["Value"] for output in outputs if "Export" in output}
        self.resources = [
            Resource(logical_id, name, self._flatten(body))
            for name, stack in stacks.items()
            for logical_id, body in stack["Resources"].items()
        ]

    def all(self, kind: str, **properties: Any) -> list[Resource]:
        return [
            resource
            for resource in self.resources
            if resource.body["Type"] in (kind, f"AWS::{kind}")
            and all(resource.get(name) == value for name, value in properties.items())
        ]

    def one(self, kind: str, **properties: Any) -> Resource:
        (resource,) = self.all(kind, **properties)
        return resource

    def follow(self, reference: str) -> Resource:
        (resource,) = (resource for resource in self.resources if reference in (resource.ref, resource.arn))
        return resource

    def asset(self, location: dict[str, str]) -> Path:
        return self.folder / f"asset.{location['S3Key'].removesuffix('.zip')}"

    def _flatten(self, value: Any) -> Any:
        match value:
            case {"Ref": name}:
                return f"<{name}>"
            case {"Fn::GetAtt": [name, attribute]}:
                return f"<{name}.{attribute}>"
            case {"Fn::ImportValue": name}:
                return self._flatten(self._exports[name])
            case {"Fn::Join": [separator, parts]}:
                return separator.join(self._flatten(parts))
            case dict():
                return {name: self._flatten(item) for name, item in value.items()}
            case list():
                return [self._flatten(item) for item in value]
        return value


def synthesize(folder: Path) -> Assembly:
    config = json.loads((ROOT / "cdk.json").read_text())
    # The rest stays, since uv may need a proxy or an index that the environment names.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "CDK_"))}
    environment |= {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),  # Node may be in the venv
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "CDK_DISABLE_CLI_TELEMETRY": "true",
        "CDK_DOCKER": "false",  # the program that CDK would run in place of docker
        "CDK_CONTEXT_JSON": json.dumps(config["context"] | SIGN_IN),
        "CDK_OUTDIR": str(folder),
    }
    _python, *arguments = config["app"].split()
    result = subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return Assembly(folder)
