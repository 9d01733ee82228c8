"""Gets a session's work out of its workspace.

collect.py mark          after setup: note what setup made or changed, so that it isn't taken for the session's work
collect.py bundle START  after the session: commit what is left, and write a git bundle to standard output
"""

import hashlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

_SETUP_CHANGES = Path(".git/overnight-setup.json")
_REF = "refs/overnight/work"
# What running tests leaves behind in a repository that has no .gitignore. A file that is tracked is never affected.
_LITTER = """\
__pycache__/
*.py[co]
*.egg-info/
.coverage
.hypothesis/
.mypy_cache/
.pytest_cache/
.ruff_cache/
.tox/
.venv/
node_modules/
.DS_Store
"""


def _git(*args: str, stdin: bytes = b"") -> bytes:
    command = ["git", "--literal-pathspecs", "-c", "core.hooksPath=/dev/null", *args]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True).stdout


def _names(*args: str) -> list[bytes]:
    return _git(*args).split(b"\0")[:-1]


def _fingerprint(name: str) -> str | None:
    path = Path(name)
    if path.is_symlink():
        return f"link {os.readlink(path)}"
    return f"{path.stat().st_mode} {hashlib.sha256(path.read_bytes()).hexdigest()}" if path.is_file() else None


def mark() -> None:
    exclude = Path(".git/info/exclude")
    exclude.parent.mkdir(exist_ok=True)
    exclude.write_text(_LITTER)
    made = _names("ls-files", "-z", "--others", "--exclude-standard", "--directory", "--no-empty-directory")
    with exclude.open("ab") as file:
        file.writelines(b"/" + re.sub(rb"([\\*?\[ ])", rb"\\\1", name).replace(b"\n", b"?") + b"\n" for name in made)
    changed = map(os.fsdecode, _names("diff", "-z", "--name-only", "--no-renames", "HEAD", "--"))
    _SETUP_CHANGES.write_text(json.dumps({name: _fingerprint(name) for name in changed}))


def bundle(start: str) -> None:
    Path(".git/index.lock").unlink(missing_ok=True)
    _git("add", "--all")
    setups = json.loads(_SETUP_CHANGES.read_text())
    if untouched := [name for name, fingerprint in setups.items() if _fingerprint(name) == fingerprint]:
        names = b"\0".join(map(os.fsencode, untouched))
        _git("reset", "--quiet", start, "--pathspec-from-file=-", "--pathspec-file-nul", stdin=names)
    # On top of the session's own commits, if it made any, for the sake of their messages.
    parent = _git("rev-list", "-n1", "--ignore-missing", "HEAD", "--").decode().strip() or start
    tree = _git("write-tree").decode().strip()
    _git("update-ref", _REF, _git("commit-tree", "--no-gpg-sign", tree, "-p", parent).decode().strip())
    subprocess.run(["git", "bundle", "create", "--quiet", "-", f"{start}..{_REF}"], check=True)


if __name__ == "__main__":
    try:
        bundle(sys.argv[2]) if sys.argv[1] == "bundle" else mark()
    except (subprocess.CalledProcessError, OSError, ValueError) as error:
        sys.exit(str(error))
