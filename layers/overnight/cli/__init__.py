"""The overnight command: a REST client, and the way into local mode."""

import sys

_EXTRAS = {"typer": "cli", "rich": "cli"}


def main() -> None:
    try:
        from overnight.cli.app import run

        run(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
    except ModuleNotFoundError as missing:
        extra = _EXTRAS.get(missing.name or "", "local")
        sys.exit(
            f"This command needs the `{extra}` extra ({missing.name} is not installed)."
            f' In a checkout of Overnight, run: pip install ".[{extra}]"'
        )
