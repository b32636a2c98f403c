"""What a plan leaves to the tenants' quotas, which span clusters and so are checked under their own locks.

The gate is the authority: a gated pod with no attachment is judged as admission would judge it.
"""

from collections import Counter
from collections.abc import Hashable, Iterable
from contextlib import suppress
from uuid import UUID

import msgspec
from django.db import transaction

from clusters.models import Cluster
from clusters.objects import names
from clusters.objects.facts import Pod, Runnable
from core.errors import Refusal
from core.leases import Lease
from gpus.allocation import attaching, claims, class_changes, grants, quotas
from gpus.domain import asks, holds
from gpus.domain.dra import demand
from gpus.domain.keys import key_of
from gpus.domain.ledger_rows import Device
from gpus.domain.offers import Offer, Offers, excess
from gpus.domain.reasons import Reason, Wait
from gpus.planner.placing import class_choice, gates
from gpus.planner.state.charges import Answer, Charge
from gpus.planner.state.class_refusals import ClassRefusal
from gpus.planner.state.parking import Parked
from gpus.planner.state.plan import Declaration
from gpus.planner.state.snapshot import Snapshot

# Each check is a transaction. The rest are left to the next pass, so that other tenants' pods get in between.
CHECKS_PER_TENANT = 25


class Judge:
    """For one pass. `circumstances` are those in which each tenant was last refused, and outlive it."""

    def __init__(self, cluster: Cluster, lease: Lease, circumstances: dict[UUID, Hashable]) -> None:
        self.cluster, self.lease, self.circumstances = cluster, lease, circumstances
        self.has_more = False
        self._checks: Counter[UUID | None] = Counter()

    def judge(self, view: Snapshot, unjudged: list[Runnable]) -> bool:
        """Attaches those that can be, and parks the others. Returns whether there is news for a plan."""
        waiting = {view.settings.tenant_of(workload.namespace) for workload in unjudged}
        changed = self._changed(
            {*filter(None, waiting), *view.parking.keys("tenant"), *view.class_refusals, *view.quota_answers}
        )
        remembered = view.class_refusals, view.quota_answers
        forgotten = {tenant_id for tenant_id in changed for each in remembered if each.pop(tenant_id, None)}
        for device in view.devices.where("unplaced") if forgotten else ():
            if device.tenant_id in forgotten:
                view.parking.wake(device.id)
        if view.parking.wake_tenants(changed):
            unjudged = gates.unjudged(view)
        # Pods that ask alike get one answer, whoever owns them.
        refused: dict[Hashable, Wait] = {}
        for workload in unjudged:
            tenant_id, ask = view.settings.tenant_of(workload.namespace), _what_it_asks(view, workload)
            if ask not in refused and self._may_check(tenant_id) and (wait := self._attach(view, workload)):
                refused[ask] = wait
            if ask in refused:
                _park(view, workload, refused[ask], tenant_id)
        return bool(unjudged or forgotten)

    def claim(self, view: Snapshot, declarations: Iterable[Declaration]) -> None:
        """A VM that is refused its claim is checked again when it starts."""
        for tenant_id, owner, counts in declarations:
            if not self._may_check(tenant_id):
                view.changed.add(owner)
                continue
            with suppress(Refusal), transaction.atomic():
                claims.declare(tenant_id, self.cluster.pk, owner, counts)
                self.lease.renew()

    def switch(self, view: Snapshot, devices: Iterable[Device]) -> bool:
        """Returns whether any was tried."""
        has_tried = False
        for device in devices:
            if not class_choice.refusal_of(view, device) and self._may_check(device.tenant_id):
                has_tried = True
                if wait := self._switch(device):
                    self._trade_or_remember(view, device, wait)
        return has_tried

    def charge(self, view: Snapshot, charges: Iterable[Charge]) -> bool:
        """Returns whether any was tried."""
        has_tried = False
        for devices, ask, is_enquiry in charges:
            tenant_id = devices[0].tenant_id
            known = view.quota_answers.get(tenant_id, {}).get(ask)
            if (known and (known.refusal or is_enquiry)) or not self._may_check(tenant_id):
                continue
            has_tried, refusal = True, self._switch(*devices, is_enquiry=is_enquiry)
            if refusal or is_enquiry:
                counts = sum(
                    (Counter({view.offer(device): device.count}) for device in devices), Counter[Offer]()
                )
                is_lasting = bool(refusal) and class_changes.is_out_of_reach(tenant_id, counts)
                view.quota_answers.setdefault(tenant_id, {})[ask] = Answer(refusal, is_lasting)
        return has_tried

    def _trade_or_remember(self, view: Snapshot, device: Device, wait: Wait) -> None:
        """Two devices may each have the quota that the other waits for."""
        asked = class_choice.switch_of(view, device)
        refusals = view.class_refusals.setdefault(device.tenant_id, {})
        for other, refusal in refusals.items():
            is_waiting = refusal.asker.id in view.devices.ids("unplaced")
            if other.undoes(asked) and is_waiting and not self._switch(device, refusal.asker):
                del refusals[other]
                return
        is_lasting = asked.has_claimed_its_class or class_changes.is_out_of_reach(
            device.tenant_id, {view.offer(device): device.count}
        )
        refusals[asked] = ClassRefusal(wait, is_lasting, device)

    def _switch(self, *together: Device, is_enquiry: bool = False) -> Wait | None:
        try:
            with transaction.atomic():
                class_changes.switch(self.cluster.pk, *together)
                self.lease.renew()
                transaction.set_rollback(is_enquiry)
        except Refusal as refusal:
            return _wait_for(refusal)
        return None

    def _changed(self, tenant_ids: set[UUID]) -> list[UUID]:
        now = quotas.circumstances(tenant_ids) if tenant_ids else {}
        changed = [tenant_id for tenant_id, each in now.items() if self.circumstances.get(tenant_id) != each]
        self.circumstances.clear()
        self.circumstances |= now
        return changed

    def _may_check(self, tenant_id: UUID | None) -> bool:
        self._checks[tenant_id] += 1
        self.has_more |= self._checks[tenant_id] > CHECKS_PER_TENANT
        return self._checks[tenant_id] <= CHECKS_PER_TENANT

    def _attach(self, view: Snapshot, workload: Runnable) -> Wait | None:
        try:
            grant = grants.resolve(self.cluster, workload, view.offers)
            with transaction.atomic():
                attaching.attach(self.cluster, workload, grant, seen=True)
                self.lease.renew()
        except Refusal as refusal:
            return _wait_for(refusal)
        return None


def _wait_for(refusal: Refusal) -> Wait:
    return Wait(Reason.for_code(refusal.code), refusal.message)


def _park(view: Snapshot, workload: Runnable, wait: Wait, tenant_id: UUID | None) -> None:
    key = key_of(workload)
    launchers = [pod.uid for pod in view.pods.where("key", key) if pod.vmi_uid == workload.uid]
    view.parking.park(Parked((workload.uid, *launchers), workload.uid, wait, tenant_id))
    row = view.workloads.first("key", key)
    if not row or (row.reason, row.message) != wait[:2]:
        view.changed.add(key)


def _what_it_asks(view: Snapshot, workload: Runnable) -> Hashable:
    """All that admission's verdict depends on."""
    offers, owner, scheduling = view.offers, asks.claim_owner(workload), workload.scheduling
    annotations = [workload.annotations.get(name) for name in (names.DEVICES, names.GPUS, names.SPOT)]
    requests = offers.units_in(workload.requests)
    if offers.have_caps and not _is_within_every_cap(offers, workload, requests):
        requests = workload.requests
    gates_of_pod = workload.gates if isinstance(workload, Pod) else None
    wish = scheduling.node_selector, scheduling.node_terms, bool(scheduling.claims), gates_of_pod
    has_its_own = (
        view.claims.first("owner", owner)
        or view.devices.first("for_vm", holds.vm_of(workload))
        or view.attachments.first("key", key_of(workload))
    )
    of_dra = demand.anonymous(workload.device_asks)
    maps = msgspec.json.encode(
        (annotations, requests, of_dra, offers.share_a_resource and wish), order="sorted"
    )
    deadline = workload.deadline_seconds if isinstance(workload, Pod) else 0
    return (
        type(workload),
        workload.group,
        deadline,
        workload.namespace,
        bool(workload.owner),
        has_its_own and owner,
        maps,
    )


def _is_within_every_cap(offers: Offers, workload: Runnable, units: dict[str, int]) -> bool:
    """Then its CPU and memory make no difference, whichever class it gets."""
    possible = [offer for offer in offers.all if offer.resource in units]
    return len(units) == 1 and not any(excess({o: units[o.resource]}, workload.requests) for o in possible)
