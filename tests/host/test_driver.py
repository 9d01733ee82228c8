"""The Claude Code driver, with a small script in the runtime's place."""

import asyncio
import json
import sys

import pytest

from overnight_contract.protocol import EntryKind
from overnight_contract.tools import Tool
from overnight_host.children import Launch, spawn
from overnight_host.drivers import claude_code
from overnight_host.drivers.base import Ending, Session
from overnight_host.sandboxes.base import Mount

RESULT = {"type": "result", "subtype": "success", "is_error": False, "result": "Done."}


class Bench:
    """Plays the workspace and the transcript."""

    proxy_url = "http://127.0.0.1:1"

    def __init__(self, folder):
        self.folder, self.entries = folder, []

    def drive(self, code, tools=()):
        program = self.folder / "runtime.py"
        program.write_text(f"import json, os, signal, sys\n{code}")
        session = Session("a-model", "Be brief.", "The brief: é", list(tools), "the-run-token")
        return asyncio.run(asyncio.wait_for(claude_code.ClaudeCode(program).run(session, self, self), 60))

    def new_mount(self, name):
        (self.folder / name).mkdir()
        return Mount(self.folder / name, name, writable=True)

    def place(self, mount):
        return str(mount.source)

    def run(self, argv, *, env, mounts, stdin):
        self.argv, self.env = argv, env
        return spawn(Launch([sys.executable, "-ISu", *argv], env), stdin=stdin)

    def add(self, kind, text):
        self.entries.append((kind, text))

    def note(self, text):
        self.add(EntryKind.NOTE, text)


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setattr(claude_code, "_EXIT_GRACE_S", 0.1)
    return Bench(tmp_path)


def printing(*events):
    return "".join(f"print({json.dumps(event)!r})\n" for event in events)


def message(*blocks):
    return {"type": "assistant", "message": {"content": list(blocks)}}


def test_the_brief_goes_on_standard_input_and_the_token_on_no_command_line(bench):
    echo = "text = json.load(sys.stdin)['message']['content']\n"
    echo += "print(json.dumps({'type': 'user', 'message': {'content': [{'type': 'text', 'text': text}]}}))\n"
    assert bench.drive(echo + printing(RESULT), [Tool.RUN_TESTS, Tool.SHELL, Tool.GREP, Tool.OPEN_PR]) == Ending()
    assert bench.entries == [(EntryKind.MESSAGE, "The brief: é")]
    assert "--tools=Bash,Grep,Glob" in bench.argv
    assert bench.env["ANTHROPIC_AUTH_TOKEN"] == "the-run-token"
    assert "the-run-token" not in " ".join(bench.argv)


def test_events_become_the_transcript(bench):
    call = {"type": "tool_use", "name": "mcp__tracker__report_progress", "input": {"message": "é"}}
    answer = {"type": "tool_result", "content": [{"type": "text", "text": "Noted."}, {"type": "image"}]}
    retry = {"type": "system", "subtype": "api_retry", "error_status": 529}
    bench.drive(printing(retry, message(call, answer), RESULT))
    assert bench.entries == [
        (EntryKind.NOTE, "The model call failed (529). Trying again."),
        (EntryKind.TOOL_CALL, 'report_progress {"message": "é"}'),
        (EntryKind.TOOL_RESULT, "Noted.\n[image]"),
    ]


def test_a_runtime_that_prints_its_result_and_stays_is_ended(bench):
    assert bench.drive(printing(RESULT) + "signal.pause()") == Ending()


def test_garbage_is_passed_over(bench, monkeypatch):
    monkeypatch.setattr(claude_code, "_MAX_LINE_BYTES", 200_000)
    noise = "os.write(1, b'\\xff\\x00 not json\\n\\n'); print('[' * 100_000); print('x' * 1_000_000)\n"
    odd = [[], 7, {"type": "assistant"}, message(None, {"type": "text", "text": 7})]
    assert bench.drive(noise + printing(*odd, message({"type": "text", "text": "Hello"}), RESULT)) == Ending()
    assert bench.entries == [(EntryKind.MESSAGE, "Hello")]


def test_a_result_needs_no_line_ending(bench):
    assert bench.drive(f"sys.stdout.write({json.dumps(RESULT)!r})") == Ending()


@pytest.mark.parametrize("code", [0, 9])
def test_an_exit_with_no_result_is_a_crash(bench, code):
    ending = bench.drive(f"sys.stderr.write('x' * 500_000 + ' out of memory'); sys.exit({code})")
    assert ending.crash.startswith(f"Claude Code exited with {code} and no result.")
    assert ending.crash.endswith("out of memory")


def test_an_api_error_is_not_taken_for_the_success_that_it_is_called(bench):
    failed = RESULT | {"is_error": True, "api_error_status": 529, "result": "Overloaded"}
    assert bench.drive(printing(failed)) == Ending(api_error="Overloaded")


def test_a_session_without_the_tracker_is_ended_at_once(bench):
    init = {"type": "system", "subtype": "init", "mcp_servers": [{"name": "tracker", "status": "failed"}]}
    assert bench.drive(printing(init) + "signal.pause()").crash == "Claude Code could not connect to Tracker MCP."
