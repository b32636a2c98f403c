"""Writing the mirror. Several watchers and a pass may do so at once: resource versions keep them in order."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from uuid import UUID

import msgspec
from django.db import transaction
from django.utils import timezone
from msgspec.structs import replace

from clusters.mirror import timing
from clusters.mirror.kinds import Kind
from clusters.models import Feed, Mirrored
from clusters.objects import Json
from clusters.objects.facts import Facts
from clusters.objects.reading import Malformed, read

log = logging.getLogger(__name__)

# Longer than any snapshot is kept, so every snapshot learns of every deletion.
KEEP_GONE = timedelta(minutes=5)


@dataclass(frozen=True)
class Change:
    """One watch event. Without facts it only says how far the feed has come."""

    version: int
    facts: Facts | None
    # When it was heard of, if that wasn't just now.
    at: datetime | None = None


@dataclass(frozen=True)
class Listing:
    version: int
    found: list[Facts]
    # Objects that are there, but unreadable: what was last known of them stands.
    malformed: set[str]
    started_at: datetime
    served: bool = True
    # When its first page came. It shows the cluster at some moment between its start and then.
    answered_at: datetime | None = None


def readable(kind: Kind, obj: Json) -> Facts | None:
    try:
        return read(kind.facts, obj)
    except Malformed as error:
        log.warning("Skipping %s/%s, which is malformed: %s", kind.name, obj["metadata"].get("name"), error)
        return None


@transaction.atomic
def apply_changes(cluster_id: UUID, kind: Kind, changes: list[Change]) -> list[Facts]:
    """Returns what was news."""
    feed = _locked(cluster_id, kind)
    news = [change for change in changes if change.version > feed.resource_version]
    if not news:
        return []
    feed.resource_version = news[-1].version
    feed.synced_at = news[-1].at or timezone.now()
    seen = [change.facts for change in news if change.facts]
    return _write(feed, kind, seen, _stored(feed, uid__in={facts.uid for facts in seen}))


@transaction.atomic
def apply_listing(cluster_id: UUID, kind: Kind, listing: Listing, fresh_for: timedelta) -> None:
    feed = _locked(cluster_id, kind)
    feed.fresh_until = max(feed.fresh_until, timezone.now() + fresh_for)
    last_sighting = feed.synced_at
    # A lower version alone is not enough to drop a listing: a restored etcd counts from further back.
    is_overtaken = (
        last_sighting and last_sighting > listing.started_at and feed.resource_version > listing.version
    )
    if is_overtaken and listing.served:
        feed.save()
        return
    feed.served = listing.served
    if not listing.served:
        # Nothing is known of this kind's objects now, which is not the same as their being gone.
        feed.save()
        return
    feed.resource_version, feed.synced_at = listing.version, listing.answered_at or listing.started_at
    stored = _stored(feed, gone_at=None)
    missing = stored.keys() - {facts.uid for facts in listing.found} - listing.malformed
    vanished = [replace(_decode(kind, stored[uid]), gone=True, unconfirmed=True) for uid in missing]
    _write(feed, kind, [*vanished, *listing.found], stored, last_sighting)


@transaction.atomic
def apply_read(cluster_id: UUID, kind: Kind, facts: Facts) -> None:
    """What a read by name found."""
    feed = _locked(cluster_id, kind)
    _write(feed, kind, [facts], _stored(feed, uid=facts.uid), feed.synced_at)


def prune(cluster_id: UUID, before: datetime) -> None:
    """`before` is when the snapshot of a committed pass was taken: it has acted on all that went earlier."""
    Mirrored.objects.filter(feed__cluster=cluster_id, gone_at__lt=before - KEEP_GONE).delete()


def _locked(cluster_id: UUID, kind: Kind) -> Feed:
    return Feed.objects.select_for_update(no_key=True).get(cluster=cluster_id, kind=kind.name)


def _stored(feed: Feed, **where: object) -> dict[str, str]:
    return dict(Mirrored.objects.filter(feed=feed, **where).values_list("uid", "facts"))


def _decode(kind: Kind, stored: str) -> Facts:
    return msgspec.json.decode(stored, type=kind.facts)


def _write(
    feed: Feed,
    kind: Kind,
    seen: Iterable[Facts],
    stored: dict[str, str],
    last_sighting: datetime | None = None,
) -> list[Facts]:
    now = timezone.now()
    changed: dict[str, Facts] = {}
    for facts in seen:
        if timing.depends_on_earlier(facts):
            earlier = _decode(kind, stored[facts.uid]) if facts.uid in stored else None
            facts = timing.settled(facts, earlier, now, last_sighting)
        if (text := msgspec.json.encode(facts).decode()) != stored.get(facts.uid):
            stored[facts.uid], changed[facts.uid] = text, facts
    feed.revision += bool(changed)
    feed.save()
    Mirrored.objects.bulk_create(
        (
            Mirrored(
                feed=feed, uid=uid, facts=stored[uid], revision=feed.revision, gone_at=now if f.gone else None
            )
            for uid, f in changed.items()
        ),
        batch_size=500,
        update_conflicts=True,
        unique_fields=["feed", "uid"],
        update_fields=["facts", "revision", "gone_at"],
    )
    return list(changed.values())
