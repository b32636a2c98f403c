"""Each class's GPUs over the coming weeks. As in a booking, what has no firm end is taken to stay."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any
from uuid import UUID

from django.db.models import Sum
from django.http import HttpRequest
from django.utils import timezone

from controlplane import earmarks
from controlplane.console import widgets
from controlplane.console.widgets import url, url_of
from gpus.allocation import ledger
from gpus.domain import firm_ends, timelines
from gpus.domain.phases import DeviceType, Phase, ReservationPhase
from gpus.domain.timelines import ALWAYS, NEVER, Load, Span
from gpus.models import ClassStatus, GPUClass, GPUDevice, Reservation

WEEKS = (4, 8, 13, 26)
MOST_BARS = 20
# From the bottom of a column to its top. Each is named after its fill.
PARTS = {
    "unavailable": "Out of service",
    "held_idle": "Held",
    "in_use": "On demand",
    "earmarked": "Booked",
    "free": "Free",
}
# A cluster's id and a class's.
Where = tuple[UUID, UUID]
Taken = list[tuple[str, Span]]


def context(request: HttpRequest) -> dict[str, Any]:
    now, chosen = timezone.now(), request.GET.get("class", "")
    weeks = next((each for each in WEEKS if str(each) == request.GET.get("weeks")), WEEKS[0])
    today = now.replace(hour=0, minute=0, second=0, microsecond=0)
    edges = [today + timedelta(days=day) for day in range(7 * weeks + 1)]
    taken, commitments = _taken(now), _commitments(edges[-1])
    kept = earmarks.by_class()
    statuses = ClassStatus.objects.select_related("cluster", "gpu_class")
    calendars = []
    for status in statuses.order_by("gpu_class__name", "cluster__name"):
        where = status.cluster_id, status.gpu_class_id
        if chosen not in ("", status.gpu_class.name) or not (status.allocatable or commitments[where]):
            continue
        out = max(0, status.unavailable - kept[status.cluster_id, status.gpu_class.name])
        spans = [
            *taken[where],
            *(_booked(each) for each in commitments[where] if each.phase == ReservationPhase.BOOKED),
            ("unavailable", Span(Load(out))),
            ("in_use", Span(Load(status.used_by_others))),
        ]
        days = list(_days(spans, status.allocatable, [now, *edges[1:]]))
        calendars.append(_drawn(status, days, commitments[where], edges))
    return {
        "title": "Calendar",
        "calendars": sorted(calendars, key=lambda each: not each["bars"]),
        "parts": list(reversed(PARTS.items())),
        "classes": list(GPUClass.objects.order_by("name").values_list("name", flat=True)),
        "chosen": chosen,
        "weeks": weeks,
        "lengths": WEEKS,
        "dates": [f"{date.day} {date:%b}" for date in edges[: -1 : 7 * -(-weeks // 7)]],
        "date_width": f"{100 * -(-weeks // 7) / weeks:.3f}",
    }


def _taken(now: datetime) -> dict[Where, Taken]:
    """A Lost device counts, since it is placed again before anything is sold."""
    alike = ("cluster_id", "gpu_class_id", "type", "on_expiry", "expires_at", "ends_by", "reservation_id")
    devices = GPUDevice.objects.filter(within=None, spot=False).exclude(phase=Phase.PENDING)
    found: dict[Where, Taken] = defaultdict(list)
    for values in devices.order_by().values(*alike).annotate(gpus=Sum("count")):
        device = GPUDevice(**{name: values[name] for name in alike}, count=values["gpus"])
        end = firm_ends.of_device(device.as_plain(), ledger.clearing())
        part = "held_idle" if device.type == DeviceType.HELD else "in_use"
        if end and device.reservation_id:
            part = "earmarked"
        # What has overstayed its end is still there.
        until = max(end, now + ledger.clearing()) if end else NEVER
        found[device.cluster_id, device.gpu_class_id].append((part, Span(Load(device.count), ALWAYS, until)))
    return found


def _commitments(before: datetime) -> dict[Where, list[Reservation]]:
    confirmed = Reservation.objects.filter(
        phase__in=[ReservationPhase.BOOKED, ReservationPhase.ACTIVE], starts_at__lt=before, released_at=None
    )
    found = defaultdict(list)
    for each in confirmed.select_related("tenant").order_by("starts_at", "pk"):
        found[each.cluster_id, each.gpu_class_id].append(each)
    return found


def _booked(booking: Reservation) -> tuple[str, Span]:
    return "earmarked", Span(Load(booking.gpus), *booking.as_plain().window)


def _days(taken: Taken, total: int, edges: list[datetime]) -> Iterator[dict[str, int]]:
    """Each day's parts at its busiest instant."""
    steps = list(timelines.steps(span for _, span in taken))
    for start, end in pairwise(edges):
        busiest = max(
            (s for s in steps if s.begins_at < end and s.ends_at > start), key=lambda s: s.load.units
        )
        parts = Counter({"free": max(0, total - busiest.load.units)})
        for part, span in taken:
            parts[part] += span.load.units * (span.begins_at <= busiest.begins_at < span.ends_at)
        yield {part: parts[part] for part in PARTS}


def _drawn(
    status: ClassStatus, days: list[dict[str, int]], commitments: list[Reservation], edges: list[datetime]
) -> dict[str, Any]:
    top = max(1, *(sum(day.values()) for day in days))
    columns = [
        {
            "said": f"{date:%a} {date.day} {date:%b}: "
            + ", ".join(
                f"{n} {PARTS[part].lower()}" for part, n in reversed(day.items()) if n or part == "free"
            ),
            "parts": [(part, f"{100 * n / top:.2f}") for part, n in reversed(day.items()) if n],
        }
        for date, day in zip(edges[:-1], days, strict=True)
    ]
    where: dict[str, Any] = {"class": status.gpu_class.name, "cluster": status.cluster.name}
    return {
        "status": status,
        "href": url_of(status.gpu_class),
        "search": url(Reservation, "slots", gpu_class=status.gpu_class_id),
        "days": days,
        "columns": columns,
        "ticks": [f"{top:,}", f"{top / 2:,.10g}", "0"],
        "least_free": min(day["free"] for day in days),
        "bars": [_bar(each, edges[0], edges[-1]) for each in commitments[:MOST_BARS]],
        "more": max(0, len(commitments) - MOST_BARS),
        "all": url(Reservation, phase="Not over", **where),
    }


def _bar(reservation: Reservation, first: datetime, last: datetime) -> dict[str, Any]:
    window = reservation.as_plain().window
    left, right = (100 * (min(max(at, first), last) - first) / (last - first) for at in window)
    return {
        "reservation": reservation,
        "href": url_of(reservation),
        "window": " to ".join(widgets.stamp(at)[:-3] for at in window),
        "left": f"{left:.2f}",
        "width": f"{right - left:.2f}",
    }
