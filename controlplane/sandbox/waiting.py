"""Waiting for a condition instead of a fixed time."""

import inspect
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


def wait_for(condition: Callable[[], T | None], what: str = "", *, timeout: float = 60) -> T:
    """The first true value of `condition()`. A failed assertion or look-up inside it means "not yet"."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while True:
        try:
            if value := condition():
                return value
            last = repr(value)
        except (AssertionError, LookupError) as error:
            last = repr(error)
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout:g} s for {what or _describe(condition)}. Last seen: {last}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)


def _describe(condition: Callable[[], object]) -> str:
    with suppress(OSError, TypeError):
        return f"`{inspect.getsource(condition).strip()}`"
    return repr(condition)
