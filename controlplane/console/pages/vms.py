from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils import timezone

from controlplane.console import attention, vm_actions, vm_quotes, widgets
from controlplane.console.columns import (
    BY_CLASS,
    BY_CLUSTER,
    BY_TENANT,
    CLUSTER,
    GPU_CLASS,
    TENANT,
    Column,
    by,
    itself,
    sortable,
    status_column,
    why_column,
)
from controlplane.console.page import Page
from controlplane.console.vm_quotes import hourly
from controlplane.console.widgets import Panel
from gpus.models import GPUDevice
from workers.models import VM
from workers.terms import VMPhase
from workers.vms import holds, quotes, timeline

STEPS = {
    VMPhase.PROVISIONING: "Disk",
    VMPhase.WAITING: "GPUs",
    VMPhase.STARTING: "Boot",
    VMPhase.RUNNING: "Running",
}
TONES = {VMPhase.ERROR: "bad", VMPhase.WAITING: "warn", VMPhase.STOPPED: "warn", VMPhase.RUNNING: "warn"}


def status_of(vm: VM) -> str:
    return widgets.badge(vm.phase)


def _progress(vm: VM) -> str:
    """GPUs may be waited for before the disk is made."""
    reached = list(STEPS).index(VMPhase(vm.phase))
    done = [phase for phase in list(STEPS)[:reached] if phase != VMPhase.PROVISIONING or vm.is_imported]
    states = dict.fromkeys(done, "done") | {vm.phase: "current"}
    return widgets.part("steps", steps=[(name, states.get(phase, "")) for phase, name in STEPS.items()])


class VMs(Page[VM]):
    icon = "machine"
    about = "GPU machines to log in to with SSH. A stopped one keeps its disk, and by default its GPUs."
    tenant_field = "tenant"
    related = ("tenant", "cluster", "namespace", "gpu_class", "image")
    ordering = ("name",)
    columns = (
        itself(),
        status_column(status_of, "phase"),
        *(TENANT, GPU_CLASS),
        sortable("GPUs", "count"),
        Column("SSH", lambda vm: widgets.code(vm.ssh_command), list_only=True, key="ssh"),
        why_column(lambda vm: widgets.remark(vm.message), "reason"),
    )
    details = (
        Column("Size", vm_quotes.size_of),
        Column("Terms", lambda vm: vm_quotes.TERMS[vm_quotes.terms_of(vm)][0]),
        Column("While it runs", lambda vm: hourly(quotes.running_cost(vm))),
        Column("While it is stopped", lambda vm: hourly(quotes.stopped_cost(vm))),
        Column("Image", "image"),
        Column("Disk", lambda vm: f"{vm.disk_gib} GiB"),
        Column("SSH keys", lambda vm: ", ".join(sorted(vm.public_keys))),
        Column("User data", lambda vm: vm.user_data and "Given, and not shown", optional=True),
        CLUSTER,
        Column("Namespace", "namespace"),
        Column("Created", "created_at"),
    )
    filters = (
        by("phase", "phase", VMPhase.values),
        BY_TENANT,
        BY_CLASS,
        BY_CLUSTER,
        by("image", "image__name"),
    )
    search_fields = ("name", "tenant__name", "ssh_host")
    verbs = (
        *(vm_actions.Create, vm_actions.Start, vm_actions.Stop, vm_actions.Restart),
        *(vm_actions.Resize, vm_actions.KeepGPUs, vm_actions.DeleteVM),
    )

    def is_in_progress(self, row: VM) -> bool:
        return bool(row.reason) or row.phase not in (VMPhase.RUNNING, VMPhase.STOPPED)

    def notices(self, request: HttpRequest, row: VM) -> list[str]:
        said = []
        if row.phase in STEPS and row.phase != VMPhase.RUNNING and row.should_run:
            said.append(_progress(row))
        if row.reason:
            said.append(widgets.notice(f"{row.reason}.", row.message, TONES.get(VMPhase(row.phase), "info")))
        if row.disk_lost_at and timezone.now() - row.disk_lost_at < attention.DISK_LOSS_SHOWN_FOR:
            said.append(widgets.notice(f"{widgets.stamp(row.disk_lost_at)} UTC:", timeline.DISK_LOST, "bad"))
        if row.ssh_command and not row.deleted_at:
            title = "Log in" if row.phase == VMPhase.RUNNING else "Log in, once it runs"
            said.append(widgets.part("command", title=title, command=row.ssh_command))
        return said

    def panels(self, request: HttpRequest, row: VM) -> list[Panel | None]:
        page = self.admin_site.page_for(GPUDevice)
        if not page.has_view_permission(request):
            return []
        held = holds.among(row, GPUDevice.objects.filter(cluster=row.cluster_id, for_vm=row.key))
        ids = [device.pk for device in (*held, *holds.on_demand(row))]
        own: QuerySet[GPUDevice] = page.get_queryset(request).filter(pk__in=ids)
        return [Panel("Its GPUs", page.table(request, list(own), ["tenant"]))]
