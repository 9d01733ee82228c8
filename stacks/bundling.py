"""Builds the Lambda layers without Docker: uv fetches another platform's wheels on any machine."""

import hashlib
import logging
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

import overnight
import overnight_contract

PYTHON_VERSION = "3.12"
PLATFORM = "aarch64-manylinux_2_28"
# No function imports these, so changing them should not cause a deploy.
_LEFT_OUT = ("overnight/cli/", "overnight/local/", "overnight/_app/")

log = logging.getLogger(__name__)


class BundlingError(Exception):
    pass


@dataclass(frozen=True)
class Bundle:
    folder: Path
    fingerprint: str  # of the inputs, which is far quicker than hashing the result


@dataclass(frozen=True)
class Bundles:
    """Two layers, so that a change of our code does not upload the dependencies again."""

    dependencies: Bundle
    code: Bundle


def build_layers(project: Path, *, cache: Path) -> Bundles:
    compiler = _find_runtime_python()
    if compiler is None:
        log.warning(
            "Python %s was not found, so the layers hold no bytecode and functions will start more slowly. "
            "To add it, put python%s on PATH.",
            PYTHON_VERSION,
            PYTHON_VERSION,
        )
    return Bundles(_bundle_dependencies(project, cache, compiler), _bundle_code(cache, compiler))


def _bundle_dependencies(project: Path, cache: Path, compiler: str | None) -> Bundle:
    metadata = tomllib.loads((project / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements: list[str] = metadata["dependencies"] + metadata["optional-dependencies"]["server"]
    lock = project / "requirements" / "dev.txt"
    inputs = [requirement.encode() for requirement in requirements]
    options = ["--python-platform", PLATFORM, "--python-version", PYTHON_VERSION, "--only-binary", ":all:"]
    if lock.exists():
        inputs.append(lock.read_bytes())
        options += ["--constraints", lock.as_uri()]  # uv splits a plain path at its spaces

    def install(target: Path) -> None:
        log.info("Installing the functions' dependencies for %s.", PLATFORM)
        uv = [find_uv_bin(), "pip", "install", "--python", sys.executable, "--link-mode", "copy"]
        _run([*uv, *options, "--target", str(target), *requirements], "install the functions' dependencies")
        # Console scripts name this machine's interpreter.
        shutil.rmtree(target / "bin", ignore_errors=True)

    return _cached(cache, inputs, install, compiler)


def _bundle_code(cache: Path, compiler: str | None) -> Bundle:
    files: dict[str, bytes] = {}
    for package in (overnight, overnight_contract):
        root = Path(package.__path__[0])
        for path in sorted(root.rglob("*")):
            name = path.relative_to(root.parent).as_posix()
            if "__pycache__/" not in name and not name.startswith(_LEFT_OUT) and path.is_file():
                files[name] = path.read_bytes()

    def write(target: Path) -> None:
        for name, content in files.items():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).write_bytes(content)

    return _cached(cache, [*map(str.encode, files), *files.values()], write, compiler)


def _cached(cache: Path, inputs: Iterable[bytes], fill: Callable[[Path], None], compiler: str | None) -> Bundle:
    # This file is an input too: it holds the platform and the recipe.
    parts = [Path(__file__).read_bytes(), b"bytecode" if compiler else b"source", *inputs]
    fingerprint = hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()
    bundle = Bundle(cache / fingerprint[:16], fingerprint)
    if bundle.folder.is_dir():
        return bundle

    # Built aside and renamed, so that an interrupted build is never taken for a whole one.
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        layer = Path(scratch) / "layer"
        fill(layer / "python")
        if compiler:
            _compile(layer, compiler)
        try:
            layer.rename(bundle.folder)
        except OSError:
            if not bundle.folder.is_dir():  # else a parallel synth got there first
                raise
    return bundle


def _compile(layer: Path, compiler: str) -> None:
    # Zipping resets file times, which would make ordinary bytecode look stale. Lambda mounts layers at /opt.
    options = ["-q", "-j", "0", "--invalidation-mode", "unchecked-hash", "-s", str(layer), "-p", "/opt"]
    _run([compiler, "-I", "-m", "compileall", *options, str(layer)], "compile a layer")


def _find_runtime_python() -> str | None:
    """Bytecode is the same on every platform, but differs with each minor version of Python."""
    if sys.version.startswith(f"{PYTHON_VERSION}."):
        return sys.executable
    command = [find_uv_bin(), "python", "find", "--no-project", "--no-python-downloads", f"cpython@{PYTHON_VERSION}"]
    found = subprocess.run(command, capture_output=True, text=True, check=False)
    return found.stdout.strip() if found.returncode == 0 else None


def _run(command: list[str], purpose: str) -> None:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    if result.returncode != 0:
        raise BundlingError(f"Could not {purpose}:\n{result.stdout.strip()}")
