"""A child gets only what it is given, and nothing of it outlives its block."""

import asyncio
import signal
import sys

import pytest

from overnight_host import children
from overnight_host.children import Launch, spawn
from overnight_host.folders import remove_tree

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    monkeypatch.setattr(children, "_GRACE_S", 0.2)


def python(code, env=None):
    return Launch([sys.executable, "-ISuc", f"import os, signal, sys\n{code}"], env or {})


async def test_a_child_has_only_the_given_environment(monkeypatch):
    monkeypatch.setenv("PARENT_SECRET", "x")
    async with spawn(Launch(["/usr/bin/env"], {"ONLY": "this"})) as child:
        assert await child.stdout.read() == b"ONLY=this\n"


async def test_large_input_and_both_outputs_pass():
    code = "sys.stdout.write(sys.stdin.read()); sys.stderr.write('!'); sys.exit(3)"
    async with spawn(python(code), stdin=b"x" * 1_000_000) as child:
        assert await child.stdout.read() == b"x" * 1_000_000
        assert (await child.stderr.read(), await child.wait()) == (b"!", 3)
    async with spawn(python(code), stdin=b"x", merge_stderr=True) as child:
        assert await child.stdout.read() == b"x!"


async def test_a_missing_program_is_an_error():
    with pytest.raises(FileNotFoundError):
        async with spawn(Launch(["/no/such/program"], {})):
            pass


@pytest.mark.parametrize(("handler", "code"), [("SIG_DFL", -signal.SIGTERM), ("SIG_IGN", -signal.SIGKILL)])
async def test_leaving_the_block_asks_and_then_kills(handler, code):
    async with spawn(python(f"signal.signal(signal.SIGTERM, signal.{handler}); print(); signal.pause()")) as child:
        await child.stdout.readline()
    assert await child.wait() == code


async def test_cancelling_ends_the_child():
    started = asyncio.Queue()

    async def hold():
        async with spawn(python("signal.pause()")) as child:
            started.put_nowait(child)
            await child.wait()

    task = asyncio.create_task(hold())
    child = await started.get()
    task.cancel()
    await asyncio.wait([task])
    assert await child.wait() == -signal.SIGTERM


async def test_patience_lets_a_child_finish():
    async with spawn(python("sys.exit(7)"), patience_s=60) as child:
        pass
    assert await child.wait() == 7


@pytest.mark.parametrize("stdin", [b"", b"x" * 1_000_000], ids=["no input", "unread input"])
async def test_a_grandchild_that_holds_the_pipes_dies_with_its_parent(monkeypatch, stdin):
    monkeypatch.setattr(children, "_GRACE_S", 600)  # so that only its death can end the output
    code = "print('done') if os.fork() else signal.pause()"
    async with asyncio.timeout(20), spawn(python(code), stdin=stdin) as child:
        assert (await child.wait(), await child.stdout.read()) == (0, b"done\n")


async def test_one_that_left_the_group_cannot_hold_the_output_open():
    # It ends by itself once nobody is reading.
    code = """
import select
ready, tell = os.pipe()
if os.fork():
    os.read(ready, 1)
    sys.exit(print("done"))
os.setsid()
os.write(tell, b".")
poll = select.poll()
poll.register(1, select.POLLERR)
poll.poll()
"""
    async with asyncio.timeout(20), spawn(python(code)) as child:
        assert await child.stdout.read() == b"done\n"


async def test_a_tree_is_removed_however_deep_or_locked_and_no_link_is_followed(tmp_path):
    tree, outside = tmp_path / "tree", tmp_path / "outside"
    for folder in (tree / "locked/inner", outside):
        folder.mkdir(parents=True)
    (outside / "kept").touch()
    (tree / "locked/link").symlink_to(outside)
    (tree / "locked").chmod(0)
    code = f"os.chdir({str(tree)!r})\nfor _ in range(3000): os.mkdir('deep'); os.chdir('deep')"
    async with spawn(python(code)) as child:
        assert await child.wait() == 0
    remove_tree(tree)
    assert sorted(tmp_path.rglob("*")) == [outside, outside / "kept"]
