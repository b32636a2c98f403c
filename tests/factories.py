"""Rows for tests that run no pass. They are written directly, with no event and no journal entry."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from django.utils import timezone
from factory import (
    Dict,
    LazyAttribute,
    LazyFunction,
    RelatedFactory,
    SelfAttribute,
    Sequence,
    SubFactory,
    Trait,
)
from factory import post_generation as after_creation
from factory.django import DjangoModelFactory

from clusters.mirror import KINDS
from clusters.models import Cluster, Feed, Kubeconfig, Namespace, PassState, new_webhook_secret
from core.encryption import Sealed
from core.fields import new_id
from gpus import models
from tenants.models import Event, Tenant, Token, Webhook
from workers.models import (
    VM,
    CloudCredential,
    Listing,
    Machine,
    MachinePool,
    Orphan,
    SSHKey,
    VMImage,
    WorkerPool,
)
from workers.vms import ssh_keys


def numbered(prefix):
    return Sequence(lambda number: f"{prefix}-{number}")


class TenantFactory(DjangoModelFactory):
    class Meta:
        model = Tenant

    name = numbered("tenant")


class TokenFactory(DjangoModelFactory):
    """A row that no secret matches. `tests.api.client_of` makes one that signs in."""

    class Meta:
        model = Token

    name = numbered("token")
    tenant = SubFactory(TenantFactory)
    digest = numbered("digest")


class WebhookFactory(DjangoModelFactory):
    """Nothing sends to it: no test that uses it runs a dispatcher."""

    class Meta:
        model = Webhook

    tenant = SubFactory(TenantFactory)
    origin = "https://hooks.invalid"
    url = LazyFunction(lambda: Sealed.of("https://hooks.invalid/hush"))
    secret = LazyFunction(lambda: Sealed.of("whsec_aHVzaA=="))


class EventFactory(DjangoModelFactory):
    class Meta:
        model = Event

    tenant = SubFactory(TenantFactory)
    kind = "gpu-device"
    name = numbered("device")
    object_id = LazyFunction(lambda: str(new_id()))
    reason = "Placed"
    message = "Placed on a node."
    actor = "gpuplane"


class PassStateFactory(DjangoModelFactory):
    class Meta:
        model = PassState


class ClusterFactory(DjangoModelFactory):
    """Enforced, and without credentials, so nothing can connect to it."""

    class Meta:
        model = Cluster
        skip_postgeneration_save = True

    name = numbered("cluster")
    mode = "enforce"
    ssh_service_type = "LoadBalancer"
    webhook_secret = LazyFunction(lambda: Sealed.of(new_webhook_secret()))
    passes = RelatedFactory(PassStateFactory, "cluster")

    @after_creation
    def feeds(self, create, extracted):
        if create:
            Feed.objects.bulk_create(Feed(cluster=self, kind=kind.name) for kind in KINDS)


class NamespaceFactory(DjangoModelFactory):
    class Meta:
        model = Namespace

    name = numbered("namespace")
    tenant = SubFactory(TenantFactory)
    cluster = SubFactory(ClusterFactory)
    exists = True


class KubeconfigFactory(DjangoModelFactory):
    class Meta:
        model = Kubeconfig

    namespace = SubFactory(NamespaceFactory, managed=True)
    tenant = SelfAttribute("namespace.tenant")
    expires_at = LazyFunction(lambda: timezone.now() + timedelta(hours=1))


class GPUClassFactory(DjangoModelFactory):
    class Meta:
        model = models.GPUClass

    name = numbered("class")
    vendor = "nvidia"
    model = "L40S"
    mode = "container"
    resource_name = LazyAttribute(lambda gpu_class: f"example.com/{gpu_class.name}")


class ClassStatusFactory(DjangoModelFactory):
    """As a pass leaves it for one node of 8 GPUs, with `free` of them free."""

    class Meta:
        model = models.ClassStatus

    cluster = SubFactory(ClusterFactory)
    gpu_class = SubFactory(GPUClassFactory)
    allocatable = largest_node = free = 8
    startable = SelfAttribute("free")
    max_free_per_node = SelfAttribute("free")
    largest_hold = SelfAttribute("max_free_per_node")


class NodeFactory(DjangoModelFactory):
    class Meta:
        model = models.Node

    cluster = SubFactory(ClusterFactory)
    name = numbered("node")
    ready = True
    gpus = Dict({})


class IncidentFactory(DjangoModelFactory):
    class Meta:
        model = models.Incident

    cluster = SubFactory(ClusterFactory)
    node = "gpu-node-1"
    cause = "GPUsUnhealthy"
    detail = LazyAttribute(lambda incident: f"{incident.node} offers 7 of its 8 GPUs.")
    started_at = LazyFunction(timezone.now)


class AffectedDeviceFactory(DjangoModelFactory):
    class Meta:
        model = models.AffectedDevice

    cluster = SubFactory(ClusterFactory)
    incident = SubFactory(IncidentFactory, cluster=SelfAttribute("..cluster"))
    tenant = SubFactory(TenantFactory)
    device_id = LazyFunction(new_id)
    name = numbered("device")
    gpu_class = "l40s"
    count = 1
    started_at = SelfAttribute("incident.started_at")


class QuotaFactory(DjangoModelFactory):
    class Meta:
        model = models.Quota

    tenant = SubFactory(TenantFactory)
    limit = 10


class PriceFactory(DjangoModelFactory):
    class Meta:
        model = models.Price

    tenant = SubFactory(TenantFactory)
    gpu_class = SubFactory(GPUClassFactory)
    price_per_gpu_hour = Decimal("1.10")


class AttachmentFactory(DjangoModelFactory):
    class Meta:
        model = models.Attachment

    tenant = SubFactory(TenantFactory)
    cluster = SubFactory(ClusterFactory)
    kind = "VirtualMachineInstance"
    namespace = SelfAttribute("tenant.name")
    name = numbered("vm")
    uid = numbered("uid")


class ReservationFactory(DjangoModelFactory):
    """Pending and without dates, and with none of its holds."""

    class Meta:
        model = models.Reservation

    tenant = SubFactory(TenantFactory)
    cluster = SubFactory(ClusterFactory)
    gpu_class = SubFactory(GPUClassFactory)
    name = numbered("reservation")
    namespace = SelfAttribute("tenant.name")
    nodes = 1
    gpus_per_node = 8


class DeviceFactory(DjangoModelFactory):
    """A Pending hold, unless it is `bound=True` or `attached=True` (to a VMI)."""

    class Meta:
        model = models.GPUDevice

    class Params:
        bound = Trait(phase="Bound", node="gpu-node-1")
        attached = Trait(
            phase="Attached",
            node="gpu-node-1",
            attachment=SubFactory(
                AttachmentFactory, tenant=SelfAttribute("..tenant"), cluster=SelfAttribute("..cluster")
            ),
        )

    tenant = SubFactory(TenantFactory)
    cluster = SubFactory(ClusterFactory)
    gpu_class = SubFactory(GPUClassFactory)
    name = numbered("device")
    count = 1


class WorkloadFactory(DjangoModelFactory):
    class Meta:
        model = models.Workload

    tenant = SubFactory(TenantFactory)
    cluster = SubFactory(ClusterFactory)
    kind = "Pod"
    namespace = SelfAttribute("tenant.name")
    name = numbered("pod")
    uid = numbered("uid")
    phase = "Running"
    changed_at = LazyFunction(timezone.now)


class UsageFactory(DjangoModelFactory):
    """One idle GPU for `hours`, at 2.00 an hour. `ended_at=None` leaves the record open."""

    class Meta:
        model = models.UsageRecord

    class Params:
        tenant = SubFactory(TenantFactory)
        hours = 1

    tenant_id = SelfAttribute("tenant.pk")
    tenant_name = SelfAttribute("tenant.name")
    cluster = "east"
    gpu_class = "l40s"
    device_id = LazyFunction(new_id)
    device = numbered("device")
    count = 1
    price_per_gpu_hour = Decimal(2)
    currency = "USD"
    started_at = datetime(2025, 1, 15, tzinfo=UTC)
    ended_at = LazyAttribute(lambda record: record.started_at + timedelta(hours=record.hours))


class EarningFactory(DjangoModelFactory):
    """One GPU lent for an hour, at a credit of 0.50."""

    class Meta:
        model = models.Earning

    class Params:
        tenant = SubFactory(TenantFactory)

    tenant_id = SelfAttribute("tenant.pk")
    tenant_name = SelfAttribute("tenant.name")
    cluster, gpu_class, currency, count = "east", "l40s", "USD", 1
    device_id, borrower_id = LazyFunction(new_id), LazyFunction(new_id)
    device = numbered("device")
    credit_per_gpu_hour = Decimal("0.5")
    started_at = datetime(2025, 1, 15, tzinfo=UTC)
    ended_at = LazyAttribute(lambda earning: earning.started_at + timedelta(hours=1))


class WorkerPoolFactory(DjangoModelFactory):
    """It has no claim, so it counts in no quota."""

    class Meta:
        model = WorkerPool

    name = numbered("pool")
    namespace = SubFactory(NamespaceFactory)
    tenant = SelfAttribute("namespace.tenant")
    cluster = SelfAttribute("namespace.cluster")
    image = "example.com/worker"
    replicas = 1


def public_key(private=None):
    key = (private or Ed25519PrivateKey.generate()).public_key()
    return key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


class SSHKeyFactory(DjangoModelFactory):
    class Meta:
        model = SSHKey

    name = numbered("key")
    tenant = SubFactory(TenantFactory)
    public_key = LazyFunction(public_key)
    fingerprint = LazyAttribute(lambda key: ssh_keys.fingerprint(key.public_key))


class VMImageFactory(DjangoModelFactory):
    class Meta:
        model = VMImage

    name = numbered("image")
    url = "https://images.example/ubuntu.qcow2"
    user = "ubuntu"


class VMFactory(DjangoModelFactory):
    """It has no hold and no claim, so it counts in no quota."""

    class Meta:
        model = VM

    name = numbered("vm")
    namespace = SubFactory(NamespaceFactory)
    tenant = SelfAttribute("namespace.tenant")
    cluster = SelfAttribute("namespace.cluster")
    gpu_class = SubFactory(GPUClassFactory, mode="passthrough")
    image = SubFactory(VMImageFactory)
    public_keys = LazyFunction(lambda: {"laptop": public_key()})
    ssh_user = "ubuntu"
    count, disk_gib, cores, cpu_millis, memory_mib = 1, 20, 4, 3900, 14592


class CloudCredentialFactory(DjangoModelFactory):
    """Its endpoint is a loopback port where nothing listens."""

    class Meta:
        model = CloudCredential

    name = numbered("cloud")
    provider = "digitalocean"
    endpoint = "http://127.0.0.1:9"
    secrets = LazyFunction(lambda: Sealed.of('{"token": "secret"}'))


class MachinePoolFactory(DjangoModelFactory):
    class Meta:
        model = MachinePool

    name = numbered("pool")
    cluster = SubFactory(ClusterFactory)
    credential = SubFactory(CloudCredentialFactory)
    region = "tor1"
    instance_type = "gpu-h100x8-640gb"
    image = "gpu-h100x8-base"
    replicas = 1


class MachineFactory(DjangoModelFactory):
    """For lists and pages: it has no blueprint, so no step can be taken on it."""

    class Meta:
        model = Machine

    name = numbered("machine")
    pool = SubFactory(MachinePoolFactory)
    built_from = Dict({})


class ListingFactory(DjangoModelFactory):
    class Meta:
        model = Listing

    credential = SubFactory(CloudCredentialFactory)


class OrphanFactory(DjangoModelFactory):
    class Meta:
        model = Orphan

    listing = SubFactory(ListingFactory)
    credential = SelfAttribute("listing.credential")
    name = numbered("machine")
    kind = "volume"
    external_id = numbered("volume")
    found_at = LazyFunction(timezone.now)
