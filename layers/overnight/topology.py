"""The functions, routes and queues of a deployment: the one table that both CDK and local mode read."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

_PACKAGE = Path(__file__).parent

# The ASL file leaves ${Partition} and ${FlowFunctionArn} to be filled in.
STATE_MACHINE_FILE = _PACKAGE / "core" / "flows" / "flow.asl.json"
WORKER_QUEUE = "worker"
DEFAULT_POOL = "default"


class Access(StrEnum):
    """What a function may use beside the database."""

    EFFECTS = "effects"  # start executions, answer task tokens, send to the worker's and the pools' queues
    BLOBS = "blobs"  # read and write transcripts
    ENCRYPT = "encrypt"
    DECRYPT = "decrypt"
    SIGN_IN = "sign_in"  # accept people's tokens from the OIDC issuer


@dataclass(frozen=True)
class Function:
    name: str
    timeout_s: int
    memory_mb: int
    access: frozenset[Access]
    route: str | None = None  # serves every method and path under this prefix
    streams: bool = False  # an ASGI app behind Lambda Web Adapter, not an event handler
    queue: str | None = None
    schedule_s: int | None = None


FUNCTIONS = (
    Function("api", 29, 1024, frozenset(Access), route="/api"),
    Function("mcp", 29, 1024, frozenset({Access.EFFECTS}), route="/mcp"),
    Function("gateway", 900, 1024, frozenset({Access.DECRYPT}), route="/llm", streams=True),
    Function("flow", 60, 1024, frozenset({Access.EFFECTS})),
    Function("worker", 120, 1024, frozenset({Access.EFFECTS}), queue=WORKER_QUEUE, schedule_s=60),
    Function("migrate", 900, 512, frozenset({Access.ENCRYPT})),
)


def function_folder(name: str) -> Path:
    """The folder with a function's handler.py, in a checkout or inside the installed wheel."""
    packed = _PACKAGE / "_app" / "functions"
    return (packed if packed.is_dir() else _PACKAGE.parents[1] / "functions") / name
