from datetime import datetime
from decimal import Decimal
from typing import Any

import msgspec
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.utils import timezone

from clusters.models import Cluster
from clusters.validation import validate_https_url, validate_taints
from core.encryption import EncryptedField
from core.fields import Identified, name_field
from core.jobs import Scheduled
from gpus.models import GPUClass
from gpus.models.fields import price_field
from workers import validation
from workers.models.blueprints import Blueprint
from workers.models.clouds import CloudCredential, lane_of_credential
from workers.terms import POOL_LABEL, TEARDOWN, MachinePhase, Step

MOST_MACHINES = MaxValueValidator(1000)
BLUEPRINT_FIELDS = ("volumes", "labels", "taints", "spot", "options", "install_driver")


def seconds_field(default: int, least: int, help_text: str) -> "models.PositiveIntegerField[int, int]":
    limits = [MinValueValidator(least), MaxValueValidator(30 * 24 * 3600)]
    return models.PositiveIntegerField(default=default, validators=limits, help_text=help_text)


class MachinePool(Identified):
    """Cloud GPU machines, kept joined to a cluster."""

    name = name_field(unique=True)
    cluster = models.ForeignKey(Cluster, models.PROTECT, related_name="machine_pools")
    credential = models.ForeignKey(CloudCredential, models.PROTECT, related_name="machine_pools")
    region = name_field()
    instance_type = models.CharField(max_length=63, validators=[validation.validate_slug])
    image = models.CharField(
        max_length=200, validators=[validation.validate_slug], help_text="Of Ubuntu or Debian."
    )
    spot = models.BooleanField(default=False)
    options = models.JSONField(default=dict, blank=True, help_text="The provider's own, such as subnet_id.")
    volumes = models.JSONField(
        default=list,
        blank=True,
        validators=[validation.validate_volumes],
        help_text="Each has size_gib, mount_path and filesystem (ext4 or xfs), and ends with its machine.",
    )
    labels = models.JSONField(default=dict, blank=True, validators=[validation.validate_node_labels])
    taints = models.JSONField(default=list, blank=True, validators=[validate_taints])
    install_driver = models.BooleanField(default=True, help_text="Where the image has no GPU driver.")
    join_method = models.CharField(
        max_length=7,
        blank=True,
        choices=[("kubeadm", "kubeadm"), ("k3s", "k3s")],
        help_text="Empty goes by the cluster's version.",
    )
    join_url = models.CharField(
        "join URL",
        max_length=253,
        blank=True,
        validators=[validate_https_url],
        help_text="Where machines reach the API server, if not where gpuplane does.",
    )

    replicas = models.PositiveIntegerField(validators=[MOST_MACHINES])
    batch_size = models.PositiveIntegerField(
        default=5,
        validators=[MinValueValidator(1), MOST_MACHINES],
        help_text="The most on their way at once.",
    )
    gpu_class = models.ForeignKey(
        GPUClass,
        models.PROTECT,
        null=True,
        blank=True,
        verbose_name="GPU class",
        related_name="machine_pools",
        help_text="What its machines serve. With max_replicas, the pool grows and shrinks with its orders.",
    )
    min_replicas = models.PositiveIntegerField(default=0, validators=[MOST_MACHINES])
    max_replicas = models.PositiveIntegerField(null=True, blank=True, validators=[MOST_MACHINES])
    max_hourly_spend = price_field(null=True, blank=True, help_text="In USD, for instances.")
    idle_seconds = seconds_field(600, 0, "How long a growing pool keeps a machine that has no device.")
    launch_timeout_seconds = seconds_field(600, 1, "For the instance to start, with address and volumes.")
    join_timeout_seconds = seconds_field(900, 1, "For the Node to be Ready.")
    gpu_timeout_seconds = seconds_field(600, 1, "For its GPUs to be allocatable.")
    created_at = models.DateTimeField(auto_now_add=True)
    deleted_at = models.DateTimeField(null=True, editable=False)

    # Why it doesn't have the machines it wants; empty when it does.
    reason = models.CharField(max_length=40, blank=True, editable=False)
    message = models.TextField(blank=True, editable=False)
    failures = models.PositiveIntegerField(default=0, editable=False, help_text="Machines in a row.")
    last_failure = models.TextField(blank=True, editable=False)
    paused_until = models.DateTimeField(null=True, editable=False)
    quote = models.JSONField(null=True, editable=False)
    quote_due_at = models.DateTimeField(default=timezone.now, editable=False)
    quote_error = models.TextField(blank=True, editable=False)
    # What in the cluster would make a new machine useless, and when to look again.
    obstacle = models.TextField(blank=True, db_default="", default="", editable=False)
    obstacle_due_at = models.DateTimeField(null=True, editable=False)
    # The last Node that became Ready: the best guess at what the next machine will have room for.
    sample_node = models.JSONField(null=True, editable=False)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def grows(self) -> bool:
        return bool(self.gpu_class_id and self.max_replicas is not None and not self.deleted_at)

    @property
    def blueprint(self) -> Blueprint | None:
        """None until the provider has described the instance type and the image."""
        if self.quote is None:
            return None
        settings: dict[str, Any] = {field: getattr(self, field) for field in BLUEPRINT_FIELDS}
        settings["labels"] = self.labels | {POOL_LABEL: self.name}
        return msgspec.convert(self.quote | settings, Blueprint)


class Machine(Scheduled):
    """One cloud machine. The row is there before anything is bought, and until all of it is gone."""

    task = "gpuplane.step_machine"
    lane = (*lane_of_credential("pool__credential__"), "pool__cluster")

    pool = models.ForeignKey(MachinePool, models.PROTECT, related_name="machines")
    name = name_field(unique=True)
    built_from = models.JSONField()
    price_per_hour = price_field(null=True, help_text="In USD.")
    phase = models.CharField(max_length=12, choices=MachinePhase, default=MachinePhase.PENDING)
    step = models.CharField(max_length=15, choices=Step, default=Step.KEY)
    message = models.TextField(blank=True)
    deadline = models.DateTimeField(null=True)
    errors_in_a_row = models.PositiveIntegerField(default=0)
    created_at = models.DateTimeField(default=timezone.now)
    launched_at = models.DateTimeField(null=True)
    ready_at = models.DateTimeField(null=True)
    idle_since = models.DateTimeField(null=True)
    trouble = models.TextField(
        blank=True, db_default="", default="", help_text="Why a Ready machine can't take work, if it can't."
    )

    key_id = models.CharField("key id", max_length=100, blank=True)
    volume_ids = models.JSONField(default=list)
    external_id = models.CharField(max_length=100, blank=True)
    provider_id = models.CharField(max_length=200, blank=True)
    ip_address = models.CharField("IP address", max_length=45, blank=True)
    node = models.CharField(max_length=253, blank=True)

    public_key = models.TextField(blank=True)
    private_key = EncryptedField(null=True)
    join_token = EncryptedField(null=True)
    join_token_expires_at = models.DateTimeField(null=True)
    launch_request = EncryptedField(null=True)
    launches = models.PositiveIntegerField(default=0)
    # The last request to create something, and whether its outcome is still unknown.
    requested_at = models.DateTimeField(null=True)
    unanswered = models.BooleanField(default=False)
    # The resources whose deletion the provider has accepted.
    deleted_ids = models.JSONField(default=list)

    def __str__(self) -> str:
        return self.name

    @property
    def blueprint(self) -> Blueprint:
        return msgspec.convert(self.built_from, Blueprint)

    @property
    def is_leaving(self) -> bool:
        return self.step in TEARDOWN

    @property
    def is_working(self) -> bool:
        return self.phase == MachinePhase.READY and not self.trouble

    def cost(self, now: datetime) -> Decimal:
        """What its instance has cost so far, in USD, at the price it was bought for."""
        seconds = max((now - (self.launched_at or now)).total_seconds(), 0)
        return round((self.price_per_hour or Decimal(0)) * Decimal(seconds) / 3600, 6)
