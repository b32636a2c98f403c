from django.db.models import Q, QuerySet
from django.http import HttpRequest

from controlplane.console import fields, widgets
from controlplane.console.actions import Action, Values
from controlplane.console.columns import (
    BY_CLUSTER,
    BY_TENANT,
    CLUSTER,
    TENANT,
    Column,
    by,
    itself,
    sortable,
    status_column,
    why_column,
)
from controlplane.console.outcomes import Outcome
from controlplane.console.page import Page
from controlplane.console.tenant_actions import reason_field
from controlplane.console.widgets import Panel, badge
from gpus.allocation import queue, recall
from gpus.domain.phases import WorkloadPhase
from gpus.domain.reasons import Reason
from gpus.models import GPUDevice, Reservation, Workload


def status_of(workload: Workload) -> str:
    return widgets.together([badge(workload.phase), workload.spot and badge("Spot")])


def _devices_of(workload: Workload) -> QuerySet[GPUDevice]:
    """A shared hold stands in for the device that the workload has inside it."""
    return GPUDevice.objects.filter(tenant=workload.tenant_id, name__in=workload.devices)


def _hold_of(workload: Workload) -> GPUDevice | None:
    return _devices_of(workload).exclude(for_namespace="").first()


def _reservation_of(workload: Workload) -> Reservation | None:
    return Reservation.objects.filter(devices__in=_devices_of(workload)).first()


def _place_of(workload: Workload) -> int | None:
    return min(filter(None, map(queue.Places().of, _devices_of(workload))), default=None)


def _in_group(key: str) -> Q:
    namespace, _, name = key.partition("/")
    return Q(namespace=namespace, group=name) & ~Q(group="")


class Stop(Action[Workload]):
    verb, label = "stop", "Stop"
    is_dangerous = True

    def is_offered(self) -> bool:
        return bool(self.row.instance_uid) and self.row.reason != Reason.RECALLED

    def fields(self) -> fields.Fields:
        return {"reason": reason_field("Its tenant reads this.")}

    def effect(self) -> list[str]:
        return [
            "Its pod is deleted, whatever a disruption budget says, and a long grace is cut short. "
            "Its volumes and holds stay.",
            recall.what_follows(self.row),
        ]

    def stakes(self) -> object:
        """A successor of the same name is another workload."""
        return [self.row.instance_uid, *self.preview]

    def perform(self, values: Values) -> Outcome:
        recall.stop_workload(self.row, actor=self.actor, reason=values["reason"])
        return Outcome(under_way="It is being stopped.")


class Workloads(Page[Workload]):
    icon = "workload"
    about = "Each pod and VM that asks for GPUs, and why it waits if it does."
    tenant_field = "tenant"
    related = ("tenant", "cluster")
    ordering = ("namespace", "name")
    columns = (
        itself(),
        status_column(status_of, "phase"),
        sortable("Kind", "kind"),
        TENANT,
        Column("Group", "group", "group", key="group", optional=True),
        Column("Devices", lambda workload: widgets.remark(", ".join(workload.devices))),
        why_column(lambda workload: widgets.remark(workload.message), "reason"),
        sortable("Changed", "changed_at"),
    )
    details = (
        CLUSTER,
        Column("Inside", _hold_of, optional=True),
        Column("Reservation", _reservation_of, optional=True),
        Column("Place in the queue", _place_of, optional=True),
        Column("UID", lambda workload: widgets.code(workload.uid)),
    )
    filters = (
        by("phase", "phase", WorkloadPhase),
        by("kind", "kind", ["Pod", "VirtualMachine", "VirtualMachineInstance"]),
        *(BY_TENANT, BY_CLUSTER),
        by("group", _in_group),
    )
    search_fields = ("name", "namespace", "kind", "tenant__name", "reason", "group")
    verbs = (Stop,)

    def is_in_progress(self, row: Workload) -> bool:
        return row.phase in (WorkloadPhase.WAITING, WorkloadPhase.STARTING, WorkloadPhase.STOPPING)

    def notices(self, request: HttpRequest, row: Workload) -> list[str]:
        return [widgets.notice(f"{row.reason}.", row.message)] if row.reason else []

    def panels(self, request: HttpRequest, row: Workload) -> list[Panel | None]:
        return [self._devices(request, row), self._group(request, row)]

    def _group(self, request: HttpRequest, row: Workload) -> Panel | None:
        key = f"{row.namespace}/{row.group}"
        members = (
            self.panel(request, Workload, ["tenant"], cluster=row.cluster, group=key) if row.group else None
        )
        return members and Panel("Its group", members.body, members.links)

    def _devices(self, request: HttpRequest, row: Workload) -> Panel | None:
        page = self.admin_site.page_for(GPUDevice)
        if not page.has_view_permission(request):
            return None
        own = page.get_queryset(request).filter(tenant=row.tenant_id, name__in=row.devices)
        return Panel(page.title, page.table(request, list(own), ["tenant"]))
