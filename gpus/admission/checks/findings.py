"""One line of the report."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from core.wording import some

MOST_NAMED = 8

# A note says what gpuplane couldn't see.
Level = Literal["ok", "note", "warning", "error"]


@dataclass(frozen=True)
class Finding:
    level: Level
    subject: str
    message: str


def verdict(subject: str, problem: str, fine: str, level: Level = "warning") -> Finding:
    return Finding(level, subject, problem) if problem else Finding("ok", subject, fine)


def named(names: Iterable[str]) -> str:
    return some(sorted(set(names)), MOST_NAMED)
