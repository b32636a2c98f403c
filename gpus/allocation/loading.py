"""Reading a cluster's snapshot from the database, whole or only what has changed."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import Max, QuerySet
from django.utils import timezone

from clusters import kube, locks, mirror
from clusters.mirror.kinds import DRA_KINDS
from clusters.models import ClassFallback, Cluster, Feed
from clusters.objects.facts import Facts
from clusters.objects.facts.groups import POD_GROUPS
from core.compiled_queries import compiled
from gpus import models
from gpus.allocation import budget_checks, entitlement, ledger
from gpus.domain import ledger_rows
from gpus.domain.dra.catalogue import Guarded
from gpus.domain.dra.translation import Translator
from gpus.domain.ledger_rows import Record
from gpus.domain.node_health import FaultCondition
from gpus.domain.phases import ClassMode
from gpus.models import GPUClass
from gpus.planner.state.settings import HosterSettings
from gpus.planner.state.snapshot import Snapshot
from tenants import family

MODELS: dict[type[Record], type[models.LedgerRow]] = {
    ledger_rows.Attachment: models.Attachment,
    ledger_rows.Device: models.GPUDevice,
    ledger_rows.Claim: models.Claim,
    ledger_rows.NodeState: models.Node,
    ledger_rows.ClassStatus: models.ClassStatus,
    ledger_rows.Workload: models.Workload,
    ledger_rows.Avoidance: models.Avoidance,
    ledger_rows.ForcedRelease: models.ForcedRelease,
    ledger_rows.Incident: models.Incident,
    ledger_rows.AffectedDevice: models.AffectedDevice,
    ledger_rows.Reservation: models.Reservation,
    ledger_rows.KeptRoom: models.KeptRoom,
    ledger_rows.StopOrder: models.StopOrder,
}
# A pass needs these only until they have ended.
HISTORIES = (ledger_rows.Incident, ledger_rows.AffectedDevice, ledger_rows.Reservation)
# A snapshot is due after this long at the latest, and is used for as long again while its successor is read.
# The journal and the mirror's deletions are kept for longer than both together.
OLDEST_SECONDS = 60
_OF_DRA = {kind.name for kind in DRA_KINDS}


def load(cluster: Cluster) -> Snapshot:
    """As fresh as the mirror is: see `Feed.fresh_until`."""
    return Loader(cluster).refresh()


def load_rooms(cluster: Cluster) -> Snapshot:
    """For questions about room, which need none of the rows that only tell tenants of their workloads."""
    return Loader(cluster, [kind for kind in MODELS if kind is not ledger_rows.Workload]).refresh()


@compiled
def feeds_of(cluster_id: UUID) -> QuerySet[Feed]:
    return Feed.objects.filter(cluster=cluster_id).defer("resource_version", "synced_at")


def cluster_of(cluster_id: UUID) -> Cluster:
    for cluster in _clusters(cluster_id):
        return cluster
    raise Cluster.DoesNotExist("The cluster was removed meanwhile.")


@compiled
def _clusters(cluster_id: UUID) -> QuerySet[Cluster]:
    return Cluster.objects.filter(pk=cluster_id).order_by()


class Loader:
    """Keeps a snapshot between passes."""

    # The last journal entry that the snapshot includes, and later ones that are its own commits.
    _cursor: int
    _own_entries: set[int]

    def __init__(self, cluster: Cluster, kinds: Iterable[type[Record]] = MODELS) -> None:
        self.cluster, self._kinds = cluster, list(kinds)
        self.namespaces: dict[str, bool] = {}
        self._start(self._settings())

    @property
    def is_due(self) -> bool:
        return self._seconds_past_due >= 0

    @property
    def is_overdue(self) -> bool:
        return self._seconds_past_due >= OLDEST_SECONDS

    @property
    def _seconds_past_due(self) -> float:
        return time.monotonic() - self._built_at - min(settings.GPUPLANE_FULL_PASS_SECONDS, OLDEST_SECONDS)

    @property
    def guarded(self) -> Guarded:
        placed = (device for device in self.snapshot.devices if device.node)
        return self._translator.guarded(map(self.snapshot.offer, placed))

    def refresh(self, feeds: Sequence[Feed] = ()) -> Snapshot:
        """`feeds` saves a query, for a caller that has just read them."""
        while True:
            self._read_mirror(feeds or feeds_of(self.cluster.pk))
            self._read_journal()
            # The hoster's settings are read last, so that they are never older than a pod or device.
            self.cluster = cluster_of(self.cluster.pk)
            if (hoster_settings := self._settings()) == self.snapshot.settings:
                self.snapshot.follow(hoster_settings)
                return self.snapshot
            self._start(hoster_settings)

    def unread(self) -> dict[str, set[str]]:
        """The ids that others have written since the snapshot was read, by model."""
        touched: dict[str, set[str]] = defaultdict(set)
        self._seen_up_to = self._cursor
        for entry_id, entry in ledger.entries_after(self.cluster.pk, self._cursor):
            self._seen_up_to = entry_id
            if entry_id not in self._own_entries:
                for model, ids in entry.items():
                    touched[model].update(ids)
        return touched

    def advance(self, snapshot: Snapshot, entry: models.JournalEntry | None) -> None:
        """Go on from a committed plan, whose own writes need no reading back."""
        self.snapshot = snapshot
        self._own_entries = {own for own in self._own_entries if own > self._cursor} | (
            {entry.pk} if entry else set()
        )

    def _start(self, hoster_settings: HosterSettings) -> None:
        self.snapshot = Snapshot(hoster_settings)
        self._translator = Translator(hoster_settings.offers, timezone.now())
        self.is_new = True
        self._built_at = time.monotonic()
        self._revisions: dict[str, int] = {}
        self._own_entries = set()
        entries = models.JournalEntry.objects.filter(cluster=self.cluster)
        self._cursor = self._seen_up_to = entries.aggregate(last=Max("pk", default=0))["last"]
        for kind in self._kinds:
            for record in self._rows(kind, cluster=self.cluster):
                self.snapshot.store(kind, record.id, record)

    def _settings(self) -> HosterSettings:
        cluster = self.cluster
        assigned = list(cluster.namespaces.values_list("name", "tenant", "exists"))
        self.namespaces = {name: exists for name, _, exists in assigned}
        offers = GPUClass.offers(cluster.pk)
        has_vgpus = any(offer.mode == ClassMode.VGPU for offer in offers.all)
        return HosterSettings(
            cluster_id=cluster.pk,
            offers=offers,
            enforced=cluster.is_enforced,
            exempt=frozenset(cluster.all_exempt_namespaces),
            owners={name: tenant_id for name, tenant_id, _ in assigned},
            default_tenant=cluster.default_tenant_id,
            suspended=frozenset(family.suspended_ids()),
            over_budget=frozenset(budget_checks.blocked_ids()),
            vgpu_entitled=frozenset(entitlement.entitled_to_vgpus() if has_vgpus else ()),
            falls_back_when_full=cluster.class_fallback == ClassFallback.WHEN_FULL,
            unstarted_grace=timedelta(seconds=settings.GPUPLANE_UNSTARTED_SECONDS),
            attachment_grace=timedelta(seconds=settings.GPUPLANE_ATTACHMENT_GRACE_SECONDS),
            lost_grace=timedelta(seconds=settings.GPUPLANE_LOST_GRACE_SECONDS),
            fault_conditions=tuple(FaultCondition(*each) for each in settings.GPUPLANE_FAULT_CONDITIONS),
            quiet_period=timedelta(seconds=settings.GPUPLANE_QUIET_SECONDS),
            incidents_per_week=settings.GPUPLANE_INCIDENTS_PER_WEEK,
            patience=timedelta(seconds=settings.GPUPLANE_PATIENCE_SECONDS),
            clearing=ledger.clearing(),
            spot_notice=timedelta(seconds=settings.GPUPLANE_SPOT_NOTICE_SECONDS),
            reasons_for_suspension=family.reasons_for_suspension(),
        )

    def _read_mirror(self, found: Sequence[Feed]) -> None:
        feeds = {feed.kind: feed for feed in found}
        if self.snapshot.offers.from_dra:
            changes = self._translator.translate(self._changes(found))
        else:
            changes = self._changes(feed for feed in found if feed.kind not in _OF_DRA)
        for facts in changes:
            self.snapshot.see(facts)
        self.snapshot.serves_vms = feeds[kube.VMIS.plural].served and feeds[kube.VMS.plural].served
        served = {name for name, feed in feeds.items() if feed.served}
        self.snapshot.unserved_markers = frozenset(
            marker for marker, kind in POD_GROUPS.items() if mirror.kind_of(kind).name not in served
        )

    def _changes(self, feeds: Iterable[Feed]) -> Iterator[Facts]:
        for feed in feeds:
            if feed.revision != (revision := self._revisions.get(feed.kind, 0)):
                yield from mirror.changes(feed, revision)
                self._revisions[feed.kind] = feed.revision

    def _read_journal(self) -> None:
        if self.unread():
            # Under the lock, so that a device and its attachment are read at the same moment.
            with transaction.atomic(savepoint=False):
                locks.lock_cluster(self.cluster.pk)
                touched = self.unread()
                for kind in self._kinds:
                    ids = [UUID(row_id) for row_id in touched.get(MODELS[kind].__name__, ())]
                    found = {record.id: record for record in self._rows(kind, pk__in=ids)} if ids else {}
                    for row_id in ids:
                        self.snapshot.store(kind, row_id, found.get(row_id))
        self._cursor = self._seen_up_to

    def _rows(self, kind: type[Record], **where: object) -> Iterator[Record]:
        where |= {"ended_at": None} if kind in HISTORIES else {}
        rows = MODELS[kind]._default_manager.filter(**where).values(*kind.__struct_fields__)
        return (kind(**row) for row in rows)
