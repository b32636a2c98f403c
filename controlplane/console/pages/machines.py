from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from controlplane.console import fields, widgets
from controlplane.console.actions import Action, Delete, Values
from controlplane.console.columns import Column, by, itself, names_of, sortable, status_column, why_column
from controlplane.console.outcomes import Outcome, deletion
from controlplane.console.page import Page
from controlplane.console.widgets import Panel, badge
from core.wording import counted, some
from gpus.inventory import maintenance
from gpus.models import GPUDevice
from workers.machines.lifecycle import actions
from workers.models import Machine, MachinePool
from workers.terms import PROVISIONING, STEPS, TEARDOWN, MachinePhase, Step


class Retry(Action[Machine]):
    verb, label = "retry", "Retry"
    in_bulk = True

    def is_offered(self) -> bool:
        return self.row.phase != MachinePhase.READY

    def effect(self) -> list[str]:
        how = "again, with a new deadline" if self.row.phase == MachinePhase.ERROR else "now, without a pause"
        return [f"It takes the step “{Step(self.row.step).label}” {how}."]

    def perform(self, values: Values) -> Outcome:
        actions.retry(self.row, actor=self.actor)
        return Outcome(under_way="Trying again.")


class DownloadKey(Action[Machine]):
    verb, label = "ssh-key", "Download SSH key"

    def is_offered(self) -> bool:
        return self.row.private_key is not None

    def effect(self) -> list[str]:
        return [
            "This private key opens the machine, and whatever tenants run on it. The download is an event."
        ]

    def perform(self, values: Values) -> HttpResponse:
        login = actions.download_key(self.row, actor=self.actor)
        headers = {"Content-Disposition": f'attachment; filename="{login.user}@{self.row.name}.pem"'}
        return HttpResponse(login.private_key, "application/x-pem-file", headers=headers)


class DeleteMachine(Delete[Machine]):
    def effect(self) -> list[str]:
        machine = self.row
        devices = maintenance.occupying(machine.pool.cluster_id).filter(node=machine.node).exclude(node="")
        names = [f"{device.tenant}/{device}" for device in devices.select_related("tenant")]
        return [
            "Drains its node, then deletes its instance, volumes and key. A pool of fixed size replaces it.",
            f"Its {counted(len(names), 'device')} must be released or moved first: {some(names, 20)}."
            if names
            else "It has no device.",
        ]

    def fields(self) -> fields.Fields:
        return {"force": fields.tick("Force", "Skip the drain. Devices on its node are Lost.")}

    def perform(self, values: Values) -> Outcome:
        actions.delete(self.row, actor=self.actor, **values)
        paid = ", and is paid for until the provider confirms that" if self.row.launched_at else ""
        return deletion(self.row, f"It is being deleted{paid}.")


def status_of(machine: Machine) -> str:
    return badge("Unhealthy" if machine.phase == MachinePhase.READY and machine.trouble else machine.phase)


def cost_so_far(machine: Machine) -> str:
    return "unknown" if machine.price_per_hour is None else f"{machine.cost(timezone.now()):,.2f} USD"


def progress(machine: Machine) -> list[tuple[str, str]]:
    """Each step of the way up, or of the way down, with how it stands."""
    reached = STEPS.index(Step(machine.step))
    now = {MachinePhase.ERROR.value: "failed", MachinePhase.READY.value: "done"}.get(machine.phase, "current")
    return [
        (step.label, "done" if STEPS.index(step) < reached else now if step == machine.step else "ahead")
        for step in (TEARDOWN if machine.is_leaving else (*PROVISIONING, Step.IN_SERVICE))
    ]


class Machines(Page[Machine]):
    icon = "machine"
    about = "The machines that pools have bought, from before the purchase until all of each is gone."
    related = ("pool__cluster",)
    ordering = ("-created_at",)
    columns = (
        itself(),
        status_column(status_of, "phase"),
        Column("Pool", "pool", "pool__name", key="pool"),
        why_column(lambda machine: widgets.remark(machine.trouble or machine.message)),
        sortable("Address", "ip_address"),
        sortable("Created", "created_at"),
    )
    details = (
        Column("Node", "node"),
        Column("Instance id", lambda machine: widgets.code(machine.external_id)),
        Column("Volume ids", "volume_ids"),
        Column("Hourly price", lambda machine: widgets.price(machine.price_per_hour, "USD")),
        Column("Cost so far", cost_so_far),
        Column("Deadline", "deadline"),
        Column("Idle since", "idle_since"),
    )
    filters = (by("phase", "phase", MachinePhase.values), by("pool", "pool__name", names_of(MachinePool)))
    search_fields = ("name", "node", "external_id", "ip_address")
    verbs = (Retry, DownloadKey, DeleteMachine)

    def is_in_progress(self, row: Machine) -> bool:
        return bool(row.trouble) or row.phase not in (MachinePhase.READY, MachinePhase.ERROR)

    def notices(self, request: HttpRequest, row: Machine) -> list[str]:
        if row.phase == MachinePhase.READY and row.trouble:
            return [widgets.notice("It can't take work.", row.trouble, "bad")]
        tone = "bad" if row.phase == MachinePhase.ERROR else "info"
        return (
            [widgets.notice("", row.message, tone)] if row.message and row.phase != MachinePhase.READY else []
        )

    def panels(self, request: HttpRequest, row: Machine) -> list[Panel | None]:
        devices = (
            self.panel(request, GPUDevice, cluster=row.pool.cluster, node=row.node) if row.node else None
        )
        return [Panel("Progress", widgets.part("steps", steps=progress(row))), devices]
