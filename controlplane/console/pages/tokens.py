from django.db.models import Q, QuerySet
from django.http import HttpRequest

from controlplane.console import fields
from controlplane.console.actions import Add, Delete, Values
from controlplane.console.columns import (
    BY_TENANT,
    TENANT,
    Column,
    by,
    by_case,
    itself,
    sortable,
    status_column,
)
from controlplane.console.page import Page
from controlplane.console.viewer import Viewer
from controlplane.console.widgets import badge
from tenants import tokens
from tenants.models import Role, Token


class Issue(Add[Token]):
    label = "Issue a token"
    asks = ("name", "role", "tenant", "read_only", "expires_at")
    for_members = True

    def effect(self) -> list[str]:
        return [
            "A tenant's token acts for that tenant, and a hoster's for the fleet. It is shown once.",
            "It has at most your rights, and is revoked when you lose your access. "
            "For one that outlasts you, a hoster runs: gpuplane token NAME",
        ]

    def fields(self) -> fields.Fields:
        found = super().fields()
        if not self.viewer.sees_fleet:
            del found["role"]
        return found

    def perform(self, values: Values) -> object:
        token, secret = tokens.issue(actor=self.actor, made_by=self.viewer.user, **values)
        return self.show("admin/token.html", token=token, secret=secret)


class Revoke(Delete[Token]):
    label, done = "Revoke", "Revoked."
    consequence = "Requests with it are refused from now on."
    in_bulk = for_members = True

    def perform(self, values: Values) -> None:
        tokens.revoke(self.row, actor=self.actor)


def status_of(token: Token) -> str:
    return badge("Expired" if token.is_expired else "Active")


class Tokens(Page[Token]):
    icon, heading = "key", "API tokens"
    about = "Only a hash of each token is stored."
    tenant_field = "tenant"
    related = ("tenant",)
    ordering = ("-id",)
    columns = (
        itself(),
        status_column(status_of),
        sortable("Role", "role"),
        TENANT,
        sortable("Read only", "read_only"),
        Column("Made by", "maker", key="maker"),
        sortable("Issued", "created_at"),
        sortable("Expires", "expires_at"),
        sortable("Last used", "last_used_at"),
    )
    filters = (
        by("role", "role", Role.choices),
        BY_TENANT,
        by("maker", "made_by", fleet_only=True),
        by_case("use", {"Used": ~Q(last_used_at=None), "Never used": Q(last_used_at=None)}),
    )
    search_fields = ("name", "tenant__name")
    verbs = (Issue, Revoke)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Token]:
        return tokens.seen_by(Viewer.of(request), super().get_queryset(request))
