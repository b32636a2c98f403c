"""The CPU and memory of a guest: its GPUs' share, less what KubeVirt needs to run it."""

from typing import NamedTuple

from clusters.objects.quantities import CPU, MEMORY
from core.errors import Invalid
from gpus.domain import offers
from gpus.domain.offers import Offer
from gpus.domain.wording import gpus

MEBIBYTE = 2**20
# For each GPU of a class that sets nothing aside.
USUAL_CPU, USUAL_MEMORY = 4000, 16 * 2**30
# KubeVirt 1.9 adds 1,284 MiB for a guest with a GPU, 128 more on Arm, and a container of 35 MB.
FIXED_OVERHEAD_MIB, OVERHEAD_MIB_PER_CORE = 1536, 8
# Its page tables take this part of the guest's memory again.
PAGE_TABLES = 1 / 512
SIDECAR_MILLIS = 100
STEP_MIB, LEAST_MIB = 256, 512


class Size(NamedTuple):
    cores: int
    # What its launcher asks for. KubeVirt's own choice is a tenth of the cores, and others could take the rest.
    cpu_millis: int
    memory_mib: int

    def __str__(self) -> str:
        return f"{self.cores} vCPU, {self.memory_mib / 1024:g} GiB of memory"


def of(offer: Offer, count: int) -> Size:
    cpu = count * (offer.cpu_per_gpu or min(USUAL_CPU, offer.max_cpu_per_gpu or USUAL_CPU))
    memory = count * (offer.memory_per_gpu or min(USUAL_MEMORY, offer.max_memory_per_gpu or USUAL_MEMORY))
    cores = max(1, cpu // 1000)
    left = (memory // MEBIBYTE - FIXED_OVERHEAD_MIB - OVERHEAD_MIB_PER_CORE * cores) / (1 + PAGE_TABLES)
    size = Size(cores, cpu - SIDECAR_MILLIS, int(left // STEP_MIB) * STEP_MIB)
    is_over_a_cap = offers.excess({offer: count}, {CPU: cores * 1000, MEMORY: size.memory_mib * MEBIBYTE})
    if size.memory_mib < LEAST_MIB or size.cpu_millis <= 0 or is_over_a_cap:
        raise Invalid(
            "count",
            f"The CPU and memory that come with {gpus(count, offer.name)} are too little for a VM. Ask for more "
            "GPUs, or ask your hoster to raise the class's cpu_per_gpu and memory_per_gpu.",
            "too_small",
        )
    return size
