"""From a workspace's files to a tree in the mirror, and merges there."""

import asyncio
import os
import subprocess
import sys

import pytest

from overnight_contract.paths import PathRules
from overnight_host import inside
from overnight_host.errors import RunFailed
from overnight_host.git.mirror import Mirror
from overnight_host.git.remote import Remote
from tests.support.repositories import ODD_NAMES, Repository, contents, git, shell

README = {"README.md": b"A project.\n"}
COMMIT = "git add -A; git commit -qm Work"
SUBMODULE = "mkdir -p lib; git update-index --add --cacheinfo 160000,{},lib"


class Bench:
    def __init__(self, folder, **options):
        self.folder, self.workspace = folder, folder / "workspace"
        self.repository = Repository(folder / "repository", **options)
        for name in ("scratch", "home", "workspace"):
            (folder / name).mkdir()
        self.mirror = Mirror(folder / "mirror", folder / "scratch")

    def fetch(self, branch=None):
        return asyncio.run(self.mirror.fetch(Remote(str(self.repository.path), None, self.folder, []), None, branch))

    def open(self, setup="", files=None):
        self.start = self.fetch().base
        asyncio.run(self.mirror.check_out(self.workspace, self.start, "work"))
        self.write(files or {})
        shell(self.workspace, setup)
        assert self.run("mark").returncode == 0

    def write(self, files):
        for name, content in files.items():
            (self.workspace / name).parent.mkdir(exist_ok=True)
            (self.workspace / name).write_bytes(content)

    def run(self, *args):
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder / "home"), "LANG": "C.UTF-8"}
        command = [sys.executable, "-IS", inside.FOLDER / "collect.py", *args]
        return subprocess.run(command, cwd=self.workspace, env=env, capture_output=True, check=False)

    def collect(self, session=""):
        shell(self.workspace, session)
        done = self.run("bundle", self.start)
        assert done.returncode == 0, done.stderr
        (self.folder / "bundle").write_bytes(done.stdout)
        self.commit = asyncio.run(self.mirror.take_bundle(self.folder / "bundle"))
        return contents(self.mirror.folder, self.commit)

    def changed(self):
        return asyncio.run(self.mirror.changed_paths(self.start, self.commit))

    def merge(self):
        tips = self.fetch("ticket")
        merged = asyncio.run(self.mirror.merge(tips.head, tips.base))
        return contents(self.mirror.folder, merged.tree), merged.conflicts


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def named(content, prefix=""):
    return {prefix + name: content for name in ODD_NAMES}


def test_any_name_can_be_added_changed_and_removed(bench):
    bench.repository.push(named(b"old") | named(b"old", "gone/"))
    bench.open()
    (bench.workspace / "added").mkdir()
    bench.write(named(b"new") | named(b"new", "added/"))
    assert bench.collect("rm -r gone") == README | named(b"new") | named(b"new", "added/")
    assert set(bench.changed()) == {*ODD_NAMES, *named(b"", "added/"), *named(b"", "gone/")}


def test_denied_changes_are_undone_under_any_name_and_the_rest_is_kept(bench):
    before = named(b"old", "denied/") | {"denied/folder/file": b"old", "denied/file": b"old"}
    bench.repository.push(before)
    bench.open()
    (bench.workspace / "denied/new").mkdir()
    bench.write(named(b"new", "denied/") | named(b"new", "denied/new/") | named(b"new"))
    bench.collect("cd denied; rm -r folder file; ln -s .. folder; mkdir file; echo new > file/inside")
    refused = PathRules(denied=["denied/**"]).refused(bench.changed())
    tree = asyncio.run(bench.mirror.tree(bench.commit))
    tree = asyncio.run(bench.mirror.rebuild(tree, undoing=refused, back_to=bench.start))
    assert contents(bench.mirror.folder, tree) == README | before | named(b"new")


@pytest.mark.parametrize("session", ["", COMMIT, "git add -Af; git commit -qm All", "rm -rf .git"])
def test_what_setup_left_is_not_committed(bench, session):
    bench.repository.push({"lock": "1", "removed": "1", "script": "1"})
    setup = "echo 2 > lock; rm removed; chmod +x script; ln -s nowhere link; echo 2 > staged; git add staged"
    bench.open(setup, named(b"setup's"))
    files = bench.collect(f"echo work > a1; {session}")
    assert (bench.changed(), files["a1"]) == (["a1"], b"work\n")


def test_what_setup_left_is_committed_where_the_session_changed_it(bench):
    bench.repository.push({"lock": "1"})
    bench.open("echo 2 > lock; mkdir made; touch new.lock made/same made/edited", {"two\nlines": b""})
    assert git(bench.workspace, "status", "--short") == " M lock"
    bench.collect("for name in lock new.lock made/edited made/added two-lines; do echo 3 > $name; done")
    assert bench.changed() == ["lock", "made/added", "made/edited", "new.lock", "two-lines"]


def test_nothing_is_committed_from_a_tools_own_folder(bench):
    bench.open("mkdir -p tools/env; touch tools/env/pyvenv.cfg; git init -q vendor; touch vendor/a")
    bench.collect("mkdir __pycache__; touch __pycache__/a.pyc tools/env/installed vendor/b tools/mine")
    assert bench.changed() == ["tools/mine"]


def test_links_modes_binaries_and_ignored_files_that_are_tracked_survive(bench):
    bench.repository.push({".gitignore": "*.log\n", "kept.log": "1", "run": "", "crlf": b"a\r\n", "a.pyc": "1"})
    bench.repository.change(f"ln -s run link; git add link; {SUBMODULE.format('1' * 40)}")
    bench.open()
    bench.write({"binary": bytes(range(256)), "crlf": b"a\r\nb\r\n", "kept.log": b"2", "a.pyc": b"2"})
    files = bench.collect("chmod +x run; ln -sfn /nowhere link; touch new.log forced.log; git add -f forced.log")
    assert bench.changed() == ["a.pyc", "binary", "crlf", "forced.log", "kept.log", "link", "run"]
    assert (files["binary"], files["crlf"], files["link"]) == (bytes(range(256)), b"a\r\nb\r\n", b"/nowhere")
    modes = git(bench.mirror.folder, "ls-tree", bench.commit, "lib", "link", "run").split()[::4]
    assert modes == ["160000", "120000", "100755"]


@pytest.mark.parametrize("session", ["", "touch *", "rm -rf .git"])
def test_line_ends_follow_gitattributes_only_in_files_that_the_session_changed(bench, session):
    bench.repository.push({"legacy.txt": b"a\r\n", "run.bat": b"a\n"})
    bench.repository.change("printf '*.txt text\n*.bat eol=crlf\n' > .gitattributes; git add .gitattributes")
    bench.open()
    assert (bench.workspace / "run.bat").read_bytes() == b"a\r\n"
    files = bench.collect(f"printf 'b\\r\\n' | tee new.txt >> run.bat; {session}")
    assert (files["legacy.txt"], files["new.txt"], files["run.bat"]) == (b"a\r\n", b"b\n", b"a\nb\n")


@pytest.mark.parametrize(
    "session",
    [
        f"git switch -c other; {COMMIT}",
        f"git switch --detach; {COMMIT}",
        "git checkout --orphan new",
        "git add x; git commit --amend -m Amended",
        f"{COMMIT}; git rebase --root --force-rebase",
        f"{COMMIT}; git reset --soft HEAD~2",
        f"{COMMIT}; git gc --prune=now",
        "touch .git/index.lock",
        "rm .git/index",
        "git config commit.gpgSign true; git config user.useConfigOnly true",
        "rm -rf .git",
        f"rm -rf .git; git init; {COMMIT}",
        "echo nonsense > .git/config",
    ],
)
def test_the_files_are_the_work_whatever_the_session_did_with_git(bench, session):
    git(bench.folder, "init")
    bench.repository.push({"second": ""})
    bench.open()
    assert bench.collect(f"echo work > x; {session}") == README | {"second": b"", "x": b"work\n"}
    assert git(bench.folder, "ls-files") == ""


@pytest.mark.parametrize("then", ["", f"{COMMIT}", f"{COMMIT}; cd ..; {COMMIT}", "git init inner"])
def test_a_nested_repository_is_kept_as_files(bench, then):
    bench.open()
    files = bench.collect(f"git init app; cd app; mkdir inner; echo x > inner/main; {then}")
    assert files == README | {"app/inner/main": b"x\n"}


def test_a_submodule_can_be_moved_on_or_added(bench):
    bench.repository.change(SUBMODULE.format("1" * 40))
    bench.open()
    added = f"git -c protocol.file.allow=always submodule add {bench.repository.path} 'new one'"
    files = bench.collect(f"{SUBMODULE.format('2' * 40)}; {added}")
    assert bench.changed() == [".gitmodules", "lib", "new one"]
    assert (files["lib"], files["new one"]) == (b"2" * 40, bench.start.encode())


@pytest.mark.parametrize("verb", ["merge", "rebase", "cherry-pick"])
def test_a_merge_left_half_done_is_refused_only_while_it_has_markers(bench, verb):
    bench.open()
    sides = f"git switch -c side; echo a > README.md; {COMMIT}; git switch work; echo b > README.md; {COMMIT}"
    shell(bench.workspace, f"{sides}; git {verb} side || true")
    done = bench.run("bundle", bench.start)
    assert (done.returncode, done.stderr.endswith(b"with conflict markers in: README.md\n")) == (1, True)
    assert bench.collect("echo both > README.md") == {"README.md": b"both\n"}


def test_a_shallow_sha_256_history_can_be_worked_on_and_merged(tmp_path):
    bench = Bench(tmp_path, init=["--object-format=sha256"])
    repository = bench.repository
    (repository.path / "shallow").write_text(repository.push({"second": ""}) + "\n")
    bench.open("touch leftover")
    assert git(bench.workspace, "log", "--format=%s") == "A teammate's change"
    assert set(bench.collect("touch x; rm -rf .git")) == {"README.md", "second", "x"}
    repository.change("touch ours; git add .", branch="ticket")
    repository.change("touch theirs; git add .")
    assert bench.merge() == (README | {"second": b"", "ours": b"", "theirs": b""}, [])


def test_a_base_that_gained_a_second_root_merges_and_one_that_was_replaced_is_named(bench):
    repository = bench.repository
    repository.change("touch ours; git add .", branch="ticket")
    root = repository.git("commit-tree", "-m", "Another root", "main^{tree}")
    joined = repository.git("commit-tree", "-m", "Join", "-p", "main", "-p", root, "main^{tree}")
    repository.git("update-ref", "refs/heads/main", joined)
    assert bench.merge() == (README | {"ours": b""}, [])
    repository.git("update-ref", "refs/heads/main", root)
    with pytest.raises(RunFailed, match="history rewritten"):
        bench.merge()


def test_conflicts_are_found_under_any_name(bench):
    repository = bench.repository
    repository.git("branch", "ticket", repository.push(named(b"old\n")))
    repository.push(named(b"ours\n"), branch="ticket")
    base = repository.push(named(b"theirs\n"))
    marked = f"<<<<<<< HEAD\nours\n=======\ntheirs\n>>>>>>> {base}\n".encode()
    files, conflicts = bench.merge()
    assert (files, sorted(conflicts)) == (README | named(marked), sorted(ODD_NAMES))


@pytest.mark.parametrize(
    ("ours", "theirs", "conflicts"),
    [
        ("git rm x", "echo 2 > x", ["x"]),
        ("printf '\\0a' > x", "printf '\\0b' > x", ["x"]),
        ("git mv x a", "git mv x b", ["a", "b", "x"]),
        ("touch y", "mkdir y; touch y/z", ["y~HEAD"]),
        ("ln -s a y", "ln -s b y", ["y"]),
        (SUBMODULE.format("2" * 40), SUBMODULE.format("3" * 40), ["lib"]),
        ("touch y", SUBMODULE.format("3" * 40), []),
    ],
)
def test_conflicts_that_have_no_markers_are_found_too(bench, ours, theirs, conflicts):
    bench.repository.change(f"echo 1 > x; git add x; {SUBMODULE.format('1' * 40)}")
    bench.repository.change(f"{ours}; git add -A", branch="ticket")
    bench.repository.change(f"{theirs}; git add -A")
    files, found = bench.merge()
    assert (found, files["README.md"], len(files["lib"])) == (conflicts, README["README.md"], 40)


def test_a_file_that_breaks_its_own_attributes_merges_byte_for_byte(bench):
    repository = bench.repository
    stage = "printf '{}' > f; git update-index --add --cacheinfo 100644,$(git hash-object -w --no-filters f),f"
    repository.push({".gitattributes": "f text\n"})
    repository.change(stage.format(r"1\r\n2\r\n3\r\n"))
    repository.change(stage.format(r"ours\r\n2\r\n3\r\n"), branch="ticket")
    repository.change(stage.format(r"1\r\n2\r\ntheirs\r\n"))
    files, conflicts = bench.merge()
    assert (files["f"], conflicts) == (b"ours\r\n2\r\ntheirs\r\n", [])


def test_links_are_followed_only_inside_the_commit(bench):
    (bench.folder / "outside").write_text("the host's")
    links = {"near": "README.md", "far": "./near", "out": bench.folder / "outside", "up": "../x", "loop": "loop"}
    links["d"] = "."
    bench.repository.change("; ".join(f"ln -s {target} {name}" for name, target in links.items()) + "; git add .")
    base = bench.fetch().base
    found = {name: asyncio.run(bench.mirror.read_through_links(base, name)) for name in (*links, "d/far", "missing")}
    assert {name: content for name, content in found.items() if content is not None} == dict.fromkeys(
        ("near", "far", "d/far"), README["README.md"]
    )
