"""The options that set inherited settings. The platform, an organization and a project all take them."""

import functools
import inspect
from collections.abc import Callable
from enum import StrEnum
from typing import Annotated, Any

import typer

from overnight.cli.client import Json, without_nones
from overnight.cli.options import seconds
from overnight.cli.output import table


class Merge(StrEnum):
    REVIEW = "review"
    AUTO = "auto"


def listed(values: list[str] | None) -> list[str] | None:
    """An empty string is the way to give an empty list."""
    return None if values is None else [value for value in values if value.strip()]


def _repeatable(metavar: str, meaning: str) -> Any:
    return typer.Option(metavar=metavar, help=f"{meaning} Repeatable.")


def _settings(
    merge: Annotated[Merge | None, typer.Option(help="review (the default) waits for approval; auto does not.")] = None,
    setup: Annotated[list[str] | None, _repeatable("COMMAND", "Runs first in each sandbox.")] = None,
    check: Annotated[list[str] | None, _repeatable("COMMAND", "Must pass before a merge.")] = None,
    allow_host: Annotated[list[str] | None, _repeatable("HOST", "A host that sandboxes may reach.")] = None,
    denied_path: Annotated[list[str] | None, _repeatable("PATTERN", "No ticket may change it.")] = None,
    protect_ci: Annotated[
        bool | None, typer.Option("--protect-ci/--no-protect-ci", help="Deny CI configuration and CODEOWNERS.")
    ] = None,
    separate_approver: Annotated[
        bool | None,
        typer.Option("--separate-approver/--no-separate-approver", help="Nobody approves their own ticket."),
    ] = None,
    base: Annotated[str | None, typer.Option(metavar="BRANCH", help="Where tickets merge.")] = None,
    model: Annotated[str | None, typer.Option(help="The model for every session.")] = None,
    parallel: Annotated[int | None, typer.Option(metavar="N", help="A project's tickets in progress.")] = None,
    ticket_budget_usd: Annotated[str | None, typer.Option(metavar="N", help="The most that a ticket may cost.")] = None,
    ticket_budget_tokens: Annotated[int | None, typer.Option(metavar="N", help="The most tokens for a ticket.")] = None,
    max_attempts: Annotated[int | None, typer.Option(metavar="N", help="Implement attempts for a ticket.")] = None,
    max_steps: Annotated[int | None, typer.Option(metavar="N", help="Model calls for a session.")] = None,
    max_wall_clock: Annotated[str | None, typer.Option(metavar="TIME", help="For a session or a check: 1h30m.")] = None,
    inherit: Annotated[list[str] | None, _repeatable("SETTING", "Unset this one, named as `show` names it.")] = None,
) -> Json:
    limits = without_nones(
        max_usd=ticket_budget_usd,
        max_tokens=ticket_budget_tokens,
        max_attempts=max_attempts,
        max_steps=max_steps,
        max_wall_clock_s=seconds(max_wall_clock, "--max-wall-clock", require_unit=True),
    )
    settings = without_nones(
        merge=merge,
        setup=listed(setup),
        checks=listed(check),
        allowed_hosts=listed(allow_host),
        denied_paths=listed(denied_path),
        protect_ci=protect_ci,
        separate_approver=separate_approver,
        base_branch=base,
        model=model,
        max_parallel_tickets=parallel,
        ticket_limits=limits,
    )
    for name in inherit or []:
        (limits if name.startswith("max_") and name != "max_parallel_tickets" else settings)[name] = None
    return settings


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's first parameter, which gets the settings, with their options."""
    added = inspect.signature(_settings).parameters
    parameters = [*list(inspect.signature(command).parameters.values())[1:], *added.values()]

    @functools.wraps(command)
    def wrapper(**given: Any) -> None:
        command(_settings(**{name: given.pop(name) for name in added}), **given)

    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def describe_settings(settings: Json) -> None:
    flat = {name: value for name, value in (settings | settings["ticket_limits"]).items() if name != "ticket_limits"}
    shown = {name: "; ".join(value) if isinstance(value, list) else value for name, value in flat.items()}
    table((), ((name, str(value)) for name, value in shown.items() if value is not None), "Nothing is set here.")
