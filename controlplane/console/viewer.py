"""Who is looking at a page, and what they may see of it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from uuid import UUID

from django.contrib.auth.models import User
from django.db.models import Model, Q, QuerySet
from django.http import HttpRequest

from clusters.models import Cluster, Namespace
from controlplane.console import widgets
from gpus.models import GPUClass, GPUDevice, Reservation, Workload
from tenants import events, family, terminations
from tenants.callers import USER_PREFIX, Caller, Reach, Row
from tenants.models import Event, Member, Tenant

__all__ = ["Row", "Viewer", "is_refresh"]

CURRENT_TENANT = "tenant"


@dataclass(frozen=True)
class Viewer(Caller):
    user: User = field(kw_only=True)

    @classmethod
    def of(cls, request: HttpRequest) -> "Viewer":
        if "viewer" not in vars(request):
            chosen = getattr(request, "session", {}).get(CURRENT_TENANT)
            cls.act_in(request, UUID(chosen) if chosen else None)
        return vars(request)["viewer"]

    @classmethod
    def act_in(cls, request: HttpRequest, tenant_id: UUID | None) -> None:
        """For the rest of this request."""
        user = request.user
        assert isinstance(user, User)
        vars(request)["viewer"] = cls(f"{USER_PREFIX}{user.username}", user=user, acting_in=tenant_id)

    @classmethod
    def switch(cls, request: HttpRequest, tenant_id: UUID) -> None:
        """For the rest of the session."""
        request.session[CURRENT_TENANT] = str(tenant_id)
        cls.act_in(request, tenant_id)

    @cached_property
    def reach(self) -> Reach:
        """A member is in one tenant at a time: the one that they chose if it is still theirs, or else their first."""
        whole = self.users_reach
        if not whole.tenant_ids:
            return whole
        return whole.within(self.acting_in if self.acting_in in whole.tenant_ids else whole.tenant_ids[0])

    @cached_property
    def memberships(self) -> list[Member]:
        """None for staff."""
        rows = Member.objects.filter(user=self.user, tenant__in=self.users_reach.tenant_ids)
        return list(rows.select_related("tenant", "user").order_by("tenant__name"))

    @property
    def membership(self) -> Member | None:
        """The one in the current tenant."""
        return next((each for each in self.memberships if each.tenant_id in self.tenant_ids), None)

    def may_name(self, rows: QuerySet[Row]) -> QuerySet[Row]:
        """Those of the rows that a menu or a form may offer to this viewer."""
        if self.sees_fleet:
            return rows
        model: type[Model] = rows.model
        if model is Tenant:
            return self.own(rows, "pk")
        if model is Cluster:
            return rows.filter(self._clusters_in_use())
        if model is GPUClass:
            return rows.filter(pk__in=GPUClass.objects.known_to(self.tenant_ids))
        return self.own(rows, "tenant" if hasattr(model, "tenant") else None)

    def of_known_classes(self, rows: QuerySet[Row]) -> QuerySet[Row]:
        """Without the quotas or prices of a class that is hidden from the viewer."""
        return rows if self.sees_fleet else GPUClass.objects.narrow(rows, self.tenant_ids)

    def events(self, rows: QuerySet[Event]) -> QuerySet[Event]:
        """Those that the viewer may see, each with a `shown_actor`."""
        return events.seen_by(self, self.own(rows, "tenant"))

    @cached_property
    def notices(self) -> list[Any]:
        """What every page tells this viewer."""
        suspended = family.suspended_ids().intersection(self.tenant_ids) if self.tenant_ids else ()
        return [_suspension_notice(tenant) for tenant in Tenant.objects.filter(pk__in=suspended)]

    def _clusters_in_use(self) -> Q:
        used = Q(default_tenant__in=self.tenant_ids) | Q(pk__in=self.tenants.values("default_cluster"))
        for model in (Namespace, GPUDevice, Reservation, Workload):
            used |= Q(pk__in=model.objects.filter(tenant__in=self.tenant_ids).values("cluster"))
        return used


def is_refresh(request: HttpRequest) -> bool:
    """Whether a page that is open asks for itself again."""
    return "X-Refresh" in request.headers


def _suspension_notice(tenant: Tenant) -> Any:
    why = family.why_suspended(tenant)
    if termination := terminations.covering(family.lineage(tenant.pk)):
        state = "terminated" if termination.ended_at else "being terminated"
        along = "" if termination.tenant_id == tenant.pk else ", along with a parent tenant"
        said = f"New orders and starts are refused. {terminations.message_for(termination, tenant)} {why}"
        return widgets.notice(f"{tenant} is {state}{along}.", said, "bad")
    return widgets.notice(
        f"{tenant} is suspended{'' if tenant.suspended else ', along with a parent tenant'}.",
        f"New orders and starts are refused. Running work goes on, and is billed. {why}",
    )
