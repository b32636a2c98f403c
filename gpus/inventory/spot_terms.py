"""What hosters and lenders are told about a class's spot price and lender's share."""

from typing import Any

from django.conf import settings

from clusters.objects import names
from core.money import exact
from gpus.billing.price_books import SpotTerms
from gpus.models import GPUClass, GPUDevice, Reservation, Workload


def warnings_before(gpu_class: GPUClass, values: dict[str, Any]) -> list[str]:
    """For a hoster who is about to write these."""
    price = values.get("spot_price_per_gpu_hour", gpu_class.spot_price_per_gpu_hour)
    if price is None and gpu_class.devices.filter(spot=True).exclude(node="").exists():
        return [f"Without a spot price, all spot work that runs on {gpu_class} is reclaimed."]
    listed = values.get("price_per_gpu_hour", gpu_class.price_per_gpu_hour)
    was = gpu_class.spot_price_per_gpu_hour, gpu_class.price_per_gpu_hour
    if price is not None and listed is not None and price > listed and (price, listed) != was:
        return [
            f"Spot on {gpu_class} then costs {exact(price)}, which is more than its list price of {exact(listed)}."
        ]
    return []


def warnings_for(lender: GPUDevice | Reservation) -> list[str]:
    """Lending is allowed all the same, since the hoster may be about to set the terms."""
    return [outlook(lender.gpu_class)] if lender.lend and not SpotTerms.of(lender.gpu_class).credit else []


def warnings_about_order(hold: GPUDevice) -> list[str]:
    """A hold for a spot VM is allowed, since the VM may be about to become an ordinary one."""
    namespace, _, name = hold.for_vm.partition("/")
    vms = Workload.objects.filter(
        tenant=hold.tenant_id, cluster=hold.cluster_id, namespace=namespace, name=name
    )
    said = (
        f"The VM {hold.for_vm} is spot work, which uses no hold. Remove {names.SPOT} from it, or its next start is "
        "refused. The hold is billed all the same."
    )
    is_spot = bool(hold.for_vm) and vms.filter(spot=True).exclude(kind=names.POD).exists()
    return warnings_for(hold) + [said] * is_spot


def outlook(gpu_class: GPUClass) -> str:
    """What lending earns."""
    if (credit := SpotTerms.of(gpu_class).credit) is None:
        return f"{gpu_class} has no spot price, so nothing borrows its GPUs until the hoster sets one."
    if not credit:
        return f"Lending {gpu_class} earns nothing at present, and spot work may use the GPUs all the same."
    amount = f"{exact(credit)} {settings.GPUPLANE_CURRENCY}"
    return f"Lending {gpu_class} earns a credit of {amount} for each GPU-hour that is borrowed."
