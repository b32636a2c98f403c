"""The size and price of a VM as its form has it now, and whether it would start. The form asks again as it changes."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from django import forms
from django.db.models import QuerySet
from django.utils.safestring import SafeString

from clusters.models import Namespace
from controlplane.console import fields, widgets
from controlplane.console.viewer import Viewer
from core.errors import Refusal
from gpus.allocation import entitlement
from gpus.domain.phases import ClassMode
from gpus.domain.wording import gpus
from gpus.models import GPUClass
from tenants import records
from workers.models import VM
from workers.vms import holds, orders, prerequisites, quotes, sizes

# The three ways to have GPUs, each with its words and what it sets.
TERMS: dict[str, tuple[str, dict[str, bool]]] = {
    "kept": ("Kept: yours also while it is stopped", {"keep_gpus": True, "spot": False}),
    "on-demand": (
        "On demand: free while it is stopped",
        {"keep_gpus": False, "spot": False},
    ),
    "spot": ("Spot: cheaper, and interruptible", {"keep_gpus": False, "spot": True}),
}
# The fields that a quote depends on. No other is sent with the question, since one may hold a secret.
ASKED = ("namespace", "gpu_class", "count", "terms")


def terms_of(vm: VM) -> str:
    return "spot" if vm.spot else "kept" if vm.keep_gpus else "on-demand"


def orderable(viewer: Viewer) -> QuerySet[GPUClass]:
    found = GPUClass.objects.filter(deleted_at=None)
    if viewer.sees_fleet:
        return found
    is_entitled = not entitlement.entitled_to_vgpus().isdisjoint(viewer.tenant_ids)
    return (found if is_entitled else found.exclude(mode=ClassMode.VGPU)).offered_to(viewer.tenant_ids)


def classes_for(viewer: Viewer) -> QuerySet[GPUClass]:
    return orderable(viewer).exclude(mode=ClassMode.CONTAINER)


class ClassChoice(forms.ModelChoiceField):
    def label_from_instance(self, obj: GPUClass) -> str:
        memory = f", {obj.memory_mib / 1024:.0f} GiB" if obj.memory_mib else ""
        return f"{obj} ({obj.profile or obj.model}{memory})"


def gpu_fields(classes: QuerySet[GPUClass]) -> fields.Fields:
    choices = [(key, words) for key, (words, _) in TERMS.items()]
    return {
        "gpu_class": ClassChoice(classes, label="GPU class", empty_label=None),
        **fields.of_model(VM, ["count"]),
        "terms": forms.ChoiceField(label="Terms", choices=choices),
    }


def hourly(cost: Decimal | None) -> str:
    return "unpriced" if cost is None else f"{widgets.price(cost)} an hour"


def size_of(vm: VM) -> str:
    return f"{gpus(vm.count, vm.gpu_class)}, {sizes.Size(vm.cores, vm.cpu_millis, vm.memory_mib)}"


def quote(known: fields.Fields, typed: Mapping[str, Any], href: str, resized: VM | None = None) -> SafeString:
    """`known` are the form's fields, and `href` is where the page asks again."""
    form = forms.Form({name: getattr(typed.get(name), "pk", typed.get(name)) for name in ASKED})
    form.fields = {name: known[name] for name in ASKED if name in known}
    facts, verdict = list[tuple[str, str]](), ("warn", "Fill in the GPUs to see their size and price.")
    if form.is_valid():
        asked = form.cleaned_data
        namespace: Namespace = resized.namespace if resized else asked["namespace"]
        try:
            vm = orders.draft(
                namespace, gpu_class=asked["gpu_class"], count=asked["count"], **TERMS[asked["terms"]][1]
            )
            facts = [
                ("Size", size_of(vm)),
                ("While it runs", hourly(quotes.running_cost(vm))),
                ("While it is stopped", hourly(quotes.stopped_cost(vm))),
            ]
            verdict = _of_resize(resized, vm) if resized else _of_new(vm)
        except Refusal as refusal:
            verdict = "bad", refusal.message
    return widgets.part(
        "quote", facts=facts, tone=verdict[0], verdict=verdict[1], href=href, asked=" ".join(ASKED)
    )


def _of_new(vm: VM) -> tuple[str, str]:
    if lack := prerequisites.lack_of_rights(vm.cluster) or prerequisites.lack_of_settings(vm.cluster):
        return "bad", lack.message
    # Under a name that no other VM has, whose holds would count as its own.
    vm.name = vm.pk.hex
    with records.rehearsal():
        orders.take_gpus(vm, actor="")
    if wait := quotes.outlook(vm):
        return "warn", f"It would wait, and cost nothing meanwhile. {wait.message}"
    return "good", "It would start now, once its disk is made."


def _of_resize(old: VM, new: VM) -> tuple[str, str]:
    with records.rehearsal():
        orders.update(
            old, {name: getattr(new, name) for name in ("gpu_class", "count", "keep_gpus", "spot")}, actor=""
        )
    wait = quotes.outlook_beside(new, holds.of(old) if new.keep_gpus else [])
    if not new.keep_gpus:
        now = wait.message if wait else "Now there is room."
        return "warn", f"It holds no GPUs while it is stopped, so a start may have to wait. {now}"
    if wait:
        return "warn", f"It would wait, and keep and pay for what it holds until then. {wait.message}"
    return "good", "There is room for it now, unless its disk ties it to a full node."
