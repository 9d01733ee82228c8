"""Options that several commands share."""

from typing import Annotated

import typer

from overnight.kit.durations import parse_duration

Key = Annotated[str, typer.Argument(metavar="KEY", show_default=False)]
BudgetUsd = Annotated[str | None, typer.Option(metavar="N", help="The ticket's ceiling in dollars, all told.")]
BudgetTokens = Annotated[int | None, typer.Option(metavar="N", help="The ticket's ceiling in tokens, all told.")]
Timeout = Annotated[str | None, typer.Option(metavar="SECONDS", help="Give up after this long: 90, or 1h30m.")]


def seconds(text: str | None, option: str, *, require_unit: bool = False) -> int | None:
    if text is None:
        return None
    try:
        return 0 if text == "0" else parse_duration(text, require_unit=require_unit)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=option) from None
