"""Keeping one cluster's VMs and their objects in step."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DatabaseError, transaction

from clusters.kube import Conflicting, KubeError, Unreachable, connection
from clusters.models import Cluster
from clusters.objects import names
from clusters.objects.reading import dig, messages
from core.errors import Refusal
from core.jobs import Clock
from core.leases import Lease, LeaseLost
from core.turns import in_turns
from gpus.domain.phases import DeviceType
from gpus.domain.reasons import NOT_ENFORCED, Reason
from gpus.models import GPUDevice, Workload
from tenants import family
from workers.models import VM, Installation
from workers.terms import VMPhase
from workers.vms import hold_changes, holds, prerequisites, removal, status, timeline
from workers.vms.manifests import CLAIM, DISK, name_of
from workers.vms.objects import Objects
from workers.vms.status import Seen, Status

log = logging.getLogger(__name__)

INTERVAL, WITHOUT_VMS, WHILE_UNREACHABLE = timedelta(seconds=1), timedelta(hours=1), timedelta(seconds=10)
# A VM that has been under way for longer is asked about less often, up to the time between full passes.
PAUSE_PER_SECOND_UNDER_WAY = 0.05
MOST_VISITS = 50
UNDER_WAY = (VMPhase.PROVISIONING, VMPhase.STARTING, VMPhase.STOPPING, VMPhase.DELETING, VMPhase.ERROR)
UNREACHABLE = {
    "reason": "ClusterUnreachable",
    "message": "The cluster can't be read now. This is the phase that it last had.",
    "ledger_digest": "",
}
UNREADABLE = "Unreadable", "Its objects in the cluster can't be read. The hoster's log says why."
NO_ADDRESS = Status(
    VMPhase.RUNNING,
    "NoAddress",
    "It runs, and its SSH address isn't there yet. If this lasts, tell your hoster.",
)
_WATCHED_OF_A_HOLD = attrgetter(
    *("pk", "count", "phase", "message", "attachment_id", "reclaiming_since"),
    *("released_at", "expires_at", "on_expiry"),
)


class Overtaken(Exception):
    """Something else was asked of the VM during its visit, which starts again."""


@dataclass(frozen=True)
class PassReport:
    """What the last pass wrote about one VM."""

    workload: Workload | None
    # With those that are released.
    holds: Sequence[GPUDevice]

    @property
    def digest(self) -> str:
        row = self.workload
        of_holds = list(map(_WATCHED_OF_A_HOLD, self.holds))
        return hashlib.sha256(
            repr((row and (row.phase, row.reason, row.message), of_holds)).encode()
        ).hexdigest()


def run(cluster: Cluster, lease: Lease, clock: Clock) -> timedelta:
    rows = cluster.vms.select_related("tenant", "namespace", "gpu_class", "image").defer("user_data")
    vms = list(rows.order_by("check_at"))
    if not vms:
        return WITHOUT_VMS
    reports = _pass_reports(cluster, vms)
    stale = (vm for vm in vms if vm.check_at <= clock() or vm.ledger_digest != reports[vm].digest)
    due = in_turns(stale, lambda vm: vm.tenant_id)
    try:
        visitor = _Visitor(cluster, lease, clock)
        for vm in due[:MOST_VISITS]:
            visitor.visit(vm, reports[vm])
    except (KubeError, ImproperlyConfigured) as error:
        # The cause names the API server, and the cluster's own health shows it to hosters.
        log.debug("Can't read the VMs of %s: %s", cluster, error)
        cluster.vms.exclude(reason=UNREACHABLE["reason"]).update(**UNREACHABLE)
        return WHILE_UNREACHABLE
    return timedelta() if due[MOST_VISITS:] else INTERVAL


def _pass_reports(cluster: Cluster, vms: list[VM]) -> dict[VM, PassReport]:
    workloads = {str(each): each for each in Workload.objects.filter(cluster=cluster, kind=names.VM)}
    held, by_name = GPUDevice.objects.filter(cluster=cluster, type=DeviceType.HELD), defaultdict(list)
    for hold in held.exclude(for_vm="").select_related("gpu_class"):
        by_name[hold.for_vm].append(hold)
    return {vm: PassReport(workloads.get(vm.key), holds.among(vm, by_name[vm.key])) for vm in vms}


class _Visitor:
    def __init__(self, cluster: Cluster, lease: Lease, clock: Clock) -> None:
        self.cluster, self.lease, self.clock = cluster, lease, clock
        self.api, self.tag = connection.connect(cluster), Installation.own_tag()

    def visit(self, vm: VM, report: PassReport) -> None:
        try:
            if vm.deleted_at:
                self._remove(vm, report)
            else:
                self._converge(vm, report)
        except (Overtaken, Conflicting):
            # It changed under us, and the next run sees how.
            return
        except (Unreachable, ImproperlyConfigured, LeaseLost, DatabaseError):
            raise
        except KubeError as error:
            # Only a deletion or a read gets here, so nothing new is known of its guest.
            lack = prerequisites.lack_of_rights(self.cluster)
            self._store(vm, report, Status(VMPhase(vm.phase), *(lack or _refused(error))[1:]))
        except Exception:
            # Its tenant can write its objects, and whatever is in them must not stop the other VMs.
            log.exception("Work on the VM %s in %s failed", vm.key, self.cluster)
            self._store(vm, report, Status(VMPhase(vm.phase), *UNREADABLE))

    @cached_property
    def _lack(self) -> Status | None:
        if not self.cluster.is_enforced:
            return Status(VMPhase.WAITING, *NOT_ENFORCED[:2])
        lack = prerequisites.lack_in_cluster(self.cluster, self.api)
        return lack and Status(VMPhase.ERROR, lack.reason, lack.message)

    def _objects_of(self, vm: VM) -> Objects:
        return Objects(vm, self.api, partial(self._before_write, vm))

    def _before_write(self, vm: VM) -> None:
        self.lease.renew()
        # If it was deleted by force, nothing would remove an object that is made now.
        if not VM.objects.filter(pk=vm.pk, revision=vm.revision).exists():
            raise Overtaken

    def _remove(self, vm: VM, report: PassReport) -> None:
        objects = self._objects_of(vm)
        self._remember(vm, objects)
        left = objects.remove() or ["hold"] * any(hold.released_at for hold in report.holds)
        if left:
            self._store(
                vm, report, Status(VMPhase.DELETING, "Deleting", f"Still to go: its {', '.join(left)}.")
            )
        else:
            removal.forget(vm)

    def _converge(self, vm: VM, report: PassReport) -> None:
        objects = self._objects_of(vm)
        obstacle = self._write(vm, objects)
        self._remember(vm, objects)
        own = [hold for hold in report.holds if not hold.released_at]
        workload = report.workload if names.VM in objects.own else None
        found = status.of(vm, Seen(objects.own.get(DISK), objects.guest, workload, own, obstacle))
        host, port = objects.address()
        found = NO_ADDRESS if found == Status(VMPhase.RUNNING) and not host else found
        self._store(vm, report, found, ssh_host=host, ssh_port=port, applied_generation=objects.generation)

    def _write(self, vm: VM, objects: Objects) -> Status | None:
        """Returns what kept it from being as it should be, if anything did."""
        try:
            # First and by itself, so that nothing that is in the way can keep a VM running.
            objects.stop_if_asked()
            if {names.VM, names.VMI} & {*objects.strangers}:
                hold_changes.give_way(vm)
            if objects.strangers:
                return _name_conflict(vm, objects.strangers[0])
            if self._lack:
                return self._lack
            if not vm.namespace.exists:
                return Status(VMPhase.PROVISIONING, Reason.QUEUED, "Its namespace is about to be created.")
            hold_changes.follow(vm)
            objects.converge(self.tag)
        except Refusal as refusal:
            return Status(VMPhase.ERROR, Reason.for_code(refusal.code), refusal.message)
        except KubeError as error:
            if isinstance(error, Unreachable | Conflicting):
                raise
            return _refused(error)
        return None

    def _remember(self, vm: VM, objects: Objects) -> None:
        uids = vm.uids | {kind: live["metadata"]["uid"] for kind, live in objects.own.items()}
        replaced = [kind for kind, uid in vm.uids.items() if uids[kind] != uid]
        is_imported = dig(objects.own.get(DISK), "status", "phase") == status.IMPORTED
        is_imported |= vm.is_imported and DISK not in replaced
        if DISK in replaced:
            uids.pop(CLAIM, None)
        # If only the claim is deleted, CDI imports again, and that may be over between two looks.
        if is_imported and (claim := objects.claim_of(uids.get(DISK))):
            replaced += [CLAIM] if uids.get(CLAIM, claim) != claim else []
            uids[CLAIM] = claim
        if (uids, is_imported) == (vm.uids, vm.is_imported):
            return
        with transaction.atomic():
            family.lock(vm.tenant_id)
            VM.objects.filter(pk=vm.pk).update(uids=uids, is_imported=is_imported)
            for kind in replaced:
                timeline.tell_replaced(vm, kind)
        vm.uids, vm.is_imported = uids, is_imported

    def _store(self, vm: VM, report: PassReport, found: Status, **more: Any) -> None:
        now = self.clock()
        since = vm.phase_since if found.phase == vm.phase else now
        values = {
            "phase_since": since,
            "check_at": _next_check(found, since, now),
            "ledger_digest": report.digest,
        }
        with transaction.atomic():
            rows = VM.objects.filter(pk=vm.pk, revision=vm.revision)
            if rows.update(**found._asdict(), **values, **more):
                timeline.tell_address(vm, more.get("ssh_host", ""), more.get("ssh_port"))
                timeline.tell_status(vm, found)


def _next_check(found: Status, since: datetime, now: datetime) -> datetime:
    longest = timedelta(seconds=settings.GPUPLANE_FULL_PASS_SECONDS)
    if found.phase in UNDER_WAY or found == NO_ADDRESS:
        return now + min(longest, max(INTERVAL, (now - since) * PAUSE_PER_SECOND_UNDER_WAY))
    return now + longest


def _name_conflict(vm: VM, kind: str) -> Status:
    name = vm.name if kind == names.VMI else name_of(vm, kind)
    message = (
        f"A {kind} named {name} that is not this VM's is in {vm.namespace}. It is left alone. "
        "Delete that, or delete this VM and create one under another name."
    )
    return Status(VMPhase.ERROR, "NameConflict", message)


def _refused(error: KubeError) -> Status:
    said = messages.cleaned(str(error)).rpartition("denied the request: ")[2]
    # A ResourceQuota's words, and those of gpuplane's own admission.
    is_of_quota = "exceeded quota" in said or said.startswith("The quota of ")
    return Status(
        VMPhase.ERROR, Reason.QUOTA_EXCEEDED if is_of_quota else "Refused", f"The cluster says: {said}"
    )
