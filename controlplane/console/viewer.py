"""Who is looking at a page, and what they may see of it."""

from dataclasses import dataclass
from typing import TypeVar
from uuid import UUID

from django.contrib.auth.models import User
from django.db.models import Model, QuerySet
from django.http import HttpRequest

from tenants.models import Membership, Tenant

Row = TypeVar("Row", bound=Model)


@dataclass
class Viewer:
    user: User
    # Empty for the hoster's own staff, who see every tenant and the fleet.
    tenant_ids: list[UUID]

    @classmethod
    def of(cls, request: HttpRequest) -> "Viewer":
        if "viewer" not in vars(request):
            user = request.user
            assert isinstance(user, User)
            own = Membership.objects.filter(user=user).values_list("tenant", flat=True)
            vars(request)["viewer"] = cls(user, [] if user.is_superuser else list(own))
        return vars(request)["viewer"]

    @property
    def sees_fleet(self) -> bool:
        return not self.tenant_ids

    @property
    def actor(self) -> str:
        return f"user {self.user.username}"

    @property
    def tenants(self) -> QuerySet[Tenant]:
        return self.own(Tenant.objects.all(), "pk")

    def own(self, rows: QuerySet[Row], tenant_field: str | None) -> QuerySet[Row]:
        if self.sees_fleet:
            return rows
        return rows.filter(**{f"{tenant_field}__in": self.tenant_ids}) if tenant_field else rows.none()

    def has(self, verb: str, model: type[Model]) -> bool:
        meta = model._meta
        if meta.app_label in ("auth", "axes"):
            # Whoever can edit a user or a group can give themselves anything.
            return self.user.is_superuser
        return self.user.has_perm(f"{meta.app_label}.{verb}_{meta.model_name}")
