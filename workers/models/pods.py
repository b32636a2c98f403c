from django.core.validators import MaxValueValidator
from django.db import models

from clusters.models import Cluster, Namespace
from clusters.validation import validate_quantity
from core.fields import Identified, name_field
from gpus.models import GPUClass
from gpus.models.fields import GPU_COUNT
from tenants.models import Tenant
from workers import validation


class WorkerPool(Identified):
    """Identical pods, kept as a Deployment of the same name."""

    name = name_field()
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="worker_pools")
    cluster = models.ForeignKey(Cluster, models.PROTECT, related_name="worker_pools")
    namespace = models.ForeignKey(Namespace, models.PROTECT, related_name="worker_pools")
    image = models.CharField(max_length=500, validators=[validation.validate_image])
    replicas = models.PositiveIntegerField(validators=[MaxValueValidator(10_000)])
    command = models.JSONField(default=list, blank=True, validators=[validation.validate_words])
    args = models.JSONField("arguments", default=list, blank=True, validators=[validation.validate_words])
    env = models.JSONField(
        "environment", default=dict, blank=True, validators=[validation.validate_environment]
    )
    scratch_path = models.CharField(
        max_length=200,
        default="/scratch",
        blank=True,
        validators=[validation.validate_path],
        help_text="Where each worker gets an empty volume. Leave it empty for none.",
    )
    scratch_size = models.CharField(
        max_length=20, blank=True, validators=[validate_quantity], help_text="A limit, such as 100Gi."
    )
    gpu_class = models.ForeignKey(
        GPUClass, models.PROTECT, null=True, blank=True, verbose_name="GPU class", related_name="worker_pools"
    )
    gpus_per_worker = models.PositiveIntegerField(
        "GPUs per worker",
        null=True,
        blank=True,
        validators=GPU_COUNT,
        help_text="1 by default, with a class.",
    )
    spot = models.BooleanField(
        default=False, db_default=False, help_text="Its workers pay the spot price, and may be reclaimed."
    )
    template = models.JSONField(
        default=dict,
        blank=True,
        validators=[validation.validate_template],
        help_text="Any of node_selector, tolerations, priority_class_name, node_affinity and resources.",
    )
    created_at = models.DateTimeField(auto_now_add=True)
    deleted_at = models.DateTimeField(null=True, editable=False)

    current_replicas = models.PositiveIntegerField(default=0, editable=False)
    ready_replicas = models.PositiveIntegerField(default=0, editable=False)
    reason = models.CharField(max_length=100, default="Pending", blank=True, editable=False)
    message = models.TextField(default="Its Deployment is about to be written.", blank=True, editable=False)
    # The Deployment as it was last written. While all three still hold, nothing has drifted.
    deployment_uid = models.CharField(max_length=64, blank=True, editable=False)
    applied_generation = models.BigIntegerField(default=0, editable=False)
    applied_digest = models.CharField(max_length=64, blank=True, editable=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["namespace", "name"], name="one_worker_pool_per_name")]

    def __str__(self) -> str:
        return self.name
