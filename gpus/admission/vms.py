"""VM writes claim their GPUs in the quota. VMI creates get them."""

import itertools
from collections import Counter
from functools import partial

from django.db import transaction

from clusters import kube, mirror
from clusters.kube import KubeError, connection
from clusters.objects.facts import Vm, Vmi
from clusters.objects.quantities import CPU, MEMORY
from clusters.objects.reading import Malformed, dig, read
from core.errors import Refusal
from gpus.admission import resource_claims, starts
from gpus.admission.review import Review
from gpus.allocation import claims, class_changes, grants
from gpus.domain import asks, holds, instancetypes
from gpus.domain.holds import Holds
from gpus.domain.offers import Offer
from gpus.models import Claim, GPUDevice


def admit_vmi(review: Review) -> None:
    vmi = resource_claims.counted(review, starts.read_new(review, Vmi))
    if not asks.wants_gpus(vmi, review.offers):
        return
    grant = grants.resolve(review.cluster, vmi, review.offers)
    if not review.offers.units_in(vmi.requests):
        devices = dig(review.obj, "spec", "domain", "devices") or {}
        entries = list(devices.get("gpus") or [])
        taken = {entry.get("name") for entry in [*entries, *(devices.get("hostDevices") or [])]}
        unused = (name for number in itertools.count() if (name := f"gpu{number}") not in taken)
        for resource, count in grant.units.items():
            entries += [{"name": next(unused), "deviceName": resource} for _ in range(count)]
        review.put("spec", "domain", "devices", "gpus", value=entries)
    review.stamp(starts.admit(review, vmi, grant))


def admit_vm(review: Review) -> None:
    vm = _with_instancetype(review, review.read(Vm))
    old = (
        _with_instancetype(review, review.read(Vm, "oldObject")) if review.request.get("oldObject") else None
    )
    if vm.resource_claims and not (old and old.resource_claims == vm.resource_claims):
        resource_claims.counted(review, vm)
    # An edit that leaves the GPUs alone must go through, whatever has become of the class or the quota.
    keeps_gpus = old and _same_gpus(review, old, vm)
    may_pass_a_cap = review.offers.have_caps and old and _grows(old, vm)
    if not asks.wants_gpus(vm, review.offers) or (keeps_gpus and not may_pass_a_cap):
        return
    if old is None and _has_namesake(review, vm):
        # The API server is about to answer AlreadyExists, so this write must not raise the other VM's claim.
        return
    cluster, offers = review.cluster, review.offers
    tenant_id = grants.tenant_for(cluster, vm)
    named = asks.device_names(vm)
    known = set(GPUDevice.objects.filter(tenant=tenant_id, name__in=named).values_list("name", flat=True))
    review.warnings += [
        f"It can't start until the device {name} is ordered." for name in named if name not in known
    ]
    own, shared = (
        grants.holds_of(cluster, vm, tenant_id),
        grants.shared_classes(cluster, vm, tenant_id, offers),
    )
    options = grants.options_of(cluster, vm, offers, tenant_id, own, shared)
    # A cap is for all of its GPUs together, named devices included.
    held: Counter[Offer] = Counter()
    for hold in own.named:
        held[offers.by_id[hold.gpu_class_id]] += hold.count
    if len(own.named) == len(named):
        grants.refuse_excess(vm, options[0] + held)
    if keeps_gpus:
        return
    grants.check_classes(cluster, vm, offers, options[0], new=options[0].keys() - shared)
    writes = [
        (
            wanted,
            partial(claims.declare_vm, tenant_id, cluster.pk, vm, wanted, _covered(wanted, own) + shared),
        )
        for wanted in options
    ]
    with transaction.atomic():
        class_changes.take_first(cluster, tenant_id, vm, writes)
        transaction.set_rollback(review.is_dry_run)
    if asks.is_annotated(vm) and known.issuperset(named):
        _warn_if_start_is_refused(review, vm)


def _covered(wanted: Counter[Offer], own: Holds) -> list[Offer]:
    _, left = holds.cover(Counter({offer.id: count for offer, count in wanted.items()}), own.for_vm)
    return [offer for offer in wanted if offer.id not in left]


def _has_namesake(review: Review, vm: Vm) -> bool:
    if not Claim.objects.filter(cluster=review.cluster, owner=asks.claim_owner(vm)).exists():
        return False
    try:
        return connection.connect(review.cluster).find(kube.VMS, vm.name, vm.namespace) is not None
    except KubeError:
        return False


def _warn_if_start_is_refused(review: Review, vm: Vm) -> None:
    """Only a warning, since the holds that it names may yet change."""
    try:
        grants.resolve(review.cluster, vm, review.offers)
    except Refusal as refusal:
        review.warnings.append(f"It can't start as it is: {refusal.message}")


def _with_instancetype(review: Review, vm: Vm) -> Vm:
    """Read live, since it is often made a moment before its VM. Without it, the VMI is checked all the same."""
    if not vm.instancetype:
        return vm
    kind, (namespace, _, name) = instancetypes.kind_named_by(vm), vm.instancetype.rpartition("/")
    try:
        found = connection.connect(review.cluster).find(mirror.kind_of(kind).resource, name, namespace)
        return instancetypes.applied(vm, read(kind, found) if found else None)
    except (KubeError, Malformed):
        return vm


def _same_gpus(review: Review, old: Vm, new: Vm) -> bool:
    def ask(vm: Vm) -> object:
        # The selector chooses among the classes that share a resource name.
        wish = (
            (vm.scheduling.node_selector, vm.scheduling.node_terms)
            if review.offers.share_a_resource
            else None
        )
        return vm.annotations, review.offers.units_in(vm.requests), wish

    return ask(old) == ask(new)


def _grows(old: Vm, new: Vm) -> bool:
    return any(new.requests.get(resource, 0) > old.requests.get(resource, 0) for resource in (CPU, MEMORY))
