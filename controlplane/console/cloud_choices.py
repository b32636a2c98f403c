"""What a machine pool's form offers, as its provider lists it, and what the pool would cost."""

from decimal import Decimal
from typing import Any

from django import forms

from controlplane.console import fields, widgets
from core.errors import Invalid, Refusal
from core.wording import counted
from workers.clouds import credentials
from workers.machines.pools import suitability
from workers.models import CloudCredential, MachinePool
from workers.providers.interface import Size

HOURS_A_MONTH = 730
OTHER_IMAGE = "other_image"


class Listed(forms.ChoiceField):
    """The provider has the last word on a value, and says why it refuses one."""

    def valid_value(self, value: str) -> bool:
        return True


def region_field(credential: CloudCredential) -> forms.Field:
    try:
        regions = credentials.gpu_regions(credential)
    except Refusal as refusal:
        return forms.CharField(help_text=f"The provider lists none now, so type one in. {refusal.message}")
    return forms.ChoiceField(choices=[(region, region) for region in regions])


def offer_lists(
    found: fields.Fields, credential: CloudCredential, region: str, pool: MachinePool | None
) -> None:
    """Replaces the text fields of the size and the image, unless the provider doesn't answer."""
    try:
        sizes, images = credentials.sizes(credential, region), credentials.images(credential, region)
    except Refusal as refusal:
        found["instance_type"].help_text = f"The provider lists none now, so type one in. {refusal.message}"
        return
    _list(found, "instance_type", {size.name: _describe(size) for size in sizes if size.available}, pool)
    if images is not None:
        labels = {
            each.reference: f"{each.distribution} {each.name}, {each.architecture} ({each.reference})"
            for each in images
        }
        _list(found, "image", labels, pool)
        found["image"].required = False
        other = forms.CharField(
            label="Or another image", required=False, validators=found["image"].validators
        )
        other.help_text = "The id of one that isn't listed, such as one that is shared with your account."
        items = list(found.items())
        items.insert(list(found).index("image") + 1, (OTHER_IMAGE, other))
        found.clear()
        found.update(items)


def take_other_image(values: dict[str, Any]) -> None:
    values["image"] = values.pop(OTHER_IMAGE, "") or values["image"]
    if not values["image"]:
        raise Invalid("image", "Choose an image.")


def cost_of(pool: MachinePool) -> str:
    """Of a pool as `pools.consult` returns it."""
    size = f"{counted(pool.replicas, 'machine')} of {pool.instance_type}{', as spot' * pool.spot}"
    if (blueprint := pool.blueprint) is None or not blueprint.price:
        return f"It keeps {size}. The provider has given no price, so what that costs is unknown."
    said = [
        f"It keeps {size}: {_per_hour_and_month(pool.replicas * blueprint.price)}, without volumes and traffic."
    ]
    most = pool.max_replicas if pool.grows and pool.max_replicas else pool.replicas
    if pool.max_hourly_spend is not None:
        most = min(most, int(pool.max_hourly_spend // blueprint.price))
    if most < pool.replicas:
        said.append(f"Its max_hourly_spend allows {counted(most, 'machine')}, so it buys no more than that.")
    elif most > pool.replicas:
        said.append(f"It may grow to {most}: {_per_hour_and_month(most * blueprint.price)}.")
    return " ".join([*said, *suitability.warnings(blueprint, pool.gpu_class)])


def _per_hour_and_month(hourly: Decimal) -> str:
    return f"{widgets.price(hourly, 'USD')} an hour, or about {hourly * HOURS_A_MONTH:,.0f} USD a month"


def _describe(size: Size) -> str:
    price = f"{widgets.price(size.price_per_hour, 'USD')} an hour" if size.price_per_hour else "price unknown"
    return f"{size.name}: {size.gpus} {size.gpu_vendor} {size.gpu_model}, {size.cpus} CPUs, {price}"


def _list(found: fields.Fields, name: str, labels: dict[str, str], pool: MachinePool | None) -> None:
    if pool and (present := getattr(pool, name)) not in labels:
        labels[present] = f"{present} (not listed)"
    text = found[name]
    found[name] = Listed(
        label=text.label, choices=[("", "Choose…"), *labels.items()], validators=text.validators
    )
