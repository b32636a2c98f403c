"""A cluster's record, and the authorities that it trusts."""

import secrets

from django.conf import settings
from django.db import models

from clusters import validation
from core.encryption import EncryptedField
from core.fields import Identified, name_field
from tenants.models import Tenant


def default_exempt_namespaces() -> list[str]:
    return ["kube-system", settings.GPUPLANE_OWN_NAMESPACE, "gpu-operator"]


def default_schedulers() -> list[str]:
    return ["system:kube-scheduler"]


def new_webhook_secret() -> str:
    return secrets.token_hex(24)


class Mode(models.TextChoices):
    OBSERVE = "observe"
    ENFORCE = "enforce"


class ClassFallback(models.TextChoices):
    WHEN_IMPOSSIBLE = "when_impossible"
    WHEN_FULL = "when_full"


class ServiceType(models.TextChoices):
    LOAD_BALANCER = "LoadBalancer", "LoadBalancer"
    NODE_PORT = "NodePort", "NodePort"


class Cluster(Identified):
    name = name_field(unique=True)
    mode = models.CharField(
        max_length=7,
        choices=Mode,
        default=Mode.OBSERVE,
        help_text="Observe writes nothing new to the cluster. Enforce installs the webhooks and policies.",
    )
    exempt_namespaces = models.JSONField(
        default=default_exempt_namespaces,
        blank=True,
        validators=[validation.validate_namespaces],
        help_text="Pods here pass untouched, and only use up capacity.",
    )
    default_tenant = models.ForeignKey(
        Tenant,
        models.PROTECT,
        null=True,
        blank=True,
        related_name="default_for_clusters",
        help_text="Owns every namespace that no tenant does. Without one, GPU pods there are refused.",
    )
    schedulers = models.JSONField(
        default=default_schedulers,
        validators=[validation.validate_usernames],
        help_text="The users that may bind pods in tenants' namespaces.",
    )
    kubevirt_controller = models.CharField(
        "KubeVirt controller",
        max_length=253,
        default="system:serviceaccount:kubevirt:kubevirt-controller",
        help_text="The only user that may create launcher pods.",
    )
    admission_url = models.CharField(
        "admission URL",
        max_length=253,
        blank=True,
        validators=[validation.validate_https_url],
        help_text="Where its API server reaches gpuplane, if not at GPUPLANE_ADMISSION_URL.",
    )
    class_fallback = models.CharField(
        max_length=15,
        choices=ClassFallback,
        default=ClassFallback.WHEN_IMPOSSIBLE,
        db_default=ClassFallback.WHEN_IMPOSSIBLE,
        help_text="When a workload that names only a resource gets a dearer class of it: when no node of the "
        "cheaper class could ever run it, or also when that class is full.",
    )
    ssh_service_type = models.CharField(
        "SSH service type",
        max_length=12,
        choices=ServiceType,
        blank=True,
        default="",
        db_default="",
        help_text="How tenants reach their VMs. Until it is set, no VM can be created here.",
    )
    ssh_host = models.CharField(
        "SSH host",
        max_length=253,
        blank=True,
        default="",
        db_default="",
        validators=[validation.validate_host],
        help_text="For NodePort: the name or address that leads to the nodes. By default, that of a VM's node.",
    )
    storage_class = models.CharField(
        max_length=253,
        blank=True,
        default="",
        db_default="",
        validators=[validation.validate_object_name],
        help_text="For new VMs' disks. By default, the cluster's own default.",
    )
    tenant_api_url = models.CharField(
        "tenants' API URL",
        max_length=253,
        blank=True,
        default="",
        db_default="",
        validators=[validation.validate_https_url],
        help_text="Where tenants' kubeconfigs reach the API server, if not where gpuplane does.",
    )
    server = models.CharField(max_length=400, blank=True, editable=False)
    username = models.CharField(max_length=400, blank=True, editable=False)
    # The UID of kube-system: two records for one cluster would each sell all of its GPUs.
    identity = models.CharField(max_length=64, null=True, unique=True, editable=False)  # noqa: DJ001
    credentials = EncryptedField(null=True)
    webhook_secret = EncryptedField()
    # Admission refuses the keys of earlier periods.
    oldest_webhook_period = models.PositiveIntegerField(default=0, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def is_enforced(self) -> bool:
        return self.mode == Mode.ENFORCE

    @property
    def webhook_url(self) -> str:
        return self.admission_url.rstrip("/") or settings.GPUPLANE_ADMISSION_URL

    @property
    def all_exempt_namespaces(self) -> set[str]:
        """Always includes gpuplane's own, so that it can never block the pods that would unblock it."""
        return {*self.exempt_namespaces, settings.GPUPLANE_OWN_NAMESPACE}


class Authority(models.Model):
    """A certificate authority of gpuplane's own, which signs the webhook's certificate."""

    certificate = models.TextField()
    key = EncryptedField()
    expires_at = models.DateTimeField()
    # Two processes that renew at the same moment collide here, and end up with one authority.
    generation = models.PositiveIntegerField(unique=True)

    def __str__(self) -> str:
        return f"Authority {self.generation}"
