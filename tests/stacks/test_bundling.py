"""The layer cache, on a tiny wheel that needs no index."""

import marshal
import sys
import zipfile
from pathlib import Path

import pytest

from stacks import bundling
from stacks.bundling import BundlingError, build_layers


@pytest.fixture
def project(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    wheels, project = tmp_path / "wheels", tmp_path / "my project"
    wheels.mkdir()
    for version in ("1.0", "2.0"):
        with zipfile.ZipFile(wheels / f"tiny-{version}-py3-none-any.whl", "w") as wheel:
            info = f"tiny-{version}.dist-info"
            wheel.writestr("tiny.py", version)
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: tiny\nVersion: {version}\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
    (project / "requirements").mkdir(parents=True)
    (project / "pyproject.toml").write_text('[project]\ndependencies = []\noptional-dependencies.server = ["tiny"]')
    (tmp_path / "uv.toml").write_text(f'no-index = true\nno-cache = true\nfind-links = ["{wheels}"]')
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))

    package = tmp_path / "overnight"
    (package / "cli").mkdir(parents=True)
    (package / "0001.sql").write_text("select 1;")
    monkeypatch.setattr(bundling.overnight, "__path__", [str(package)])
    monkeypatch.setattr(bundling, "_find_runtime_python", lambda: None)
    return project


def build(project: Path) -> bundling.Bundles:
    return build_layers(project, cache=project / "cache")


def test_a_second_build_installs_nothing(project: Path) -> None:
    first = build(project)
    for wheel in project.with_name("wheels").iterdir():
        wheel.unlink()
    assert build(project) == first


def test_the_lock_chooses_the_version(project: Path) -> None:
    assert (build(project).dependencies.folder / "python" / "tiny.py").read_text() == "2.0"
    (project / "requirements" / "dev.txt").write_text("tiny==1.0\nunrelated==3\n")
    assert (build(project).dependencies.folder / "python" / "tiny.py").read_text() == "1.0"


def test_a_changed_migration_changes_only_the_code_layer(project: Path) -> None:
    before = build(project)
    (project.with_name("overnight") / "0001.sql").write_text("select 2;")
    after = build(project)
    assert after.dependencies == before.dependencies
    assert after.code.fingerprint != before.code.fingerprint


def test_a_change_of_the_cli_changes_no_layer(project: Path) -> None:
    before = build(project)
    (project.with_name("overnight") / "cli" / "main.py").touch()
    assert build(project) == before


def test_a_failed_install_says_why_and_caches_nothing(project: Path) -> None:
    (project / "requirements" / "dev.txt").write_text("tiny==9\n")
    with pytest.raises(BundlingError, match=r"(?s)Could not install.*tiny==9"):
        build(project)
    assert not any((project / "cache").iterdir())


def test_a_build_without_the_runtimes_python_says_so(project: Path, caplog: pytest.LogCaptureFixture) -> None:
    assert not any(build(project).dependencies.folder.rglob("*.pyc"))
    assert "no bytecode" in caplog.text


def test_bytecode_holds_neither_file_times_nor_local_paths(project: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    build(project)  # the layer without bytecode must not be reused
    monkeypatch.setattr(bundling, "_find_runtime_python", lambda: sys.executable)
    (compiled,) = (path.read_bytes() for path in build(project).dependencies.folder.rglob("*.pyc"))
    assert int.from_bytes(compiled[4:8], "little") == 1  # PEP 552: hash-based, unchecked
    assert marshal.loads(compiled[16:]).co_filename == "/opt/python/tiny.py"
