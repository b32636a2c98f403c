"""What the hoster has set, as the planner needs it."""

from dataclasses import dataclass, field
from datetime import timedelta
from uuid import UUID

from gpus.domain.node_health import FaultCondition
from gpus.domain.offers import Offers
from gpus.domain.reasons import SUSPENDED, Wait


@dataclass(frozen=True)
class HosterSettings:
    """What the hoster has set. A snapshot lasts only as long as these do."""

    cluster_id: UUID
    offers: Offers
    enforced: bool = True
    exempt: frozenset[str] = frozenset()
    default_tenant: UUID | None = None
    suspended: frozenset[UUID] = frozenset()
    # Tenants can change these two themselves, so that must not cost everyone a new snapshot.
    owners: dict[str, UUID] = field(default_factory=dict, compare=False)
    over_budget: frozenset[UUID] = field(default=frozenset(), compare=False)
    # Read only while there is a vGPU class.
    vgpu_entitled: frozenset[UUID] = frozenset()
    falls_back_when_full: bool = False
    unstarted_grace: timedelta = timedelta(minutes=10)
    attachment_grace: timedelta = timedelta(minutes=2)
    lost_grace: timedelta = timedelta(minutes=5)
    fault_conditions: tuple[FaultCondition, ...] = ()
    quiet_period: timedelta = timedelta(minutes=15)
    incidents_per_week: int = 3
    # Zero turns the making of room off.
    patience: timedelta = timedelta(minutes=10)
    clearing: timedelta = timedelta(minutes=2)
    spot_notice: timedelta = timedelta(seconds=30)
    # By tenant, for those that were given one.
    reasons_for_suspension: dict[UUID, str] = field(default_factory=dict)

    def tenant_of(self, namespace: str) -> UUID | None:
        return None if namespace in self.exempt else self.owners.get(namespace, self.default_tenant)

    def suspension_of(self, tenant_id: UUID) -> Wait:
        why = self.reasons_for_suspension.get(tenant_id)
        return SUSPENDED._replace(message=f"The tenant is suspended. {why}") if why else SUSPENDED
