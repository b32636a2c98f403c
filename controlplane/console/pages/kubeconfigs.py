from django.db.models import QuerySet
from django.http import HttpRequest

from clusters.managed import kubeconfigs
from clusters.models import Kubeconfig
from controlplane.console.actions import Delete, Values
from controlplane.console.columns import BY_TENANT, TENANT, Column, by, itself, sortable
from controlplane.console.outcomes import Outcome
from controlplane.console.page import Page
from controlplane.console.viewer import Viewer
from tenants import tokens


class Revoke(Delete[Kubeconfig]):
    label = "Revoke"
    consequence = "The cluster refuses it within seconds. What was started with it goes on."
    in_bulk = for_members = True

    def perform(self, values: Values) -> Outcome:
        kubeconfigs.revoke(self.row, actor=self.actor)
        return Outcome("Revoked. It ends as soon as the cluster has been told.")


class Kubeconfigs(Page[Kubeconfig]):
    icon = "ticket"
    about = "Those that were fetched and are still valid. Fetch one on the page of a managed namespace."
    tenant_field = "tenant"
    related = ("tenant", "namespace", "token")
    ordering = ("-id",)
    columns = (
        itself(order="id"),
        TENANT,
        Column("Namespace", "namespace", "namespace__name", key="namespace"),
        Column("Fetched by", "maker"),
        Column("With the token", "token"),
        sortable("Fetched", "created_at"),
        sortable("Expires", "expires_at"),
    )
    filters = (BY_TENANT, by("namespace", "namespace"))
    search_fields = ("namespace__name", "tenant__name")
    verbs = (Revoke,)

    def name_of(self, row: Kubeconfig) -> str:
        return row.namespace.name

    def get_queryset(self, request: HttpRequest) -> QuerySet[Kubeconfig]:
        return tokens.seen_by(Viewer.of(request), kubeconfigs.valid(super().get_queryset(request)))
