"""Creating a VM, and what can be done to one."""

from typing import Any

from django import forms
from django.http import HttpResponse, HttpResponseBase

from clusters.models import Namespace
from controlplane.console import fields, vm_quotes, widgets
from controlplane.console.actions import Action, Add, Delete, Values
from controlplane.console.outcomes import Outcome, deletion
from controlplane.console.vm_quotes import TERMS, hourly
from core.errors import Invalid
from gpus.domain.wording import gpus
from gpus.models import GPUClass
from workers.models import VM, SSHKey, VMImage
from workers.vms import holds, orders, prerequisites, quotes, removal

QUOTE = "quote"


class KeyChoice(forms.ModelMultipleChoiceField):
    def label_from_instance(self, obj: SSHKey) -> str:
        return f"{obj} ({obj.tenant})"


class ImageChoice(forms.ModelChoiceField):
    def label_from_instance(self, obj: VMImage) -> str:
        return f"{obj} (a disk of {obj.min_disk_gib} to {obj.max_disk_gib} GiB)"


class Quoted(Action[VM]):
    """A form that shows what its VM would be and cost."""

    for_members = True

    @property
    def footnote(self) -> Any:
        sent = self.request.POST or (self.request.GET if QUOTE in self.request.GET else None)
        return vm_quotes.quote(self.fields(), sent or self.initial(), f"{self.href}?{QUOTE}", self.row)

    def respond(self) -> HttpResponseBase:
        return HttpResponse(self.footnote) if QUOTE in self.request.GET else super().respond()


class Create(Quoted, Add[VM]):
    label = "Create a VM"
    asks = ("name", "disk_gib")

    def effect(self) -> list[str]:
        said: list[str] = []
        if not self._keys().exists():
            add = widgets.link("Add an SSH key", widgets.url(SSHKey, "add"))
            said.append(widgets.notice("A VM needs an SSH key to log in with.", add))
        for noun, rows in (
            ("namespace", self._namespaces()),
            ("VM image", VMImage.objects.all()),
            ("passthrough or vGPU class", vm_quotes.classes_for(self.viewer)),
        ):
            if not rows.exists():
                said.append(
                    widgets.notice(f"There is no {noun} yet.", "The hoster must add one first.", "bad")
                )
        return said

    def fields(self) -> fields.Fields:
        own, namespace = super().fields(), fields.NamespaceChoice(self._namespaces(), empty_label=None)
        if len(self._namespaces()[:2]) == 1:
            namespace.widget = forms.HiddenInput()
        namespace.error_messages["invalid_choice"] = "This form was for another tenant. Open it again."
        own["disk_gib"].required = False
        choice = KeyChoice if self.viewer.sees_fleet else forms.ModelMultipleChoiceField
        return {
            "namespace": namespace,
            "name": own["name"],
            **vm_quotes.gpu_fields(vm_quotes.classes_for(self.viewer)),
            "image": ImageChoice(VMImage.objects.all(), empty_label=None),
            "disk_gib": own["disk_gib"],
            "ssh_keys": choice(self._keys(), label="SSH keys", widget=forms.CheckboxSelectMultiple),
            "user_data": forms.CharField(
                required=False,
                strip=False,
                widget=forms.Textarea({"rows": 3, "class": "code", "spellcheck": "false"}),
                help_text="A #cloud-config or a script for its first boot. It is stored encrypted, and never shown.",
            ),
        }

    def initial(self) -> Values:
        given = self.request.GET.dict()
        namespaces = self._namespaces()
        if "tenant" in given:
            namespaces = [each for each in namespaces if str(each.tenant_id) == given["tenant"]] or namespaces
        namespace, keys = next(iter(namespaces), None), list(self._keys()[:2])
        usual = {"namespace": namespace, "gpu_class": vm_quotes.classes_for(self.viewer).first()}
        return usual | {"count": 1, "terms": "kept", "ssh_keys": [] if keys[1:] else keys} | given

    def perform(self, values: Values) -> Outcome:
        namespace, keys = values.pop("namespace"), values.pop("ssh_keys")
        if foreign := [key for key in keys if key.tenant_id != namespace.tenant_id]:
            raise Invalid("ssh_keys", f"{foreign[0]} is {foreign[0].tenant}'s key, not {namespace.tenant}'s.")
        prerequisites.refuse_unless_met(namespace.cluster)
        values |= TERMS[values.pop("terms")][1]
        made = orders.create(namespace, ssh_keys=[key.name for key in keys], actor=self.actor, **values)
        return Outcome("Created.", row=made)

    def _namespaces(self) -> Any:
        found = Namespace.objects.select_related("tenant", "cluster").order_by("tenant__name", "pk")
        return self.viewer.own(found, "tenant")

    def _keys(self) -> Any:
        return self.viewer.own(
            SSHKey.objects.select_related("tenant").order_by("tenant__name", "name"), "tenant"
        )


class Resize(Quoted):
    verb, label = "resize", "Resize"

    def is_offered(self) -> bool:
        return orders.is_at_rest(self.row)

    def effect(self) -> list[str]:
        return [f"It has {vm_quotes.size_of(self.row)}. Its disk and its address stay as they are."]

    def fields(self) -> fields.Fields:
        own = GPUClass.objects.filter(pk=self.row.gpu_class_id)
        return vm_quotes.gpu_fields(vm_quotes.classes_for(self.viewer) | own)

    def initial(self) -> Values:
        return {
            "gpu_class": self.row.gpu_class,
            "count": self.row.count,
            "terms": vm_quotes.terms_of(self.row),
        }

    def stored_fields(self) -> Values:
        return self.initial()

    def perform(self, values: Values) -> Outcome:
        values |= TERMS[values.pop("terms")][1]
        vm = orders.update(self.row, values, actor=self.actor)
        return Outcome(f"It is now set to {vm_quotes.size_of(vm)}.")


class Start(Action[VM]):
    verb, label = "start", "Start"
    in_bulk = for_members = True

    def is_offered(self) -> bool:
        return not (self.row.should_run or self.row.deleted_at)

    def effect(self) -> list[str]:
        vm = self.row
        has_them = vm.keep_gpus and all(hold.is_placed for hold in holds.of(vm))
        where = (
            "on the GPUs that it keeps"
            if has_them
            else f"once a node has {gpus(vm.count, vm.gpu_class)} for it"
        )
        return [f"It starts {where}. While it runs: {hourly(quotes.running_cost(vm))}."]

    def perform(self, values: Values) -> Outcome:
        orders.start(self.row, actor=self.actor)
        return Outcome("Its start is asked for.")


class Stop(Action[VM]):
    verb, label = "stop", "Stop"
    in_bulk = for_members = True

    def is_offered(self) -> bool:
        return self.row.should_run

    def effect(self) -> list[str]:
        vm = self.row
        outlook = (
            f"Its GPUs stay {vm.tenant}'s, and are billed: {hourly(quotes.stopped_cost(vm))}."
            if vm.keep_gpus
            else "Its GPUs then cost nothing, and others may take them."
        )
        return [f"Its guest shuts down. Its disk and its address stay. {outlook}"]

    def perform(self, values: Values) -> Outcome:
        orders.stop(self.row, actor=self.actor)
        return Outcome("Its stop is asked for.")


class Restart(Action[VM]):
    verb, label = "restart", "Restart"
    for_members = True

    def is_offered(self) -> bool:
        return self.row.should_run

    def effect(self) -> list[str]:
        risk = "" if self.row.keep_gpus else " It doesn't keep its GPUs, so others may take them in between."
        return [f"Its guest shuts down, and starts again.{risk}"]

    def perform(self, values: Values) -> Outcome:
        orders.restart(self.row, actor=self.actor)
        return Outcome("Its restart is asked for.")


class KeepGPUs(Action[VM]):
    """A stopped VM's terms are changed by resizing it."""

    verb, label, done = "keep", "Keep its GPUs", "It now keeps its GPUs."
    for_members = True

    def is_offered(self) -> bool:
        return self.row.should_run and not (self.row.keep_gpus or self.row.spot)

    def effect(self) -> list[str]:
        return [
            f"Its GPUs stay while it is stopped, and are then billed: {hourly(quotes.running_cost(self.row))}."
        ]

    def perform(self, values: Values) -> None:
        orders.update(self.row, {"keep_gpus": True}, actor=self.actor)


class DeleteVM(Delete[VM]):
    for_members = True

    def is_offered(self) -> bool:
        return self.viewer.sees_fleet or not self.row.deleted_at

    def effect(self) -> list[str]:
        return [
            widgets.notice(
                f"Its {self.row.disk_gib} GiB disk goes, with all that is on it.", self.consequence, "bad"
            ),
            "It is stopped, its SSH address is given up, and its GPUs are released.",
        ]

    def fields(self) -> fields.Fields:
        force = fields.tick("Force", "Forget it now, even if its cluster can't be reached.")
        return {"force": force} if self.viewer.sees_fleet else {}

    def perform(self, values: Values) -> Outcome:
        if not values.get("force"):
            orders.delete(self.row, actor=self.actor)
        elif left_behind := removal.delete_by_force(self.row, actor=self.actor):
            return Outcome("Forgotten.", left_behind=[left_behind])
        return deletion(self.row, "It goes once its guest has ended.")
