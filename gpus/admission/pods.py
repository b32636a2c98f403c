"""Every new pod that asks for a class's resource waits at the gate, and no resize takes one past a cap."""

from collections import Counter
from collections.abc import Iterable
from uuid import UUID

from django.conf import settings
from django.db.models import Q

from clusters import namespaces
from clusters.objects import Json, names
from clusters.objects.facts import Pod
from clusters.objects.facts.workloads import USUAL_GRACE_SECONDS
from gpus.admission import resource_claims, spread, starts
from gpus.admission.review import Review
from gpus.allocation import grants
from gpus.allocation.grants import Grant
from gpus.domain import asks
from gpus.domain.dra_source import is_from_dra
from gpus.domain.offers import Offer, excess
from gpus.domain.tolerations import tolerations_of, with_tolerations
from gpus.models import GPUDevice


def admit(review: Review) -> None:
    if review.request.get("subResource") == "resize":
        _admit_resize(review)
        return
    pod = resource_claims.without_ours(review, starts.read_new(review, Pod))
    pod = resource_claims.counted(review, pod)
    if not asks.wants_gpus(pod, review.offers):
        if pod.claim_holdup and not pod.node:
            # Its claims may turn out to be for GPUs.
            _close_gate(review, pod)
        return
    if pod.node:
        raise asks.invalid("A GPU pod can't set nodeName, which would bypass placement. Use a node selector.")
    if names.LAUNCHER_LABEL in pod.labels.items() or (pod.owner and pod.owner.kind == names.VMI):
        _admit_launcher(review, pod)
        return
    grant = grants.resolve(review.cluster, pod, review.offers)
    if not review.offers.units_in(pod.requests):
        _add_requests(review, grant)
    review.stamp(starts.admit(review, pod, grant))
    _gate(review, pod, grant.tolerations)
    if asks.is_spot(pod):
        _cap_grace(review, pod)


def _cap_grace(review: Review, pod: Pod) -> None:
    """A kubelet never shortens a stop that it has begun, so a pod that was stopping would outlast its notice."""
    longest = max(settings.GPUPLANE_SPOT_NOTICE_SECONDS, USUAL_GRACE_SECONDS)
    if pod.grace_seconds > longest:
        review.put("spec", "terminationGracePeriodSeconds", value=longest)
        review.warnings.append(f"Spot work has a grace of at most {longest} s, so its own was cut to that.")


def _add_requests(review: Review, grant: Grant) -> None:
    if not review.obj["spec"].get("containers"):
        raise asks.invalid("A pod needs a container.")
    for part in ("limits", "requests"):
        for resource, count in grant.units.items():
            if not is_from_dra(resource):
                review.put("spec", "containers", 0, "resources", part, resource, value=str(count))
    if from_dra := {offer: count for offer, count in grant.counts.items() if offer.dra}:
        resource_claims.give(review, from_dra)


def _admit_resize(review: Review) -> None:
    """A pod that is above a cap already may still shrink."""
    pod, old = review.read(Pod), review.read(Pod, "oldObject")
    grown = {name: amount for name, amount in pod.requests.items() if amount > old.requests.get(name, 0)}
    for counts in _possible_gpus(review, pod):
        if too_much := excess(counts, grown):
            raise asks.invalid(too_much)


def _possible_gpus(review: Review, pod: Pod) -> list[Counter[Offer]]:
    """Those that it has. A launcher has none before its pin, and then only its VMI is measured, so any may be."""
    its_own = Q(attachment__uid=pod.uid) | Q(attachment__pod_uid=pod.uid)
    counts: Counter[Offer] = Counter()
    for device in GPUDevice.objects.filter(its_own, cluster=review.cluster).select_related("gpu_class"):
        counts[device.gpu_class.offer] += device.count
    if counts:
        return [counts]
    # A launcher is known by its resource, since its labels and owner can be edited.
    units = review.offers.units_in(pod.requests)
    tenant_id = namespaces.tenant_of(review.cluster, pod.namespace)
    known = (review.offers.seen_by(tenant_id) if tenant_id else review.offers).by_name.values()
    for_vms = (offer for offer in known if offer.is_for_vms and offer.resource in units)
    return [Counter({offer: units[offer.resource]}) for offer in for_vms]


def _admit_launcher(review: Review, pod: Pod) -> None:
    """A launcher inherits its VMI's attachment, which the pass finds through its owner."""
    if review.request["userInfo"]["username"] != review.cluster.kubevirt_controller or not pod.vmi_uid:
        raise asks.invalid(
            f"Only KubeVirt's controller, {review.cluster.kubevirt_controller}, can create a launcher pod with GPUs."
        )
    if not (asked := review.offers.units_in(pod.requests)):
        return
    if names.MIGRATION_LABEL in pod.labels:
        raise asks.invalid(
            "A VM with GPUs can't live-migrate: its GPUs are on this node. Stop it and start it again."
        )
    owners = [offer for offer in review.offers.all if offer.resource in asked and offer.is_for_vms]
    if len(owners) > len(asked) and (granted := _granted_classes(pod)):
        owners = [offer for offer in owners if offer.id in granted]
    _gate(review, pod, tolerations_of(owners))


def _granted_classes(pod: Pod) -> set[UUID]:
    try:
        attachment_id = UUID(pod.annotations.get(names.ATTACHMENT, ""))
    except ValueError:
        return set()
    devices = GPUDevice.objects.filter(Q(attachment=attachment_id) | Q(next_attachment=attachment_id))
    return set(devices.values_list("gpu_class", flat=True))


def _close_gate(review: Review, pod: Pod) -> None:
    if names.GATE not in pod.gates:
        review.put("spec", "schedulingGates", value=[{"name": gate} for gate in (*pod.gates, names.GATE)])


def _gate(review: Review, pod: Pod, tolerations: Iterable[Json]) -> None:
    _close_gate(review, pod)
    spread.prepare(review)
    if (tolerant := with_tolerations(pod, tolerations)) is not pod:
        review.put("spec", "tolerations", value=list(tolerant.scheduling.tolerations))
