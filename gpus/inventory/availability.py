"""What a tenant could have of a class now, going by the last pass."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from uuid import UUID

from clusters.models import Cluster
from gpus.allocation import budget_checks, entitlement, quotas
from gpus.domain.reasons import NOT_ENFORCED, Condition, Reason, Wait
from gpus.domain.wording import gpus
from gpus.models import ClassStatus, GPUClass, Price
from gpus.planner.placing.misfits import wait_for
from gpus.planner.state.rooms import Rule
from tenants import family
from tenants.models import Tenant

_BLOCKING = (Condition.RESOURCE_NAME_CONFLICT, Condition.RESOURCE_NAME_NOT_PERMITTED)


def unusable(status: ClassStatus) -> Wait | None:
    """Why nothing of this class is placed in this cluster, however much is free."""
    if not status.cluster.is_enforced:
        return NOT_ENFORCED
    found = (Wait(Reason(c["type"]), c["message"]) for c in status.conditions if c["type"] in _BLOCKING)
    return next(found, None)


def troubles(statuses: Sequence[ClassStatus]) -> Iterator[tuple[ClassStatus, dict[str, str]]]:
    """The conditions that a hoster should act on. `statuses` has all clusters' rows of each of its classes.

    A class that is offered everywhere, and has its nodes in another cluster, isn't missing from this one.
    """
    with_nodes = {status.gpu_class_id for status in statuses if _has_nodes(status)}
    for status in statuses:
        lives_elsewhere = (
            status.gpu_class.cluster_ids is None
            and status.gpu_class_id in with_nodes
            and not _has_nodes(status)
        )
        for condition in status.conditions:
            if not (lives_elsewhere and condition["type"] != Condition.LOST_CAPACITY):
                yield status, condition


def _has_nodes(status: ClassStatus) -> bool:
    is_ruled_out = status.exclusions.keys() - {Rule.NOT_SERVING.value}
    # A class that conflicts is counted on no node, though it may have some.
    conflicts = any(c["type"] == Condition.RESOURCE_NAME_CONFLICT for c in status.conditions)
    return bool(status.allocatable or is_ruled_out or conflicts)


def outlook(cluster: Cluster, gpu_class: GPUClass, count: int) -> Wait | None:
    """Why a hold of this size would wait, going by the last pass. None means that it would be placed."""
    status = ClassStatus.objects.filter(cluster=cluster, gpu_class=gpu_class).first()
    status = status or ClassStatus(gpu_class=gpu_class)
    status.cluster = cluster
    if (wait := unusable(status)) or count <= status.largest_hold:
        return wait
    obstacles = (obstacle for most, *obstacle in status.hold_obstacles if count <= most)
    rule, *lacking = next(obstacles, [Rule.NOT_SERVING.name])
    return wait_for(Rule[rule], gpus(count, gpu_class), lacking=lacking)


@dataclass(frozen=True)
class TenantTerms:
    """One tenant's side of the catalogue, read once for any number of classes."""

    lineage: list[Tenant]
    standings: Iterable[quotas.Standing]
    prices: dict[UUID, Price]
    is_over_budget: bool = False

    @classmethod
    def of(cls, tenant: Tenant) -> "TenantTerms":
        lineage = family.lineage(tenant.pk)
        prices = {price.gpu_class_id: price for price in tenant.prices.all()}
        standings = quotas.standings(quotas.applying_to(lineage))
        return cls(lineage, standings, prices, bool(budget_checks.refusal(lineage)))

    def headroom(self, gpu_class: GPUClass) -> int | None:
        """How many more the tenant may have. None means no cap."""
        if self.is_over_budget or not entitlement.is_entitled(self.lineage, gpu_class.offer):
            return 0
        return quotas.headroom(self.standings, gpu_class.pk)


def can_start(
    gpu_class: GPUClass, status: ClassStatus, terms: TenantTerms | None, *, spot: bool = False
) -> int:
    if gpu_class.deleted_at or unusable(status) or not gpu_class.offer.is_offered_in(status.cluster_id):
        return 0
    headroom = terms.headroom(gpu_class) if terms else None
    startable = status.spot_startable if spot else status.startable
    return startable if headroom is None else min(startable, headroom)
