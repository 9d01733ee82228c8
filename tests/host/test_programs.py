import getpass
import hashlib
import os
import shutil
import socket
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import pytest

from overnight_host import programs
from overnight_host.programs import ProgramError, Wheel, install, installed, steps, unpack_wheel
from tests.support.openssh import openssh_bin

PLATFORMS = ("linux-x64", "linux-arm64", "darwin-x64", "darwin-arm64")


def quiet(line: str) -> None:
    pass


def script(path: Path, body: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def build_tool(folder: Path) -> None:
    script(folder / "tool", "echo whole")


def output(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.setenv("OVERNIGHT_CACHE", str(tmp_path / "my caché [1]"))
    return programs.cache_folder()


@pytest.fixture
def only_path(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """The one folder on PATH, empty at first."""
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    return tmp_path / "path"


@pytest.fixture
def wheel(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Wheel:
    """A wheel in an index that only pip's own settings name."""
    archive = tmp_path / "index" / "sample_tool-1.0-py3-none-any.whl"
    archive.parent.mkdir()
    with zipfile.ZipFile(archive, "w") as members:
        members.write(script(tmp_path / "tool", "echo from the wheel"), "sample/tool")
        members.writestr("sample_tool-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: sample-tool\nVersion: 1.0")
        members.writestr("sample_tool-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(archive.parent))
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    return Wheel("Sample", "sample-tool==1.0", dict.fromkeys(PLATFORMS, digest), members="sample/")


def test_the_cache_follows_its_own_variable_then_xdg(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("OVERNIGHT_CACHE", "~/chosen")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert programs.cache_folder() == tmp_path / "chosen"
    monkeypatch.delenv("OVERNIGHT_CACHE")
    assert programs.cache_folder() == tmp_path / "xdg/overnight"
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    assert programs.cache_folder() in (tmp_path / ".cache/overnight", tmp_path / "Library/Caches/overnight")


def test_a_second_installer_waits_says_so_and_builds_nothing(cache: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(steps, "_TICK_SECONDS", 0)
    building, waiting = Event(), Event()

    def slowly(folder: Path) -> None:
        build_tool(folder)
        building.set()
        assert waiting.wait(60)

    with ThreadPoolExecutor() as pool:
        first = pool.submit(install, "tool", "tool", slowly, progress=quiet)
        assert building.wait(60)
        assert installed("tool", "tool") is None
        second = install("tool", "tool", build_tool, progress=lambda line: waiting.set())
    assert second == first.result() == installed("tool", "tool")


def test_an_install_killed_midway_is_not_used_and_is_cleared_away(cache: Path) -> None:
    dying = """if True:
        import os
        from overnight_host.programs import install
        def build(folder):
            folder.mkdir()
            (folder / "tool").touch(0o755)
            os.kill(os.getpid(), 9)
        install("tool", "tool", build, progress=print)
    """
    assert subprocess.run([sys.executable, "-c", dying]).returncode == -9
    assert installed("tool", "tool") is None
    tool = install("tool", "tool", build_tool, progress=quiet)
    assert output(tool) == "whole\n"
    assert list(cache.glob("*.build-*")) == [tool.parent]


def test_a_program_deleted_from_the_cache_is_installed_again(cache: Path) -> None:
    shutil.rmtree(install("tool", "tool", build_tool, progress=quiet).parent)
    assert installed("tool", "tool") is None
    assert output(install("tool", "tool", build_tool, progress=quiet)) == "whole\n"


def test_an_unusable_cache_names_the_variable(cache: Path) -> None:
    cache.touch()
    with pytest.raises(ProgramError, match="Set OVERNIGHT_CACHE"):
        install("tool", "tool", build_tool, progress=quiet)


def test_a_failed_source_gives_way_to_the_next(cache: Path, only_path: Path) -> None:
    script(only_path / "conda", "echo 'no route to the channel'; exit 1")

    def from_conda(folder: Path) -> None:
        programs.create_conda_environment("Tool", ["tool"], folder, quiet)

    with pytest.raises(ProgramError, match="no route to the channel"):
        install("tool", "tool", from_conda, progress=quiet)
    assert output(install("tool", "tool", from_conda, build_tool, progress=quiet)) == "whole\n"


def test_a_long_step_keeps_showing_progress(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(steps, "_TICK_SECONDS", 0)
    gate, lines = tmp_path / "gate", []
    os.mkfifo(gate)

    def progress(line: str) -> None:
        lines.append(line)
        if len(lines) == 3:
            gate.write_text("")

    steps.run_step("Working", ["cat", gate], progress, fix="")
    assert lines[0] == "Working"
    assert lines[2].startswith("Working (")


def test_a_wheel_comes_through_the_users_pip_settings(wheel: Wheel, tmp_path: Path) -> None:
    unpack_wheel(wheel, tmp_path / "out", quiet)
    assert output(tmp_path / "out/sample/tool") == "from the wheel\n"
    assert os.listdir(tmp_path / "out") == ["sample"]


@pytest.mark.parametrize(
    ("requirement", "pins", "message"),
    [
        ("sample-tool==1.0", dict.fromkeys(PLATFORMS, "0" * 64), "not the file that Overnight pins"),
        ("sample-tool==2.0", dict.fromkeys(PLATFORMS, "0" * 64), "(?s)No matching distribution.*index settings"),
        ("sample-tool==1.0", {"plan9-x64": "0" * 64}, "has no build for"),
    ],
)
@pytest.mark.usefixtures("wheel")
def test_a_wrong_wheel_installs_nothing(cache: Path, requirement: str, pins: dict[str, str], message: str) -> None:
    wrong = Wheel("Sample", requirement, pins)
    with pytest.raises(ProgramError, match=message):
        install("tool", "sample/tool", lambda folder: unpack_wheel(wrong, folder, quiet), progress=quiet)
    assert not list(cache.glob("*.build-*"))


def test_claude_code_is_the_pinned_version(tmp_path: Path) -> None:
    claude = programs.claude_code(quiet)
    assert programs.installed_claude_code() == claude
    assert programs.claude_code(pytest.fail) == claude
    offline = [programs.bubblewrap(quiet), "--unshare-all", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    command = [*offline, "--bind", tmp_path, tmp_path, claude, "--version"]
    version = subprocess.run(command, env={"HOME": str(tmp_path)}, cwd=tmp_path, capture_output=True, text=True)
    assert version.stdout.startswith(f"{programs.CLAUDE_CODE_VERSION} "), version.stderr


def test_a_claude_on_path_is_ignored(cache: Path, only_path: Path) -> None:
    script(only_path / "claude", f"echo '{programs.CLAUDE_CODE_VERSION} (Claude Code)'")
    assert programs.installed_claude_code() is None
    assert not cache.exists()


@pytest.mark.parametrize(
    ("says", "used"),
    [("bubblewrap 0.4.0", True), ("bubblewrap 0.11.1", True), ("bubblewrap 0.3.3", False), ("something", False)],
)
def test_a_bwrap_on_path_is_used_if_new_enough(cache: Path, only_path: Path, says: str, used: bool) -> None:
    bwrap = script(only_path / "bwrap", f"echo {says}")
    assert programs.installed_bubblewrap() == (bwrap if used else None)


def test_with_no_way_to_get_bubblewrap_the_error_gives_the_command(cache: Path, only_path: Path) -> None:
    script(only_path / "dnf", "exit 1")
    with pytest.raises(ProgramError, match="sudo dnf install bubblewrap"):
        programs.bubblewrap(quiet)


def test_the_tests_openssh_accepts_a_login(tmp_path: Path) -> None:
    found = openssh_bin()
    key = tmp_path / "key"
    output(found["ssh-keygen"], "-q", "-t", "ed25519", "-N", "", "-f", key)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    options = ["ListenAddress=127.0.0.1", f"AuthorizedKeysFile={key}.pub", "StrictModes=no", "PidFile=none"]
    serve = [found["sshd"], "-D", "-e", "-f", os.devnull, "-p", port, "-h", key, *(f"-o{each}" for each in options)]
    trust = ["-oStrictHostKeyChecking=no", f"-oUserKnownHostsFile={os.devnull}", "-oIdentityAgent=none"]
    login = [found["ssh"], "-F", os.devnull, "-i", key, "-p", port, "-l", getpass.getuser(), "-oBatchMode=yes", *trust]
    with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True) as sshd:
        try:
            assert any("Server listening" in line for line in sshd.stderr)
            assert output(*login, "127.0.0.1", "echo inside") == "inside\n"
        finally:
            sshd.terminate()
