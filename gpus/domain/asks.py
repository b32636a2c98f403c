"""What a pod or VM asks for, whether by gpuplane's annotations or by naming a resource."""

import re
from collections import Counter

from clusters.objects import names
from clusters.objects.facts import Pod, Runnable
from core.errors import Refusal
from gpus.domain.keys import pool_key, vm_key
from gpus.domain.offers import MAX_COUNT, Offer, Offers
from gpus.domain.reasons import Reason

MAX_ENTRIES = 64
# Stands for the rest of a name that the API server has yet to generate. No real name has it.
UNFINISHED_NAME = "*"
_TRUTHS = {"true": True, "false": False, "": False}


def invalid(message: str) -> Refusal:
    return Refusal(Reason.INVALID_REQUEST.code, message)


def is_annotated(workload: Runnable) -> bool:
    return any(workload.annotations.get(key, "").strip(", \t\r\n") for key in (names.DEVICES, names.GPUS))


def truth_of(annotation: str, text: str) -> bool:
    if (truth := _TRUTHS.get(text.strip().lower())) is None:
        raise invalid(f'{annotation} must be "true" or "false", not {text[:40]!r}.')
    return truth


def is_spot(workload: Runnable) -> bool:
    """A malformed annotation asks for nothing. Admission has its own say about that."""
    return bool(_TRUTHS.get(workload.annotations.get(names.SPOT, "").strip().lower()))


def wants_gpus(workload: Runnable, offers: Offers) -> bool:
    return bool(offers.units_in(workload.requests)) or is_annotated(workload)


def is_named(workload: Runnable) -> bool:
    return not workload.name.endswith(UNFINISHED_NAME)


def claim_owner(workload: Runnable) -> str:
    """Whose claim in the quota covers this workload's on-demand GPUs, if anyone's could."""
    if not isinstance(workload, Pod):
        return vm_key(workload.namespace, workload.name) if is_named(workload) else ""
    pool = workload.labels.get(names.WORKER_POOL)
    return pool_key(workload.namespace, pool) if pool else ""


def device_names(workload: Runnable) -> list[str]:
    listed = _entries(workload, names.DEVICES)
    _refuse_repeats(names.DEVICES, listed)
    return listed


def annotated_classes(workload: Runnable, offers: Offers) -> Counter[Offer]:
    pairs = []
    for entry in _entries(workload, names.GPUS):
        match = re.fullmatch(r"([^=\s]+)(?:\s*=\s*([0-9]{1,9}))?", entry)
        if match is None or not 1 <= int(match[2] or 1) <= MAX_COUNT:
            raise invalid(
                f"{names.GPUS}: {entry!r} must be a class and a count from 1 to {MAX_COUNT}, as l40s=2."
            )
        if match[1] not in offers.by_name:
            raise invalid(
                f"{names.GPUS}: there is no class {match[1]!r} on offer here. The API lists them at gpu-classes/."
            )
        pairs.append((match[1], int(match[2] or 1)))
    _refuse_repeats(names.GPUS, [name for name, _ in pairs])
    return Counter({offers.by_name[name]: count for name, count in pairs})


def _entries(workload: Runnable, annotation: str) -> list[str]:
    entries = [entry.strip() for entry in re.split("[,\n]", workload.annotations.get(annotation, ""))]
    entries = [entry for entry in entries if entry]
    if len(entries) > MAX_ENTRIES or any(len(entry) > 100 or "\0" in entry for entry in entries):
        raise invalid(f"{annotation} takes at most {MAX_ENTRIES} names, separated by commas.")
    return entries


def _refuse_repeats(annotation: str, listed: list[str]) -> None:
    if repeated := [name for name, times in Counter(listed).items() if times > 1]:
        raise invalid(f"{annotation} names {repeated[0]!r} more than once.")
