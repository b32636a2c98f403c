"""Timing admission in this process. Run through `benchmarks.estates.inside`."""

import time
from statistics import median
from uuid import uuid4

from django.db import connection

from benchmarks.fleets import SMALL_TASK
from clusters.models import Cluster, Namespace
from clusters.objects import names
from gpus.admission import wsgi
from gpus.allocation import attaching, ledger
from gpus.domain.phases import DeviceType, Phase
from gpus.models import Attachment, GPUClass, GPUDevice, Quota
from tenants.models import Tenant


def time_admission(few: int, many: int, count: int) -> list[float]:
    """The median seconds for a tenant of each size. They take turns, and each start is taken back."""
    cluster = Cluster.objects.get()
    seconds: dict[str, list[float]] = {_tenant_with(cluster, devices): [] for devices in (few, many)}
    with connection.cursor() as cursor:
        cursor.execute("VACUUM ANALYZE" if connection.vendor == "postgresql" else "ANALYZE")
    for _ in range(count):
        for namespace, samples in seconds.items():
            request = {"uid": "bench", "namespace": namespace, "object": SMALL_TASK.pod("new", namespace)}
            started = time.monotonic()
            response = wsgi.respond(cluster, "pods", request)
            samples.append(time.monotonic() - started)
            if not response["allowed"]:
                raise RuntimeError(f"The pod was refused: {response['status']['message']}")
            with ledger.editing(cluster.pk, nudge=False) as edit:
                attaching.detach(edit, Attachment.objects.get(namespace=namespace, name="new"))
    return [median(samples) for samples in seconds.values()]


def _tenant_with(cluster: Cluster, devices: int) -> str:
    """Each device has a running pod, and the quota has room for just one more."""
    tenant, gpu_class = Tenant.objects.create(name=f"with-{devices}"), GPUClass.objects.get()
    Namespace.objects.create(tenant=tenant, cluster=cluster, name=tenant.name, exists=True)
    Quota.objects.create(tenant=tenant, limit=devices + 1)
    whose = {"cluster": cluster, "tenant": tenant, "node": "somewhere"}
    attachments = Attachment.objects.bulk_create(
        Attachment(kind=names.POD, namespace=tenant.name, name=f"pod-{number}", uid=str(uuid4()), **whose)
        for number in range(devices)
    )
    running = {"gpu_class": gpu_class, "count": 1, "type": DeviceType.ON_DEMAND, "phase": Phase.ATTACHED}
    GPUDevice.objects.bulk_create(
        (GPUDevice(name=each.name, attachment=each, **running, **whose) for each in attachments),
        batch_size=500,
    )
    return tenant.name
