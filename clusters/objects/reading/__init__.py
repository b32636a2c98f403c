"""From an object's JSON to its facts. Whatever the object holds, any database can store its facts."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from clusters.objects import Json, facts, text
from clusters.objects.reading import cleaning, cluster, devices, groups, salvage, storage, workloads
from clusters.objects.reading.paths import dig

__all__ = ["Malformed", "dig", "read", "read_whole"]

F = TypeVar("F", bound=facts.Facts)

_READERS: dict[Any, Callable[[Json], Json]] = {
    **cluster.READERS,
    **devices.READERS,
    **groups.READERS,
    **storage.READERS,
    **workloads.READERS,
}
_FAULTS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


class Malformed(ValueError):
    pass


def read(kind: type[F], obj: Json) -> F:
    """A pod or VMI is read without its unreadable fields: it has its GPUs, and ends, in spite of them."""
    try:
        return read_whole(kind, obj)
    except Malformed:
        if kind in (facts.Pod, facts.Vmi):
            with suppress(*_FAULTS):
                return read_whole(kind, salvage.readable_part(obj, lambda part: _is_readable(kind, part)))
        raise


def read_whole(kind: type[F], obj: Json) -> F:
    try:
        meta = obj["metadata"]
        shared = {
            "uid": meta.get("uid", ""),
            "name": meta.get("name") or meta.get("generateName", ""),
            "namespace": meta.get("namespace", ""),
            "created_at": meta.get("creationTimestamp"),
        }
        return cleaning.cleaned(msgspec.convert(shared | _READERS[kind](obj), kind))
    except _FAULTS as error:
        raise Malformed(text.cleaned(f"{type(error).__name__}: {error}", 500)) from error


def _is_readable(kind: type[facts.Facts], obj: Json) -> bool:
    try:
        read_whole(kind, obj)
    except Malformed:
        return False
    return True
