"""Whether a cloud's size has the GPUs that a class sells."""

import re
from collections.abc import Iterator
from itertools import combinations

from gpus.models import GPUClass
from workers.machines.bootstrap import device_plugin
from workers.models.blueprints import Blueprint

VENDORS = ("nvidia", "amd", "intel")
# As in templates/cloud-init/nvidia.py. They need driver 580, which NVIDIA builds for no Debian after 12.
BEFORE_TURING = ("M60", "P4", "P40", "P100", "V100")
LAST_DEBIAN_WITH_580 = 12
# How EC2 and DigitalOcean name Debian's own images, which have no driver. Any other image may bring one.
PLAIN_DEBIAN = re.compile(r"debian-(\d+)-(?:backports-)?(?:amd64|arm64)-\d{8}-\d+|(\d+) x64")


def objection(blueprint: Blueprint, gpu_class: GPUClass | None) -> str:
    """Why such machines could never serve the class, if they couldn't."""
    size = blueprint.size
    if blueprint.install_driver and size.gpu_model == "K80":
        return f"{size.name} has the K80, which only an image with driver 470 and install_driver off can run."
    if _needs_580_on_debian(blueprint) and (version := _plain_debian(blueprint) or 0) > LAST_DEBIAN_WITH_580:
        return (
            f"{size.name} has the {size.gpu_model}, for which NVIDIA has no driver on Debian {version}. "
            f"An image of Ubuntu or Debian {LAST_DEBIAN_WITH_580} can run it."
        )
    if gpu_class is None or (has := size.gpu_vendor.lower()) not in VENDORS:
        return ""
    # The resource's domain decides what a device plugin must advertise. The vendor is only a label.
    domain = gpu_class.dra.get("driver") or gpu_class.resource_name.partition("/")[0]
    words = [*domain.split("."), gpu_class.vendor.lower()]
    needs = next((word for word in words if word in VENDORS), has)
    return "" if needs == has else f"{size.name} has {has} GPUs, and {gpu_class} sells {needs} ones."


def warnings(blueprint: Blueprint, gpu_class: GPUClass | None) -> Iterator[str]:
    """No reasons to refuse: models are free text, and the cluster may label and set up its Nodes itself."""
    size = blueprint.size
    if device_plugin.is_used(blueprint, gpu_class):
        yield device_plugin.NEEDS
    if blueprint.install_driver and (size.gpu_vendor, blueprint.image.distribution.lower()) == (
        "amd",
        "debian",
    ):
        yield "Debian's cloud kernel has no driver for AMD's GPUs, so the image must have the full kernel."
    yield from driver_warnings(blueprint)
    if gpu_class is None:
        return
    if not (_names(size.gpu_model, gpu_class.model) or _names(gpu_class.model, size.gpu_model)):
        yield f"{size.name} has the GPU {size.gpu_model}, which would be sold as {gpu_class} ({gpu_class.model})."
    if gpu_class.dra:
        yield f"Its Nodes must run the DRA driver {gpu_class.dra['driver']}, in place of the usual device plugin."
    elif gpu_class.resource_name != blueprint.gpu_resource:
        yield f"Its Nodes must advertise {gpu_class.resource_name}, which takes more than the usual device plugin."
    if unset := sorted(gpu_class.node_selector.items() - blueprint.labels.items()):
        labels = ", ".join(f"{key}={value}" for key, value in unset)
        yield f"{gpu_class} needs {labels} on its Nodes, which this pool's labels don't give them."


def driver_warnings(blueprint: Blueprint) -> Iterator[str]:
    if _needs_580_on_debian(blueprint) and _plain_debian(blueprint) is None:
        yield (
            f"NVIDIA has no driver for the {blueprint.size.gpu_model} after Debian {LAST_DEBIAN_WITH_580}. "
            "If the image is newer, it must bring its own."
        )


def _needs_580_on_debian(blueprint: Blueprint) -> bool:
    is_debian = blueprint.image.distribution.lower() == "debian"
    return blueprint.install_driver and is_debian and blueprint.size.gpu_model in BEFORE_TURING


def _plain_debian(blueprint: Blueprint) -> int | None:
    """The version, if the image is one of Debian's own."""
    found = PLAIN_DEBIAN.fullmatch(blueprint.image.name)
    return int(found[1] or found[2]) if found else None


def _names(text: str, model: str) -> bool:
    """By whole words, since an L40S is no L4."""
    words, wanted = (re.findall("[a-z0-9]+", each.lower()) for each in (text, model))
    runs = ("".join(words[start:end]) for start, end in combinations(range(len(words) + 1), 2))
    return not wanted or "".join(wanted) in runs
