from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest

from controlplane.console import widgets
from controlplane.console.actions import Add, Delete, Edit, Values
from controlplane.console.columns import Column, by_case, itself, sortable
from controlplane.console.page import Page
from controlplane.console.widgets import Panel
from workers.models import VM, VMImage
from workers.vms import images

CHANGEABLE = ("url", "user", "min_disk_gib", "max_disk_gib")


class AddImage(Add[VMImage]):
    label = "Add an image"
    asks = ("name", *CHANGEABLE)

    def effect(self) -> list[str]:
        return ["It must have cloud-init. Every tenant can use it, and read its URL."]

    def perform(self, values: Values) -> VMImage:
        return images.create(**values, actor=self.actor)


class EditImage(Edit[VMImage]):
    asks = CHANGEABLE

    def effect(self) -> list[str]:
        return [
            "A new URL or user reaches new VMs, and those whose import hasn't finished. No finished disk changes."
        ]

    def perform(self, values: Values) -> VMImage:
        return images.update(self.row, values, actor=self.actor)


class DeleteImage(Delete[VMImage]):
    def effect(self) -> list[str]:
        return [*self.obstacle(), "No new VM can be made from it."]


class VMImages(Page[VMImage]):
    icon = "stack"
    about = "The disk images that tenants make VMs from."
    ordering = ("name",)
    columns = (
        itself(),
        Column("URL", lambda image: widgets.remark(image.url), "url"),
        sortable("User", "user"),
        Column("Disk", lambda image: f"{image.min_disk_gib} to {image.max_disk_gib} GiB", "min_disk_gib"),
        sortable("VMs", "vm_count"),
    )
    filters = (by_case("use", {"In use": Q(vm_count__gt=0), "Unused": Q(vm_count=0)}),)
    search_fields = ("name", "url")
    verbs = (AddImage, EditImage, DeleteImage)

    def get_queryset(self, request: HttpRequest) -> QuerySet[VMImage]:
        return super().get_queryset(request).annotate(vm_count=Count("vms"))

    def panels(self, request: HttpRequest, row: VMImage) -> list[Panel | None]:
        return [self.panel(request, VM, image=row)]
