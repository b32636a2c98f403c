"""Which tenant each namespace belongs to."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.utils.http import content_disposition_header

from clusters import namespaces
from clusters.managed import kubeconfigs
from clusters.models import Cluster, Kubeconfig, Namespace
from controlplane.console import fields, widgets
from controlplane.console.actions import Action, Add, Delete, Values
from controlplane.console.columns import (
    BY_CLUSTER,
    BY_TENANT,
    CLUSTER,
    TENANT,
    itself,
    sortable,
    status_column,
)
from controlplane.console.outcomes import Outcome
from controlplane.console.page import Page
from controlplane.console.widgets import Panel
from core.wording import some
from gpus.allocation import stranded_holds
from gpus.domain.reasons import NOT_ENFORCED

HOUR = 3600


def confirm_handover(action: Action[Any], cluster: Cluster, name: str) -> None:
    """What would be refused is refused first, so that nobody agrees in vain."""
    namespaces.refuse_unassignable(cluster, name, managed=True)
    if not cluster.namespaces.filter(name=name).exists() and (
        said := namespaces.handover_warning(cluster, name)
    ):
        action.confirm(said)


class Assign(Add[Namespace]):
    label, done = "Assign a namespace", "Assigned."
    asks = ("tenant", "cluster", "name", "managed")

    def effect(self) -> list[str]:
        return [
            "GPU pods and VMs there count as the tenant's. In enforce mode it is created if it is missing."
        ]

    def perform(self, values: Values) -> Namespace:
        if values["managed"]:
            confirm_handover(self, values["cluster"], values["name"])
        return namespaces.assign(actor=self.actor, **values)


class Manage(Action[Namespace]):
    verb, label = "manage", "Manage or not"
    asks = ("managed",)

    @property
    def button(self) -> str:
        return "Save"

    def effect(self) -> list[str]:
        return [
            "A managed namespace refuses new privileged pods, and connections from other tenants' namespaces.",
            "Its tenant can fetch a kubeconfig, which reaches all that is in it already.",
            "Ending that ends its kubeconfigs, and takes gpuplane's policies away. Its Pod Security level stays.",
        ]

    def perform(self, values: Values) -> Outcome:
        namespaces.update(self.row, values, actor=self.actor)
        return Outcome("Saved.", "The cluster follows within seconds, if it can be reached.")


class FetchKubeconfig(Action[Namespace]):
    verb, label = "kubeconfig", "Download a kubeconfig"

    def is_permitted(self) -> bool:
        return self.viewer.has("add", Kubeconfig)

    def is_offered(self) -> bool:
        return self.row.managed

    def effect(self) -> list[str]:
        return [
            f"It runs workloads in {self.row}, and nothing outside. Keep the file safe: it isn't stored.",
            "It ends sooner if it is revoked, or if you lose your access.",
        ]

    def fields(self) -> fields.Fields:
        usual, most = (seconds // HOUR for seconds in (kubeconfigs.USUAL_SECONDS, kubeconfigs.MOST_SECONDS))
        return {
            "hours": forms.IntegerField(label="Valid for (hours)", min_value=1, max_value=most, initial=usual)
        }

    def perform(self, values: Values) -> HttpResponse:
        _, text = kubeconfigs.issue(self.row, by=self.viewer, seconds=values["hours"] * HOUR)
        headers = {"Content-Disposition": content_disposition_header(True, f"{self.row}.kubeconfig")}
        return HttpResponse(text, "application/yaml", headers=headers)


class Unassign(Delete[Namespace]):
    label, done = "Unassign", "Unassigned."
    consequence = (
        "It stays, with all that is in it. New GPU pods there go to the default tenant, or are refused."
    )

    def effect(self) -> list[str]:
        stranded = [device.name for device in stranded_holds.if_unassigned(self.row)]
        said = (
            f"These holds of {self.row.tenant} stay billed, and nothing can use them: {some(stranded, 20)}."
        )
        ending = ["Its kubeconfigs end."] * self.row.managed
        return [*self.obstacle(), self.consequence, *ending, *[said] * bool(stranded)]

    def perform(self, values: Values) -> None:
        self.warn(stranded_holds.unassign(self.row, actor=self.actor))


def status_of(namespace: Namespace) -> str:
    return widgets.badge("Pending" if namespace.holdup else "Ready")


class Namespaces(Page[Namespace]):
    icon = "folder"
    about = "Which tenant each Kubernetes namespace belongs to."
    tenant_field = "tenant"
    related = ("tenant", "cluster")
    ordering = ("name",)
    columns = (
        itself(),
        status_column(status_of, "exists"),
        TENANT,
        CLUSTER,
        sortable("Managed", "managed"),
        sortable("Assigned", "created_at"),
    )
    filters = (BY_TENANT, BY_CLUSTER)
    search_fields = ("name", "tenant__name")
    verbs = (Assign, FetchKubeconfig, Manage, Unassign)

    def is_in_progress(self, row: Namespace) -> bool:
        return row.holdup == Namespace.QUEUED

    def notices(self, request: HttpRequest, row: Namespace) -> list[str]:
        said = row.message or (
            "It is about to be set up." if row.cluster.is_enforced else NOT_ENFORCED.message
        )
        return [widgets.notice(f"{row.holdup}.", said)] if row.holdup else []

    def panels(self, request: HttpRequest, row: Namespace) -> list[Panel | None]:
        return [self.panel(request, Kubeconfig, ["tenant"], namespace=row.pk) if row.managed else None]
