"""Who is looking at a page, and what they may see of it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from django.contrib.auth.models import User
from django.db.models import Model, Q, QuerySet
from django.http import HttpRequest

from clusters.models import Cluster, Namespace
from controlplane.console import widgets
from gpus.models import GPUClass, GPUDevice, Reservation, Workload
from tenants import events, family
from tenants.callers import USER_PREFIX, Caller, Row
from tenants.models import Event, Tenant

__all__ = ["Row", "Viewer"]


@dataclass(frozen=True)
class Viewer(Caller):
    user: User = field(kw_only=True)

    @classmethod
    def of(cls, request: HttpRequest) -> "Viewer":
        if "viewer" not in vars(request):
            user = request.user
            assert isinstance(user, User)
            vars(request)["viewer"] = cls(f"{USER_PREFIX}{user.username}", user=user)
        return vars(request)["viewer"]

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
        return [
            widgets.notice(
                f"{tenant} is suspended{'' if tenant.suspended else ', along with a parent tenant'}.",
                "New orders and starts are refused. Running work goes on, and is billed. Ask your hoster why.",
            )
            for tenant in Tenant.objects.filter(pk__in=suspended)
        ]

    def _clusters_in_use(self) -> Q:
        used = Q(default_tenant__in=self.tenant_ids) | Q(pk__in=self.tenants.values("default_cluster"))
        for model in (Namespace, GPUDevice, Reservation, Workload):
            used |= Q(pk__in=model.objects.filter(tenant__in=self.tenant_ids).values("cluster"))
        return used
