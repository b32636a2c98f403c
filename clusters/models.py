import re
import secrets
from uuid import UUID

from django.conf import settings
from django.db import models
from django.utils import timezone

from clusters import validation
from core import jobs
from core.encryption import EncryptedField
from core.fields import Identified, name_field
from tenants.models import Tenant, Token

# How an API server, or a proxy before it, refuses a token or an account that has lost its role.
_REFUSED_ACCOUNT = re.compile(r"\bUnauthorized\b|is forbidden: User |answered 40[13]\.")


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


class Health(models.TextChoices):
    HEALTHY = "Healthy"
    STARTING = "Starting"
    FAILING = "Failing"
    STALE = "Stale"


class PassState(models.Model):
    """A cluster's lease, and how its passes have gone."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="passes")
    holder = models.CharField(max_length=32, blank=True)
    held_until = models.DateTimeField(default=timezone.now)
    requested = models.BooleanField(default=False)
    full_requested = models.BooleanField(default=False)
    finished_at = models.DateTimeField(null=True)
    succeeded_at = models.DateTimeField(null=True)
    error = models.TextField(blank=True)
    failures_in_a_row = models.PositiveIntegerField(default=0)
    seconds = models.FloatField(default=0)
    count = models.PositiveBigIntegerField(default=0)
    error_count = models.PositiveBigIntegerField(default=0)
    total_seconds = models.FloatField(default=0)
    # A digest of the webhooks and policies last written. Empty means that none are installed.
    installed = models.CharField(max_length=64, blank=True)
    # The names of those in `rights.ADDED` that the watcher last found the account to lack.
    missing_rights = models.JSONField(default=list, db_default=[])
    # By pod UID, the API server's words for each eviction that a drain still asks for in vain.
    refused_evictions = models.JSONField(default=dict, db_default={})

    def __str__(self) -> str:
        return f"Passes of {self.cluster}"

    @property
    def health(self) -> str:
        if self.error:
            return Health.FAILING
        age = timezone.now() - (self.succeeded_at or self.cluster.created_at)
        if age.total_seconds() > 60:
            return Health.STALE
        return Health.HEALTHY if self.succeeded_at else Health.STARTING

    @property
    def is_in_trouble(self) -> bool:
        return self.health in (Health.FAILING, Health.STALE)

    @property
    def is_enforcing(self) -> bool:
        """Whether the webhooks are in the cluster. The mode only says whether they should be."""
        return bool(self.installed)

    @property
    def needs_renewal(self) -> bool:
        return bool(_REFUSED_ACCOUNT.search(self.error))


class Namespace(Identified):
    """Says whose a namespace is. Deleting this record leaves the namespace itself alone."""

    QUEUED = "Queued"

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="namespaces")
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="namespaces")
    name = name_field()
    managed = models.BooleanField(
        default=False,
        db_default=False,
        help_text="gpuplane keeps privileged pods and other tenants out, and its tenant can fetch a kubeconfig.",
    )
    exists = models.BooleanField(default=False, editable=False)
    # Why a managed one isn't set up.
    reason = models.CharField(max_length=40, blank=True, default="", db_default="", editable=False)
    message = models.TextField(blank=True, default="", db_default="", editable=False)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="one_tenant_per_namespace")]

    def __str__(self) -> str:
        return self.name

    @property
    def holdup(self) -> str:
        """Why it isn't Ready, if it isn't."""
        reason = self.reason or ("" if self.exists else self.QUEUED)
        return "NotEnforced" if reason == self.QUEUED and not self.cluster.is_enforced else reason


class Kubeconfig(Identified):
    """A kubeconfig that was fetched and is still valid. Deleting the row ends it."""

    namespace = models.ForeignKey(Namespace, models.CASCADE, related_name="kubeconfigs")
    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="+")
    # It ends with the access of this person, and with this token.
    made_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, null=True, related_name="+")
    token = models.ForeignKey(Token, models.CASCADE, null=True, related_name="+")
    created_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"{self.namespace}-{self.pk.hex[-6:]}"


class NamespaceJob(jobs.Scheduled):
    """The reconciling of one cluster's managed namespaces. A cluster has one from its first on."""

    task = "gpuplane.reconcile_namespaces"
    lane = ("cluster",)

    cluster = models.OneToOneField(Cluster, models.CASCADE, related_name="+")

    def __str__(self) -> str:
        return f"namespaces of {self.cluster}"

    @classmethod
    def wake(cls, cluster_id: UUID) -> None:
        jobs.wake(cls.objects.get_or_create(cluster_id=cluster_id)[0])


class Feed(models.Model):
    """How far the mirror has followed one kind of object."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="feeds")
    kind = models.CharField(max_length=40)
    served = models.BooleanField(default=False)
    resource_version = models.BigIntegerField(default=0)
    # Counts this feed's writes, so a reader can ask for what changed.
    revision = models.BigIntegerField(default=0)
    # The API server was last heard from then, and the mirror is trusted until `fresh_until`.
    synced_at = models.DateTimeField(null=True)
    fresh_until = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "kind"], name="one_feed_per_kind")]

    def __str__(self) -> str:
        return self.kind


class Mirrored(models.Model):
    """The facts of one object. A deleted one stays for a while, so that passes learn when it went."""

    feed = models.ForeignKey(Feed, models.CASCADE, related_name="mirrored", db_index=False)
    uid = models.CharField(max_length=64)
    facts = models.TextField()
    revision = models.BigIntegerField()
    gone_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["feed", "uid"], name="one_row_per_object")]
        indexes = [models.Index(fields=["feed", "revision"])]

    def __str__(self) -> str:
        return self.uid


class Authority(models.Model):
    """A certificate authority of gpuplane's own, which signs the webhook's certificate."""

    certificate = models.TextField()
    key = EncryptedField()
    expires_at = models.DateTimeField()
    # Two processes that renew at the same moment collide here, and end up with one authority.
    generation = models.PositiveIntegerField(unique=True)

    def __str__(self) -> str:
        return f"Authority {self.generation}"
