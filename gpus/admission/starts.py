"""What admitting a pod and admitting a VMI have in common."""

from collections.abc import Iterable
from functools import partial
from typing import TypeVar
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet
from msgspec.structs import replace

from clusters import kube
from clusters.kube import KubeError, connection
from clusters.models import Cluster
from clusters.objects import names
from clusters.objects.facts import Pod, Runnable, Vmi
from clusters.objects.reading import Malformed, read
from core.compiled_queries import compiled
from core.errors import Refusal
from core.fields import new_id
from gpus.admission.review import Review
from gpus.allocation import attaching, grants
from gpus.allocation.grants import Grant
from gpus.domain import asks
from gpus.models import Attachment

W = TypeVar("W", bound=Runnable)

# The API server cuts a `generateName` to this.
LONGEST_PREFIX = 58


def read_new(review: Review, kind: type[W]) -> W:
    """The prefix of a generated name is not a name: it has no hold, claim or namesake."""
    workload = review.read(kind)
    if review.obj["metadata"].get("name"):
        return workload
    return replace(workload, name=workload.name[:LONGEST_PREFIX] + asks.UNFINISHED_NAME)


def admit(review: Review, workload: Runnable, grant: Grant) -> UUID:
    """The attachment id to stamp. An id in no ledger is safe too: the pass judges that pod afresh."""
    if attaching.can_go_together(workload, grant):
        # No quota or budget would refuse it here, and a pass checks a hundred such pods in one transaction.
        attaching.refuse_for_good(review.cluster, grant)
        return new_id()
    can_wait = workload.owner is not None
    # Another pod may have a claim that it names, and then it takes nothing more. Only a pass can tell.
    may_share = any(ask.is_shareable for ask in workload.device_asks)
    is_kept = not (may_share or workload.claim_holdup or review.is_dry_run)
    attach = partial(_attach, review, workload, is_kept=is_kept)
    try:
        return attach(grant, holders_too=not can_wait)
    except Refusal as refusal:
        if refusal.code not in attaching.PASSING:
            raise
        if may_share:
            return new_id()
        if can_wait:
            # A refusal would send the workload's controller into backoff.
            review.warnings.append(f"It waits: {refusal.message}")
            return new_id()
    # A pass may have first seen the previous workload just after we looked, so look once more.
    return attach(grants.resolve(review.cluster, workload, review.offers), holders_too=True)


def _attach(review: Review, workload: Runnable, grant: Grant, *, holders_too: bool, is_kept: bool) -> UUID:
    ended, has_namesake = _predecessors(review.cluster, workload, grant, holders_too=holders_too)
    if has_namesake:
        # The API server is about to answer AlreadyExists, and that is the answer its client expects.
        return new_id()
    with transaction.atomic():
        attachment_id = attaching.attach(review.cluster, workload, grant, ended=ended)
        transaction.set_rollback(not is_kept)
    return attachment_id


def _predecessors(
    cluster: Cluster, workload: Runnable, grant: Grant, *, holders_too: bool
) -> tuple[list[UUID], bool]:
    """Which workloads in its way have ended though no pass has seen it, and whether its name is still taken."""
    called = attaching.kind_of(workload), workload.namespace, workload.name
    namesakes = _seen(cluster, _called(*called)) if asks.is_named(workload) else []
    holders = [hold.next_attachment_id or hold.attachment_id for hold in grant.held] if holders_too else []
    holding = _seen(cluster, Attachment.objects.filter(pk__in=holders)) if any(holders) else []
    ended = []
    for earlier in dict.fromkeys([*namesakes, *holding]):
        is_namesake = earlier in namesakes
        try:
            live = _live(cluster, earlier)
        except (KubeError, Malformed):
            if is_namesake:
                return [], True
            continue
        if live and is_namesake:
            return [], True
        if live is None or live.uid != earlier.uid or live.finished:
            ended.append(earlier.pk)
    return ended, False


def _seen(cluster: Cluster, attachments: Iterable[Attachment]) -> list[Attachment]:
    # Filtered here: while its statistics lag behind a burst, PostgreSQL would scan all of the cluster's rows.
    return [
        found for found in attachments if found.cluster_id == cluster.pk and found.uid and not found.ended
    ]


@compiled
def _called(kind: str, namespace: str, name: str) -> QuerySet[Attachment]:
    return Attachment.objects.filter(kind=kind, namespace=namespace, name=name)


def _live(cluster: Cluster, attachment: Attachment) -> Runnable | None:
    resource, kind = (kube.PODS, Pod) if attachment.kind == names.POD else (kube.VMIS, Vmi)
    obj = connection.connect(cluster).find(resource, attachment.name, attachment.namespace)
    return read(kind, obj) if obj else None
