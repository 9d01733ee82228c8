"""A ticket can tighten its project's policy, and never loosen it."""

from collections.abc import Mapping
from decimal import Decimal

from overnight.core.tenancy.models import Limits

Requested = Mapping[str, Decimal | int | None]


def above(project: Limits, requested: Requested) -> list[str]:
    """The limits that ask for more than the project gives."""
    return [
        name
        for name, value in requested.items()
        if value is not None and getattr(project, name) is not None and value > getattr(project, name)
    ]


def tighten(project: Limits, requested: Requested) -> Limits:
    refused = above(project, requested)
    return project.model_copy(
        update={name: value for name, value in requested.items() if value is not None and name not in refused}
    )
