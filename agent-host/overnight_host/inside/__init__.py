"""Scripts that run inside a sandbox, by path and with only the standard library. Nothing they say is trusted."""

from pathlib import Path

FOLDER = Path(__file__).parent
