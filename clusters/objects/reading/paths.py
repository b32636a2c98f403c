"""Finding a value in an object's JSON."""

from typing import Any

from clusters.objects import Json


def dig(obj: Any, *path: str) -> Any:
    for key in path:
        obj = obj.get(key) if obj else None
    return obj


def condition(obj: Json, kind: str) -> Json:
    return next((c for c in dig(obj, "status", "conditions") or [] if c.get("type") == kind), {})


def is_terminating(obj: Json) -> bool:
    return bool(obj["metadata"].get("deletionTimestamp"))
