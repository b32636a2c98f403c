from enum import StrEnum
from typing import Any

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import F, Q
from django.utils import timezone

from clusters import validation
from clusters.models import Cluster
from gpus.asks import MAX_COUNT
from gpus.terms import ClassMode, DeviceType, Phase, WorkloadPhase
from tenants.fields import Identified, name_field
from tenants.models import Tenant

# The same on every database; the defaults differ.
AT_MOST_INT32 = MaxValueValidator(2**31 - 1)
GPU_COUNT = [MinValueValidator(1), MaxValueValidator(MAX_COUNT)]


def choices(terms: type[StrEnum]) -> list[tuple[str, str]]:
    return [(term.value, term.value.replace("_", " ")) for term in terms]


def price_field(**options: Any) -> "models.DecimalField[Any, Any]":
    return models.DecimalField(max_digits=14, decimal_places=6, validators=[MinValueValidator(0)], **options)


class GPUClass(Identified):
    """An offer. It stands on every cluster, with a `ClassStatus` for each."""

    name = name_field(unique=True)
    vendor = models.CharField(max_length=100)
    model = models.CharField(max_length=100)
    mode = models.CharField(
        max_length=11,
        choices=choices(ClassMode),
        help_text="Passthrough and vGPU serve VMs. Container serves pods.",
    )
    resource_name = models.CharField(
        max_length=253,
        validators=[validation.validate_resource_name],
        help_text="As the device plugin advertises it, such as nvidia.com/gpu.",
    )
    profile = models.CharField(max_length=100, blank=True)
    memory_mib = models.PositiveIntegerField(
        "memory (MiB)", null=True, blank=True, validators=[AT_MOST_INT32]
    )
    node_selector = models.JSONField(default=dict, blank=True, validators=[validation.validate_labels])
    tolerations = models.JSONField(default=list, blank=True, validators=[validation.validate_tolerations])
    max_count = models.PositiveIntegerField(
        null=True, blank=True, validators=GPU_COUNT, help_text="For one workload. A vGPU class defaults to 1."
    )
    cpu_per_gpu = models.CharField(
        "CPU per GPU",
        max_length=20,
        blank=True,
        validators=[validation.validate_quantity],
        help_text="What an idle hold sets aside, such as 8 or 500m.",
    )
    memory_per_gpu = models.CharField(
        "memory per GPU",
        max_length=20,
        blank=True,
        validators=[validation.validate_quantity],
        help_text="What an idle hold sets aside, such as 64Gi.",
    )
    price_per_gpu_hour = price_field(
        verbose_name="price per GPU-hour", null=True, blank=True, help_text="Empty is unpriced, not free."
    )
    # When it took its resource name. Of two classes that conflict, the earlier wins.
    claimed_at = models.DateTimeField(default=timezone.now, editable=False)
    deleted_at = models.DateTimeField(null=True, editable=False)

    class Meta:
        ordering = ["name"]
        verbose_name = "GPU class"
        verbose_name_plural = "GPU classes"

    def __str__(self) -> str:
        return self.name


class Quota(Identified):
    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="quotas")
    gpu_class = models.ForeignKey(
        GPUClass,
        models.CASCADE,
        null=True,
        blank=True,
        verbose_name="GPU class",
        help_text="Empty caps all classes.",
    )
    limit = models.PositiveIntegerField(validators=[AT_MOST_INT32])

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["tenant", "gpu_class"], name="one_quota_per_class"),
            models.UniqueConstraint(fields=["tenant"], condition=Q(gpu_class=None), name="one_total_quota"),
        ]

    def __str__(self) -> str:
        return f"{self.tenant}/{self.gpu_class or 'all'}"


class Price(Identified):
    """A tenant's own price for a class."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="prices")
    gpu_class = models.ForeignKey(GPUClass, models.CASCADE, verbose_name="GPU class", related_name="prices")
    price_per_gpu_hour = price_field(verbose_name="price per GPU-hour")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "gpu_class"], name="one_price_per_class")]

    def __str__(self) -> str:
        return f"{self.tenant}/{self.gpu_class}"


class PriceChange(models.Model):
    """What a price was until `at`, for usage that is recorded after the fact."""

    gpu_class = models.ForeignKey(GPUClass, models.CASCADE, related_name="+")
    tenant = models.ForeignKey(Tenant, models.CASCADE, null=True, related_name="+")
    before = price_field(null=True)
    at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return f"{self.before} until {self.at}"


class UsageRecord(Identified):
    """A half-open interval of one device's time. It copies names, because it outlives what they name."""

    tenant_id = models.UUIDField()
    tenant_name = models.CharField(max_length=63)
    cluster = models.CharField(max_length=63)
    gpu_class = models.CharField("GPU class", max_length=63)
    device_id = models.UUIDField(db_index=True)
    device = models.CharField(max_length=63)
    workload = models.CharField(max_length=400, blank=True, help_text="Empty while the device is idle.")
    count = models.PositiveIntegerField()
    price_per_gpu_hour = price_field(verbose_name="price per GPU-hour", null=True)
    currency = models.CharField(max_length=10)
    started_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True, db_index=True)
    estimated = models.BooleanField(default=False, help_text="It ends when the workload was last seen.")
    updated_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        indexes = [models.Index(fields=["tenant_id", "id"])]
        constraints = [
            models.UniqueConstraint(fields=["device_id"], condition=Q(ended_at=None), name="one_open_record"),
            models.CheckConstraint(condition=Q(ended_at__gte=F("started_at")), name="usage_runs_forward"),
        ]

    def __str__(self) -> str:
        return f"{self.tenant_name}/{self.device}"


class LedgerRow(Identified):
    """A row that passes keep a copy of. Write it only through `gpus.ledger`, which tells them."""

    cluster = models.ForeignKey(Cluster, models.CASCADE)

    class Meta:
        abstract = True


class JournalEntry(models.Model):
    """The ids of the ledger rows that one transaction wrote, by model."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    touched = models.JSONField()
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        indexes = [models.Index(fields=["cluster", "id"])]

    def __str__(self) -> str:
        return f"Journal entry {self.pk}"


class Attachment(LedgerRow):
    """One start of a pod or VMI. Admission records it before the object has a UID."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="+")
    kind = models.CharField(max_length=30)
    namespace = models.CharField(max_length=63)
    name = models.CharField(max_length=253)
    uid = models.CharField(max_length=64, blank=True)
    owner_uid = models.CharField(max_length=64, blank=True)
    claim_owner = models.CharField(max_length=330, blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    # The pod that has the GPUs, and the node it is pinned or bound to.
    pod_uid = models.CharField(max_length=64, blank=True)
    pod_name = models.CharField(max_length=253, blank=True)
    node = models.CharField(max_length=253, blank=True)
    started_at = models.DateTimeField(null=True)
    # Admission saw it end before a pass did, so a successor may queue for its devices.
    ended = models.BooleanField(default=False)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["cluster", "uid"], condition=~Q(uid=""), name="one_per_workload")
        ]
        indexes = [
            models.Index(fields=["namespace", "name"]),
            models.Index(fields=["namespace"], condition=Q(uid=""), name="unseen_attachments"),
        ]

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class GPUDevice(LedgerRow):
    """`count` GPUs of one class on one node, for one tenant. A count, not a serial number."""

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="devices")
    gpu_class = models.ForeignKey(GPUClass, models.PROTECT, verbose_name="GPU class", related_name="devices")
    name = name_field()
    count = models.PositiveIntegerField(validators=GPU_COUNT)
    type = models.CharField(max_length=9, choices=choices(DeviceType), default="held", editable=False)
    for_vm = models.CharField("for VM", max_length=317, blank=True, help_text="As namespace/name.")
    expires_at = models.DateTimeField(null=True, blank=True)
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    released_at = models.DateTimeField(null=True, editable=False)

    phase = models.CharField(max_length=8, choices=choices(Phase), default="Pending", editable=False)
    reason = models.CharField(max_length=40, blank=True, editable=False)
    message = models.TextField(blank=True, editable=False)
    exclusions = models.JSONField(
        default=dict, editable=False, help_text="How many nodes each rule ruled out."
    )
    # A Lost device keeps its old node, where it has first claim.
    node = models.CharField(max_length=253, blank=True, editable=False)
    placed_at = models.DateTimeField(null=True, editable=False, help_text="When it first got a node.")
    attachment = models.ForeignKey(
        Attachment, models.DO_NOTHING, null=True, editable=False, related_name="devices"
    )
    # A restart, waiting for the last workload's pod to go.
    next_attachment = models.ForeignKey(
        Attachment, models.DO_NOTHING, null=True, editable=False, related_name="+"
    )
    # Its last workload's volume claims, as namespace/name.
    anchors = models.JSONField(default=list, editable=False)
    move_to = models.CharField(max_length=253, blank=True, editable=False)
    awaits_machine = models.BooleanField(default=False, editable=False)
    # What its open usage record says: a workload, "" for idle, or null without a record.
    metered = models.CharField(max_length=400, null=True, editable=False)  # noqa: DJ001
    metered_since = models.DateTimeField(null=True, editable=False)

    class Meta:
        verbose_name = "GPU device"
        indexes = [models.Index(fields=["cluster", "node"]), models.Index(fields=["phase", "created_at"])]
        constraints = [
            models.UniqueConstraint(fields=["tenant", "name"], name="one_device_per_name"),
            models.CheckConstraint(
                condition=Q(phase="Pending", node="") | (~Q(phase="Pending") & ~Q(node="")),
                name="placed_devices_have_a_node",
            ),
        ]

    def __str__(self) -> str:
        return self.name


class Claim(LedgerRow):
    """The on-demand GPUs that a VM or worker pool declares. They count in the quota, running or not."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="+")
    gpu_class = models.ForeignKey(GPUClass, models.CASCADE, related_name="+")
    owner = models.CharField(max_length=330, db_index=True)
    count = models.PositiveIntegerField()
    # A VM write that was admitted, and that the mirror hasn't shown yet.
    written_at = models.DateTimeField(null=True)
    uid = models.CharField(max_length=64, blank=True)
    generation = models.BigIntegerField(default=0)

    def __str__(self) -> str:
        return self.owner


class Node(LedgerRow):
    """A node as the last pass saw it, with the clocks that must outlive a restart."""

    name = models.CharField(max_length=253)
    ready = models.BooleanField(default=False)
    cordoned = models.BooleanField(default=False)
    gpus = models.JSONField("GPUs", default=dict, help_text="A tally for each class that it serves.")
    short_since = models.DateTimeField(null=True, help_text="Since when it can't supply its devices.")
    draining_since = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="one_row_per_node")]

    def __str__(self) -> str:
        return self.name


class ClassStatus(LedgerRow):
    """A class in one cluster. In use, held idle, used by others, free and unavailable don't overlap."""

    gpu_class = models.ForeignKey(GPUClass, models.CASCADE, related_name="statuses")
    allocatable = models.BigIntegerField(default=0)
    in_use = models.BigIntegerField(default=0)
    held_idle = models.BigIntegerField(default=0)
    used_by_others = models.BigIntegerField(default=0)
    free = models.BigIntegerField(default=0)
    unavailable = models.BigIntegerField(default=0)
    max_free_per_node = models.BigIntegerField(default=0)
    # The largest hold that would be placed now, and the largest that could ever be.
    largest_hold = models.BigIntegerField(default=0)
    largest_node = models.BigIntegerField(default=0)
    conditions = models.JSONField(default=list)
    exclusions = models.JSONField(default=dict)

    def __str__(self) -> str:
        return f"{self.gpu_class} in {self.cluster}"


class Workload(LedgerRow):
    """A GPU pod or VM as the last pass saw it."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="workloads")
    kind = models.CharField(max_length=30)
    namespace = models.CharField(max_length=63)
    name = models.CharField(max_length=253)
    uid = models.CharField(max_length=64)
    devices = models.JSONField(default=list)
    phase = models.CharField(max_length=8, choices=choices(WorkloadPhase))
    reason = models.CharField(max_length=40, blank=True)
    message = models.TextField(blank=True)
    changed_at = models.DateTimeField()
    # Whether the cluster has an Event for this reason.
    announced = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Avoidance(LedgerRow):
    """A pod that was deleted because the scheduler refused its pin. Its siblings avoid that node."""

    owner_uid = models.CharField(max_length=64)
    pod_uid = models.CharField(max_length=64)
    node = models.CharField(max_length=253)
    created_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.node


class PlacementTime(models.Model):
    """One bucket of a cluster's histogram. See `gpus.placement_times`."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    bucket = models.PositiveSmallIntegerField()
    count = models.PositiveBigIntegerField()
    seconds = models.FloatField()

    def __str__(self) -> str:
        return f"Bucket {self.bucket}"
