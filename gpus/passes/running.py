"""One pass over one cluster, from taking the lease to recording how it went."""

import logging
import threading
import time
from collections.abc import Mapping
from datetime import timedelta
from uuid import UUID

from django.core.exceptions import ImproperlyConfigured
from django.db import close_old_connections
from django.db.models import F, QuerySet
from django.utils import timezone

from clusters import namespaces, pass_state, rights
from clusters.kube import Kube, KubeError, connection
from clusters.mirror import kind_of, listing, store
from clusters.models import Cluster, Feed, PassState
from clusters.objects import facts
from clusters.objects.facts.groups import POD_GROUPS
from core.compiled_queries import compiled
from core.leases import Lease, LeaseLost
from gpus import models, planner
from gpus.admission import enforcement, installing
from gpus.allocation import ledger
from gpus.allocation.loading import Loader, cluster_of, feeds_of
from gpus.domain.ledger_rows import Workload
from gpus.inventory import classes
from gpus.passes import acting, committing, judging, memories
from gpus.passes.memories import Memory
from gpus.planner.observing.attachments import Blind
from gpus.planner.placing import strays
from gpus.planner.state.plan import Plan
from tenants import events

log = logging.getLogger(__name__)

LONGEST_BACKOFF = 8
# A workload that is refused one class asks for the next in another round.
SWITCH_ROUNDS = 3
# No watcher vouches for a cluster that doesn't answer. However many there are, they get half the threads.
_listing_slots = threading.BoundedSemaphore(4)


class NoSlot(Exception):
    """The pass would have to list its cluster, and too many others are waiting for theirs."""


def run(cluster_id: UUID) -> bool:
    """Runs a pass unless one is running. Returns whether another is wanted at once."""
    if (lease := pass_state.take_lease(cluster_id)) is None:
        return False
    started, error = time.monotonic(), ""
    (state,) = _states_of(cluster_id)
    state.cluster = cluster_of(cluster_id)
    try:
        memories.put_back(cluster_id, _Pass(state, lease).run())
    except NoSlot:
        lease.release()
        return False
    except (KubeError, Blind, LeaseLost, ImproperlyConfigured) as failure:
        error = str(failure)
    except Exception as failure:
        log.exception("The pass over %s failed", state.cluster)
        error = f"{type(failure).__name__}: {failure}"
        close_old_connections()
    wants_another = pass_state.finish(lease, time.monotonic() - started, error)
    if error and not state.error:
        log.warning("Passes over %s are failing: %s", state.cluster, error)
        events.record(state.cluster, "PassFailed", error)
    elif state.error and not error:
        events.record(state.cluster, "PassRecovered", "Passes succeed again.")
    return wants_another and not error


@compiled
def _states_of(cluster_id: UUID) -> QuerySet[PassState]:
    return PassState.objects.filter(pk=cluster_id)


def due() -> list[UUID]:
    """Every cluster but those whose passes keep failing, which get a pause so that they hog no worker."""
    # Whoever has waited longest is first in line for a slot.
    now, states = timezone.now(), list(PassState.objects.order_by(F("finished_at").asc(nulls_first=True)))
    memories.keep_only({state.cluster_id for state in states})
    return [
        state.cluster_id
        for state in states
        if not (state.error and state.finished_at)
        # A clock that was set back must not make the pause longer.
        or abs(now - state.finished_at) >= timedelta(seconds=min(state.failures_in_a_row, LONGEST_BACKOFF))
    ]


class _Pass:
    def __init__(self, state: PassState, lease: Lease) -> None:
        self.state, self.lease = state, lease
        self.api: Kube = connection.connect(state.cluster)
        self.started_at = timezone.now()
        feeds = feeds_of(state.cluster_id)
        self._fresh_feeds = [] if self._list_if_stale(feeds) else feeds
        if state.full_requested:
            lease.renew(full_requested=False)
            memories.forget(state.cluster_id)
        self.memory = memories.take(state.cluster_id) or Memory(Loader(state.cluster))
        self.loader = self.memory.loader
        self.judge = judging.Judge(state.cluster, lease, self.memory.circumstances)

    @property
    def cluster(self) -> Cluster:
        return self.loader.cluster

    def run(self) -> Memory:
        self.loader.refresh(self._fresh_feeds)
        is_full = self.loader.is_new
        self._enforce(repair=is_full)
        plan = self._settle(refresh=False)
        # Pins go out first, so that no start waits while another tenant's pods are judged.
        has_more = self._act(plan)
        self.judge.cluster = self.cluster
        self.judge.claim(self.loader.snapshot, plan.unclaimed)
        if self.judge.judge(self.loader.snapshot, plan.unjudged):
            plan = self._settle(refresh=True)
            self.judge.claim(self.loader.snapshot, plan.unclaimed)
            has_more = self._act(plan)
        present = {namespace.name for namespace in plan.after.every(facts.Namespace)}
        namespaces.create_missing(self.cluster, self.api, self.loader.namespaces, present)
        if any(offer.deleted for offer in plan.after.offers.all):
            classes.purge()
        if is_full:
            store.prune(self.cluster.pk, self.started_at)
            ledger.prune(self.cluster.pk)
        if has_more or self.judge.has_more or plan.switches or plan.charges:
            pass_state.request_pass(self.cluster.pk)
        return self.memory

    def _list_if_stale(self, feeds: list[Feed]) -> bool:
        if all(feed.fresh_until > self.started_at for feed in feeds):
            return False
        if not _listing_slots.acquire(blocking=False):
            raise NoSlot
        try:
            return listing.refresh_stale(self.api, feeds, self.lease.renew)
        finally:
            _listing_slots.release()

    def _look_for_pod_groups(self, markers: Mapping[str, str]) -> None:
        """A scheduler may have been installed since its kind was last missed, and its first group must not split."""
        for kind in {kind_of(POD_GROUPS[marker]) for marker in markers.values()}:
            if (found := listing.fetch(self.api, kind, self.lease.renew)).served:
                store.apply_listing(self.cluster.pk, kind, found, timedelta(0))
        view = self.loader.snapshot
        view.asked_groups |= markers.keys()
        view.unasked_groups.clear()
        view.parking.wake(*markers)

    def _settle(self, *, refresh: bool) -> Plan:
        plan = self._decide(refresh)
        if plan.unconfirmed:
            for missing in {absent.uid: absent for absent in plan.unconfirmed}.values():
                listing.confirm(self.api, self.cluster.pk, missing)
                self.lease.renew()
            plan = self._decide()
        if plan.after.unasked_groups:
            self._look_for_pod_groups(plan.after.unasked_groups)
            plan = self._decide()
        for _ in range(SWITCH_ROUNDS):
            if self.judge.switch(plan.after, plan.switches) | self.judge.charge(plan.after, plan.charges):
                plan = self._decide()
        plan = committing.commit(self.loader, self.lease, plan, self._decide)
        self.loader.is_new = False
        return plan

    def _decide(self, refresh: bool = True) -> Plan:
        snapshot = self.loader.refresh() if refresh else self.loader.snapshot
        snapshot.last_pass_at, snapshot.binds_strays = self.state.succeeded_at, bool(self.memory.may_bind)
        return planner.decide(snapshot, timezone.now(), full=self.loader.is_new)

    def _enforce(self, *, repair: bool) -> None:
        """Before anything is placed: a hold that nothing guards is no hold."""
        cluster, settings, barred = self.cluster, self.loader.snapshot.settings, self._strays_to_bar()
        guarded = self.loader.guarded
        basis = (
            settings,
            guarded,
            barred,
            cluster.schedulers,
            cluster.webhook_url,
            cluster.username,
            self.state.installed,
        )
        if basis == self.memory.enforced_for:
            return
        period = enforcement.key_period(cluster)
        objects = (
            enforcement.manifests(cluster, settings.offers, settings.owners, barred, guarded)
            if settings.enforced
            else []
        )
        digest = enforcement.digest(objects) if objects else ""
        if repair or digest != self.state.installed:
            self.lease.renew()
            if objects:
                installing.install(self.api, objects)
            else:
                installing.uninstall(self.api)
            self.lease.renew(installed=digest)
            if objects and digest == self.state.installed:
                # An earlier pass installed this webhook key, so every API server has taken it up by now.
                enforcement.refuse_keys_before(cluster, period)
        self.memory.enforced_for = *basis[:-1], digest

    def _strays_to_bar(self) -> list[str]:
        snapshot = self.loader.snapshot
        found = [pod.key for pod in strays.of(snapshot)]
        if found and self.memory.may_bind is None:
            self.memory.may_bind = rights.has(self.api, rights.BIND_PODS)
            snapshot.parking.wake_all()
        return found if self.memory.may_bind else []

    def _act(self, plan: Plan) -> bool:
        """Returns whether writes are left over."""
        announced, has_more = acting.act(self.api, plan, self.memory.outcomes)
        self._mark_announced(announced)
        if (refused := self.memory.outcomes.refused_evictions) != self.state.refused_evictions:
            self.lease.renew(refused_evictions=refused)
            self.state.refused_evictions = refused
        return has_more

    def _mark_announced(self, workloads: list[Workload]) -> None:
        if not workloads:
            return
        with ledger.editing(self.cluster.pk, nudge=False) as edit:
            self.lease.renew()
            ids = [workload.id for workload in workloads]
            models.Workload.objects.filter(pk__in=ids).update(announced=True)
            edit.touch(models.Workload, ids)
