"""Gets a session's work out of its workspace.

collect.py mark          after setup: note what setup made or changed, so that it isn't taken for the session's work
collect.py bundle START  after the session: commit what is left, and write a git bundle to standard output
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

_GIT = Path(".git").absolute()
# Outside the workspace, where a session may delete anything.
_NOTES = Path.home() / ".overnight"
_ENOUGH_TO_REBUILD = ("config", "shallow", "objects/info/alternates")
_REF = "refs/overnight/work"
_GITLINK = b"160000"
_CONFLICT_MARKER = re.compile(rb"^<{7,} ", re.MULTILINE)
# A folder of setup's that has one of these is a tool's own, and whatever changes in it is nobody's work.
_SIGNS_OF_A_TOOL = (".git", "CACHEDIR.TAG", "CMakeCache.txt", "conda-meta", "pyvenv.cfg")
# What running tests leaves behind in a repository that has no .gitignore. A file that is tracked is never affected.
_LITTER = b"""\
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


def _command(*args: str) -> list[str]:
    settings = (
        "core.hooksPath=/dev/null",
        "core.safecrlf=false",
        f"core.excludesFile={_NOTES / 'never'}",
        "user.name=Overnight",
        "user.email=overnight@overnight.invalid",
    )
    # Named, or git would look for a repository further up.
    place = (f"--git-dir={_GIT}", f"--work-tree={_GIT.parent}")
    return ["git", *place, *(part for setting in settings for part in ("-c", setting)), *args]


def _git(*args: str, stdin: bytes = b"") -> bytes:
    done = subprocess.run(_command(*args), input=stdin, stdout=subprocess.PIPE, check=False)
    if done.returncode:
        raise ValueError(f"git {args[0]} failed.")
    return done.stdout


def _commit_id(name: str) -> str:
    """Empty if there is no such commit."""
    command = _command("rev-parse", "--quiet", "--verify", f"{name}^{{commit}}")
    return subprocess.run(command, capture_output=True, check=False).stdout.decode().strip()


def _names(*args: str) -> list[bytes]:
    return _git(*args).split(b"\0")[:-1]


def _untracked(*options: str) -> list[bytes]:
    return _names("ls-files", "-z", "--others", "--exclude-standard", *options)


def _entries(*args: str) -> dict[bytes, bytes]:
    """From ls-tree or ls-files: each name's whole line, which starts with its mode."""
    return {line.partition(b"\t")[2]: line for line in _names(*args)}


def _update_index(*options: str, lines: Iterable[bytes]) -> None:
    _git("update-index", "-z", *options, stdin=b"".join(line + b"\0" for line in lines))


def _fingerprint(name: bytes) -> str | None:
    path = Path(os.fsdecode(name))
    if path.is_symlink():
        return f"link {os.readlink(path)}"
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return f"{path.stat().st_mode & 0o100} {hashlib.file_digest(file, 'sha256').hexdigest()}"


def _patterns(names: Iterable[bytes]) -> bytes:
    escaped = (re.sub(rb"[\r\n]", b"?", re.sub(rb"([\\*?\[ ])", rb"\\\1", name)) for name in names)
    return _LITTER + b"".join(b"/" + name + b"\n" for name in escaped)


def _tools_folders(made: Iterable[bytes]) -> list[bytes]:
    found = []
    for top in (name for name in made if name.endswith(b"/")):
        for folder, folders, files in os.walk(top):
            if any(os.fsdecode(name) in _SIGNS_OF_A_TOOL for name in folders + files):
                found.append(folder.rstrip(b"/") + b"/")
                folders.clear()
    return found


def _copy_essentials(source: Path, target: Path) -> None:
    for name in _ENOUGH_TO_REBUILD:
        if (source / name).exists():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source / name, target / name)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def mark() -> None:
    _NOTES.mkdir(exist_ok=True)
    _copy_essentials(_GIT, _NOTES)
    # An index with no times in it, so that a file whose line ends git would change is found even if nothing touched it.
    os.environ["GIT_INDEX_FILE"] = str(_NOTES / "index")
    _git("read-tree", "HEAD")
    (_NOTES / "never").write_bytes(_LITTER)
    made = _untracked("--directory", "--no-empty-directory")
    (_NOTES / "never").write_bytes(_patterns(_tools_folders(made)))
    setups = _untracked() + _names("diff", "-z", "--name-only", "--no-renames", "HEAD", "--")
    (_NOTES / "setup.json").write_text(json.dumps({os.fsdecode(name): _fingerprint(name) for name in setups}))
    # The session's own `git status` shows none of what setup made.
    (_NOTES / "hidden").write_bytes(_patterns(made))
    _git("config", "core.excludesFile", str(_NOTES / "hidden"))


def _repair(start: str) -> None:
    """The files are the work, whatever has become of .git."""
    if not _commit_id(start):
        _remove(_GIT)
        (_GIT / "refs").mkdir(parents=True)
        (_GIT / "HEAD").write_text("ref: refs/heads/unborn\n")
        _copy_essentials(_NOTES, _GIT)
    (_GIT / "index.lock").unlink(missing_ok=True)
    if not (_GIT / "index").exists():
        _git("read-tree", start)


def _refuse_half_a_merge() -> None:
    unmerged = (Path(os.fsdecode(name)) for name in _entries("ls-files", "-z", "--unmerged"))
    if marked := [str(path) for path in unmerged if path.is_file() and _CONFLICT_MARKER.search(path.read_bytes())]:
        raise ValueError(f"a merge or rebase was left half done, with conflict markers in: {', '.join(marked[:20])}")


def _dissolve_nested_repositories(original: dict[bytes, bytes]) -> None:
    """Git would keep only a commit id that nobody can fetch. A submodule, old or newly declared, stays one."""
    declared = subprocess.run(_command("config", "-z", "-f", ".gitmodules", "--list"), capture_output=True, check=False)
    submodules = set(re.findall(rb"\.path\n([^\0]*)", declared.stdout))
    submodules |= {name for name, line in original.items() if line.startswith(_GITLINK)}
    staged = {name for name, line in _entries("ls-files", "-z", "--stage").items() if line.startswith(_GITLINK)}
    _update_index("--force-remove", "--stdin", lines=staged - submodules)
    dissolved: set[bytes] = set()
    while nested := {name[:-1] for name in _untracked() if name.endswith(b"/")} - submodules - dissolved:
        for name in nested:
            _remove(Path(os.fsdecode(name), ".git"))
        dissolved |= nested


def bundle(start: str) -> None:
    _repair(start)
    _refuse_half_a_merge()
    original = _entries("ls-tree", "-r", "-z", start)
    _dissolve_nested_repositories(original)
    noted = {os.fsencode(name): was for name, was in json.loads((_NOTES / "setup.json").read_text()).items()}
    setups = {name for name, was in noted.items() if _fingerprint(name) == was}
    _git("add", "--update")
    _update_index("--add", "--replace", "--stdin", lines=(name.rstrip(b"/") for name in set(_untracked()) - setups))
    absent = b"0 " + b"0" * len(start) + b"\t"
    _update_index("--index-info", lines=(original.get(name, absent + name) for name in setups))
    # On top of the session's own commits, for their messages and to show whether it took in the base branch.
    parents = [_commit_id("HEAD") or start, _commit_id("MERGE_HEAD")]
    options = [part for parent in parents if parent for part in ("-p", parent)]
    commit = _git("commit-tree", "--no-gpg-sign", _git("write-tree").decode().strip(), *options).decode().strip()
    _git("update-ref", _REF, commit)
    sys.exit(subprocess.run(_command("bundle", "create", "--quiet", "-", f"{start}..{_REF}"), check=False).returncode)


if __name__ == "__main__":
    try:
        bundle(sys.argv[2]) if sys.argv[1] == "bundle" else mark()
    except (OSError, ValueError) as error:
        sys.exit(str(error))
