"""What passes write for people to read."""

from django.db import models
from django.db.models import Q

from clusters.models import Cluster
from gpus.domain.node_health import Cause, Health, Quarantine
from gpus.domain.phases import WorkloadPhase
from gpus.models.catalogue import GPUClass
from gpus.models.fields import choices
from gpus.models.ledger import LedgerRow
from tenants.models import Tenant


class Node(LedgerRow):
    """A node as the last pass saw it, with the clocks that must outlive a restart."""

    name = models.CharField(max_length=253)
    ready = models.BooleanField(default=False)
    cordoned = models.BooleanField(default=False)
    gpus = models.JSONField("GPUs", default=dict, help_text="A tally for each class that it serves.")
    short_since = models.DateTimeField(null=True, help_text="Since when it can't supply its devices.")
    draining_since = models.DateTimeField(null=True)

    health = models.CharField(max_length=8, choices=choices(Health), default="Healthy", db_default="Healthy")
    health_cause = models.CharField(
        max_length=20, choices=choices(Cause), blank=True, db_default="", default=""
    )
    health_message = models.TextField(blank=True, db_default="", default="")
    health_since = models.DateTimeField(null=True, help_text="Null if it has always been Healthy.")
    # The first sign of a fault that is, or may become, an incident. Null while the node is out for maintenance.
    fault_since = models.DateTimeField(null=True)
    expected_gpus = models.JSONField(
        "expected GPUs", default=dict, db_default={}, help_text="By resource, the most that it has had."
    )
    written_off = models.JSONField(
        default=dict, db_default={}, help_text="By resource, the unhealthy GPUs that a hoster has accepted."
    )
    # Its faults that ended within the grace, since it was last healthy for the quiet period.
    lapses = models.PositiveIntegerField(default=0, db_default=0)
    lapsed_seconds = models.FloatField(default=0.0, db_default=0.0)
    lapses_since = models.DateTimeField(null=True)
    # When its latest incidents began, in seconds since 1970.
    incident_times = models.JSONField(default=list, db_default=[])
    quarantine = models.CharField(
        max_length=8, choices=choices(Quarantine), blank=True, db_default="", default=""
    )
    quarantine_reason = models.TextField(blank=True, db_default="", default="")
    quarantined_since = models.DateTimeField(null=True)
    earmarked = models.JSONField(
        default=dict, db_default={}, help_text="By class, the unavailable GPUs that are kept for someone."
    )
    fabrics = models.JSONField(default=dict, db_default={}, help_text="By class, the fabric that it is on.")
    spot = models.JSONField(
        default=dict,
        db_default={},
        help_text="By class, the GPUs that run spot work, and the lent among them.",
    )

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="one_row_per_node")]
        indexes = [
            models.Index(
                fields=["fault_since"],
                condition=Q(fault_since__isnull=False) | ~Q(quarantine=""),
                name="nodes_in_trouble",
            )
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def quarantined(self) -> bool:
        return bool(self.quarantine)


class ClassStatus(LedgerRow):
    """A class in one cluster. In use, held idle, used by others, free and unavailable don't overlap."""

    gpu_class = models.ForeignKey(GPUClass, models.CASCADE, related_name="statuses")
    allocatable = models.BigIntegerField(default=0)
    in_use = models.BigIntegerField(default=0)
    held_idle = models.BigIntegerField(default=0)
    used_by_others = models.BigIntegerField(default=0)
    free = models.BigIntegerField(default=0)
    # Those of the free GPUs that have the CPU and memory to be used.
    startable = models.BigIntegerField(default=0, db_default=0)
    unavailable = models.BigIntegerField(default=0)
    # What nodes have or had and don't offer. These are not part of `allocatable`.
    unhealthy = models.BigIntegerField(default=0, db_default=0)
    # Spot work runs on GPUs that count above as free, unavailable or held idle. `lent` are those in holds.
    spot = models.BigIntegerField(default=0, db_default=0)
    lent = models.BigIntegerField(default=0, db_default=0)
    # What more spot work could start on, in all and on one node.
    spot_startable = models.BigIntegerField(default=0, db_default=0)
    spot_max_per_node = models.BigIntegerField(default=0, db_default=0)
    # How many spot workloads have ever been reclaimed.
    reclaims = models.BigIntegerField(default=0, db_default=0)
    max_free_per_node = models.BigIntegerField(default=0)
    # The largest hold that would be placed now, and the largest that could ever be.
    largest_hold = models.BigIntegerField(default=0)
    largest_node = models.BigIntegerField(default=0)
    # Why a larger one would wait, as [most GPUs, name of a planner's `Rule`] in ascending order.
    hold_obstacles = models.JSONField(default=list, db_default=[])
    conditions = models.JSONField(default=list)
    exclusions = models.JSONField(default=dict)

    def __str__(self) -> str:
        return f"{self.gpu_class} in {self.cluster}"


class Workload(LedgerRow):
    """A GPU pod or VM as the last pass saw it."""

    # Null while it waits in a namespace that belongs to no tenant.
    tenant = models.ForeignKey(Tenant, models.CASCADE, null=True, related_name="workloads")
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
    group = models.CharField(max_length=253, blank=True, default="", db_default="")
    spot = models.BooleanField(default=False, db_default=False)
    # Of its live pod or VMI, if it has one. A VM's `uid` is its own.
    instance_uid = models.CharField(max_length=64, blank=True, default="", db_default="")
    # The kind of the object that owns it, if one does.
    controller = models.CharField(max_length=63, blank=True, default="", db_default="")
    # What the timeline has said of that instance.
    told = models.JSONField(default=list, db_default=[])

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class WaitBucket(models.Model):
    """One bucket of a cluster's histogram. See `gpus.passes.waiting_times`."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    bucket = models.PositiveSmallIntegerField()
    count = models.PositiveBigIntegerField()
    seconds = models.FloatField()

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return f"Bucket {self.bucket}"


class PlacementTime(WaitBucket):
    """How long devices waited for their first node."""


class ReclaimTime(WaitBucket):
    """How long workloads waited for spot work to leave."""
