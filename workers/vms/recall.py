"""What becomes of a VM whose GPUs are taken back. It stays stopped, and orders nothing, until it is started."""

from collections.abc import Collection
from functools import partial
from typing import Any
from uuid import UUID

from django.db.models import Q

from gpus.allocation.holdings import Managed
from gpus.domain.keys import held_vm_key
from workers.models import VM
from workers.vms import orders


def wanting_gpus(tenant_ids: Collection[UUID], **signal: Any) -> list[Managed]:
    vms = VM.objects.filter(Q(should_run=True) | Q(keep_gpus=True), tenant__in=tenant_ids, deleted_at=None)
    return [
        Managed(
            tenant_id=vm.tenant_id,
            cluster_id=vm.cluster_id,
            key=held_vm_key(vm.key),
            namespace=vm.namespace.name,
            gpu_class_id=vm.gpu_class_id,
            uses_shared_holds=not (vm.keep_gpus or vm.spot),
            runs=vm.should_run,
            stop=partial(orders.recall, vm, releases=False),
            stop_and_release=partial(orders.recall, vm, releases=True),
        )
        for vm in vms.select_related("namespace").defer("user_data")
    ]
