"""What a VM costs, and whether it would start now."""

from collections.abc import Iterable
from decimal import Decimal

from gpus.domain.reasons import Reason, Wait
from gpus.domain.wording import gpus
from gpus.inventory import availability
from gpus.models import ClassStatus, GPUDevice, Node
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


def outlook_beside(vm: VM, own: Iterable[GPUDevice]) -> Wait | None:
    """As `outlook`, for a VM that has these holds already."""
    placed = [hold for hold in own if hold.gpu_class_id == vm.gpu_class_id and hold.is_placed]
    tallies = Node.objects.filter(cluster=vm.cluster, name__in={hold.node for hold in placed})
    beside = max((node.gpus.get(vm.gpu_class.name, {}).get("free", 0) for node in tallies), default=0)
    return None if sum(hold.count for hold in placed) + beside >= vm.count else outlook(vm)
