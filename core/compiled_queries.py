"""Queries that every GPU pod waits for. Django takes longer to write their SQL than the database to run it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar
from uuid import UUID

from django.db import connection
from django.db.models import Expression, QuerySet
from django.db.transaction import TransactionManagementError

Row = TypeVar("Row")
P = ParamSpec("P")


class _Argument(Expression):
    def __init__(self, position: int) -> None:
        super().__init__()
        self.position = position

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        return "%s", [self]


class _Statement(Generic[Row]):
    def __init__(self, rows: QuerySet[Any, Row]) -> None:
        self.rows = rows
        self.compiler: Any = rows.query.get_compiler(rows.db)
        self.sql, self.params = self.compiler.as_sql()
        columns = [column for column, _, _ in self.compiler.select]
        self.fields = [column.target.attname for column in columns if not rows.query.values_select]
        self.converters = self.compiler.get_converters(columns)

    def run(self, arguments: Sequence[Any]) -> list[Row]:
        if (
            self.rows.query.select_for_update
            and connection.vendor != "sqlite"
            and connection.get_autocommit()
        ):
            raise TransactionManagementError("A row can be locked only inside a transaction.")
        values = [_stored(arguments[p.position]) if isinstance(p, _Argument) else p for p in self.params]
        with connection.cursor() as cursor:
            cursor.execute(self.sql, values)
            found = self.compiler.apply_converters(cursor.fetchall(), self.converters)
        make = functools.partial(self.rows.model.from_db, connection.alias, self.fields)
        return list(map(make if self.fields else tuple, found))  # type: ignore[arg-type]


def compiled(build: Callable[P, QuerySet[Any, Row]]) -> Callable[P, list[Row]]:
    """Writes the query's SQL once, and runs it afresh on every call. No row is cached.

    `build` is called with placeholders, so it may only compare columns with its arguments. Those are given by
    position, and are texts, whole numbers, UUIDs, or None, which equals nothing. It returns models or a `values_list`.
    """

    @functools.cache
    def statement(argument_count: int) -> _Statement[Row]:
        return _Statement(build(*map(_Argument, range(argument_count))))  # type: ignore[call-arg,arg-type]

    @functools.wraps(build)
    def run(*arguments: Any) -> list[Row]:
        return statement(len(arguments)).run(arguments)

    return run  # type: ignore[return-value]


def _stored(value: Any) -> Any:
    return value.hex if isinstance(value, UUID) and not connection.features.has_native_uuid_field else value
