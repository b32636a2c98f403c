"""Creating, starting, stopping, resizing and deleting VMs. The cluster's job carries each out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django.db import transaction
from django.utils import timezone

from clusters.models import Cluster, Namespace
from clusters.objects import facts
from core.encryption import Sealed
from core.errors import Conflict, Invalid
from core.wording import listed
from gpus.allocation import claims, entitlement, ledger
from gpus.domain import offers
from gpus.domain.keys import held_vm_key
from gpus.domain.reasons import Reason
from gpus.domain.wording import gpus
from gpus.models import Claim, GPUClass
from tenants import events, family, records
from tenants.models import Tenant
from workers.models import VM, ClusterJob, VMImage
from workers.terms import VMPhase
from workers.vms import cloud_init, holds, sizes

FIXED = ("name", "tenant", "cluster", "namespace", "image", "disk_gib")
MOST_KEYS = 50
REQUESTED = "Requested"


def namespace_for(tenant: Tenant, cluster: Cluster | None, name: str) -> Namespace:
    """What was named. Otherwise the tenant's oldest, in its default cluster if it has one there."""
    own = tenant.namespaces.select_related("tenant", "cluster").order_by("pk")
    own = own.filter(cluster=cluster) if cluster else own
    found = list(own.filter(name=name) if name else own)
    if found:
        return next((each for each in found if each.cluster_id == tenant.default_cluster_id), found[0])
    where = f" in {cluster}" if cluster else ""
    if name:
        raise Invalid("namespace", f"{tenant} has no namespace {name}{where}.", "does_not_exist")
    raise Invalid(
        "namespace", f"{tenant} has no namespace{where} yet. The hoster must assign one.", "required"
    )


@transaction.atomic
def create(
    namespace: Namespace,
    *,
    actor: str,
    image: VMImage,
    ssh_keys: Sequence[str],
    disk_gib: int | None = None,
    user_data: str = "",
    **values: Any,
) -> VM:
    """`ssh_keys` are names. Call `prerequisites.refuse_unless_met` first. Lack of capacity is never a refusal."""
    vm = draft(namespace, **values)
    user_data = cloud_init.cleaned(user_data)
    vm.image, vm.ssh_user, vm.disk_gib = image, image.user, _disk_size(image, disk_gib)
    vm.public_keys = _public_keys(vm.tenant, ssh_keys)
    vm.user_data = Sealed.of(user_data) if user_data else None
    vm.reason, vm.message = REQUESTED, "Its disk is about to be made."
    family.lock(vm.tenant_id)
    if namespace.vms.filter(name=vm.name).exclude(deleted_at=None).exists():
        raise Conflict(
            "name_taken", f"A VM named {vm} is still being deleted. Try again once it has gone.", "name"
        )
    records.create(vm, actor=actor, message=f"Created with {gpus(vm.count, vm.gpu_class)}, from {image}.")
    take_gpus(vm, actor=actor)
    return _hand_over(vm)


def draft(namespace: Namespace, *, keep_gpus: bool | None = None, spot: bool = False, **values: Any) -> VM:
    """A VM that isn't stored, with its size. Spot turns `keep_gpus` off, unless that is asked for too."""
    where = {"namespace": namespace, "tenant": namespace.tenant, "cluster": namespace.cluster}
    vm = VM(**where, **values, spot=spot, keep_gpus=not spot if keep_gpus is None else keep_gpus)
    _check_gpus(vm)
    return vm


def take_gpus(vm: VM, *, actor: str) -> None:
    """Orders its hold, or else counts it in the quota. Either refuses what the tenant may not have."""
    if vm.keep_gpus:
        holds.fit(vm, actor=actor)
        return
    # The claim stands until admission makes it again for the real object. See `withdraw_claim`.
    declared = facts.Vm(uid=str(vm.pk), namespace=vm.namespace.name, name=vm.name)
    claims.declare_vm(vm.tenant_id, vm.cluster_id, declared, {vm.gpu_class.offer: vm.count})


def withdraw_claim(vm: VM) -> None:
    """For a claim that never reached the cluster. A pass drops any other when the VirtualMachine goes."""
    with ledger.editing(vm.cluster_id) as edit:
        for claim in Claim.objects.filter(cluster=vm.cluster_id, owner=held_vm_key(vm.key), uid=str(vm.pk)):
            edit.delete(claim)


def start(vm: VM, *, actor: str) -> VM:
    with _changing(vm) as (vm, lineage):
        if not vm.should_run:
            _boot(vm, lineage, "Start", actor)
    return vm


def restart(vm: VM, *, actor: str) -> VM:
    with _changing(vm) as (vm, lineage):
        if not vm.should_run:
            raise Conflict("not_running", f"{vm} is stopped, so it can't restart. Start it instead.")
        _boot(vm, lineage, "Restart", actor)
    return vm


def stop(vm: VM, *, actor: str) -> VM:
    with _changing(vm) as (vm, _):
        if vm.should_run:
            vm.should_run = False
            _ask(vm, VMPhase.STOPPING, "Stop", actor)
    return vm


def recall(vm: VM, why: str, actor: str, *, releases: bool) -> None:
    """Stops it for the hoster. If its holds are released too, it turns to on demand, as when a tenant does that."""
    with _changing(vm) as (vm, _):
        vm.recalled_because = why
        if releases and vm.keep_gpus:
            holds.release(vm, why, actor=actor)
            vm.keep_gpus, vm.stops_at = False, None
            vm.recalled_because += " It no longer keeps its GPUs, so its next start takes them on demand."
        if vm.should_run:
            vm.should_run, vm.phase, vm.phase_since = False, VMPhase.STOPPING, timezone.now()
        vm.reason, vm.message = Reason.RECALLED, vm.recalled_because
        events.record(vm, Reason.RECALLED, vm.recalled_because, actor=actor)


def update(vm: VM, values: dict[str, Any], *, actor: str) -> VM:
    """Resizes a stopped VM. Only `keep_gpus` can change while it runs."""
    with _changing(vm) as (vm, _):
        is_now_spot = values.get("spot") and not vm.spot
        changes = records.differences(vm, ({"keep_gpus": False} if is_now_spot else {}) | values, fixed=FIXED)
        resized = changes.keys() - {"keep_gpus"}
        if resized and not is_at_rest(vm):
            raise Conflict("not_stopped", f"Stop {vm} first, and wait until it has stopped.", min(resized))
        records.update(vm, changes, actor=actor)
        vm.recalled_because = "" if changes else vm.recalled_because
        if changes.get("keep_gpus") is False:
            holds.release(vm, "Its VM no longer keeps its GPUs.", actor=actor)
        if resized or changes.get("keep_gpus"):
            _check_gpus(vm, is_new=bool(resized & {"gpu_class", "spot"}), with_size=bool(resized))
            if vm.keep_gpus:
                holds.keep_running(vm, actor=actor)
            take_gpus(vm, actor=actor)
        if resized and vm.phase == VMPhase.STOPPED:
            vm.reason, vm.message = REQUESTED, "The new size is asked for."
    return vm


def is_at_rest(vm: VM) -> bool:
    return not (vm.should_run or vm.deleted_at or vm.phase == VMPhase.STOPPING)


@transaction.atomic
def delete(vm: VM, *, actor: str) -> None:
    """The row goes once all that it had has. Its hold is released at once, and goes when the guest has ended."""
    family.lock(vm.tenant_id)
    if current := VM.objects.filter(pk=vm.pk, deleted_at=None).first():
        current.deleted_at, current.should_run = timezone.now(), False
        _ask(current, VMPhase.DELETING, "Deletion", actor)
        holds.release(current, "Its VM is deleted.", actor=actor)
        _hand_over(current)


@contextmanager
def _changing(vm: VM) -> Iterator[tuple[VM, list[Tenant]]]:
    """The VM as it is now, under the lock that all of its writers take. It is stored afterwards."""
    with transaction.atomic():
        lineage = family.lock(vm.tenant_id)
        if (current := VM.objects.filter(pk=vm.pk, deleted_at=None).first()) is None:
            raise Conflict("gone", f"The VM {vm} is being deleted.")
        yield current, lineage
        _hand_over(current)


def _hand_over(vm: VM) -> VM:
    vm.revision, vm.check_at = vm.revision + 1, timezone.now()
    vm.save()
    ClusterJob.wake(vm.cluster_id, ClusterJob.Kind.VMS)
    return vm


def _boot(vm: VM, lineage: list[Tenant], request: str, actor: str) -> None:
    """What admission would refuse is refused here, before a running guest is given up for it."""
    offer = vm.gpu_class.offer
    inside = None if vm.keep_gpus or vm.spot else entitlement.Place(vm.cluster_id, vm.namespace.name)
    entitlement.refuse_unless_allowed(lineage, [offer], inside)
    _check_gpus(vm, is_new=not vm.keep_gpus)
    vm.should_run, vm.boot, vm.recalled_because = True, vm.boot + 1, ""
    _ask(vm, VMPhase.STARTING, request, actor)


def _ask(vm: VM, phase: VMPhase, request: str, actor: str) -> None:
    vm.phase, vm.phase_since = phase, timezone.now()
    vm.reason, vm.message = REQUESTED, f"The {request.lower()} is asked for."
    events.record(vm, f"{request}Requested", f"Asked for its {request.lower()}.", actor=actor)


def _check_gpus(vm: VM, *, is_new: bool = True, with_size: bool = True) -> None:
    """`is_new` is for GPUs that it doesn't have yet. The size follows the class's share as that is today."""
    gpu_class: GPUClass = vm.gpu_class
    if is_new:
        gpu_class = entitlement.on_offer(family.lineage(vm.tenant_id), vm.cluster_id, gpu_class)
    offer = gpu_class.offer
    if not offer.is_for_vms:
        raise Invalid("gpu_class", f"{offer.name} is a container class, which VMs can't use.")
    offer.refuse_above_max_count(vm.count, "count")
    if vm.spot and vm.keep_gpus:
        raise Invalid("keep_gpus", "A spot VM can't keep its GPUs. Turn one of the two off.")
    if vm.spot and (wait := offers.without_spot(offer)):
        raise Invalid("spot", wait.message, wait.reason.code)
    if with_size:
        vm.cores, vm.cpu_millis, vm.memory_mib = sizes.of(offer, vm.count)


def _disk_size(image: VMImage, asked: int | None) -> int:
    size = asked or image.min_disk_gib
    if not image.min_disk_gib <= size <= image.max_disk_gib:
        raise Invalid("disk_gib", f"A disk of {image} has {image.min_disk_gib} to {image.max_disk_gib} GiB.")
    return size


def _public_keys(tenant: Tenant, wanted: Sequence[str]) -> dict[str, str]:
    if not 1 <= len(set(wanted)) <= MOST_KEYS:
        raise Invalid("ssh_keys", f"Name 1 to {MOST_KEYS} SSH keys. Without one, nobody could log in.")
    found = dict(tenant.ssh_keys.filter(name__in=wanted).values_list("name", "public_key"))
    if unknown := set(wanted) - found.keys():
        raise Invalid("ssh_keys", f"{tenant} has no SSH key named {listed(unknown)}.", "does_not_exist")
    return found
