"""Lists and watches one cluster into the mirror: a thread for each kind reads, and one thread writes."""

import itertools
import logging
import queue
import threading
import time
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db import DatabaseError, InterfaceError, connection, transaction
from django.db.models import Q
from django.utils import timezone
from msgspec.structs import replace

from clusters import pass_state
from clusters.kube import Expired, Forbidden, Kube, KubeError
from clusters.mirror import feeds, listing, store
from clusters.mirror.kinds import KINDS, Kind
from clusters.mirror.pacing import Pace
from clusters.mirror.rights_watch import RightsWatch
from clusters.models import Cluster, Feed
from clusters.objects import Json, facts, names, quantities
from core import watchdog

log = logging.getLogger(__name__)

WATCH_SECONDS = 15
HEARTBEAT_SECONDS = 2
# How long a pass trusts the mirror after a watcher is killed.
VOUCH_FOR = timedelta(seconds=8)
RETRY_SECONDS = 2


@dataclass(frozen=True)
class Heard:
    """A watch ran to its end, so the mirror was right at that time."""

    at: datetime


class Broken:
    pass


Report = store.Listing | store.Change | Heard | Broken


class ClusterWatcher(threading.Thread):
    """Ends when asked to, or when the database fails. A new one then starts from a listing."""

    def __init__(self, cluster: Cluster, api: Kube, watch_seconds: int = WATCH_SECONDS) -> None:
        super().__init__(name=f"watch {cluster}", daemon=True)
        self.cluster = cluster
        self.stopping = threading.Event()
        self._api = api
        self._watch_seconds = watch_seconds
        self._reports: queue.SimpleQueue[tuple[Kind, Report]] = queue.SimpleQueue()
        self._following: set[str] = set()
        self._pace = Pace()
        self._feeds = Feed.objects.filter(cluster=cluster)
        self._rights = RightsWatch(cluster, api, self.stopping)

    def run(self) -> None:
        for kind in KINDS:
            threading.Thread(target=self._follow, args=[kind], daemon=True).start()
        self._rights.start()
        try:
            feeds.completed(self.cluster.pk, list(self._feeds.all()))
            with watchdog.watching(f"writing the mirror of {self.cluster}"):
                self._write_until_stopped()
        except (DatabaseError, InterfaceError, Feed.DoesNotExist) as error:
            log.warning("Can't write the mirror of %s: %s", self.cluster, error)
        finally:
            self.stopping.set()
            connection.close()

    def _follow(self, kind: Kind) -> None:
        last_error = ""
        while not self.stopping.is_set():
            try:
                with watchdog.watching(f"reading {kind.name} of {self.cluster}"):
                    found = listing.fetch(self._api, kind, watchdog.feed)
                    self._reports.put((kind, found))
                    version, is_served, last_error = found.version, found.served, ""
                    del found
                    if is_served:
                        self._watch_if_allowed(kind, version)
                if listing.is_dispensable(kind):
                    self.stopping.wait(listing.WITHHELD_FOR.total_seconds())
                    continue
            except Expired:
                self._reports.put((kind, Broken()))
                self.stopping.wait(0.2)
                continue
            except Exception as error:
                self._reports.put((kind, Broken()))
                if str(error) != last_error:
                    last_error = str(error)
                    unexpected = not isinstance(error, KubeError)
                    log.warning(
                        "Can't watch %s of %s: %s", kind.name, self.cluster, error, exc_info=unexpected
                    )
            self.stopping.wait(RETRY_SECONDS)

    def _watch_if_allowed(self, kind: Kind, version: int) -> None:
        try:
            self._watch(kind, version)
        except Forbidden:
            if not listing.is_dispensable(kind):
                raise

    def _watch(self, kind: Kind, version: int) -> None:
        opened_at = timezone.now()
        while not self.stopping.is_set():
            # The last watch has told of everything that happened before it was opened.
            since, opened_at, opened = opened_at, timezone.now(), time.monotonic()
            events = self._api.watch(kind.resource, str(version), self._watch_seconds)
            # The server ends it by then. What a stalled link delivers later says nothing of the time since.
            over_at = timezone.now() + timedelta(seconds=self._watch_seconds)
            for event in events:
                obj = event["object"]
                version = int(obj["metadata"]["resourceVersion"])
                seen = None if event["type"] == "BOOKMARK" else store.readable(kind, obj)
                if event["type"] == "DELETED":
                    seen = seen or kind.facts(uid=obj["metadata"]["uid"], name="")
                    seen = _deleted(seen, obj["metadata"], since)
                self._reports.put((kind, store.Change(version, seen, min(timezone.now(), over_at))))
                watchdog.feed()
            self._reports.put((kind, Heard(min(timezone.now(), over_at))))
            watchdog.feed()
            # A server that ends every watch at once must not be asked in a tight loop.
            self.stopping.wait(opened + 0.5 - time.monotonic())

    def _write_until_stopped(self) -> None:
        next_heartbeat = 0.0
        while not self.stopping.is_set():
            watchdog.feed()
            by_kind: dict[Kind, list[Report]] = {}
            for kind, report in self._next_batch():
                by_kind.setdefault(kind, []).append(report)
            if sum(self._write(kind, reports) for kind, reports in by_kind.items()):
                pass_state.request_pass(self.cluster.pk)
            if time.monotonic() >= next_heartbeat:
                self._vouch(VOUCH_FOR)
                self._rights.store()
                next_heartbeat = time.monotonic() + HEARTBEAT_SECONDS
        self._vouch(timedelta(0))

    @transaction.atomic
    def _vouch(self, how_long: timedelta) -> None:
        # One UPDATE would lock the rows in any order, and deadlock with another watcher's.
        feeds = self._feeds.filter(kind__in=self._following)
        list(feeds.select_for_update(no_key=True).order_by("pk").values_list("pk"))
        feeds.update(fresh_until=timezone.now() + how_long)

    def _next_batch(self) -> list[tuple[Kind, Report]]:
        try:
            first = self._reports.get(timeout=0.25)
        except queue.Empty:
            return []
        time.sleep(self._pace.seconds_to_gather(time.monotonic()))
        return [first, *(self._reports.get() for _ in range(min(self._reports.qsize(), 2000)))]

    def _write(self, kind: Kind, reports: list[Report]) -> bool:
        """Returns whether a pass should look."""
        is_news = False
        for is_change, group in itertools.groupby(reports, lambda report: isinstance(report, store.Change)):
            if is_change:
                changes = [report for report in group if isinstance(report, store.Change)]
                for seen in store.apply_changes(self.cluster.pk, kind, changes):
                    self._pace.see(seen, time.monotonic())
                    is_news |= _is_relevant(seen)
            else:
                is_news |= sum(self._note(kind, report) for report in group) > 0
        return is_news

    def _note(self, kind: Kind, report: Report) -> bool:
        feed = self._feeds.filter(kind=kind.name)
        if isinstance(report, store.Listing):
            store.apply_listing(self.cluster.pk, kind, report, VOUCH_FOR)
            self._following.add(kind.name)
            return report.served
        if isinstance(report, Heard):
            feed.filter(Q(synced_at=None) | Q(synced_at__lt=report.at)).update(synced_at=report.at)
        elif kind.name in self._following:
            self._following.remove(kind.name)
            feed.update(fresh_until=timezone.now())
        return False


def _deleted(seen: facts.Facts, metadata: Json, since: datetime) -> facts.Facts:
    """A pod that is deleted by force never reports an end, and a stalled watcher hears of it late.

    It is known to have gone after `since`. Its stamp may be older: that of the first request to delete it.
    """
    if isinstance(seen, facts.Pod | facts.Vmi) and not seen.ended_at and "deletionTimestamp" in metadata:
        seen = replace(seen, ended_at=max(since, datetime.fromisoformat(metadata["deletionTimestamp"])))
    return replace(seen, gone=True)


def _is_relevant(seen: facts.Facts) -> bool:
    """Pods without devices come and go all day. The next pass on the beat is soon enough for them."""
    if not isinstance(seen, facts.Pod):
        return True
    is_awaited = seen.group is not None or bool(seen.resource_claims)
    return is_awaited or names.GATE in seen.gates or any(map(quantities.is_extended, seen.requests))
