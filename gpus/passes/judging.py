"""What a plan leaves to the tenants' quotas, which span clusters and so are checked under their own locks.

The gate is the authority: a gated pod with no attachment is judged as admission would judge it.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from uuid import UUID

from django.db import IntegrityError, transaction

from clusters.models import Cluster
from clusters.objects.facts import Runnable
from core.errors import Refusal
from core.leases import Lease
from gpus.allocation import attaching, claims, class_changes, grants, quotas
from gpus.allocation.grants import Grant
from gpus.domain.ledger_rows import Device
from gpus.domain.offers import Offer
from gpus.domain.reasons import Wait
from gpus.passes import quota_order, refusals
from gpus.planner.placing import class_choice, gates
from gpus.planner.state.charges import Answer, Charge
from gpus.planner.state.class_refusals import ClassRefusal
from gpus.planner.state.plan import Declaration
from gpus.planner.state.snapshot import Snapshot

# Each check is a transaction. The rest are left to the next pass, so that other tenants' pods get in between.
CHECKS_PER_TENANT = 25
MOST_TOGETHER = 100


class Judge:
    """For one pass. `circumstances` are those in which each tenant was last refused, and outlive it.

    Without a lease it learns who would be refused, and writes nothing.
    """

    def __init__(self, cluster: Cluster, lease: Lease | None, circumstances: dict[UUID, Hashable]) -> None:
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
        for line in quota_order.lines(view, unjudged):
            self._serve(view, line)
        self.has_more |= refusals.move_up(view, MOST_TOGETHER)
        return bool(unjudged or forgotten)

    def _serve(self, view: Snapshot, line: list[Runnable]) -> None:
        # Pods that ask alike get one answer, whoever owns them.
        refused: dict[Hashable, Wait] = {}
        attached, one_by_one = 0, set[UUID | None]()
        for tenant_id, run in quota_order.runs(view, line):
            together = 0
            if tenant_id not in one_by_one:
                attached += (together := self._attach_together(view, run[: MOST_TOGETHER - attached]))
            for workload in run[together:]:
                one_by_one.add(tenant_id)
                ask = refusals.what_it_asks(view, workload)
                if attached == MOST_TOGETHER or (ask not in refused and not self._may_check(tenant_id)):
                    self.has_more = True
                    # While there is room, nobody younger may have it. Mere refusals hold up no sibling.
                    if attached:
                        return
                    break
                if wait := refused.get(ask) or self._attach(view, workload):
                    refused[ask] = wait
                    refusals.park(view, workload, ask, wait, tenant_id)
                else:
                    attached += 1

    def _attach_together(self, view: Snapshot, queue: list[Runnable]) -> int:
        """How many it attached from the head of a tenant's queue. If one of those would be refused, none."""
        starts, granted = list[tuple[Runnable, Grant]](), dict[Hashable, Grant]()
        with suppress(Refusal):
            for workload in queue:
                if (ask := refusals.what_it_asks(view, workload)) not in granted:
                    if len(granted) == CHECKS_PER_TENANT:
                        break
                    granted[ask] = grants.resolve(self.cluster, workload, view.offers)
                if not attaching.can_go_together(workload, granted[ask]):
                    break
                starts.append((workload, granted[ask]))
        if starts:
            with suppress(Refusal):
                with self._attaching():
                    attaching.attach_together(self.cluster, starts)
                return len(starts)
        return 0

    def claim(self, view: Snapshot, declarations: Iterable[Declaration]) -> None:
        """A VM that is refused its claim is checked again when it starts."""
        for tenant_id, owner, counts in declarations:
            if not self._may_check(tenant_id):
                view.changed.add(owner)
                continue
            with suppress(Refusal), transaction.atomic():
                claims.declare(tenant_id, self.cluster.pk, owner, counts)
                self._fence()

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
        refused = view.class_refusals.setdefault(device.tenant_id, {})
        for other, refusal in refused.items():
            is_waiting = refusal.asker.id in view.devices.ids("unplaced")
            if other.undoes(asked) and is_waiting and not self._switch(device, refusal.asker):
                del refused[other]
                return
        is_lasting = asked.has_claimed_its_class or class_changes.is_out_of_reach(
            device.tenant_id, {view.offer(device): device.count}
        )
        refused[asked] = ClassRefusal(wait, is_lasting, device)

    def _switch(self, *together: Device, is_enquiry: bool = False) -> Wait | None:
        try:
            with transaction.atomic():
                class_changes.switch(self.cluster.pk, *together)
                self._fence(is_enquiry=is_enquiry)
        except Refusal as refusal:
            return Wait.after(refusal)
        return None

    @contextmanager
    def _attaching(self) -> Iterator[None]:
        """Without the lease it runs beside the passes, and one of them may have attached the workload by now."""
        with nullcontext() if self.lease else suppress(IntegrityError), transaction.atomic():
            yield
            self._fence()

    def _fence(self, *, is_enquiry: bool = False) -> None:
        if self.lease:
            self.lease.renew()
        transaction.set_rollback(is_enquiry or not self.lease)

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
            with self._attaching():
                attaching.attach(self.cluster, workload, grant, seen=True)
        except Refusal as refusal:
            return Wait.after(refusal)
        return None
