"""Whether a cloud's size has the GPUs that a class sells."""

import re
from collections.abc import Iterator
from itertools import combinations

from gpus.models import GPUClass
from workers.machines.bootstrap import device_plugin
from workers.models.blueprints import Blueprint

VENDORS = ("nvidia", "amd", "intel")


def objection(blueprint: Blueprint, gpu_class: GPUClass | None) -> str:
    """Why such machines could never serve the class, if they couldn't."""
    size = blueprint.size
    if blueprint.install_driver and size.gpu_model == "K80":
        return f"{size.name} has the K80, which only an image with driver 470 and install_driver off can run."
    if gpu_class is None or (has := size.gpu_vendor.lower()) not in VENDORS:
        return ""
    # The resource's domain decides what a device plugin must advertise. The vendor is only a label.
    domain = gpu_class.dra.get("driver") or gpu_class.resource_name.partition("/")[0]
    words = [*domain.split("."), gpu_class.vendor.lower()]
    needs = next((word for word in words if word in VENDORS), has)
    return "" if needs == has else f"{size.name} has {has} GPUs, and {gpu_class} sells {needs} ones."


def doubts(blueprint: Blueprint, gpu_class: GPUClass | None) -> Iterator[str]:
    """No reasons to refuse: models are free text, and the cluster may label and set up its Nodes itself."""
    size = blueprint.size
    if device_plugin.is_used(blueprint, gpu_class):
        yield device_plugin.NEEDS
    if blueprint.install_driver and (size.gpu_vendor, blueprint.image.distribution.lower()) == (
        "amd",
        "debian",
    ):
        yield "Debian's cloud kernel has no driver for AMD's GPUs, so the image must have the full kernel."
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


def _names(text: str, model: str) -> bool:
    """By whole words, since an L40S is no L4."""
    words, wanted = (re.findall("[a-z0-9]+", each.lower()) for each in (text, model))
    runs = ("".join(words[start:end]) for start, end in combinations(range(len(words) + 1), 2))
    return not wanted or "".join(wanted) in runs
