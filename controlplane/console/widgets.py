"""The small pieces that pages are made of. Whatever is passed in is escaped."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from typing import Any
from urllib.parse import urlencode

from django.conf import settings
from django.db.models import Model
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from core.money import exact, worded
from gpus.domain import cards
from gpus.domain.cards import Cards

# The parts of a class's GPUs. Once a tally is `drawn`, they don't overlap.
STATES = {
    "in_use": "In use",
    "held_idle": "Held idle",
    "lent": "Lent",
    "spot": "Spot",
    "used_by_others": "Used by others",
    "free": "Free",
    "unavailable": "Unavailable",
    "unhealthy": "Unhealthy",
}
_TALLIED = ("allocatable", *STATES)
TONES = {
    "good": ("Healthy", "Ready", "Running", "Attached", "Active", "Offered", "Enforce", "Ok"),
    "info": ("Bound", "Booked", "Starting", "Provisioning", "Initializing", "Scaling", "Open"),
    "warn": (
        "Pending",
        "Waiting",
        "Cordoned",
        "Draining",
        "Suspended",
        "Stopping",
        "Deleting",
        "Warning",
        "Quarantined",
    ),
    "bad": (
        "Lost",
        "Rejected",
        "At risk",
        "Failing",
        "Stale",
        "NotReady",
        "Short",
        "Error",
        "Expired",
        "Over quota",
        "Locked",
        "Down",
        "Degraded",
        "Unhealthy",
    ),
}
_TONE_OF = {word: tone for tone, words in TONES.items() for word in words}
_UNITS = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))


@dataclass
class Table:
    headers: Sequence[Any]
    rows: Sequence[Sequence[Any]]
    empty: str = "None."

    def __str__(self) -> str:
        return part("table", table=self)


@dataclass
class Panel:
    title: str
    body: Any
    # Each is a label and a URL.
    links: list[tuple[str, str]] = field(default_factory=list)
    footer: str = ""


def part(name: str, **context: Any) -> SafeString:
    return render_to_string(f"admin/parts/{name}.html", context)


def url(model: type[Model], page: str = "changelist", *args: Any, **query: Any) -> str:
    path = reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_{page}", args=args)
    return f"{path}?{urlencode(query)}" if query else path


def url_of(row: Model, page: str = "change") -> str:
    return url(type(row), page, row.pk)


def link(text: object, href: str) -> SafeString:
    return format_html('<a href="{}">{}</a>', href, text)


def badge(word: str, tone: str = "") -> SafeString:
    return format_html('<span class="badge {}">{}</span>', tone or _TONE_OF.get(word, "plain"), word)


def code(text: object) -> SafeString | None:
    return format_html("<code>{}</code>", text) if text else None


def remark(text: object) -> SafeString | None:
    """A sentence in a table, where other cells don't wrap."""
    return format_html('<span class="remark">{}</span>', text) if text else None


def captioned(subject: object, caption: str) -> SafeString:
    return format_html('<span class="captioned">{} <small>{}</small></span>', subject, caption)


def footnote(text: str) -> SafeString:
    return format_html('<p class="none">{}</p>', text)


def together(pieces: Iterable[object]) -> SafeString:
    return format_html_join(" ", "{}", ([piece] for piece in pieces if piece))


def notice(title: str, message: str, tone: str = "warn") -> SafeString:
    return format_html('<div class="notice {}"><strong>{}</strong> {}</div>', tone, title, message)


def span(seconds: float) -> str:
    size, unit = next((each for each in _UNITS if seconds >= each[0]), _UNITS[-1])
    return f"{int(seconds // size)} {unit}"


def moment(at: datetime) -> SafeString:
    seconds = (timezone.now() - at).total_seconds()
    said = f"{span(seconds)} ago" if seconds >= 0 else f"in {span(-seconds)}"
    return format_html('<time datetime="{}" title="{} UTC">{}</time>', at.isoformat(), stamp(at), said)


def stamp(at: datetime | None) -> str:
    return f"{at:%F %T}" if at else ""


def stamp_cell(at: datetime | None) -> str:
    """In a crowded table, the time goes under the date."""
    return format_html('<span class="stamp">{}</span>', stamp(at)) if at else ""


def cost(amount: Decimal | Fraction) -> str:
    return worded(amount, settings.GPUPLANE_CURRENCY)


def price(amount: Decimal | None, currency: str = "") -> str:
    return "unpriced" if amount is None else f"{exact(amount, ',')} {currency or settings.GPUPLANE_CURRENCY}"


def drawn(tally: Mapping[str, Cards]) -> dict[str, Cards]:
    """A tally counts as if there were no spot work. Here that is taken out of the parts that it runs on."""
    parts = {state: tally.get(state, 0) for state in STATES}
    parts["lent"] = min(parts["lent"], parts["held_idle"])
    on_free = min(parts["spot"] - tally.get("lent", 0), parts["free"])
    on_the_rest = min(parts["spot"] - tally.get("lent", 0) - on_free, parts["unavailable"])
    parts["spot"] = on_free + on_the_rest
    parts["held_idle"] -= parts["lent"]
    parts["free"] -= on_free
    parts["unavailable"] -= on_the_rest
    return parts


def capacity(tally: Mapping[str, Cards]) -> SafeString:
    tally = drawn(tally)
    parts = [(state, tally[state], label) for state, label in STATES.items() if tally.get(state)]
    said = ", ".join(f"{cards.shown(count)} {label.lower()}" for _, count, label in parts) or "No GPUs"
    # Pieces that grow by less than 1 in all would not fill the bar.
    unit = min([1, *(count for _, count, _ in parts if count > 0)])
    pieces = format_html_join(
        "",
        '<span class="{}" style="flex-grow:{}"><b>{}</b></span>',
        ((state, cards.shown(Fraction(count, unit)), cards.shown(count)) for state, count, _ in parts),
    )
    return format_html(
        '<div class="capacity" role="img" aria-label="{0}" title="{0}">{1}</div>', said, pieces
    )


def add_up(tallies: Iterable[Mapping[str, int]]) -> dict[str, Cards]:
    """In units, so only for the tallies of one class."""
    return add_up_cards((tally, 1) for tally in tallies)


def add_up_cards(tallies: Iterable[tuple[Mapping[str, int], Cards]]) -> dict[str, Cards]:
    """For tallies of several classes, each with its class's part of a card."""
    listed = list(tallies)
    return {state: sum(tally.get(state, 0) * part for tally, part in listed) for state in _TALLIED}


def meter(used: Cards, limit: int) -> SafeString:
    tone = "bad" if used > limit else "warn" if used == limit else ""
    return format_html(
        '<span class="meter {}"><span><i style="width:{}%"></i></span>{} of {}</span> {}',
        tone,
        min(100, round(100 * used / limit)) if limit else 100 * bool(used),
        cards.shown(used),
        limit,
        badge("Over quota") if used > limit else "",
    )


def exclusions(counts: Mapping[str, int]) -> Table:
    total = sum(counts.values())
    rows = [[rule[:1].upper() + rule[1:], share(count, total)] for rule, count in counts.items()]
    return Table(["Rule", "Nodes ruled out"], rows, "No node was ruled out.")


def share(count: int, total: int) -> SafeString:
    width = round(100 * count / total) if total else 0
    return format_html('<span class="meter"><span><i style="width:{}%"></i></span>{}</span>', width, count)
