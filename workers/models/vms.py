from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.utils import timezone

from clusters.models import Cluster, Namespace
from core.encryption import EncryptedField
from core.fields import Identified, name_field
from gpus.models import GPUClass
from gpus.models.fields import GPU_COUNT
from tenants.models import Tenant
from workers import validation
from workers.terms import VMPhase

DISK_SIZE = [MinValueValidator(1), MaxValueValidator(65536)]


class VMImage(Identified):
    """A disk image that has cloud-init. Each VM gets a copy of its own."""

    name = name_field(unique=True)
    url = models.CharField(
        "URL",
        max_length=2000,
        validators=[validation.validate_image_url],
        help_text="docker://REGISTRY/IMAGE for a container disk, or https:// for a qcow2 or raw file.",
    )
    user = models.CharField(
        max_length=32,
        validators=[validation.validate_login],
        help_text="The login that gets the SSH keys, such as ubuntu.",
    )
    min_disk_gib = models.PositiveIntegerField(
        "smallest disk (GiB)", default=20, validators=DISK_SIZE, help_text="Also what a VM gets by default."
    )
    max_disk_gib = models.PositiveIntegerField("largest disk (GiB)", default=1024, validators=DISK_SIZE)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["name"]
        verbose_name = "VM image"

    def __str__(self) -> str:
        return self.name


class SSHKey(Identified):
    name = name_field()
    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="ssh_keys")
    public_key = models.TextField(help_text="The line in a file such as ~/.ssh/id_ed25519.pub.")
    fingerprint = models.CharField(max_length=60, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        verbose_name = "SSH key"
        constraints = [models.UniqueConstraint(fields=["tenant", "name"], name="one_ssh_key_per_name")]

    def __str__(self) -> str:
        return self.name


class VM(Identified):
    """A GPU machine with a disk and an SSH address, kept as a KubeVirt VirtualMachine of the same name."""

    name = name_field()
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="vms")
    cluster = models.ForeignKey(Cluster, models.PROTECT, related_name="vms")
    namespace = models.ForeignKey(Namespace, models.PROTECT, related_name="vms")
    gpu_class = models.ForeignKey(GPUClass, models.PROTECT, verbose_name="GPU class", related_name="vms")
    count = models.PositiveIntegerField("GPUs", validators=GPU_COUNT)
    image = models.ForeignKey(VMImage, models.PROTECT, related_name="vms")
    disk_gib = models.PositiveIntegerField(
        "disk (GiB)",
        validators=DISK_SIZE,
        help_text="By default, the image's smallest. It can't change later.",
    )
    keep_gpus = models.BooleanField(
        "keep GPUs",
        default=True,
        help_text="Its GPUs stay yours while it is stopped, and are billed. Otherwise a start may have to wait.",
    )
    spot = models.BooleanField(
        default=False, help_text="Cheaper, and it may be stopped at any time. It can't keep its GPUs."
    )
    user_data = EncryptedField(null=True)
    # Copies, by the keys' names: a guest keeps what it first booted with.
    public_keys = models.JSONField(editable=False)
    ssh_user = models.CharField(max_length=32, editable=False)
    cores = models.PositiveIntegerField(editable=False)
    cpu_millis = models.PositiveIntegerField(editable=False)
    memory_mib = models.PositiveIntegerField(editable=False)
    created_at = models.DateTimeField(auto_now_add=True)
    deleted_at = models.DateTimeField(null=True, editable=False)

    should_run = models.BooleanField(
        default=True, editable=False, help_text="False from a stop to the next start."
    )
    # Why the hoster stopped it or took its GPUs back, until the next request.
    recalled_because = models.TextField(blank=True, default="", db_default="", editable=False)
    # Counts its starts and restarts. A guest from an earlier one is replaced.
    boot = models.PositiveIntegerField(default=1, editable=False)
    # Counts what was asked of it, so that a status never answers an older request.
    revision = models.PositiveIntegerField(default=0, editable=False)
    # Its hold has been ordered, so if that is missing, someone has released it.
    has_ordered = models.BooleanField(default=False, editable=False)
    # When a hold of its own expires that stops its workload. The hold may be gone before that is noticed.
    stops_at = models.DateTimeField(null=True, editable=False)

    phase = models.CharField(max_length=12, choices=VMPhase, default=VMPhase.PROVISIONING, editable=False)
    reason = models.CharField(max_length=40, blank=True, editable=False)
    message = models.TextField(blank=True, editable=False)
    phase_since = models.DateTimeField(default=timezone.now, editable=False)
    ssh_host = models.CharField(max_length=253, blank=True, editable=False)
    ssh_port = models.PositiveIntegerField(null=True, editable=False)
    is_imported = models.BooleanField(default=False, editable=False)
    disk_lost_at = models.DateTimeField(
        null=True,
        editable=False,
        help_text="When its disk was last deleted from the cluster, and made again.",
    )
    # Of its VirtualMachine, as it was last written. Another means that someone has edited that.
    applied_generation = models.BigIntegerField(default=0, editable=False)
    # By kind, the UIDs of its objects in the cluster.
    uids = models.JSONField(default=dict, editable=False)
    # The cluster is asked about it then, or as soon as the ledger says something other than `ledger_digest`.
    check_at = models.DateTimeField(default=timezone.now, editable=False)
    ledger_digest = models.CharField(max_length=64, blank=True, editable=False)

    class Meta:
        verbose_name = "VM"
        constraints = [models.UniqueConstraint(fields=["namespace", "name"], name="one_vm_per_name")]

    def __str__(self) -> str:
        return self.name

    @property
    def key(self) -> str:
        """As a hold's `for_vm` has it."""
        return f"{self.namespace.name}/{self.name}"

    @property
    def stem(self) -> str:
        """Begins the names of its disk, Service, Secret and holds. A Service's name must start with a letter."""
        return f"vm-{self.name[:35].rstrip('-')}-{self.pk.hex[-8:]}"

    @property
    def ssh_command(self) -> str:
        port = "" if self.ssh_port == 22 else f"-p {self.ssh_port} "
        return f"ssh {port}{self.ssh_user}@{self.ssh_host}" if self.ssh_host else ""
