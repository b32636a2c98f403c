"""Who is asking, and what they may see and do. The console and the API both ask this."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, TypeVar
from uuid import UUID

from django.apps import apps
from django.contrib.auth.models import User
from django.db.models import Model, QuerySet

from tenants import roles
from tenants.models import Tenant, Token

Row = TypeVar("Row", bound=Model)

# How an event's actor starts when it is a person.
USER_PREFIX = "user "
# What a tenant reads in place of the name of one of the hoster's staff.
THE_HOSTER = "your hoster"


@dataclass(frozen=True)
class Reach:
    """Whose objects someone sees. By default, nobody's."""

    whole_fleet: bool = False
    tenant_ids: tuple[UUID, ...] = ()
    # A person's role in each of their tenants.
    roles: Mapping[UUID, str] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, user: User) -> "Reach":
        """Always read from the database, since the row in hand may have cached its relations."""
        if not (user.is_active and user.is_staff):
            # Django's `is_staff` only says that the user may log in to the console.
            return cls()
        if user.is_superuser:
            return cls(whole_fleet=True)
        rows = User.objects.filter(pk=user.pk).order_by("memberships__id")
        stored = list(rows.values_list("staff", "memberships__tenant", "memberships__role"))
        if held := {tenant_id: role for _, tenant_id, role in stored if tenant_id}:
            return cls(tenant_ids=tuple(held), roles=held)
        return cls(whole_fleet=any(staff for staff, _, _ in stored))

    def within(self, tenant_id: UUID) -> "Reach":
        """Staff keep the whole fleet."""
        return replace(self, tenant_ids=(tenant_id,) if tenant_id in self.tenant_ids else ())

    def covers(self, tenant_id: UUID | None) -> bool:
        """None stands for the fleet."""
        return self.whole_fleet or tenant_id in self.tenant_ids


@dataclass(frozen=True)
class Caller:
    """A person, a token, or with neither, a command on the server. `actor` is how events name them."""

    actor: str
    # The tenant of a tenant's token. For a person, ask `sees_fleet` and `tenant_ids`.
    tenant: Tenant | None = None
    token: Token | None = None
    # The person in the console, or the one who made the token.
    user: User | None = None
    # Limits a person to one of their tenants.
    acting_in: UUID | None = None

    @classmethod
    def with_token(cls, token: Token) -> "Caller":
        return cls(f"{token.role} token {token.name}", token.tenant, token, token.made_by)

    @classmethod
    def in_tenant(cls, user: User, tenant_id: UUID) -> Self:
        """The person with the rights that they have in that tenant now, which may be none."""
        return cls(f"{USER_PREFIX}{user.username}", user=user, acting_in=tenant_id).afresh()

    def afresh(self) -> Self:
        """A caller and its user each remember the rights that they once had. This one reads them again."""
        if self.user is None:
            return self
        return replace(self, user=User.objects.filter(pk=self.user.pk).first() or User(is_active=False))

    @cached_property
    def users_reach(self) -> Reach:
        """All that the person reaches, whichever tenant or token they act through."""
        return Reach.of(self.user) if self.user else Reach()

    @cached_property
    def reach(self) -> Reach:
        if self.tenant:
            return Reach(tenant_ids=(self.tenant.pk,))
        if self.token or not self.user:
            # A hoster's token that reaches further than its maker has been refused by `tokens.authenticate`.
            return Reach(whole_fleet=True)
        return self.users_reach.within(self.acting_in) if self.acting_in else self.users_reach

    @property
    def sees_fleet(self) -> bool:
        return self.reach.whole_fleet

    @property
    def tenant_ids(self) -> tuple[UUID, ...]:
        """Empty for those who see the fleet, and for those who see nothing."""
        return self.reach.tenant_ids

    @property
    def has_access(self) -> bool:
        return self.sees_fleet or bool(self.tenant_ids)

    @property
    def tenants(self) -> QuerySet[Tenant]:
        return self.own(Tenant.objects.all(), "pk")

    def own(self, rows: QuerySet[Row], tenant_field: str | None) -> QuerySet[Row]:
        """`tenant_field` leads from a row to its tenant. Rows without one are the fleet's."""
        if self.sees_fleet:
            return rows
        return rows.filter(**{f"{tenant_field}__in": self.tenant_ids}) if tenant_field else rows.none()

    def has(self, verb: str, model: type[Model]) -> bool:
        """A member's role says so, and for staff their groups. A token that no person made has only its own limits."""
        meta = model._meta
        if meta.app_label in ("auth", "axes"):
            # Whoever can edit a user or a group can give themselves anything.
            return self.user is not None and self.user.is_superuser
        permission = f"{meta.app_label}.{verb}_{meta.model_name}"
        is_about_members = meta.label_lower == roles.MEMBERS
        if self.user is None or self.users_reach.whole_fleet:
            # Otherwise any holder of a tenant's token could make themselves its owner.
            if is_about_members and verb != "view" and not self.sees_fleet:
                return False
            return self.user is None or self.user.has_perm(permission)
        held = [self.users_reach.roles.get(tenant_id) for tenant_id in self.tenant_ids]
        if not held or None in held:
            return False
        return all(
            verb in roles.verbs(role, meta.label_lower)
            if role
            # The operator group's rights over members are meant for staff.
            else not is_about_members and self.user.has_perm(permission)
            for role in held
        )

    def may(self, verb: str, model: type[Model], tenant_id: UUID | None) -> bool:
        """As `has`, for the objects of that tenant. None stands for the fleet."""
        return self.reach.covers(tenant_id) and self.has(verb, model)

    def has_all_of(self, role: str) -> bool:
        """Nobody may hand out a right that they lack."""
        models = apps.get_models()
        return all(
            self.has(verb, model) for model in models for verb in roles.verbs(role, model._meta.label_lower)
        )
