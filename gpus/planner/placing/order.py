"""The order of service. Pod priority plays no part, and a request that doesn't fit blocks nobody.

A booking needs no place in it: its units are earmarked, and it takes them before anyone is served.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta
from enum import IntEnum, auto
from uuid import UUID

from gpus.domain.ledger_rows import Device
from gpus.domain.phases import Phase
from gpus.domain.timelines import ALWAYS, NEVER
from gpus.planner.placing.requests import Request


class Tier(IntEnum):
    """What a tenant already has comes before what is newly asked for."""

    LOST = auto()
    REPLACEMENT = auto()
    MOVING = auto()
    WAITING = auto()
    SPOT = auto()


def tier_of(request: Request) -> Tier:
    if request.is_spot:
        return Tier.SPOT
    if request.is_move:
        return Tier.MOVING
    if any(device.phase == Phase.LOST for device in request.devices):
        return Tier.LOST
    return Tier.REPLACEMENT if request.is_replacement else Tier.WAITING


def in_order(requests: Iterable[Request]) -> list[Request]:
    return sorted(requests, key=place_in_line)


def seniority(device: Device) -> tuple[timedelta, datetime]:
    """Those that a hoster has moved to the front, the latest first. Then the oldest."""
    return NEVER - (device.promoted_at or ALWAYS), device.created_at


def place_in_line(request: Request) -> tuple[Tier, tuple[timedelta, datetime], UUID]:
    waiting = (device for member in request.members for device in member.devices if not device.is_placed)
    since = (request.attachment or request.devices[0]).created_at
    return (
        tier_of(request),
        min(map(seniority, waiting), default=(NEVER - ALWAYS, since)),
        request.devices[0].id,
    )
