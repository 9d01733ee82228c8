"""Setup and check commands, run in a workspace with no model."""

import asyncio
import codecs
from collections.abc import Sequence

from overnight_contract.protocol import EntryKind, Failure
from overnight_contract.text import MAX_OUTPUT_CHARS, shorten
from overnight_host.children import chunks
from overnight_host.errors import RunFailed
from overnight_host.git.mirror import Tips
from overnight_host.jobs.run import Run
from overnight_host.workspace import Workspace

_COMMAND_NOT_FOUND = 127


async def run_commands(
    run: Run, workspace: Workspace, commands: Sequence[str], failure: Failure, deadline: float
) -> None:
    """Run them in order, and raise at the first that fails, with its real output."""
    for command in commands:
        run.transcript.add(EntryKind.COMMAND, command)
        code, output = await _run_command(run, workspace, command, deadline)
        if code == 0:
            continue
        ending = f"ran past the limit of {run.work.environment.timeout_s} s" if code is None else f"exited with {code}"
        message = f"`{shorten(command, 300)}` {ending}."
        if workspace.egress.denied:
            options = " ".join(f"--allow-host {host}" for host in workspace.egress.denied[:5])
            message += f" It was refused hosts that the project does not allow. To allow them: {options}"
        elif code == _COMMAND_NOT_FOUND:
            message += " A sandbox has the programs under /usr, and those that setup installs or `--tools` names."
        raise RunFailed(failure, message, output)


async def _run_command(run: Run, workspace: Workspace, command: str, deadline: float) -> tuple[int | None, str]:
    output, decoder = "", codecs.getincrementaldecoder("utf-8")("replace")
    try:
        async with asyncio.timeout_at(deadline), workspace.shell(command) as child:
            async for chunk in chunks(child.stdout):
                text = decoder.decode(chunk)
                output = shorten(output + text, MAX_OUTPUT_CHARS)
                for start in range(0, len(text), MAX_OUTPUT_CHARS):
                    run.transcript.add(EntryKind.OUTPUT, text[start : start + MAX_OUTPUT_CHARS])
                await asyncio.sleep(0)  # output that never ends must not hold the loop
            return await child.wait(), output
    except TimeoutError:
        return None, output


def new_deadline(run: Run) -> float:
    return asyncio.get_running_loop().time() + run.work.environment.timeout_s


async def check_commit(
    run: Run, tips: Tips, commit: str, checks: Sequence[str], setup_failure: Failure = Failure.CHECKS_FAILED
) -> None:
    """Setup and checks, in a sandbox that nothing else has touched."""
    if not checks:
        run.transcript.note("There are no check commands.")
    run.transcript.note(f"Checking {commit[:12]} in a new sandbox.")
    async with run.workspace(tips, commit) as workspace:
        deadline = new_deadline(run)
        await run_commands(run, workspace, run.work.environment.setup, setup_failure, deadline)
        await run_commands(run, workspace, checks, Failure.CHECKS_FAILED, deadline)
