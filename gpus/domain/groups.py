"""What a pod's or VMI's group marker means."""

import re

from clusters.objects import names
from clusters.objects.facts import Pod, Runnable
from clusters.objects.facts.groups import POD_GROUPS, Marker, Membership
from gpus.domain import asks

MAX_SIZE = 1024


def key_of(workload: Runnable) -> str:
    """Empty outside a group. A launcher has its VMI's annotations, and is no member beside it."""
    is_launcher = isinstance(workload, Pod) and workload.vmi_uid
    if is_launcher or not (workload.group and workload.group.name):
        return ""
    return f"{workload.namespace}/{workload.group.name}"


def name_in(key: str) -> str:
    return key.partition("/")[2]


def refuse_malformed(workload: Runnable) -> None:
    if (group := workload.group) is None:
        return
    if not group.name and (group.size or needs_one_fabric(group)):
        stray = names.GROUP_SIZE if group.size else names.SAME_FABRIC
        raise asks.invalid(f"{stray} needs {names.GROUP}, which names the pods that start together.")
    needs_one_fabric(group)
    if group.name and group.marker not in POD_GROUPS:
        size_of(group)


def size_of(group: Membership) -> int:
    """For a marker that says it itself."""
    text = group.size.strip()
    if re.fullmatch("[0-9]{1,9}", text) and 1 <= int(text) <= MAX_SIZE:
        return int(text)
    field = names.GROUP_SIZE if group.marker == Marker.GPUPLANE else f"The size of its {group.marker} group"
    found = f"not {text[:40]!r}" if text else "and is missing"
    raise asks.invalid(f"{field} must be a whole number from 1 to {MAX_SIZE}, {found}.")


def needs_one_fabric(group: Membership) -> bool:
    return asks.truth_of(names.SAME_FABRIC, group.same_fabric)
