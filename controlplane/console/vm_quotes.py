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
from gpus.domain.phases import ClassMode
from gpus.domain.wording import gpus
from gpus.inventory.availability import TenantTerms
from gpus.models import GPUClass
from workers.models import VM
from workers.vms import orders, prerequisites, quotes, sizes

# The three ways to have GPUs, each with its words and what it sets.
TERMS: dict[str, tuple[str, dict[str, bool]]] = {
    "kept": ("Kept: they stay yours while it is stopped", {"keep_gpus": True, "spot": False}),
    "on-demand": (
        "On demand: free while it is stopped, and a start may wait",
        {"keep_gpus": False, "spot": False},
    ),
    "spot": ("Spot: cheaper, and it may be stopped at any time", {"keep_gpus": False, "spot": True}),
}
# The fields that a quote depends on. No other is sent with the question, since one may hold a secret.
ASKED = ("namespace", "gpu_class", "count", "terms")


def terms_of(vm: VM) -> str:
    return "spot" if vm.spot else "kept" if vm.keep_gpus else "on-demand"


def classes_for(viewer: Viewer) -> QuerySet[GPUClass]:
    found = GPUClass.objects.exclude(mode=ClassMode.CONTAINER).filter(deleted_at=None)
    return found if viewer.sees_fleet else found.offered_to(viewer.tenant_ids)


def gpu_fields(classes: QuerySet[GPUClass]) -> fields.Fields:
    choices = [(key, words) for key, (words, _) in TERMS.items()]
    return {
        "gpu_class": forms.ModelChoiceField(classes, label="GPU class", empty_label=None),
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
        except Refusal as refusal:
            verdict = "bad", refusal.message
        else:
            facts = [
                ("Size", size_of(vm)),
                ("While it runs", hourly(quotes.running_cost(vm))),
                ("While it is stopped", hourly(quotes.stopped_cost(vm))),
            ]
            verdict = _of_resize(resized, vm) if resized else _of_new(vm)
    return widgets.part(
        "quote", facts=facts, tone=verdict[0], verdict=verdict[1], href=href, asked=" ".join(ASKED)
    )


def _of_new(vm: VM) -> tuple[str, str]:
    if lack := prerequisites.of_rights(vm.cluster) or prerequisites.of_settings(vm.cluster):
        return "bad", lack.message
    room = TenantTerms.of(vm.tenant).headroom(vm.gpu_class)
    if room is not None and room < vm.count:
        return "bad", f"{vm.tenant} can have {gpus(room, vm.gpu_class)} more now. The hoster can change that."
    if wait := quotes.outlook(vm):
        return "warn", f"It would wait, and cost nothing meanwhile. {wait.message}"
    return "good", "It would start now, once its disk is made."


def _of_resize(old: VM, new: VM) -> tuple[str, str]:
    if not new.keep_gpus:
        return "warn", "It holds no GPUs while it is stopped, so its next start may have to wait."
    if old.keep_gpus and old.gpu_class == new.gpu_class and new.count <= old.count:
        return "good", "It needs no more GPUs than it has now."
    return "warn", "It may have to wait for room. Until then it keeps, and pays for, the GPUs that it holds."
