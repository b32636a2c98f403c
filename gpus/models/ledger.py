"""Who has which GPUs, and who is owed them."""

from typing import TypeVar

from django.db import models
from django.db.models import Q
from django.utils import timezone

from clusters.models import Cluster
from core.fields import Identified, name_field, validate_name
from gpus.domain import ledger_rows
from gpus.domain.phases import PLACED, DeviceType, OnExpiry, Phase
from gpus.models.catalogue import GPUClass
from gpus.models.fields import GPU_COUNT, choices, lend_field, price_field
from tenants.models import Tenant

R = TypeVar("R", bound=ledger_rows.Record)


def as_record(row: models.Model, kind: type[R]) -> R:
    return kind(**{field: getattr(row, field) for field in kind.__struct_fields__})


class LedgerRow(Identified):
    """A row that passes keep a copy of. Write it only through `gpus.allocation.ledger`, which tells them."""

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
    # Since when it has had its GPUs and no pod that a kubelet has answered for.
    unbound_since = models.DateTimeField(null=True)
    # Since when it is pinned with its gate still closed, because spot work has yet to leave.
    reclaiming_since = models.DateTimeField(null=True)
    # Admission saw it end before a pass did, so a successor may queue for its devices.
    ended = models.BooleanField(default=False)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["cluster", "uid"], condition=~Q(uid=""), name="one_per_workload")
        ]
        indexes = [
            models.Index(fields=["namespace", "name"]),
            models.Index(fields=["namespace"], condition=Q(uid=""), name="unseen_attachments"),
            models.Index(
                fields=["unbound_since"], condition=~Q(unbound_since=None), name="unbound_attachments"
            ),
            models.Index(
                fields=["reclaiming_since"],
                condition=~Q(reclaiming_since=None),
                name="reclaiming_attachments",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"

    def as_plain(self) -> ledger_rows.Attachment:
        return as_record(self, ledger_rows.Attachment)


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
    # Its last workload's volume claims, as namespace/name. While idle, it stays on nodes that reach them.
    anchors = models.JSONField(default=list, editable=False)
    move_to = models.CharField(max_length=253, blank=True, editable=False)
    awaits_machine = models.BooleanField(default=False, editable=False)
    degraded = models.BooleanField(
        default=False, db_default=False, editable=False, help_text="It is on a node with a hardware fault."
    )
    for_namespace = models.CharField(
        max_length=63,
        blank=True,
        default="",
        db_default="",
        validators=[validate_name],
        help_text="Shares the hold: any workload there that asks for its class runs inside it.",
    )
    overflow = models.BooleanField(
        default=True,
        db_default=True,
        help_text="For a shared hold: a workload that finds no room inside goes on demand. Otherwise it waits.",
    )
    on_expiry = models.CharField(
        max_length=4,
        choices=choices(OnExpiry),
        default="wait",
        db_default="wait",
        help_text="Whether an expired hold waits for its workloads to end, or stops them.",
    )
    reservation = models.ForeignKey(
        "gpus.Reservation", models.DO_NOTHING, null=True, editable=False, related_name="devices"
    )
    # A commitment's price, on its holds and on what outstays them.
    price_per_gpu_hour = price_field(verbose_name="price per GPU-hour", null=True, editable=False)
    occupied = models.PositiveIntegerField(
        default=0, db_default=0, editable=False, help_text="How many of a shared hold's GPUs workloads have."
    )
    within = models.ForeignKey(
        "self",
        models.DO_NOTHING,
        null=True,
        editable=False,
        related_name="occupants",
        help_text="The shared hold whose GPUs it uses.",
    )
    # It waits, and counts in no quota yet: its group may never start, or it may find room in a shared hold.
    provisional = models.BooleanField(default=False, db_default=False, editable=False)
    # Its workload's group, as namespace/name.
    group = models.CharField(max_length=317, blank=True, default="", db_default="", editable=False)
    # An on-demand device's firm end.
    ends_by = models.DateTimeField(null=True, editable=False)
    # When a hoster moved it to the front of the queue.
    promoted_at = models.DateTimeField(null=True, editable=False)
    # An order that makes a VM's hold larger. It is placed only together with that hold.
    is_addition = models.BooleanField(default=False, db_default=False, editable=False)
    lend = lend_field()
    lent = models.PositiveIntegerField(
        default=0, db_default=0, editable=False, help_text="How many of a hold's GPUs spot work runs on."
    )
    # Since when a hold has been on a node that spot work has yet to leave. It isn't billed meanwhile.
    reclaiming_since = models.DateTimeField(null=True, editable=False)
    spot = models.BooleanField(
        default=False, db_default=False, editable=False, help_text="It is cheaper, and may be reclaimed."
    )
    # By a lent hold's id, how many of its GPUs this spot device runs on. Never shown to a tenant.
    borrowed = models.JSONField(default=dict, db_default={}, editable=False)
    reclaimed_at = models.DateTimeField(null=True, editable=False, help_text="When its notice began.")
    # Its pod has outlived the notice by far, so nobody counts on its GPUs any more.
    overdue = models.BooleanField(default=False, db_default=False, editable=False)
    # What its open usage record says: a workload, "" for idle, or null without a record.
    metered = models.CharField(max_length=400, null=True, editable=False)  # noqa: DJ001
    metered_since = models.DateTimeField(null=True, editable=False)
    # The `expires_at` and the `metered_since` that its tenant was last reminded of. Passes know neither column.
    reminded_of_expiry = models.DateTimeField(null=True, editable=False)
    reminded_of_idling = models.DateTimeField(null=True, editable=False)

    class Meta:
        verbose_name = "GPU device"
        indexes = [
            models.Index(fields=["cluster", "node"]),
            models.Index(fields=["phase", "created_at"]),
            models.Index(fields=["id"], condition=Q(degraded=True), name="degraded_devices"),
            models.Index(fields=["for_namespace"], name="shared_holds"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["tenant", "name"], name="one_device_per_name"),
            models.CheckConstraint(
                condition=Q(phase="Pending", node="") | (~Q(phase="Pending") & ~Q(node="")),
                name="placed_devices_have_a_node",
            ),
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def is_placed(self) -> bool:
        return self.phase in PLACED

    def as_plain(self) -> ledger_rows.Device:
        return as_record(self, ledger_rows.Device)


class KeptRoom(LedgerRow):
    """The nodes that are left to empty for a request that has waited long, or a failed member's for a while."""

    # One of the request's devices. A pass drops the row once that no longer waits.
    device_id = models.UUIDField()
    gpu_class = models.ForeignKey(GPUClass, models.CASCADE, related_name="+")
    # By node: the GPUs, CPU and memory that are kept. Empty while only its turn is.
    nodes = models.JSONField()
    # When they are all free, if all that is in the way has a firm end.
    ready_at = models.DateTimeField(null=True)
    # The fewest GPUs that have been missing, and since when. For a replacement, the failed member's GPUs.
    missing = models.PositiveIntegerField()
    progress_at = models.DateTimeField()
    moves = models.PositiveIntegerField(default=0)
    # If it is kept for a replacement: the group. The device is then the failed member's.
    group = models.CharField(max_length=317, blank=True)

    def __str__(self) -> str:
        return f"Room for {self.device_id}"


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


class Avoidance(LedgerRow):
    """A node that the scheduler refused a pod, or whose kubelet rejected one. Similar pods avoid it."""

    # Whose pods avoid it: a controller's UID, or a scope of `gpus.domain.rejections`.
    owner_uid = models.CharField(max_length=64)
    pod_uid = models.CharField(max_length=64)
    node = models.CharField(max_length=253)
    created_at = models.DateTimeField()
    # How many times running the kubelet has rejected pods, the last at `created_at`. 0 is the scheduler's refusal.
    rejections = models.PositiveIntegerField(default=0, db_default=0)

    def __str__(self) -> str:
        return self.node


class ForcedRelease(LedgerRow):
    """Until when a pod was billed before it lost its devices, as by force. Adoption bills it only from then."""

    pod_uid = models.CharField(max_length=64)
    at = models.DateTimeField()

    def __str__(self) -> str:
        return self.pod_uid


class StopOrder(LedgerRow):
    """A pod or VMI that must stop. Passes delete its pods, and drop the row once it has ended."""

    uid = models.CharField(max_length=64)
    # Its workload's key.
    key = models.CharField(max_length=330)
    # What its tenant is told.
    why = models.TextField()
    actor = models.CharField(max_length=200)

    def __str__(self) -> str:
        return self.key
