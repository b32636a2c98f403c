"""What a VM costs, and whether it would start now."""

from decimal import Decimal

from gpus.domain.reasons import Reason, Wait
from gpus.domain.wording import gpus
from gpus.inventory import availability
from gpus.models import ClassStatus
from workers.models import VM


def running_cost(vm: VM) -> Decimal | None:
    """For an hour, at today's price. None is unpriced. For many VMs, prefetch `tenant__prices`."""
    if vm.spot:
        price = vm.gpu_class.spot_price_per_gpu_hour
    else:
        own = (
            each.price_per_gpu_hour for each in vm.tenant.prices.all() if each.gpu_class_id == vm.gpu_class_id
        )
        price = next(own, vm.gpu_class.price_per_gpu_hour)
    return None if price is None else price * vm.count


def stopped_cost(vm: VM) -> Decimal | None:
    return running_cost(vm) if vm.keep_gpus else Decimal(0)


def outlook(vm: VM) -> Wait | None:
    """Why a new VM would wait for its GPUs, going by the last pass. None means that it would get them now."""
    wait = availability.outlook(vm.cluster, vm.gpu_class, vm.count)
    if not vm.spot or (wait and wait.reason != Reason.NO_CAPACITY):
        return wait
    status = ClassStatus.objects.filter(cluster=vm.cluster, gpu_class=vm.gpu_class)
    if status.filter(spot_max_per_node__gte=vm.count).exists():
        return None
    return Wait(Reason.NO_CAPACITY, f"No node has {gpus(vm.count, vm.gpu_class)} free for spot work now.")
