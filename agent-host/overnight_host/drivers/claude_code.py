"""Claude Code, over stream-json."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from overnight_contract.protocol import EntryKind
from overnight_contract.tools import Tool
from overnight_host.children import chunks
from overnight_host.drivers.base import Ending, Session
from overnight_host.sandboxes.base import Mount
from overnight_host.transcript import Transcript
from overnight_host.workspace import Workspace, last_words

# Overnight commits and merges, so git_commit and open_pr need nothing. Running tests is running anything.
_TOOLS = {
    Tool.READ_FILE: ("Read",),
    Tool.GREP: ("Grep", "Glob"),
    Tool.APPLY_PATCH: ("Edit", "Write", "NotebookEdit"),
    Tool.RUN_TESTS: ("Bash",),
    Tool.SHELL: ("Bash",),
}
_ENVIRONMENT = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS": "1",
    "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "DISABLE_AUTOUPDATER": "1",
    # The gateway reserves for all the output that a call may make, so a lower limit lets more of a budget be used.
    "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "32000",
    # About half a minute. A longer outage ends the run, and the flow backs off without holding a slot.
    "CLAUDE_CODE_MAX_RETRIES": "6",
}
_MAX_LINE_BYTES = 32_000_000
_EXIT_GRACE_S = 5


class ClaudeCode:
    def __init__(self, program: Path) -> None:
        self._program = Mount(program, "claude")

    async def run(self, session: Session, workspace: Workspace, transcript: Transcript) -> Ending:
        # Made only now, so that setup, which runs the branch's code, can't have planted settings or hooks in it.
        state = workspace.new_mount("runtime")
        tracker = {
            "type": "http",
            "url": f"{workspace.proxy_url}/mcp/tracker",
            "headers": {"Authorization": f"Bearer {session.token}"},
        }
        (state.source / "mcp.json").write_text(json.dumps({"mcpServers": {"tracker": tracker}}))
        (state.source / "instructions.md").write_text(session.instructions, encoding="utf-8")
        tools = list(dict.fromkeys(name for tool in session.tools for name in _TOOLS.get(tool, ())))
        argv = [
            workspace.place(self._program),
            *("--print", "--verbose", "--input-format=stream-json", "--output-format=stream-json"),
            f"--model={session.model}",
            f"--append-system-prompt-file={workspace.place(state)}/instructions.md",
            f"--mcp-config={workspace.place(state)}/mcp.json",
            "--strict-mcp-config",
            "--setting-sources=user",  # or else the repository's hooks would run at start
            "--disable-slash-commands",
            "--permission-mode=dontAsk",
            f"--tools={','.join(tools)}",
            f"--allowedTools={','.join([*tools, 'mcp__tracker'])}",
        ]
        env = {
            **_ENVIRONMENT,
            "CLAUDE_CONFIG_DIR": workspace.place(state),
            "ANTHROPIC_BASE_URL": f"{workspace.proxy_url}/llm",
            "ANTHROPIC_AUTH_TOKEN": session.token,
        }
        prompt = json.dumps({"type": "user", "message": {"role": "user", "content": session.brief}})
        async with workspace.run(argv, env=env, mounts=[self._program, state], stdin=f"{prompt}\n".encode()) as child:
            complaint = asyncio.create_task(last_words(child.stderr))
            async for event in _events(child.stdout):
                if ending := _read(event, transcript):
                    if not ending.crash:
                        with suppress(TimeoutError):
                            async with asyncio.timeout(_EXIT_GRACE_S):
                                await child.wait()
                    return ending
            return Ending(crash=f"Claude Code exited with {await child.wait()} and no result. {await complaint}")


async def _events(stream: asyncio.StreamReader) -> AsyncIterator[dict[str, Any]]:
    async for line in _lines(stream):
        try:
            event = json.loads(line)
        except (ValueError, RecursionError):
            continue
        if isinstance(event, dict):
            yield event


async def _lines(stream: asyncio.StreamReader) -> AsyncIterator[bytearray]:
    pending = bytearray()
    async for chunk in chunks(stream):
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield pending + end
            pending.clear()
        if len(pending) < _MAX_LINE_BYTES:
            pending += rest
    yield pending


def _read(event: dict[str, Any], transcript: Transcript) -> Ending | None:
    match event:
        case {"type": "system", "subtype": "init", "mcp_servers": list(servers)}:
            if any(isinstance(server, dict) and server.get("status") == "failed" for server in servers):
                return Ending(crash="Claude Code could not connect to Tracker MCP.")
        case {"type": "system", "subtype": "api_retry"}:
            transcript.note(f"The model call failed ({event.get('error_status') or event.get('error')}). Trying again.")
        case {"type": "assistant" | "user", "message": {"content": list(blocks)}}:
            for block in blocks:
                _transcribe(block, transcript)
        case {"type": "result"}:
            said = str(event.get("result") or "")
            failed = event.get("is_error") and (event.get("api_error_status") or said.startswith("API Error"))
            return Ending(api_error=said if failed else None)
    return None


def _transcribe(block: object, transcript: Transcript) -> None:
    match block:
        case {"type": "text", "text": str(text)}:
            transcript.add(EntryKind.MESSAGE, text)
        case {"type": "tool_use", "name": str(name), "input": arguments}:
            short_name = name.removeprefix("mcp__tracker__")
            transcript.add(EntryKind.TOOL_CALL, f"{short_name} {json.dumps(arguments, ensure_ascii=False)}")
        case {"type": "tool_result", "content": str(text)}:
            transcript.add(EntryKind.TOOL_RESULT, text)
        case {"type": "tool_result", "content": list(parts)}:
            texts = (str(part.get("text", f"[{part.get('type')}]")) for part in parts if isinstance(part, dict))
            transcript.add(EntryKind.TOOL_RESULT, "\n".join(texts))
