"""Keyset paging. A cursor is the sort key of the last item, opaque to clients."""

from collections.abc import Callable, Sequence
from typing import Annotated, Generic, TypeVar

from psycopg.rows import DictRow
from pydantic import BaseModel, Field

from overnight.kit.errors import Invalid
from overnight.kit.fields import Input

T = TypeVar("T")
Cursor = Annotated[str, Field(pattern=r"^[0-9]{1,18}(\.[0-9]{1,18})?$")]


class Page(BaseModel, Generic[T]):
    items: list[T]
    next_cursor: str | None = Field(None, description="Null on the last page.")


class PageQuery(Input):
    cursor: Cursor | None = None
    limit: Annotated[int, Field(ge=1, le=200)] = 50

    def position(self, *start: int) -> tuple[int, ...]:
        """The sort key to continue after: the cursor's, or else `start`."""
        key = tuple(map(int, self.cursor.split("."))) if self.cursor else start
        if len(key) != len(start):
            raise Invalid("That cursor belongs to another list.")
        return key

    @property
    def window(self) -> dict[str, int]:
        """Parameters for `where seq > %(after)s order by seq limit %(limit)s`; one extra row shows if more follow."""
        return {"after": self.position(0)[0], "limit": self.limit + 1}

    def page(self, rows: Sequence[DictRow], build: Callable[[DictRow], T], key: Sequence[str] = ("seq",)) -> "Page[T]":
        shown = rows[: self.limit]
        cursor = ".".join(str(shown[-1][column]) for column in key) if len(rows) > self.limit else None
        return Page(items=[build(row) for row in shown], next_cursor=cursor)
