"""Queries that every GPU pod waits for. Django takes longer to write their SQL than the database to run it."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar
from uuid import UUID

from django.db import connection
from django.db.models import Expression, Model, QuerySet
from django.db.transaction import TransactionManagementError

M = TypeVar("M", bound=Model)
P = ParamSpec("P")


class _Argument(Expression):
    def __init__(self, position: int) -> None:
        super().__init__()
        self.position = position

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        return "%s", [self]


def compiled(build: Callable[P, QuerySet[M]]) -> Callable[P, list[M]]:
    """Writes the query's SQL once, and runs it afresh on every call. No row is cached.

    `build` is called with placeholders, so it may only compare columns with its arguments. Those are given by
    position, and are texts, UUIDs, or None, which equals nothing.
    """

    @functools.cache
    def statement(argument_count: int) -> tuple[QuerySet[M], str, tuple[Any, ...]]:
        rows = build(*map(_Argument, range(argument_count)))  # type: ignore[call-arg,arg-type]
        return rows, *rows.query.sql_with_params()

    @functools.wraps(build)
    def run(*arguments: Any) -> list[M]:
        rows, sql, params = statement(len(arguments))
        if rows.query.select_for_update and connection.vendor != "sqlite" and connection.get_autocommit():
            raise TransactionManagementError("A row can be locked only inside a transaction.")
        values = [_stored(arguments[p.position]) if isinstance(p, _Argument) else p for p in params]
        return list(rows.model._default_manager.raw(sql, values))

    return run  # type: ignore[return-value]


def _stored(value: Any) -> Any:
    return value.hex if isinstance(value, UUID) and not connection.features.has_native_uuid_field else value
